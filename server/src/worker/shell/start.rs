//! How a worker's process starts: it confines itself, loads the drivers, and serves a session or describes the devices.

use std::io::Write;
use std::mem::ManuallyDrop;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use prost::Message;
use telecl_proto::link::Waker;
use telecl_proto::v1::Inventory;

use super::cache_watch::CacheWatch;
use super::executor::Executor;
use super::supervisor;
use super::transport::{LAST_OUTPUT_TIME, send_last_output};
use crate::cache::{ContentStore, hold};
use crate::control::{GAP, Order, Report, Terms};
use crate::driver;
use crate::sys::control_socket::Control;
use crate::sys::crash::before_crash;
use crate::sys::sandbox::{self, Confinement};
use crate::sys::stdout_capture::Capture;
use crate::sys::worker_process;
use crate::worker::includes;
use crate::worker::objects::describe;
use crate::worker::refusals::{self, Cause};

/// The longest that a session's end waits for its last uploads to be cached.
const CACHE_FLUSH_TIME: Duration = Duration::from_millis(500);

/// Takes the front's socket from stdin, and is confined as the front says. Also returns what the sandbox lacks.
fn enter_sandbox() -> Result<(Control, Confinement, Vec<String>)> {
    worker_process::set_name()?;
    let control = worker_process::take_control()?;
    let (Order::Confine(confinement), _) = control.receive()? else {
        bail!("only `telecld serve` starts this")
    };
    let gaps = sandbox::confine(&confinement)?;
    Ok((control, confinement, gaps))
}

/// Loads the driver, waits for the session that the front assigns, and serves it.
pub fn run() -> Result<()> {
    let (control, confinement, _) = enter_sandbox()?;
    let control = Arc::new(control);
    let hooks_control = control.clone();
    // A worker with a dead thread would leave its client waiting.
    std::panic::set_hook(Box::new(move |panic| {
        supervisor::end(&hooks_control, &anyhow!("its worker {panic}"))
    }));
    match serve(&control, &confinement) {
        Ok(()) => worker_process::exit(0),
        Err(error) => supervisor::end(&control, &error),
    }
}

fn serve(control: &Arc<Control>, confinement: &Confinement) -> Result<()> {
    let printed = Capture::stdout()?;
    before_crash(send_last_output, LAST_OUTPUT_TIME)?;
    let waker: &'static Waker = Box::leak(Box::new(Waker::new()?));

    // The client's handshake overlaps the loading of the driver.
    let ((assigned, session), supervisors_control) = (mpsc::channel(), control.clone());
    let content = ContentStore::new(&confinement.cache, confinement.cache_size);
    let lanes_content = content.clone();
    std::thread::Builder::new()
        .name("supervisor".into())
        .spawn(move || supervisor::run(&supervisors_control, &assigned, waker, lanes_content))?;
    let platforms = driver::platforms()?;
    includes::enter_folder(&confinement.cache)?;
    let mut cache = confinement.scratch.as_deref().map(CacheWatch::new).unwrap_or_default();
    let described = describe::platforms(&platforms).into_iter().flat_map(|platform| platform.devices);
    let found: Vec<_> = described.filter_map(|device| device.id).map(|id| (id.high, id.low)).collect();
    control.send(&Report::Ready(found.clone()))?;
    let session: supervisor::Session = session.recv()?;
    check_devices(&found, &session.terms)?;
    // Where the disk has no locks, no compiler's file is ever removed.
    let _in_use = hold(&confinement.cache);
    cache.check();
    let holdings = session.holdings.clone();
    let ran = ManuallyDrop::new(Executor::new(&platforms, session, printed, cache, waker)).run();
    supervisor::report_last(control, &holdings);
    content.flush(CACHE_FLUSH_TIME);
    // The front may have gone first.
    ran.inspect(|()| drop(control.send(&Report::Closed)))
}

/// A session goes on with a warning while its worker has some of the devices that the client was shown.
fn check_devices(found: &[(u64, u64)], terms: &Terms) -> Result<()> {
    const ADVICE: &str = "try again, or ask the server's operator to run `telecld doctor`";
    let (offered, present) =
        (terms.devices.len(), terms.devices.iter().filter(|id| found.contains(id)).count());
    ensure!(present > 0 || offered == 0, "its worker has found none of the server's devices: {ADVICE}");
    if present < offered {
        refusals::tell(
            Cause::Device,
            format_args!(
                "the session's worker has found only {present} of the server's {offered} devices: {ADVICE}"
            ),
        );
    }
    Ok(())
}

/// Writes the `Inventory` of this machine's drivers to stdout, as a worker would find them.
pub fn describe() -> Result<()> {
    let (_control, _, gaps) = enter_sandbox()?;
    // Drivers print what they like, which must not get into the inventory.
    let mut out = worker_process::take_stdout()?;
    let platforms = driver::platforms()?;
    ensure!(
        !platforms.is_empty(),
        "no OpenCL device found: install the device's driver, or pocl-opencl-icd for the CPU"
    );
    gaps.iter().for_each(|gap| eprintln!("\n{GAP}{gap}"));
    out.write_all(
        &Inventory { platforms: describe::platforms(&platforms), ..Default::default() }.encode_to_vec(),
    )?;
    worker_process::exit(0)
}
