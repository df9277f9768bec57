//! Measures the pause of a move, and what checkpoints cost, with two servers on this machine.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;
use telecl_tests::Transport::Tls;
use telecl_tests::{Dialogue, Farm, Server, built, repository, run_within};

use crate::table::{Samples, heading, row};
use crate::{Options, Tools};

pub const MOVES: [&str; 2] = ["move_dynamics", "move_resident"];
pub const CHECKPOINTS: [&str; 2] = ["checkpoint_dynamics", "checkpoint_demo"];

const MOVES_IN_A_RUN: usize = 2;

/// How long a program runs while the cost of checkpoints is measured.
const LENGTH: Duration = Duration::from_secs(60);

fn dynamics(mut python: Command, scale: f64) -> Command {
    python.arg(repository().join("tests/programs/dynamics.py")).args([&scale.to_string(), "--repeat"]);
    python.env("PYTHONDONTWRITEBYTECODE", "1");
    python
}

/// Moves a program to and fro. Gives the seconds of each pause and of each whole move, and the megabytes.
fn moves(farm: &Farm, mut command: Command, count: usize) -> Result<[Samples; 3]> {
    let mut program = Dialogue::start(&mut command)?;
    program.skip_to("ready")?;
    let mut samples: [Samples; 3] = Default::default();
    for server in farm.servers.iter().cycle().take(count) {
        let totals = || {
            ["telecl_move_pause_seconds_total{", "telecl_moved_bytes_total{"]
                .map(|name| server.metric(&format!("{name}identity=\"guest\"}}")).unwrap_or(0.0))
        };
        crate::settle();
        let (before, started) = (totals(), Instant::now());
        server.manage(&["move", "--all"])?.success()?;
        let (seconds, after) = (started.elapsed().as_secs_f64(), totals());
        let figures = [after[0] - before[0], seconds, (after[1] - before[1]) / 1e6];
        samples.iter_mut().zip(figures).for_each(|(samples, figure)| samples.add(figure));
    }
    program.resume()?;
    program.finish()?.success().map(|_| samples)
}

/// The seconds of a step of `dynamics`, as a mean over [`LENGTH`].
fn step_seconds(command: &mut Command) -> Result<f64> {
    let mut program = Dialogue::start(command)?;
    program.skip_to("ready")?;
    std::thread::sleep(LENGTH);
    program.resume()?;
    let report: Value = serde_json::from_str(&program.finish()?.success()?.stdout)?;
    report["work_seconds"].as_f64().context("no `work_seconds`")
}

fn frame_seconds(command: &mut Command, samples: u64) -> Result<f64> {
    let command = command.args(["/dev/null", "--samples", &samples.to_string()]);
    Ok(run_within(command, LENGTH * 10)?.success()?.stdout.trim().parse()?)
}

pub fn measure(tools: &Tools, options: &Options) -> Result<()> {
    if MOVES.iter().any(|name| options.wants(name)) {
        measure_moves(tools, options)?;
    }
    if CHECKPOINTS.iter().any(|name| options.wants(name)) {
        measure_checkpoints(tools, options)?;
    }
    Ok(())
}

fn measure_moves(tools: &Tools, options: &Options) -> Result<()> {
    let farm = Farm::linked("move_on_drain = true\nmetrics_listen = '127.0.0.1:0'")?;
    let (scale, python) = (options.scale(tools)?, options.python());
    let mut resident = farm.client(tools.build("resident")?);
    resident.arg(format!("{:.0}", 8192.0 * scale));
    heading(&format!("A move over TLS, at scale {scale}"), &["Program", "Pause, s", "Whole move, s", "MB"]);
    for (name, command) in MOVES.into_iter().zip([dynamics(farm.client(&python), scale), resident]) {
        if options.wants(name) {
            let cells = moves(&farm, command, MOVES_IN_A_RUN * options.runs)?.map(|it| it.to_string());
            row(&[&[format!("`{name}`")], &cells[..]].concat());
        }
    }
    Ok(())
}

fn measure_checkpoints(tools: &Tools, options: &Options) -> Result<()> {
    let (scale, python, server) = (options.scale(tools)?, options.python(), Server::start(Tls)?);
    let compare = |name: &str, seconds: &dyn Fn(&str) -> Result<f64>| {
        let mut cells: [Samples; 2] = Default::default();
        for _ in 0..options.runs {
            for (cell, interval) in cells.iter_mut().zip(["", "10s"]) {
                cell.add(seconds(interval)?);
            }
        }
        row(&[format!("`{name}`"), cells[0].to_string(), cells[1].beside(&cells[0])]);
        anyhow::Ok(())
    };
    heading("Seconds of work", &["Program", "Plain", "`checkpoint = \"10s\"`"]);
    if options.wants(CHECKPOINTS[0]) {
        compare(CHECKPOINTS[0], &|interval| {
            step_seconds(dynamics(server.client(&python), scale).env("TELECL_CHECKPOINT", interval))
        })?;
    }
    if options.wants(CHECKPOINTS[1]) {
        let (mut samples, mut trial) = (1, 0.0);
        while trial < 0.5 {
            samples *= 8;
            trial = frame_seconds(&mut server.client(built("raytrace")), samples)?;
        }
        let samples = (samples as f64 * LENGTH.as_secs_f64() / trial).ceil() as u64;
        compare(CHECKPOINTS[1], &|interval| {
            frame_seconds(server.client(built("raytrace")).env("TELECL_CHECKPOINT", interval), samples)
        })?;
    }
    Ok(())
}
