//! What command buffers cost, and what they outlast. See `tests/scenarios/command_buffer.c`.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use telecl_tests::Transport::Tls;
use telecl_tests::{Cluster, Farm, Server, eventually, run};

use crate::merge::{self, in_rounds};
use crate::moves::move_all;
use crate::round_trips::{BYTES_SENT, ROUND_TRIPS, figure};
use crate::{World, says, signal, tests};

tests! {
    a_step_of_thirty_launches_is_one_small_message
    they_move_and_park_with_their_session
    they_fail_over_with_their_session
    they_work_in_a_merged_context_and_with_sync
    their_size_has_a_limit
    a_replayed_launch_loses_no_output
}

pub const SCENARIOS: [&str; 2] = [
    "a_command_buffer_runs_in_order_on_each_kind_of_queue",
    "a_held_command_buffer_keeps_its_launches_through_an_update",
];

/// Each variant of the program `replay_in_rounds`.
fn variants(program: impl Fn() -> Command) -> [Command; 3] {
    ["", "out_of_order", "fine"].map(|variant| {
        let mut command = program();
        // A GPU's driver may have no fine-grained SVM.
        command.envs([("VARIANT", variant), ("TELECL_EMULATE", "fine_svm")]);
        command
    })
}

fn a_step_of_thirty_launches_is_one_small_message(world: &World) -> Result<()> {
    let cluster = Cluster::linked(2, "")?;
    let single = variants(|| world.remote(&world.server.url, "replay_in_rounds"));
    for mut command in
        single.into_iter().chain(variants(|| merge::program(world, &cluster, "replay_in_rounds")))
    {
        command.envs([("TELECL_STATS", "1"), ("EVERY_DEVICE", "1")]);
        let (stats, steps) = (in_rounds(command, 4, |_| Ok(()))?, 10);
        let bytes = figure(&stats, "clEnqueueCommandBufferKHR", BYTES_SENT)?;
        ensure!((steps..steps * 200).contains(&bytes), "{stats}");
        assert_eq!(figure(&stats, "clEnqueueCommandBufferKHR", ROUND_TRIPS)?, 0);
    }
    Ok(())
}

fn they_move_and_park_with_their_session(world: &World) -> Result<()> {
    let farm = Farm::linked("")?;
    for command in variants(|| world.remote(&farm.urls(), "replay_in_rounds")) {
        let moved = in_rounds(command, 2, |round| move_all(&farm.servers[round])?.success().map(drop))?;
        assert_eq!(moved, "");
    }
    let server = Server::configured(Tls, "park_after = '1s'")?;
    for (earlier, command) in
        variants(|| world.remote(&server.url, "replay_in_rounds")).into_iter().enumerate()
    {
        let parking =
            |_| eventually("it is parked", || Ok(server.log().matches("has been parked").count() > earlier));
        assert_eq!(in_rounds(command, 1, parking)?, "");
    }
    Ok(())
}

fn they_fail_over_with_their_session(world: &World) -> Result<()> {
    let server = Server::start(Tls)?;
    for mut command in variants(|| world.remote(&server.url, "replay_in_rounds")) {
        command.env("TELECL_CHECKPOINT", "100ms");
        assert_eq!(in_rounds(command, 2, |_| kill_after_a_checkpoint(&server))?, "");
    }
    Ok(())
}

pub fn kill_after_a_checkpoint(server: &Server) -> Result<()> {
    let has_one = |it: &serde_json::Value| it["checkpoints"].as_u64() > Some(0);
    eventually("there is a checkpoint", || Ok(server.sessions()?.iter().any(has_one)))?;
    signal(server.sessions()?[0]["pid"].as_u64().context("no pid")? as u32, Signal::KILL)
}

fn they_work_in_a_merged_context_and_with_sync(world: &World) -> Result<()> {
    let cluster = Cluster::linked(2, "")?;
    for name in SCENARIOS {
        run(merge::program(world, &cluster, name).env("EVERY_DEVICE", "1"))?.success().context(name)?;
    }
    run(world.remote(&world.server.url, SCENARIOS[0]).env("TELECL_SYNC", "1"))?.success().map(drop)
}

fn their_size_has_a_limit(world: &World) -> Result<()> {
    says(&run(&mut world.remote(&world.server.url, "record_too_much"))?.success()?, "65536 commands")
}

/// Only NVIDIA's driver would lose any.
fn a_replayed_launch_loses_no_output(world: &World) -> Result<()> {
    let output = run(&mut world.remote(&world.server.url, "replay_a_launch_that_prints_much"))?.success()?;
    let counts = ["1", "2", "3"].map(|line| output.stdout.lines().filter(|it| *it == line).count());
    assert_eq!(counts, [320 * 70; 3]);
    Ok(())
}
