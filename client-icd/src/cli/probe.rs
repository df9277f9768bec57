//! The doctor's OpenCL program. opencl3 marks every enqueue as unsafe.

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

pub fn has_loader() -> bool {
    // SAFETY: a loader runs nothing until it is first called.
    unsafe { libloading::Library::new("libOpenCL.so.1") }.is_ok()
}

pub fn run() -> ExitCode {
    let mut checkup = Checkup::default();
    let outcome = measure(&mut checkup);
    checkup.needs("kernel", outcome);
    checkup.status()
}

fn measure(checkup: &mut Checkup) -> Result<()> {
    let found = get_all_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
    let device = Device::new(*found.first().context("the library gives no device, for the reason above")?);
    let context = Context::from_device(&device).context("cannot make a context")?;
    // The newer call is missing from OpenCL 1.2 drivers.
    #[allow(deprecated)]
    let queue = CommandQueue::create_default(&context, 0)?;
    let program = Program::create_and_build_from_source(&context, SOURCE, "");
    let kernel =
        Kernel::create(&program.map_err(|log| anyhow!("the server's compiler failed: {log}"))?, "triple")?;

    let sent: Vec<u32> = (0..BULK_BYTES.min(device.max_mem_alloc_size()? / 2) as u32 / 4).collect();
    let mut got = vec![0; sent.len()];
    // SAFETY: each transfer blocks and is within the buffer, which is the kernel's one argument and has a
    // word for each work-item.
    let (up, down, round_trip) = unsafe {
        let mut buffer =
            Buffer::<u32>::create(&context, CL_MEM_READ_WRITE, sent.len(), std::ptr::null_mut())?;
        let up = mean(|| queue.enqueue_write_buffer(&mut buffer, CL_BLOCKING, 0, &sent, &[]))?;
        ExecuteKernel::new(&kernel)
            .set_arg(&buffer)
            .set_global_work_size(sent.len())
            .enqueue_nd_range(&queue)?
            .wait()?;
        let down = mean(|| queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, &mut got, &[]))?;
        (up, down, mean(|| queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, &mut [0], &[]))?)
    };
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

/// The time of one call. The first is not counted, unless the link is so slow that it will do.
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
