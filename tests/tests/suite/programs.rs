//! Whole programs, ours and other people's.

use anyhow::{Result, ensure};
use telecl_tests::{Dialogue, Server, Transport, built, compile, direct, repository, run};

use crate::{World, same_lines, tests};

tests! {
    clinfo_meets_no_error_that_the_driver_does_not_give
    every_workload_of_clbench_passes
    the_demos_picture_is_the_same_with_and_without_svm
    two_clients_each_get_their_own_kernels_output
    a_saved_binary_works_in_a_new_process_and_on_the_driver
    each_platform_has_only_its_own_drivers_abilities
    ffmpeg_gives_the_same_frames
    a_pyopencl_program_gives_the_same_numbers
    a_sycl_program_gives_the_same_numbers
}

/// The SYCL test needs Intel's runtime and a large download, so only `make test-sycl` runs it.
pub fn is_left_out(test: &str) -> bool {
    test.contains("a_sycl_program") && std::env::var_os("SYCL_PREFIX").is_none()
}

fn clinfo_meets_no_error_that_the_driver_does_not_give(world: &World) -> Result<()> {
    let (local, remote) = (
        run(direct("clinfo").arg("--raw"))?.success()?,
        run(world.server.client("clinfo").arg("--raw"))?.success()?,
    );
    ensure!(
        remote.stdout.contains("CL_DEVICE_NAME") && remote.stdout.contains("(TeleCL)"),
        "{}",
        remote.stdout
    );
    let errors = |text: &str| {
        text.lines().filter_map(|line| Some(line.split_once('<')?.1.to_owned())).collect::<Vec<_>>()
    };
    let new: Vec<_> =
        errors(&remote.stdout).into_iter().filter(|error| !errors(&local.stdout).contains(error)).collect();
    ensure!(new.is_empty(), "{new:?}");
    Ok(())
}

fn every_workload_of_clbench_passes(world: &World) -> Result<()> {
    let program = world.folder.path().join("clbench");
    compile(&[repository().join("tests/bench/clbench.c")], &program)?;
    assert_eq!(run(&mut world.server.client(program))?.success()?.stdout.lines().count(), 12);
    Ok(())
}

fn the_demos_picture_is_the_same_with_and_without_svm(world: &World) -> Result<()> {
    let mut pictures = Vec::new();
    for option in [None, Some("--no-svm")] {
        let picture = world.folder.path().join("demo.png");
        let output =
            run(direct(built("demo")).arg(&picture).args(["--width", "160", "--samples", "2"]).args(option))?
                .success()?;
        ensure!(output.stdout.contains("the same, byte for byte"), "{}", output.stdout);
        // A blank picture would compress to almost nothing.
        assert!(picture.metadata()?.len() > 20_000);
        pictures.push(std::fs::read(picture)?);
    }
    ensure!(pictures[0] == pictures[1], "the picture without SVM is not the one with it");
    Ok(())
}

fn two_clients_each_get_their_own_kernels_output(world: &World) -> Result<()> {
    let scenario = "a_kernels_output_is_printed_by_the_time_that_it_has_finished";
    let start = |first: u32| {
        Dialogue::start(world.remote(&world.server.url, scenario).arg(first.to_string()))
            .map(|client| (client, first))
    };
    for (client, first) in [start(100)?, start(200)?] {
        let expected: String = (first..first + 3).map(|number| format!("kernel {number}\nhost\n")).collect();
        assert_eq!(client.finish()?.success()?.stdout, expected);
    }
    Ok(())
}

fn a_saved_binary_works_in_a_new_process_and_on_the_driver(world: &World) -> Result<()> {
    let folder = tempfile::tempdir()?;
    run(world.remote(&world.server.url, "save_binary").current_dir(&folder))?.success()?;
    assert_eq!(
        run(world.remote(&world.server.url, "load_binary").current_dir(&folder))?.success()?.stdout,
        "77\n"
    );
    assert_eq!(
        run(direct(world.scenarios()).arg("load_binary").current_dir(&folder))?.success()?.stdout,
        "77\n"
    );
    Ok(())
}

fn each_platform_has_only_its_own_drivers_abilities(world: &World) -> Result<()> {
    let (library, mut command) = (world.folder.path().join("plain.so"), crate::telecld());
    compile(&[repository().join("tests/drivers/plain.c")], &library)?;
    command.env("LD_PRELOAD", library);
    let plain = Server::start_with(Transport::Tls, None, command)?;
    let urls = format!("{},{}", plain.url, world.server.url);
    run(&mut world.remote(&urls, "use_a_plain_device_beside_a_full_one"))?.success()?;
    let picture = world.folder.path().join("plain.png");
    run(plain.client(built("raytrace")).arg(picture).args(["--width", "32", "--samples", "1"]))?
        .success()
        .map(drop)
}

fn ffmpeg_gives_the_same_frames(world: &World) -> Result<()> {
    let arguments = "-v error -init_hw_device opencl=cl:0.0 -filter_hw_device cl -f lavfi -i testsrc2=size=640x360 -frames:v 5 \
        -vf format=yuv420p,hwupload,unsharp_opencl=lx=7:ly=7:la=1.5,hwdownload,format=yuv420p -f framemd5 -";
    let local = run(direct("ffmpeg").args(arguments.split_whitespace()))?.success()?;
    assert_eq!(local.stdout.lines().filter(|line| !line.starts_with('#')).count(), 5);
    same_lines(&local, &run(world.server.client("ffmpeg").args(arguments.split_whitespace()))?.success()?)
}

fn a_pyopencl_program_gives_the_same_numbers(world: &World) -> Result<()> {
    let (python, program) =
        (repository().join("target/python/bin/python"), repository().join("tests/programs/arrays.py"));
    let cache = world.folder.path().join("pyopencl");
    let local = run(direct(&python).arg(&program).env("XDG_CACHE_HOME", &cache))?.success()?;
    assert_eq!(local.stdout.lines().count(), 3);
    same_lines(
        &local,
        &run(world.server.client(&python).arg(&program).env("XDG_CACHE_HOME", &cache))?.success()?,
    )
}

fn a_sycl_program_gives_the_same_numbers(world: &World) -> Result<()> {
    let prefix = std::path::PathBuf::from(std::env::var("SYCL_PREFIX")?);
    let (python, program) = (prefix.join("bin/python"), repository().join("tests/programs/sycl.py"));
    let sums = |mut command: std::process::Command| {
        run(command.arg(&program).env("LD_LIBRARY_PATH", prefix.join("lib")))?.success()
    };
    let local = sums(direct(&python))?;
    assert_eq!(local.stdout.lines().count(), 6);
    same_lines(&local, &sums(world.server.client(&python))?)
}
