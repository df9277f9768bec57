//! Measures how identities share a busy device, with `tests/bench/neighbours.c`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use telecl_tests::{Server, Transport, client, direct, run};

use crate::neighbours::{figure, heavy_steps};
use crate::table::{Samples, heading, row};
use crate::{Options, Tools};

const SECONDS: &str = "10";
const BOBS: usize = 4;

/// Each row's name, what alice runs, and her quota.
const ROWS: [(&str, &str, &str); 5] = [
    ("equal", "heavy", "weight = 1"),
    ("weighted", "heavy", "weight = 3"),
    ("first", "heavy", "priority = 'high'"),
    ("light_beside_four", "light", "weight = 1"),
    ("light_first", "light", "priority = 'high'"),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    ROWS.into_iter().map(|(name, ..)| name)
}

/// Runs one program of alice's beside bob's heavy ones. Returns her output, and the sum of their rates.
fn crowd(command: impl Fn(&str) -> Command + Sync, mode: &str, steps: &str) -> Result<(String, f64)> {
    let start = |who, mode| anyhow::Ok(run(command(who).args([mode, SECONDS, steps]))?.success()?.stdout);
    std::thread::scope(|scope| {
        let bobs = [(); BOBS].map(|()| scope.spawn(|| figure(&start("bob", "heavy")?, "heavy", 0)));
        let alice = start("alice", mode)?;
        Ok((
            alice,
            bobs.into_iter()
                .map(|bob| bob.join().ok().context("a thread has panicked")?)
                .sum::<Result<_>>()?,
        ))
    })
}

pub fn measure(tools: &Tools, options: &Options) -> Result<()> {
    let program: &Path = &tools.build("neighbours")?;
    let alone =
        |arguments: [&str; 3]| figure(&run(direct(program).args(arguments))?.success()?.stdout, "heavy", 0);
    let steps = heavy_steps(alone(["heavy", "0.3", "100000"])?);
    let server = Server::start(Transport::Tls)?;
    let urls = [server.invite("alice", &[])?, server.invite("bob", &[])?];
    let remote = |who: &str| client(&urls[usize::from(who == "bob")], program);
    // Each identity has a compiler's cache of its own to fill.
    for who in ["alice", "bob"] {
        run(remote(who).args(["beside", "0.1", "1000"]))?.success()?;
    }
    heading(
        "One program of alice's beside four heavy ones of bob's",
        &["Row", "Figure", "Direct", "TLS, loopback"],
    );
    for (name, mode, quota) in ROWS.into_iter().filter(|(name, ..)| options.wants(name)) {
        server.reload(&format!("[identities.alice]\n{quota}"))?.success()?;
        let mut cells = [(); 3].map(|()| [Samples::default(), Samples::default()]);
        for _ in 0..options.runs {
            let whole = alone(["heavy", "2", &steps])?;
            for (way, (alice, bobs)) in
                [crowd(|_| direct(program), mode, &steps)?, crowd(remote, mode, &steps)?]
                    .into_iter()
                    .enumerate()
            {
                let first = figure(&alice, mode, 0)?;
                let figures = if mode == "heavy" {
                    vec![100.0 * (first + bobs) / whole, 100.0 * first / (first + bobs)]
                } else {
                    vec![100.0 * bobs / whole, first / 1e3, figure(&alice, mode, 1)? / 1e3]
                };
                cells.iter_mut().zip(figures).for_each(|(cell, figure)| cell[way].add(figure));
            }
            // The spare workers start meanwhile.
            std::thread::sleep(Duration::from_secs(1));
        }
        let own: &[_] =
            if mode == "heavy" { &["Her share, %"] } else { &["Her median, ms", "Her 99th percentile, ms"] };
        for (unit, [local, remote]) in
            ["All heavy work, % of one alone on the driver"].iter().chain(own).zip(cells)
        {
            row(&[format!("`{name}`"), unit.to_string(), local.to_string(), remote.to_string()]);
        }
    }
    Ok(())
}
