//! The demo's ray tracer: an ordinary OpenCL program, which knows nothing of TeleCL.

// opencl3 marks every enqueue as unsafe.
#![allow(unsafe_code)]

mod scene;

use std::f32::consts::TAU;
use std::ffi::c_void;
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, Device};
use opencl3::error_codes::ClError;
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_ONLY, CL_MEM_WRITE_ONLY, ClMem, svm_alloc};
use opencl3::platform::get_platforms;
use opencl3::program::Program;
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_device_id};

use scene::Scene;

/// How many rows of the picture one launch renders. Each launch is one step of the progress bar.
const BAND: usize = 12;

/// Renders a picture on all GPUs of one platform, or else on all its devices. Prints the seconds that it took.
#[derive(Parser)]
struct Options {
    /// The PNG file to write.
    out: PathBuf,
    #[arg(long, default_value_t = 960, value_parser = clap::value_parser!(u32).range(16..=16384))]
    width: u32,
    /// Rays for each pixel.
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..))]
    samples: u32,
    /// Which frame of an animation in which the camera goes once round the scene.
    #[arg(long, default_value_t = 0)]
    frame: u32,
    /// How many frames that animation has.
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u32).range(1..))]
    frames: u32,
    /// Keeps the scene in a buffer even if the device has shared virtual memory.
    #[arg(long)]
    no_svm: bool,
}

/// The GPUs of the first platform that has any, or else the first platform's devices.
fn choose_devices() -> Option<Vec<cl_device_id>> {
    let platforms = get_platforms().ok()?;
    let first =
        |kind| platforms.iter().find_map(|it| it.get_devices(kind).ok().filter(|all| !all.is_empty()));
    first(CL_DEVICE_TYPE_GPU).or_else(|| first(CL_DEVICE_TYPE_ALL))
}

/// Builds the scene's tree once, with pointers that hold on every device. The process's end frees it.
fn share(scene: &Scene, context: &Context, queue: &CommandQueue) -> Result<*mut c_void> {
    // SAFETY: the context is alive.
    let root = unsafe { svm_alloc(context.get(), CL_MEM_READ_ONLY, scene.bytes(), 0) }.map_err(ClError)?;
    let nodes = scene.linked_at(root as usize);
    // SAFETY: the copy blocks, and both sides have this many bytes.
    unsafe { queue.enqueue_svm_mem_cpy(CL_BLOCKING, root, nodes.as_ptr().cast(), nodes.len(), &[]) }?;
    Ok(root)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let (width, height) = (options.width, options.width * 9 / 16);
    let ids = choose_devices().context("no OpenCL device")?;
    let devices: Vec<_> = ids.iter().copied().map(Device::new).collect();
    let context = Context::from_devices(&ids, &[], None, null_mut())?;
    // SAFETY: the devices are the context's. This is the deprecated call, because OpenCL 1.2 drivers lack the newer one.
    #[allow(deprecated)]
    let queues = ids.iter().map(|&id| unsafe { CommandQueue::create(&context, id, 0) });
    let queues = queues.collect::<Result<Vec<_>, _>>()?;
    let in_svm = !options.no_svm && devices.iter().all(|device| device.svm_mem_capability() != 0);
    let program = Program::create_and_build_from_source(
        &context,
        include_str!("trace.cl"),
        if in_svm { "-DSCENE_IN_SVM" } else { "" },
    );
    let kernel = Kernel::create(&program.map_err(|log| anyhow!("{log}"))?, "render")?;

    let (scene, row_bytes) = (Scene::new(), width as usize * 4);
    let mut pixels = vec![0u8; row_bytes * height as usize];
    let copied;
    if in_svm {
        // SAFETY: the first parameter points to the nodes, which are never freed.
        unsafe { kernel.set_arg_svm_pointer(0, share(&scene, &context, &queues[0])?) }?;
    } else {
        let (mut nodes, flags) = (scene.linked_at(0), CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR);
        // SAFETY: the call copies `nodes`, which has the given length.
        copied = unsafe { Buffer::<u8>::create(&context, flags, nodes.len(), nodes.as_mut_ptr().cast()) }?;
        // SAFETY: the first parameter points to the nodes, and `copied` outlives the launches.
        unsafe { kernel.set_arg(0, &copied.get()) }?;
    }
    // Two devices may not write one buffer at once, so each has its own, and they take the bands in turn.
    // SAFETY: the buffers use no host memory.
    let pictures = ids
        .iter()
        .map(|_| unsafe { Buffer::<u8>::create(&context, CL_MEM_WRITE_ONLY, pixels.len(), null_mut()) });
    let pictures = pictures.collect::<Result<Vec<_>, _>>()?;
    let bands = || (0..height as usize).step_by(BAND).zip(queues.iter().zip(&pictures).cycle());
    let angle = TAU * options.frame as f32 / options.frames as f32;
    // SAFETY: this parameter is a `float`.
    unsafe { kernel.set_arg(5, &angle) }?;
    let draw = |samples: u32, bar: &ProgressBar| -> Result<()> {
        for (index, value) in (2..).zip([width, height, samples]) {
            // SAFETY: these three parameters are of type `uint`.
            unsafe { kernel.set_arg(index, &value) }?;
        }
        let mut launches = Vec::new();
        for (top, (queue, picture)) in bands() {
            // SAFETY: this parameter points to the pixels, and `picture` outlives the launches.
            unsafe { kernel.set_arg(1, &picture.get()) }?;
            let (corner, size) = ([0, top], [width as usize, BAND.min(height as usize - top)]);
            let (kernel, corner, size) = (kernel.get(), corner.as_ptr(), size.as_ptr());
            // SAFETY: both arrays have two elements, every argument is set, and every work-item is inside the picture.
            launches.push(unsafe { queue.enqueue_nd_range_kernel(kernel, 2, corner, size, null(), &[]) }?);
        }
        queues.iter().try_for_each(CommandQueue::flush)?;
        bar.set_length(launches.len() as u64);
        Ok(launches.iter().try_for_each(|launch| launch.wait().map(|()| bar.inc(1)))?)
    };

    // Some drivers compile a kernel at its first launch, so a launch with no samples comes before the timed one.
    draw(0, &ProgressBar::hidden())?;
    let names = devices.iter().map(Device::name).collect::<Result<Vec<_>, _>>()?;
    let bar = ProgressBar::new(0)
        .with_style(ProgressStyle::with_template("  {bar:40} {percent:>3}% {wide_msg}")?)
        .with_message(names.join(", "));
    let started = Instant::now();
    draw(options.samples, &bar)?;
    for ((top, (queue, picture)), band) in bands().zip(pixels.chunks_mut(BAND * row_bytes)) {
        // SAFETY: the band is inside the buffer, and nothing uses it until the queues have finished.
        unsafe { queue.enqueue_read_buffer(picture, CL_NON_BLOCKING, top * row_bytes, band, &[]) }?;
    }
    queues.iter().try_for_each(CommandQueue::finish)?;
    let seconds = started.elapsed().as_secs_f64();
    bar.finish();

    let file = std::fs::File::create(&options.out)
        .with_context(|| format!("cannot write {}", options.out.display()))?;
    let mut encoder = png::Encoder::new(std::io::BufWriter::new(file), width, height);
    encoder.set_color(png::ColorType::Rgba);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    writer.finish()?;
    println!("{seconds:.3}");
    Ok(())
}
