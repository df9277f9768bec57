//! The demo's ray tracer: an ordinary OpenCL program, which knows nothing of TeleCL.

// opencl3 marks every enqueue as unsafe.
#![allow(unsafe_code)]

mod scene;

use std::f32::consts::TAU;
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, Device, get_all_devices};
use opencl3::kernel::Kernel;
use opencl3::memory::{
    Buffer, CL_MAP_WRITE, CL_MEM_COPY_HOST_PTR, CL_MEM_READ_ONLY, CL_MEM_WRITE_ONLY, ClMem,
};
use opencl3::program::Program;
use opencl3::svm::SvmVec;
use opencl3::types::CL_BLOCKING;

use scene::Scene;

/// How many rows of the picture one launch renders. Each launch is one step of the progress bar.
const BAND: usize = 12;

/// Renders a picture on the first GPU, or else on the first device. Prints the seconds that it took.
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

fn main() -> Result<()> {
    let options = Options::parse();
    let (width, height) = (options.width, options.width * 9 / 16);
    let first = |kind| get_all_devices(kind).ok()?.first().copied();
    let device = Device::new(
        first(CL_DEVICE_TYPE_GPU).or_else(|| first(CL_DEVICE_TYPE_ALL)).context("no OpenCL device")?,
    );
    let context = Context::from_device(&device)?;
    // This uses the deprecated call, because OpenCL 1.2 drivers lack the newer one.
    #[allow(deprecated)]
    let queue = CommandQueue::create_default(&context, 0)?;
    let in_svm = !options.no_svm && device.svm_mem_capability() != 0;
    let program = Program::create_and_build_from_source(
        &context,
        include_str!("trace.cl"),
        if in_svm { "-DSCENE_IN_SVM" } else { "" },
    );
    let kernel = Kernel::create(&program.map_err(|log| anyhow!("{log}"))?, "render")?;

    let scene = Scene::new();
    let mut pixels = vec![0u8; width as usize * height as usize * 4];
    let (mut shared, copied);
    if in_svm {
        shared = SvmVec::<u8>::allocate(&context, scene.bytes())?;
        let needs_map = !shared.is_fine_grained();
        if needs_map {
            // SAFETY: the map blocks, and covers exactly the allocation.
            unsafe { queue.enqueue_svm_map(CL_BLOCKING, CL_MAP_WRITE, &mut shared, &[]) }?;
        }
        let nodes = scene.linked_at(shared.as_ptr() as usize);
        shared.copy_from_slice(&nodes);
        if needs_map {
            // SAFETY: the allocation is mapped, and the host does not touch it again.
            unsafe { queue.enqueue_svm_unmap(&shared, &[]) }?;
        }
        // SAFETY: the first parameter points to the nodes, and `shared` outlives the launches.
        unsafe { kernel.set_arg_svm_pointer(0, shared.as_ptr().cast()) }?;
    } else {
        let (mut nodes, flags) = (scene.linked_at(0), CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR);
        // SAFETY: the call copies `nodes`, which has the given length.
        copied = unsafe { Buffer::<u8>::create(&context, flags, nodes.len(), nodes.as_mut_ptr().cast()) }?;
        // SAFETY: the first parameter points to the nodes, and `copied` outlives the launches.
        unsafe { kernel.set_arg(0, &copied.get()) }?;
    }
    // SAFETY: the buffer uses no host memory.
    let picture = unsafe { Buffer::<u8>::create(&context, CL_MEM_WRITE_ONLY, pixels.len(), null_mut()) }?;
    // SAFETY: this parameter points to the pixels, and `picture` outlives the launches.
    unsafe { kernel.set_arg(1, &picture.get()) }?;
    let angle = TAU * options.frame as f32 / options.frames as f32;
    // SAFETY: this parameter is a `float`.
    unsafe { kernel.set_arg(5, &angle) }?;
    let draw = |samples: u32, bar: &ProgressBar| -> Result<()> {
        for (index, value) in (2..).zip([width, height, samples]) {
            // SAFETY: these three parameters are of type `uint`.
            unsafe { kernel.set_arg(index, &value) }?;
        }
        let mut bands = Vec::new();
        for top in (0..height as usize).step_by(BAND) {
            let (corner, size) = ([0, top], [width as usize, BAND.min(height as usize - top)]);
            let (kernel, corner, size) = (kernel.get(), corner.as_ptr(), size.as_ptr());
            // SAFETY: both arrays have two elements, every argument is set, and every work-item is inside the picture.
            bands.push(unsafe { queue.enqueue_nd_range_kernel(kernel, 2, corner, size, null(), &[]) }?);
        }
        bar.set_length(bands.len() as u64);
        Ok(bands.iter().try_for_each(|band| band.wait().map(|()| bar.inc(1)))?)
    };

    // Some drivers compile a kernel at its first launch, so a launch with no samples comes before the timed one.
    draw(0, &ProgressBar::hidden())?;
    let bar = ProgressBar::new(0)
        .with_style(ProgressStyle::with_template("  {bar:40} {percent:>3}% {msg}")?)
        .with_message(device.name()?);
    let started = Instant::now();
    draw(options.samples, &bar)?;
    // SAFETY: the read blocks, and `pixels` has the buffer's size.
    unsafe { queue.enqueue_read_buffer(&picture, CL_BLOCKING, 0, &mut pixels, &[]) }?;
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
