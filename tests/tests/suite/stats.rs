//! `TELECL_STATS` and `TELECL_STATS_FILE`: what a run would cost on each link, at its end or before.

use std::fs;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use telecl_tests::{Dialogue, eventually, run};

use crate::guest::guest;
use crate::round_trips::{ROUND_TRIPS, figure};
use crate::{World, says, signal, tests};

tests! {
    each_links_cost_follows_from_the_total
    the_call_that_costs_most_is_named_with_what_to_do
    the_file_is_current_while_a_program_runs_and_after_it_is_killed
    at_exit_the_file_has_what_is_printed
    the_file_costs_no_thread_or_descriptor_between_contexts
    a_file_that_cannot_be_kept_costs_only_a_warning
}

fn printed_by(world: &World, workload: &str, passes: &str) -> Result<String> {
    let mut command = world.remote(&world.server.url, workload);
    Ok(run(command.arg(passes).env("TELECL_STATS", "1"))?.success()?.stderr)
}

fn each_links_cost_follows_from_the_total(world: &World) -> Result<()> {
    let stats = printed_by(world, "launch_stream", "30")?;
    let [round_trips, sent, received] = [1, 2, 3].map(|column| figure(&stats, "total", column));
    let (round_trips, bits) = (round_trips? as f64, 8.0 * (sent? + received?) as f64);
    for (link, round_trip, rate) in [("rack", 1e-4, 1e10), ("office", 5e-4, 1e9), ("home", 2e-2, 1e8)] {
        let row = stats
            .lines()
            .find(|line| line.starts_with(&format!("telecl: {link},")))
            .context(stats.clone())?;
        let expected = [round_trips * round_trip + bits / rate, bits / rate, round_trips * round_trip];
        for (found, expected) in row.split_whitespace().rev().zip(expected) {
            ensure!(
                (found.parse::<f64>()? - expected).abs() < 0.001,
                "expected {expected} for {link}: {stats}"
            );
        }
    }
    Ok(())
}

fn the_call_that_costs_most_is_named_with_what_to_do(world: &World) -> Result<()> {
    for (workload, call) in [("launch_wait", "clFinish"), ("write_launch_read", "clEnqueueReadBuffer")] {
        let stats = printed_by(world, workload, "200")?;
        let advice: Vec<_> = stats.lines().filter_map(|line| line.strip_prefix("telecl: change ")).collect();
        let expected =
            format!("{call} (4.0 s at home, {} round trips): ", figure(&stats, call, ROUND_TRIPS)?);
        ensure!(matches!(advice[..], [only] if only.starts_with(&expected)), "{stats}");
    }
    let stats = printed_by(world, "launch_wait", "1")?;
    ensure!(stats.ends_with("worth changing\n"), "{stats}");
    Ok(())
}

fn the_file_is_current_while_a_program_runs_and_after_it_is_killed(world: &World) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut command = world.remote(&world.server.url, "hold_a_session");
    let mut client = Dialogue::start(command.env("TELECL_STATS_FILE", folder.path().join("%p.txt")))?;
    client.expect("connected")?;
    let path = folder.path().join(format!("{}.txt", client.pid()));
    let has_the_read =
        || Ok(figure(&fs::read_to_string(&path)?, "clEnqueueReadBuffer", ROUND_TRIPS).ok() == Some(1));
    eventually("the file has the program's last call", has_the_read)?;
    signal(client.pid(), Signal::KILL)?;
    let output = client.finish()?;
    ensure!(!output.succeeded() && output.stderr.is_empty(), "{output:?}");
    ensure!(has_the_read()? && fs::read_to_string(&path)?.contains("telecl: home,"));
    Ok(())
}

fn at_exit_the_file_has_what_is_printed(world: &World) -> Result<()> {
    let path = world.folder.path().join("stats-at-exit.txt");
    let mut command = world.remote(&world.server.url, "launch_wait");
    command.arg("3").env("TELECL_STATS_FILE", &path);
    assert_eq!(run(&mut command)?.success()?.stderr, "");
    let printed = run(command.env("TELECL_STATS", "1"))?.success()?.stderr;
    ensure!(figure(&printed, "clFinish", ROUND_TRIPS)? >= 3);
    assert_eq!(fs::read_to_string(&path)?, printed);
    Ok(())
}

fn the_file_costs_no_thread_or_descriptor_between_contexts(world: &World) -> Result<()> {
    for program in
        ["hold_nothing_between_jobs", "close_descriptors_between_jobs", "reopen_the_standard_streams"]
    {
        let path = world.folder.path().join(format!("stats-{program}.txt"));
        run(guest(world, &world.server.url, program).env("TELECL_STATS_FILE", &path))?.success()?;
        ensure!(figure(&fs::read_to_string(path)?, "total", ROUND_TRIPS)? > 0);
    }
    Ok(())
}

fn a_file_that_cannot_be_kept_costs_only_a_warning(world: &World) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (link, target) = (folder.path().join("link"), folder.path().join("target"));
    fs::write(&target, "the user's own")?;
    std::os::unix::fs::symlink(&target, &link)?;
    for path in [link, folder.path().join("missing/stats.txt")] {
        let mut command = world.remote(&world.server.url, "launch_wait");
        let output = run(command.arg("1").env("TELECL_STATS_FILE", &path))?.success()?;
        says(&output, "TELECL_STATS_FILE: cannot write")?;
        assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
    }
    assert_eq!(fs::read_to_string(target)?, "the user's own");
    Ok(())
}
