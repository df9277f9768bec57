//! The worker: one process that serves one session, and the only kind that loads a driver.

mod bulk;
mod describe;
mod door;
mod executor;
mod function;
mod handlers;
mod includes;
mod notices;
mod printf;
mod ptx;
mod registry;
mod report;
mod schedule;
mod signature;

use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::mpsc;

use anyhow::{Result, ensure};
use prost::Message;
use telecl_proto::link::Bell;
use telecl_proto::v1::Inventory;

use crate::control::Control;
use crate::driver;

/// Loads the driver, waits for the session that the front assigns on stdin, and serves it.
pub fn run(cache: &Path) -> ! {
    // A worker with a dead thread would leave its client waiting.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        driver::process::exit(101)
    }));
    let result = serve(cache);
    if let Err(error) = &result {
        eprintln!("{error:#}");
    }
    driver::process::exit(result.is_err().into())
}

fn serve(cache: &Path) -> Result<()> {
    // Started through /proc/self/exe, it would be listed as "exe".
    let _ = std::fs::write("/proc/self/comm", "telecld");
    let control = Control(std::io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    let printed = printf::Capture::stdout()?;
    let bell: &'static Bell = Box::leak(Box::new(Bell::new()?));

    // The client's handshake overlaps the loading of the driver.
    let (arrived, commands) = mpsc::channel();
    std::thread::Builder::new().name("door".into()).spawn(move || door::keep(&control, &arrived, bell))?;
    let registry = registry::Registry::new(&driver::platforms()?);
    includes::enter_folder(cache)?;

    let (link, bulk) = commands.recv()?;
    ManuallyDrop::new(executor::Executor::new(link, registry, bulk, printed, bell)).run()
}

/// Writes the `Inventory` of this machine's drivers to stdout.
pub fn describe() -> Result<()> {
    let mut out = std::fs::File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    // Drivers print what they like.
    rustix::stdio::dup2_stdout(std::io::stderr())?;
    let platforms = driver::platforms()?;
    ensure!(
        !platforms.is_empty(),
        "no OpenCL device found: install the device's driver (or pocl-opencl-icd for the CPU), and check with clinfo"
    );
    out.write_all(
        &Inventory { platforms: describe::platforms(&platforms), ..Default::default() }.encode_to_vec(),
    )?;
    driver::process::exit(0)
}
