//! Vendors' drivers and loaders.

use anyhow::Result;
use telecl_tests::{Server, Transport, compile, repository};

use crate::{World, telecld, tests};

tests! {
    a_driver_is_asked_about_kernels_only_where_there_is_an_executable
}

/// A server whose driver is changed by the library that `tests/drivers/NAME.c` makes.
fn dressed_up(world: &World, name: &str, config: &str) -> Result<Server> {
    let library = tempfile::tempdir_in(world.folder.path())?.keep().join(format!("{name}.so"));
    compile(&[repository().join(format!("tests/drivers/{name}.c"))], &library)?;
    let mut command = telecld();
    command.env("LD_PRELOAD", library);
    Server::launch("127.0.0.1:0", Transport::Tls, None, command, config)
}

fn a_driver_is_asked_about_kernels_only_where_there_is_an_executable(world: &World) -> Result<()> {
    let server = dressed_up(world, "fragile", "")?;
    world.compare(&[&server], "states_a_program_has_kernels_only_once_it_is_linked")?;
    world.compare(&[&server], "states_a_program_loses_its_kernels_to_a_failed_build_or_a_compilation")
}

pub fn is_left_out(_test: &str) -> bool {
    false
}
