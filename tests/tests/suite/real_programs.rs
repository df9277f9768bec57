//! Other people's programs, each run on the driver and over TLS, against a server that lacks their files.

mod ways;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use telecl_tests::{
    Cluster, Farm, Random, Server, Transport, View, direct, eventually, pocl_devices, repository, run,
    with_devices,
};

use self::ways::{Way, both_ways, while_moving};
use crate::{World, telecld, tests};

tests! {
    hashcat_recovers_a_password
    hashcat_is_moved_as_it_runs
    lightgbm_grows_the_same_trees_in_twenty_runs
    pyfai_integrates_the_same_rings
    openmm_gives_the_same_energies
    openmm_is_moved_as_it_runs
    openmm_gives_the_same_energies_on_two_devices_on_a_cpu
    tinygrad_learns_with_the_same_losses
    opencv_finds_the_same_edges
    pyopencl_converges_by_the_same_steps
    pyopencl_exchanges_edges_between_two_devices_on_a_cpu
    darktable_develops_the_same_picture
    gegl_filters_to_the_same_picture
    clblast_passes_its_own_tests
}

/// These tests need large downloads and many minutes, so only `make test-programs` runs them.
pub fn is_left_out(test: &str) -> bool {
    test.contains("real_programs::") && std::env::var_os("PROGRAMS_PREFIX").is_none()
}

const DARKTABLE_KERNELS: &str = "/usr/share/darktable/kernels";

/// Where `make test-programs` has installed the Python programs.
fn prefix() -> Result<PathBuf> {
    Ok(fs::canonicalize(std::env::var("PROGRAMS_PREFIX")?)?)
}

/// Starts a new server, so that its caches are empty. It cannot see the folders in which the programs keep their
/// kernels.
fn server() -> Result<Server> {
    server_by(telecld(), "")
}

fn server_by(command: Command, config: &str) -> Result<Server> {
    let folders = [prefix()?, "/usr/share/hashcat".into(), DARKTABLE_KERNELS.into()];
    let view = folders.iter().fold(View::default(), View::hide);
    let server = Server::launch_seeing(&view, "127.0.0.1:0", Transport::Tls, None, command, config)?;
    for folder in folders {
        let seen = fs::read_dir(format!("/proc/{}/root{}", server.pid(), folder.display()));
        ensure!(seen.into_iter().flatten().next().is_none(), "the server has files in {}", folder.display());
    }
    Ok(server)
}

/// What the driver says of its first device, by `clinfo`.
fn device_info(name: &str) -> Result<String> {
    let listed = run(direct("clinfo").args(["--raw", "--device", "0:0"]))?.success()?.stdout;
    let value = listed.lines().find_map(|line| line.split_once(&format!(" {name} ")));
    Ok(value.with_context(|| format!("clinfo gave no {name}: {listed}"))?.1.trim().to_owned())
}

fn identical<T: PartialEq + std::fmt::Debug>(expected: &T, found: &T) -> Result<()> {
    ensure!(expected == found, "the driver gave {expected:?}, and TeleCL {found:?}");
    Ok(())
}

fn farm() -> Result<Farm> {
    Ok(Farm { servers: [server()?, server()?] })
}

/// Has hashcat find the password that has this hash, among those that match the mask.
fn crack(way: &Way, password: &str, md5: &str, mask: &str) -> Result<String> {
    // hashcat refuses PoCL without --force, and would prefer CUDA or HIP to OpenCL.
    let options = "--hash-type 0 --attack-mode 3 --optimized-kernel-enable --opencl-device-types 1,2 --force \
        --backend-ignore-cuda --backend-ignore-hip --hwmon-disable --potfile-disable --quiet";
    let output = way.run(way.command("hashcat").args(options.split_whitespace()).args([md5, mask]))?;
    ensure!(output.stdout.lines().any(|line| line == format!("{md5}:{password}")), "{}", output.stdout);
    Ok(output.stdout)
}

/// hashcat's kernels include their headers through function-like macros, and it compiles and links in two steps.
fn hashcat_recovers_a_password(_: &World) -> Result<()> {
    let job = |way: &Way| crack(way, "cl42x", "a65cb61d291c2e67100d242455ba633b", "?l?l?d?d?l");
    both_ways(&server()?, 2, &["m00000_s04"], job, identical)
}

fn hashcat_is_moved_as_it_runs(_: &World) -> Result<()> {
    let job = |way: &Way| crack(way, "qxzqxzq", "e9a27805cc8921c822883506719cd12c", "?l?l?l?l?l?l?l");
    while_moving(&farm()?, job, identical)
}

type Numbers = BTreeMap<String, Vec<f64>>;

/// Runs a script of `tests/programs`, at its smallest size unless another follows its name. See `workload.py` there.
fn script(way: &Way, line: &str, settings: &[(&str, &str)]) -> Result<Numbers> {
    let python = prefix()?.join("python/bin/python");
    let mut words = line.split(' ');
    let script = repository().join("tests/programs").join(words.next().unwrap_or_default());
    let output = way.run(way.command(python).arg(script).args(words).envs(settings.iter().copied()))?;
    // A library may print warnings first.
    let last = output.stdout.lines().last().unwrap_or_default();
    let mut report: serde_json::Value = serde_json::from_str(last).context(output.stdout)?;
    let numbers: Numbers = serde_json::from_value(report["results"].take())?;
    ensure!(!numbers.is_empty() && numbers.values().all(|list| !list.is_empty()), "no results: {numbers:?}");
    Ok(numbers)
}

/// Compares with a relative tolerance. It is for programs whose work-items add in no fixed order, so that even two
/// runs on the driver can differ.
fn within(tolerance: f64) -> impl Fn(&Numbers, &Numbers) -> Result<()> {
    move |expected, found| {
        let shape =
            |numbers: &Numbers| numbers.iter().map(|(name, list)| (name.clone(), list.len())).collect();
        identical::<Vec<_>>(&shape(expected), &shape(found))?;
        let mut pairs = expected.values().flatten().zip(found.values().flatten());
        ensure!(
            pairs.all(|(a, b)| (a - b).abs() <= tolerance * a.abs()),
            "the driver gave {expected:?}, and TeleCL {found:?}"
        );
        Ok(())
    }
}

/// This runs twenty times, because a transfer that outlives its buffer's memory would crash only some runs.
/// LightGBM has Khronos's loader built in.
fn lightgbm_grows_the_same_trees_in_twenty_runs(_: &World) -> Result<()> {
    both_ways(&server()?, 20, &["histogram64"], |way| script(way, "boosting.py", &[]), within(1e-6))
}

fn pyfai_integrates_the_same_rings(_: &World) -> Result<()> {
    let integrate = |way: &Way| script(way, "diffraction.py", &[("TELECL_PLATFORM_NAME", "driver")]);
    both_ways(&server()?, 2, &["csr_integrate4", "histogram_1d"], integrate, within(1e-5))
}

fn openmm_gives_the_same_energies(_: &World) -> Result<()> {
    let kernels = ["computeNonbonded", "gridSpreadCharge", "integrateVerlet"];
    both_ways(&server()?, 2, &kernels, |way| script(way, "dynamics.py", &[]), within(1e-4))
}

fn openmm_is_moved_as_it_runs(_: &World) -> Result<()> {
    while_moving(&farm()?, |way| script(way, "dynamics.py", &[]), within(1e-4))
}

/// Runs a script on two devices of one server, and of two. Returns the bytes that the client's links have carried in the
/// latter run, and the servers' own.
fn on_two_devices(
    name: &str,
    kernels: &[&str],
    agree: impl Fn(&Numbers, &Numbers) -> Result<()>,
) -> Result<[u64; 2]> {
    let (variable, value) = pocl_devices(2);
    let job =
        |way: &Way| script(way, name, &[(variable, &value), ("TELECL_MERGE", "1"), ("TELECL_LINK", "fast")]);
    both_ways(&server_by(with_devices(2, telecld()), "")?, 2, kernels, job, &agree)?;
    let cluster = Cluster::watched_by(2, |config| server_by(telecld(), config))?;
    let found = job(&Way::new(Some(&cluster.urls()))?).context("on two servers")?;
    agree(&job(&Way::new(None)?)?, &found)?;
    for server in &cluster.servers {
        eventually("its sessions have ended", || Ok(server.sessions()?.is_empty()))?;
        let has_worked =
            |line: &str| line.contains("device_seconds=") && !line.contains("device_seconds=0.0 ");
        ensure!(server.log().lines().any(has_worked), "a server has run no kernel: {}", server.log());
    }
    Ok(cluster.carried())
}

fn openmm_gives_the_same_energies_on_two_devices_on_a_cpu(_: &World) -> Result<()> {
    on_two_devices("split_dynamics.py", &["computeNonbonded", "integrateVerlet"], within(1e-4)).map(drop)
}

/// tinygrad names a kernel by its shape, with the prefix `r_` if it reduces and `E_` if it does not.
fn tinygrad_learns_with_the_same_losses(_: &World) -> Result<()> {
    both_ways(&server()?, 2, &["r_", "E_"], |way| script(way, "training.py", &[]), identical)
}

/// Each of OpenCV's functions can fall back to the host, so the test requires a kernel of each to have run.
fn opencv_finds_the_same_edges(_: &World) -> Result<()> {
    let kernels = ["RGB2Gray", "row_filter", "stage1_with_sobel", "stage2_hysteresis", "getEdges"];
    both_ways(&server()?, 2, &kernels, |way| script(way, "vision.py", &[]), identical)
}

/// PyOpenCL's wheel brings its own OpenCL loader.
fn pyopencl_converges_by_the_same_steps(_: &World) -> Result<()> {
    let kernels = ["stencil", "axpbyz", "reduce_kernel"];
    both_ways(&server()?, 2, &kernels, |way| script(way, "solver.py", &[]), identical)
}

fn pyopencl_exchanges_edges_between_two_devices_on_a_cpu(_: &World) -> Result<()> {
    // Each of 101 steps exchanges four rows. The program writes its grid of 1,004 rows four times, and reads it twice.
    const ROW: u64 = 4000;
    let (edges, grids) = (101 * 4 * ROW, 6 * 1004 * ROW);
    let [by_client, between] = on_two_devices("strips.py 0.25", &["spread"], identical)?;
    ensure!(between >= edges, "the servers have exchanged only {between} bytes");
    // A relay would add twice the edges. What is allowed here is for the commands, the programs and TLS.
    ensure!(by_client < grids + edges / 2, "the client has carried {by_client} bytes, for grids of {grids}");
    Ok(())
}

/// Calls `edit` with a noisy picture and the path at which to write the result. Returns the result's bytes.
fn edited(way: &Way, name: &str, edit: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<Vec<u8>> {
    const WIDTH: u32 = 300;
    const HEIGHT: u32 = 200;
    let mut random = Random(1);
    let pattern = (0..HEIGHT).flat_map(|y| (0..WIDTH).flat_map(move |x| [x * 2 / 3, y, (x ^ y) % 200]));
    let pixels: Vec<_> = pattern.map(|value| value as u8 + random.below(40) as u8).collect();
    let (input, output) = (way.home().join("picture.png"), way.home().join(name));
    let mut encoder = png::Encoder::new(fs::File::create(&input)?, WIDTH, HEIGHT);
    encoder.set_color(png::ColorType::Rgb);
    encoder.write_header()?.write_image_data(&pixels)?;
    edit(&input, &output)?;
    let bytes = fs::read(&output)?;
    fs::remove_file(output)?;
    ensure!(bytes.iter().collect::<std::collections::HashSet<_>>().len() > 200, "the picture is blank");
    Ok(bytes)
}

fn same_picture(expected: &impl AsRef<[u8]>, found: &impl AsRef<[u8]>) -> Result<()> {
    ensure!(expected.as_ref() == found.as_ref(), "the picture is not the driver's");
    Ok(())
}

/// darktable opens the loader with `dlopen`, builds about 35 programs with headers, and works on images with
/// profiling on.
fn darktable_develops_the_same_picture(_: &World) -> Result<()> {
    // darktable leaves out a CPU or a slow device, unless its settings already enable and rate that device.
    let device = device_info("CL_DEVICE_NAME")?.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let settings = format!("cldevice_v4_{device}=0 250 0 16 16 128 0 0 0.001 0\n");
    let develop = |way: &Way| {
        fs::write(way.home().join("darktablerc"), &settings)?;
        edited(way, "developed.ppm", |input, output| {
            let mut command = way.command("darktable-cli");
            command.arg(input).arg(repository().join("tests/programs/develop.xmp")).arg(output);
            command.args(["--core", "-d", "opencl", "-d", "perf", "--configdir"]).arg(way.home());
            // PoCL 3.1 takes the quotes around darktable's -I folder as part of its name.
            let log = way.run(command.current_dir(DARKTABLE_KERNELS))?.stdout;
            ensure!(log.contains("on GPU") && !log.contains("on CPU"), "a step fell back to the host: {log}");
            Ok(())
        })
    };
    let kernels = ["nlmeans_accu", "laplacian_assemble", "sharpen_mix", "velvia"];
    both_ways(&server()?, 2, &kernels, develop, same_picture)
}

/// GEGL is GIMP's image library. It moves its tiles by mapping buffers that have `CL_MEM_ALLOC_HOST_PTR`.
fn gegl_filters_to_the_same_picture(_: &World) -> Result<()> {
    let kind = if device_info("CL_DEVICE_TYPE")?.contains("GPU") { "gpu" } else { "cpu" };
    let filters = "gegl:brightness-contrast contrast=1.2 gegl:box-blur radius=3 gegl:noise-reduction iterations=2 \
        gegl:vignette gegl:stretch-contrast gegl:color-temperature intended-temperature=5000";
    let filter = |way: &Way| {
        edited(way, "filtered.png", |input, output| {
            let mut command = way.command("gegl");
            command.arg(input).arg("-o").arg(output).arg("--").args(filters.split_whitespace());
            way.run(command.env("GEGL_USE_OPENCL", kind)).map(drop)
        })
    };
    let kernels = [
        "gegl_brightness_contrast",
        "kernel_blur_hor",
        "noise_reduction_cl",
        "vignette_cl",
        "cl_stretch_contrast",
        "gegl_color_temperature",
    ];
    both_ways(&server()?, 2, &kernels, filter, same_picture)
}

/// CLBlast compares triangular solves in four precisions with the host's BLAS. That uses many small buffers,
/// offsets and events.
fn clblast_passes_its_own_tests(_: &World) -> Result<()> {
    let solve = |way: &Way| {
        let report = way.run(way.command("clblast_test_xtrsv").arg("-q"))?.stdout;
        ensure!(report.matches(" 0 test(s) failed").count() >= 2, "{report}");
        Ok(report)
    };
    both_ways(&server()?, 2, &["trsv_forward", "trsv_backward", "Xgemv"], solve, identical)
}
