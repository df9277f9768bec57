//! The worker: one process that serves one session, and the only kind that loads a driver.

mod account;
mod bulk;
mod cache_watch;
mod connections;
mod describe;
mod door;
mod executor;
mod function;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod handlers;
mod includes;
mod notices;
mod outlet;
mod printf;
mod ptx;
mod refusals;
mod registry;
mod report;
mod schedule;
mod signature;
mod timer;

use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};

use anyhow::{Result, anyhow, bail, ensure};
use prost::Message;
use telecl_proto::link::Waker;
use telecl_proto::v1::Inventory;

use crate::control::{GAP, Order, Report, Terms};
use crate::driver;
use crate::sys::control_socket::Control;
use crate::sys::sandbox::{self, Confinement};
use cache_watch::CacheWatch;
use refusals::Cause;

/// Takes the front's socket from stdin, and is confined as the front says. Also returns what the sandbox lacks.
fn enter_sandbox() -> Result<(Control, Confinement, Vec<String>)> {
    // Started through /proc/self/exe, it would be listed as "exe".
    rustix::thread::set_name(c"telecld")?;
    let control = Control(std::io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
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
    let told = control.clone();
    // A worker with a dead thread would leave its client waiting.
    std::panic::set_hook(Box::new(move |panic| door::end(&told, &anyhow!("its worker {panic}"))));
    match serve(&control, &confinement) {
        Ok(()) => driver::process::exit(0),
        Err(error) => door::end(&control, &error),
    }
}

fn serve(control: &Arc<Control>, confinement: &Confinement) -> Result<()> {
    let printed = printf::Capture::stdout()?;
    let waker: &'static Waker = Box::leak(Box::new(Waker::new()?));

    // The client's handshake overlaps the loading of the driver.
    let ((assigned, setting), shared) = (mpsc::channel(), control.clone());
    std::thread::Builder::new().name("door".into()).spawn(move || door::keep(&shared, &assigned, waker))?;
    let platforms = driver::platforms()?;
    includes::enter_folder(&confinement.cache)?;
    let mut cache = confinement.scratch.as_deref().map(CacheWatch::new).unwrap_or_default();
    let described = describe::platforms(&platforms).into_iter().flat_map(|platform| platform.devices);
    let found: Vec<_> = described.filter_map(|device| device.id).map(|id| (id.high, id.low)).collect();
    control.send(&Report::Ready(found.clone()))?;
    let setting: door::Setting = setting.recv()?;
    check_devices(&found, &setting.terms)?;
    cache.check();
    let holdings = setting.holdings.clone();
    let ran = ManuallyDrop::new(executor::Executor::new(&platforms, setting, printed, cache, waker)).run();
    door::report_last(control, &holdings);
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
    let mut out = std::fs::File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    // Drivers print what they like.
    rustix::stdio::dup2_stdout(std::io::stderr())?;
    let platforms = driver::platforms()?;
    ensure!(
        !platforms.is_empty(),
        "no OpenCL device found: install the device's driver, or pocl-opencl-icd for the CPU"
    );
    gaps.iter().for_each(|gap| eprintln!("\n{GAP}{gap}"));
    out.write_all(
        &Inventory { platforms: describe::platforms(&platforms), ..Default::default() }.encode_to_vec(),
    )?;
    driver::process::exit(0)
}
