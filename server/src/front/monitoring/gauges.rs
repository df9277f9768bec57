//! The gauges for Prometheus, which are computed from the sessions for each request.

use anyhow::Result;
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts, Registry};

use crate::front::devices::Devices;
use crate::front::metrics::{PER_DEVICE, PER_IDENTITY, register};
use crate::front::sessions::Sessions;
use crate::front::settings::Policy;

pub fn gather(devices: &Devices, sessions: &Sessions, policy: &Policy) -> Result<Vec<MetricFamily>> {
    let registry = Registry::new();
    let gauge = |name, help, labels| register(&registry, GaugeVec::new(Opts::new(name, help), labels));
    let set =
        |name, help, value| gauge(name, help, &[]).map(|it| it.with_label_values::<&str>(&[]).set(value));
    let mut table = sessions.lock();
    let loads = table.loads(devices, policy);

    let release = gauge("telecl_build_info", "The server's release.", &["version"])?;
    release.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1.0);
    set("telecl_draining", "Whether the server has stopped admitting.", table.board.is_draining.into())?;
    set("telecl_waiting_clients", "Clients that are waiting for room.", table.board.waiters() as f64)?;

    let on_device = gauge("telecl_device_sessions", "Sessions on the device.", PER_DEVICE)?;
    let leases = gauge(
        "telecl_device_leases",
        "Clients that have chosen the device, and have no session yet.",
        PER_DEVICE,
    )?;
    let waiting =
        gauge("telecl_device_waiting_clients", "Clients that are queuing for the device.", PER_DEVICE)?;
    let size = gauge(
        "telecl_device_memory_capacity_bytes",
        "The device's memory, as far as the server offers it.",
        PER_DEVICE,
    )?;
    let busy = gauge(
        "telecl_device_busy_ratio",
        "The share of the last few seconds in which it was busy.",
        PER_DEVICE,
    )?;
    for (device, load) in devices.all().iter().zip(loads) {
        let labels = [&device.number.to_string(), &device.name];
        on_device.with_label_values(&labels).set(load.sessions.into());
        leases.with_label_values(&labels).set(load.leases.into());
        waiting.with_label_values(&labels).set(load.waiting.into());
        size.with_label_values(&labels).set(load.memory_size as f64);
        busy.with_label_values(&labels).set(f64::from(load.busy_thousandths) / 1000.0);
    }

    let count = gauge("telecl_sessions", "An identity's sessions on the device.", PER_IDENTITY)?;
    let memory = gauge("telecl_memory_bytes", "The device memory that they hold.", PER_IDENTITY)?;
    for (&id, session) in &table.live {
        for device in devices.all().iter().filter(|device| table.board.devices_of(id).contains(&device.id)) {
            let labels = [&device.number.to_string(), &device.name, &session.principal.identity.name()];
            count.with_label_values(&labels).inc();
            memory.with_label_values(&labels).add(session.use_of(device).memory() as f64);
        }
    }
    Ok(registry.gather())
}
