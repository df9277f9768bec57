//! What a discrete GPU needs of a worker, shown on a CPU driver that is made to behave like one.

use anyhow::{Result, ensure};
use telecl_tests::{Dialogue, Server, Transport, eventually, run};

use crate::drivers::daemon_with;
use crate::{World, tests};

tests! {
    huge_memory_is_zeroed_and_filled_on_a_cpu
    a_volume_is_zeroed_by_copies_on_a_cpu
    each_context_gets_pinned_staging_and_is_freed_on_a_cpu
}

/// Starts a server whose driver is wrapped by a library of `tests/drivers`. Its `malloc` fills new memory with
/// bytes that are not zero.
pub fn server_with(world: &World, shim: &str) -> Result<Server> {
    let mut command = daemon_with(world, shim)?;
    command.env("MALLOC_PERTURB_", "85");
    Server::start_with(Transport::Tls, None, command)
}

fn huge_memory_is_zeroed_and_filled_on_a_cpu(world: &World) -> Result<()> {
    let server = server_with(world, "discrete")?;
    for program in ["fill_a_huge_buffer", "fill_huge_shared_memory"] {
        run(world.remote(&server.url, program).arg("1026"))?.success()?;
    }
    Ok(())
}

fn a_volume_is_zeroed_by_copies_on_a_cpu(world: &World) -> Result<()> {
    let server = server_with(world, "discrete")?;
    for side in ["12", "50", "69"] {
        run(world.remote(&server.url, "a_new_volume_is_blank").arg(side))?.success()?;
    }
    Ok(())
}

fn each_context_gets_pinned_staging_and_is_freed_on_a_cpu(world: &World) -> Result<()> {
    let server = server_with(world, "discrete")?;
    let mut client = Dialogue::start(world.remote(&server.url, "use_three_more_contexts").arg("8"))?;
    for (pause, contexts) in [("released one", 1), ("released three", 3)] {
        client.expect(pause)?;
        let freed = || server.log().matches("a context was freed").count();
        eventually("each released context was freed", || Ok(freed() == contexts))?;
        client.resume()?;
    }
    client.finish()?.success()?;
    ensure!(!server.log().contains("an unpinned transfer"), "{}", server.log());
    Ok(())
}
