//! The figures for Prometheus.

use anyhow::Result;
use prometheus::core::Collector;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};

use super::identity::Identity;
use super::site::{Served, Site};
use crate::control::Usage;

const DEVICE: &[&str] = &["device", "model"];
const USER: &[&str] = &["device", "model", "identity"];

/// Why a client can be refused, for `telecl_refusals_total`.
const REASONS: [&str; 6] = ["credential", "draining", "server_full", "quota", "device_full", "worker"];

/// The counters. Gauges are worked out when they are asked for.
pub struct Metrics {
    registry: Registry,
    busy: CounterVec,
    bytes: CounterVec,
    errors: CounterVec,
    started: CounterVec,
    failed: CounterVec,
    refusals: CounterVec,
}

fn register<T: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<T>) -> Result<T> {
    let metric = made?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let counter =
            |name, help, labels| register(&registry, CounterVec::new(Opts::new(name, help), labels));
        let directed = [USER, &["direction"]].concat();
        let metrics = Self {
            busy: counter(
                "telecl_busy_seconds_total",
                "Time in which sessions had commands on the device.",
                USER,
            )?,
            bytes: counter(
                "telecl_transferred_bytes_total",
                "Bytes written (in) and read (out).",
                &directed,
            )?,
            errors: counter("telecl_errors_total", "Commands that ended with an OpenCL error.", USER)?,
            started: counter("telecl_sessions_started_total", "Sessions that were started.", &["identity"])?,
            failed: counter(
                "telecl_sessions_failed_total",
                "Sessions that did not end by a goodbye.",
                &["identity"],
            )?,
            refusals: counter("telecl_refusals_total", "Clients that were refused.", &["reason"])?,
            registry,
        };
        // A rate needs the zero from which a counter rises.
        REASONS.iter().for_each(|reason| metrics.refusals.with_label_values(&[reason]).reset());
        Ok(metrics)
    }

    pub fn count_start(&self, identity: &Identity) {
        self.started.with_label_values(&[identity.name()]).inc();
        self.failed.with_label_values(&[identity.name()]).inc_by(0.0);
    }

    pub fn count_failure(&self, identity: &Identity) {
        self.failed.with_label_values(&[identity.name()]).inc();
    }

    pub fn count_refusal(&self, reason: &'static str) {
        debug_assert!(REASONS.contains(&reason));
        self.refusals.with_label_values(&[reason]).inc();
    }

    /// Adds what a session has used since it last reported.
    pub fn count_use(&self, device: &Served, identity: &Identity, added: &Usage) {
        let (number, identity) = (device.number.to_string(), identity.name());
        let labels = [number.as_str(), &device.name, &identity];
        self.busy.with_label_values(&labels).inc_by(added.busy.as_secs_f64());
        self.errors.with_label_values(&labels).inc_by(added.errors as f64);
        for (direction, bytes) in [("in", added.bytes_in), ("out", added.bytes_out)] {
            self.bytes.with_label_values(&[&labels[..], &[direction]].concat()).inc_by(bytes as f64);
        }
    }
}

/// All figures, in the text format.
pub fn render(site: &Site) -> Result<String> {
    let registry = Registry::new();
    let gauge = |name, help, labels| register(&registry, GaugeVec::new(Opts::new(name, help), labels));
    let set =
        |name, help, value| gauge(name, help, &[]).map(|it| it.with_label_values::<&str>(&[]).set(value));
    let (loads, sessions) = (site.loads(), site.sessions.lock());

    let release = gauge("telecl_build_info", "The server's release.", &["version"])?;
    release.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1.0);
    set("telecl_draining", "Whether the server has stopped admitting.", sessions.board.is_draining.into())?;
    set("telecl_waiting_clients", "Clients that are waiting for room.", sessions.board.waiters() as f64)?;

    let on_device = gauge("telecl_device_sessions", "Sessions on the device.", DEVICE)?;
    let leases = gauge(
        "telecl_device_leases",
        "Clients that have chosen the device, and have no session yet.",
        DEVICE,
    )?;
    let size = gauge("telecl_device_memory_capacity_bytes", "The device's memory.", DEVICE)?;
    let busy =
        gauge("telecl_device_busy_ratio", "The share of the last few seconds in which it was busy.", DEVICE)?;
    for (device, load) in site.devices.iter().zip(loads) {
        let labels = [&device.number.to_string(), &device.name];
        on_device.with_label_values(&labels).set(load.sessions.into());
        leases.with_label_values(&labels).set(load.leases.into());
        size.with_label_values(&labels).set(load.memory_size as f64);
        busy.with_label_values(&labels).set(f64::from(load.busy_thousandths) / 1000.0);
    }

    let count = gauge("telecl_sessions", "An identity's sessions on the device.", USER)?;
    let memory = gauge("telecl_memory_bytes", "The device memory that they hold.", USER)?;
    for (&id, session) in &sessions.live {
        for device in site.devices.iter().filter(|device| sessions.board.devices_of(id).contains(&device.id))
        {
            let labels = [&device.number.to_string(), &device.name, &session.pass.identity.name()];
            count.with_label_values(&labels).inc();
            memory.with_label_values(&labels).add(session.use_of(device).memory() as f64);
        }
    }
    Ok(TextEncoder::new().encode_to_string(&[registry.gather(), site.metrics.registry.gather()].concat())?)
}
