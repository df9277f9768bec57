//! Round trips and bytes, which decide everything on a real network and can be counted exactly.

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use telecl_tests::{Dialogue, Server, Transport, run};

use crate::{World, signal, tests};

tests! {
    calls_that_need_no_answer_take_none
    they_return_even_while_the_worker_is_stopped
    each_pass_of_a_workload_takes_one
    small_shared_allocations_come_from_a_slab
    only_changes_travel_and_only_where_a_launch_reaches
    an_unmap_sends_only_the_changed_pages_of_a_buffer
    clinfo_takes_at_most_ten
    a_launch_is_a_few_bytes
    telecl_sync_waits_for_every_command
}

pub const ROUND_TRIPS: usize = 1;
pub const BYTES_SENT: usize = 2;
const BYTES_RECEIVED: usize = 3;

/// One figure from the table of `TELECL_STATS`.
pub fn figure(stderr: &str, call: &str, column: usize) -> Result<u64> {
    let row =
        stderr.lines().find_map(|line| line.strip_prefix("telecl: ")?.strip_prefix(call)?.strip_prefix(' '));
    Ok(row
        .and_then(|row| row.split_whitespace().nth(column))
        .with_context(|| format!("no `{call}` in: {stderr}"))?
        .parse()?)
}

/// What five passes of a workload add to the cost of its warm-up.
fn five_passes(world: &World, workload: &str, column: usize, settings: &[(&str, &str)]) -> Result<u64> {
    let total = |passes: &str| {
        let mut command = world.remote(&world.server.url, workload);
        // What is compressed or cached would depend on the link's measurement, and on earlier runs.
        command.env("TELECL_LINK", "fast");
        figure(
            &run(command.arg(passes).env("TELECL_STATS", "1").envs(settings.iter().copied()))?
                .success()?
                .stderr,
            "total",
            column,
        )
    };
    Ok(total("5")? - total("0")?)
}

fn calls_that_need_no_answer_take_none(world: &World) -> Result<()> {
    assert_eq!(five_passes(world, "calls_that_need_no_answer", ROUND_TRIPS, &[])?, 0);
    Ok(())
}

/// This shows that those calls wait for no answer, without relying on the library's own counts.
fn they_return_even_while_the_worker_is_stopped(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let mut client = Dialogue::start(world.remote(&server.url, "calls_that_need_no_answer").arg("100"))?;
    client.expect("warm")?;
    signal(server.workers()[0], Signal::STOP)?;
    let output = client.resume().and_then(|()| client.finish());
    signal(server.workers()[0], Signal::CONT)?;
    let output = output?.success()?;
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("done\n", ""));
    Ok(())
}

fn each_pass_of_a_workload_takes_one(world: &World) -> Result<()> {
    for workload in [
        "launch_wait",
        "write_launch_read",
        "write_on_another_queue_launch_wait",
        "launch_stream",
        "temporaries",
        "small_writes_and_launches",
        "large_write_launch_read",
    ] {
        assert_eq!(five_passes(world, workload, ROUND_TRIPS, &[])?, 5, "{workload}");
    }
    // The last event may have completed before the program comes to wait for it.
    assert!(five_passes(world, "event_chain", ROUND_TRIPS, &[])? <= 5);
    Ok(())
}

fn small_shared_allocations_come_from_a_slab(world: &World) -> Result<()> {
    // The 100,000 allocations fit in four slabs, of 2, 2, 4 and 8 MiB.
    assert_eq!(five_passes(world, "small_shared_allocations", ROUND_TRIPS, &[])?, 4);
    Ok(())
}

fn only_changes_travel_and_only_where_a_launch_reaches(world: &World) -> Result<()> {
    for workload in ["sparse_coarse_changes", "sparse_fine_changes"] {
        for scan in ["0", "1"] {
            let moved = |column| five_passes(world, workload, column, &[("TELECL_SCAN", scan)]);
            let bytes = moved(BYTES_SENT)? + moved(BYTES_RECEIVED)?;
            ensure!(bytes < 5 * (10 << 10), "{workload} moved {bytes} bytes");
        }
    }
    Ok(())
}

fn an_unmap_sends_only_the_changed_pages_of_a_buffer(world: &World) -> Result<()> {
    assert!(five_passes(world, "sparse_buffer_changes", BYTES_SENT, &[])? < 5 * (5 << 10));
    Ok(())
}

fn clinfo_takes_at_most_ten(world: &World) -> Result<()> {
    let stats =
        run(telecl_tests::client(&world.server.url, "clinfo").env("TELECL_STATS", "1"))?.success()?.stderr;
    let beyond = figure(&stats, "total", ROUND_TRIPS)?
        - figure(&stats, "(connecting)", ROUND_TRIPS)?
        - figure(&stats, "clBuildProgram", ROUND_TRIPS)?;
    ensure!(beyond <= 10, "{stats}");
    Ok(())
}

fn a_launch_is_a_few_bytes(world: &World) -> Result<()> {
    assert!(five_passes(world, "launch_stream", BYTES_SENT, &[])? < 5 * 2000 * 128);
    Ok(())
}

fn telecl_sync_waits_for_every_command(world: &World) -> Result<()> {
    // Each pass waits three times: for the launch to be accepted, for the finish to be accepted, and for its
    // completion.
    assert_eq!(five_passes(world, "launch_wait", ROUND_TRIPS, &[("TELECL_SYNC", "1")])?, 5 * 3);
    let scenario = "random_commands_on_several_queues_agree_with_a_model";
    run(world.remote(&world.server.url, scenario).env("TELECL_SYNC", "1"))?.success().map(drop)
}
