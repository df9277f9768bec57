//! The traits of vendors' drivers, which are simulated by libraries that wrap the tests' driver.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use telecl_tests::{Server, Transport, compile, repository, run};

use crate::{World, telecld, tests};

tests! {
    a_driver_is_asked_about_kernels_only_where_there_is_an_executable
    vendors_extensions_are_advertised_only_as_far_as_they_are_true
    a_clock_that_stands_still_shows_how_long_a_command_was_held
}

/// A server whose driver is changed by the library that `tests/drivers/NAME.c` makes.
pub fn dressed_up(world: &World, name: &str, config: &str) -> Result<Server> {
    dressed_up_on(Transport::Tls, world, name, config)
}

pub fn dressed_up_on(transport: Transport, world: &World, name: &str, config: &str) -> Result<Server> {
    Server::launch("127.0.0.1:0", transport, None, daemon_with(world, name)?, config)
}

/// A command that runs `telecld` with that library.
pub fn daemon_with(world: &World, name: &str) -> Result<Command> {
    let mut command = telecld();
    command.env("LD_PRELOAD", disguise(world, name)?);
    Ok(command)
}

/// Builds that library.
pub fn disguise(world: &World, name: &str) -> Result<PathBuf> {
    let library = tempfile::tempdir_in(world.folder.path())?.keep().join(format!("{name}.so"));
    compile(&[repository().join(format!("tests/drivers/{name}.c"))], &library)?;
    Ok(library)
}

fn a_driver_is_asked_about_kernels_only_where_there_is_an_executable(world: &World) -> Result<()> {
    let server = dressed_up(world, "fragile", "")?;
    world.compare(&[&server], "states_a_program_has_kernels_only_once_it_is_linked")?;
    world.compare(&[&server], "states_a_program_loses_its_kernels_to_a_failed_build_or_a_compilation")
}

fn vendors_extensions_are_advertised_only_as_far_as_they_are_true(world: &World) -> Result<()> {
    let server = dressed_up(world, "vendors", "[identities.guest]\nmemory = '64 MiB'")?;
    let shown = |url| anyhow::Ok(run(&mut world.remote(url, "show_what_vendors_add"))?.success()?.stdout);
    assert_eq!(
        shown(&server.url)?.lines().collect::<Vec<_>>(),
        [
            "platform's cl_khr_icd 1",
            "cl_khr_icd 1",
            "cl_khr_integer_dot_product 2",
            "cl_amd_device_attribute_query 1",
            "cl_arm_core_id 1",
            "cl_arm_matrix_multiply 1",
            "cl_img_matrix_multiply 1",
            "cl_intel_subgroup_matrix_multiply_accumulate_tf32 1",
            "cl_khr_command_buffer 0",
            "cl_khr_command_buffer_mutable_dispatch 0",
            "cores 0x50005",
            "free MiB 64 32",
        ]
    );
    let unlimited = server.invite("other", &[])?;
    assert!(shown(&unlimited)?.ends_with("free MiB 256 32\n"));
    Ok(())
}

fn a_clock_that_stands_still_shows_how_long_a_command_was_held(world: &World) -> Result<()> {
    let server = dressed_up(world, "timeless", "")?;
    run(&mut world.remote(&server.url, "time_a_held_marker"))?.success().map(drop)
}
