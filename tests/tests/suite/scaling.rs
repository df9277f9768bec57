//! Costs that must not grow with what a program holds. The benchmark has the times. These tests compare
//! CPU time at two sizes that are so far apart that a busy machine cannot blur the difference.

use anyhow::{Context, Result, ensure};
use telecl_tests::{Dialogue, Server, Transport, run};

use crate::gpu::server_with;
use crate::{World, tests};

tests! {
    open_maps_cost_linear_time
    svm_launches_behind_user_events_cost_linear_time
    a_long_wait_list_costs_linear_time
    held_commands_do_not_slow_round_trips
    queues_with_held_commands_do_not_slow_round_trips
    ends_are_reported_while_more_commands_keep_ending_on_a_cpu
}

/// The larger run may cost this many times more than its size would explain.
const MARGIN: f64 = 4.0;

/// The smaller run counts as at least this many clock ticks. The first value is for work that grows, and the second
/// for a fixed number of round trips. Both sides poll only while the cores are free, so the same work can cost
/// several times as much in the next run.
const LEAST_TICKS: u64 = 6;
const LEAST_ROUND_TRIP_TICKS: u64 = 30;

fn ticks(stat: &str) -> Result<u64> {
    let stat = std::fs::read_to_string(stat)?;
    let fields = stat.rsplit_once(") ").context("a malformed stat")?.1.split(' ').skip(11).take(2);
    Ok(fields.map(str::parse::<u64>).sum::<Result<_, _>>()?)
}

/// The CPU time of a program's work: in the program, and on its worker's main thread, which is the executor.
fn cost(world: &World, server: &Server, program: &str, amount: usize) -> Result<[u64; 2]> {
    let mut client = Dialogue::start(world.remote(&server.url, program).arg(amount.to_string()))?;
    client.expect("before")?;
    let worker = *server.workers().last().context("no worker")?;
    let stats = [format!("/proc/{}/stat", client.pid()), format!("/proc/{worker}/task/{worker}/stat")];
    let before = [ticks(&stats[0])?, ticks(&stats[1])?];
    client.resume()?;
    client.expect("after")?;
    Ok([ticks(&stats[0])? - before[0], ticks(&stats[1])? - before[1]])
}

/// Checks that a program costs about `growth` times as much with the larger amount, or less.
fn check_growth(world: &World, program: &str, [few, many]: [usize; 2], growth: usize) -> Result<()> {
    let least = if growth == 1 { LEAST_ROUND_TRIP_TICKS } else { LEAST_TICKS };
    let server = Server::start(Transport::Tls)?;
    let (small, large) = (cost(world, &server, program, few)?, cost(world, &server, program, many)?);
    for ((side, small), large) in ["program", "worker"].into_iter().zip(small).zip(large) {
        let most = MARGIN * growth as f64 * small.max(least) as f64;
        ensure!(
            large as f64 <= most,
            "{program}: the {side} took {small} ticks for {few}, {large} for {many}"
        );
    }
    Ok(())
}

fn check_linear(world: &World, program: &str, [few, many]: [usize; 2]) -> Result<()> {
    check_growth(world, program, [few, many], many / few)
}

fn open_maps_cost_linear_time(world: &World) -> Result<()> {
    check_linear(world, "keep_many_maps_open", [4000, 100_000])
}

fn svm_launches_behind_user_events_cost_linear_time(world: &World) -> Result<()> {
    check_linear(world, "gate_many_svm_launches", [1000, 20_000])
}

fn a_long_wait_list_costs_linear_time(world: &World) -> Result<()> {
    check_linear(world, "wait_for_a_long_list", [4000, 160_000])
}

fn held_commands_do_not_slow_round_trips(world: &World) -> Result<()> {
    check_growth(world, "work_beside_held_commands", [1, 100_000], 1)
}

fn queues_with_held_commands_do_not_slow_round_trips(world: &World) -> Result<()> {
    check_growth(world, "work_beside_many_queues", [1, 20_000], 1)
}

/// The wrapped driver reports one more completed command every few polls, and takes 20 s to report them all.
fn ends_are_reported_while_more_commands_keep_ending_on_a_cpu(world: &World) -> Result<()> {
    let server = server_with(world, "trickle")?;
    let output = run(world.remote(&server.url, "count_the_first_ends").arg("4000"))?.success()?;
    let ended: usize = output.stdout.trim().parse()?;
    ensure!(ended < 3000, "the program heard of no end until {ended} commands had ended");
    Ok(())
}
