//! Nothing waits behind a call that the driver blocks, nor behind another queue's backlog.

use anyhow::{Result, ensure};
use rustix::process::Signal;
use telecl_tests::{Dialogue, Server, Transport, eventually, run};

use crate::drivers::{dressed_up, dressed_up_on};
use crate::{World, signal, tests};

tests! {
    releases_wait_for_an_idle_device_and_hold_up_no_command_on_a_cpu
    released_memory_counts_until_it_is_freed_and_is_freed_when_needed_on_a_cpu
    a_freed_context_has_memory_pinned_again_only_on_an_idle_device_on_a_cpu
    a_window_is_pinned_only_on_an_idle_device_on_a_cpu
    making_a_context_holds_up_no_command_on_a_cpu
    a_new_context_gets_the_room_of_a_released_one_on_a_cpu
    the_driver_gets_no_more_launches_than_it_has_room_for_on_a_cpu
    a_queues_backlog_holds_up_no_other_queue
    a_full_stdout_holds_up_no_enqueue_on_a_cpu
}

fn a_full_stdout_holds_up_no_enqueue_on_a_cpu(world: &World) -> Result<()> {
    run(&mut world.remote(&world.server.url, "read_own_output_after_many_launches"))?.success().map(drop)
}

fn end_long_kernel(server: &Server) -> Result<()> {
    signal(server.workers()[0], Signal::USR2)
}

fn releases_wait_for_an_idle_device_and_hold_up_no_command_on_a_cpu(world: &World) -> Result<()> {
    let server = dressed_up(world, "blocking", "")?;
    let mut client = Dialogue::start(&mut world.remote(&server.url, "release_beside_a_long_kernel"))?;
    client.expect("worked")?;
    let before = server.log().len();
    end_long_kernel(&server)?;
    for call in ["clReleaseMemObject", "clReleaseProgram", "clSVMFree", "clReleaseContext"] {
        eventually(call, || Ok(server.log()[before..].contains(&format!("{call} runs"))))?;
    }
    client.resume()?;
    client.finish()?.success().map(drop)
}

fn released_memory_counts_until_it_is_freed_and_is_freed_when_needed_on_a_cpu(world: &World) -> Result<()> {
    let server = dressed_up(world, "blocking", "quota.memory = '64MiB'")?;
    let allocate =
        |mib| anyhow::Ok(run(world.remote(&server.url, "try_to_allocate").arg(mib))?.success()?.stdout);
    let waits = || server.log().matches("clReleaseMemObject waits").count();
    let mut client = Dialogue::start(&mut world.remote(&server.url, "allocate_beside_a_long_kernel"))?;
    client.expect("released 3 MiB")?;
    assert_eq!((allocate("6")?.as_str(), waits()), ("-4\n", 0));

    client.resume()?;
    eventually("the allocation needed the release", || Ok(waits() == 1))?;
    end_long_kernel(&server)?;
    client.expect("holding 63 MiB")?;

    client.resume()?;
    client.expect("released 56 MiB")?;
    eventually("a large release was overdue", || Ok(waits() == 2))?;
    end_long_kernel(&server)?;
    eventually("its memory was free", || Ok(allocate("50")? == "0\n"))?;
    client.resume()?;
    let output = client.finish()?.success()?;
    ensure!(output.stderr.is_empty(), "{}", output.stderr);
    Ok(())
}

fn a_freed_context_has_memory_pinned_again_only_on_an_idle_device_on_a_cpu(world: &World) -> Result<()> {
    let server = dressed_up(world, "blocking", "")?;
    let mut client = Dialogue::start(&mut world.remote(&server.url, "free_a_context_beside_a_long_kernel"))?;
    client.expect("worked")?;
    let before = server.log().len();
    end_long_kernel(&server)?;
    eventually("both pools were pinned again", || {
        Ok(server.log()[before..].matches("clCreateBuffer runs").count() == 2)
    })?;
    client.resume()?;
    client.expect("worked")?;
    client.resume()?;
    client.finish()?.success().map(drop)
}

fn a_window_is_pinned_only_on_an_idle_device_on_a_cpu(world: &World) -> Result<()> {
    let server = dressed_up_on(Transport::Unix, world, "blocking_nvidia", "")?;
    let mut client = Dialogue::start(&mut world.remote(&server.url, "map_beside_a_long_kernel"))?;
    client.expect("mapped")?;
    let before = server.log().len();
    end_long_kernel(&server)?;
    eventually("the window was pinned", || Ok(server.log()[before..].contains("clCreateBuffer runs")))?;
    client.resume()?;
    client.expect("mapped")?;
    client.resume()?;
    client.finish()?.success().map(drop)
}

fn making_a_context_holds_up_no_command_on_a_cpu(world: &World) -> Result<()> {
    let server = dressed_up(world, "blocking", "")?;
    let mut client = Dialogue::start(&mut world.remote(&server.url, "work_while_a_context_is_made"))?;
    client.expect("asked")?;
    eventually("the driver was asked", || Ok(server.log().contains("clCreateContext waits")))?;
    client.resume()?;
    client.expect("worked")?;
    end_long_kernel(&server)?;
    client.finish()?.success().map(drop)
}

fn a_new_context_gets_the_room_of_a_released_one_on_a_cpu(world: &World) -> Result<()> {
    let server = dressed_up(world, "blocking", "")?;
    let client = Dialogue::start(&mut world.remote(&server.url, "replace_a_context_beside_a_long_kernel"))?;
    eventually("the context needed the releases", || Ok(server.log().contains(" waits")))?;
    end_long_kernel(&server)?;
    client.finish()?.success().map(drop)
}

fn the_driver_gets_no_more_launches_than_it_has_room_for_on_a_cpu(world: &World) -> Result<()> {
    for is_out_of_order in ["0", "1"] {
        let server = dressed_up(world, "blocking", "")?;
        let mut command = world.remote(&server.url, "launch_behind_a_long_kernel");
        let mut client = Dialogue::start(command.arg(is_out_of_order))?;
        client.expect("worked")?;
        end_long_kernel(&server)?;
        client.resume()?;
        client.finish()?.success()?;
    }
    Ok(())
}

fn a_queues_backlog_holds_up_no_other_queue(world: &World) -> Result<()> {
    for (transport, bytes) in [(Transport::Tls, "4"), (Transport::Unix, "65536")] {
        let server = Server::start(transport)?;
        run(world.remote(&server.url, "work_beside_a_backlog").arg(bytes))?.success()?;
    }
    Ok(())
}
