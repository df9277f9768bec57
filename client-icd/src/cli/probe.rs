//! The OpenCL program with which `telecl doctor` runs a kernel and measures the link. It needs `unsafe`, since the
//! opencl3 crate marks every enqueue so.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, ensure};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;
use telecl_cli::checkup::Checkup;

const SOURCE: &str = "kernel void triple(global uint *v) { v[get_global_id(0)] *= 3; }";

/// How long each figure is measured for, at least.
const MEASURING: Duration = Duration::from_millis(200);
const BULK_BYTES: u64 = 16 << 20;

/// The memory that it takes on a device whose largest buffer has this size.
pub fn bytes_needed(largest: u64) -> u64 {
    BULK_BYTES.min(largest / 2)
}

pub fn has_loader() -> bool {
    // SAFETY: a loader runs nothing until it is first called.
    unsafe { libloading::Library::new(telecl_cli::sys::LOADER) }.is_ok()
}

pub fn run() -> ExitCode {
    let mut checkup = Checkup::default();
    let outcome = measure(&mut checkup);
    checkup.needs("kernel", outcome);
    checkup.status()
}

fn measure(checkup: &mut Checkup) -> Result<()> {
    let found = get_all_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
    let none =
        "there is no device. If no reason is above, the loader has not loaded TeleCL: run `telecl install`";
    let device = Device::new(*found.first().context(none)?);
    let context = Context::from_device(&device).context("cannot make a context")?;
    // OpenCL 1.2 drivers lack `clCreateCommandQueueWithProperties`, so this uses the older function.
    #[allow(deprecated)]
    let queue = CommandQueue::create_default(&context, 0)?;
    let program = Program::create_and_build_from_source(&context, SOURCE, "");
    let kernel =
        Kernel::create(&program.map_err(|log| anyhow!("the server's compiler failed: {log}"))?, "triple")?;

    let sent: Vec<u32> = (0..bytes_needed(device.max_mem_alloc_size()?) as u32 / 4).collect();
    let mut got = vec![0; sent.len()];
    // SAFETY: there is no host pointer.
    let mut buffer =
        unsafe { Buffer::<u32>::create(&context, CL_MEM_READ_WRITE, sent.len(), std::ptr::null_mut()) }?;
    // SAFETY: the write blocks, and `sent` is as long as the buffer.
    let up = mean(|| unsafe { queue.enqueue_write_buffer(&mut buffer, CL_BLOCKING, 0, &sent, &[]) })?;
    let mut launch = ExecuteKernel::new(&kernel);
    // SAFETY: the kernel's one parameter is a buffer of words.
    unsafe { launch.set_arg(&buffer) }.set_global_work_size(sent.len());
    // SAFETY: the argument is set, and the buffer has a word for each work-item.
    unsafe { launch.enqueue_nd_range(&queue) }?.wait()?;
    // SAFETY: the read blocks, and each slice that it is given is no longer than the buffer.
    let read = |words: &mut [u32]| unsafe { queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, words, &[]) };
    let (down, round_trip) = (mean(|| read(&mut got))?, mean(|| read(&mut [0]))?);
    ensure!(
        got.iter().zip(&sent).all(|(got, sent)| *got == 3 * sent),
        "the result is wrong: try the driver on the server itself"
    );
    checkup.pass("kernel", format_args!("it gave the right result on {}", device.name()?));
    checkup.pass("round trip", format_args!("{round_trip:.0?} for a small read"));
    let [up, down] = [up, down].map(|time| (4 * sent.len()) as f64 / time.as_secs_f64() / 1e6);
    checkup.pass("bandwidth", format_args!("{up:.0} MB/s up, {down:.0} MB/s down"));
    Ok(())
}

/// The mean time of a call. The first call is only a warm-up, unless the link is so slow that one call is enough.
fn mean<T>(mut call: impl FnMut() -> opencl3::Result<T>) -> Result<Duration> {
    let first = Instant::now();
    call()?;
    if first.elapsed() > 10 * MEASURING {
        return Ok(first.elapsed());
    }
    let (started, mut count) = (Instant::now(), 0);
    while count == 0 || started.elapsed() < MEASURING {
        call()?;
        count += 1;
    }
    Ok(started.elapsed() / count)
}
