//! Measures the latency that a tight loop hides, with `tests/bench/neighbours.c`.

use std::process::Command;

use anyhow::{Context, Result};

use crate::table::{Samples, heading, row};
use crate::ways::{Run, Site, Way};
use crate::{Options, Tools, peer};

/// A figure's name, the word that starts its line of the output, and its place after that word.
type Figure = (&'static str, &'static str, usize);

const LIGHT: [Figure; 2] = [("median µs", "light", 0), ("99th percentile µs", "light", 1)];
const HEAVY: [Figure; 1] = [("million steps a second", "heavy", 0)];
const MODES: [(&str, &[Figure]); 3] = [("light", &LIGHT), ("beside", &LIGHT), ("heavy", &HEAVY)];

/// The heavy user's kernels are sized so that the eight launches of each wait take this long on the driver.
const WAIT_SECONDS: f64 = 0.058;

pub fn names() -> impl Iterator<Item = &'static str> {
    MODES.into_iter().map(|(name, _)| name)
}

/// The number at this place after the word that starts one of the program's lines.
pub fn figure(stdout: &str, word: &str, place: usize) -> Result<f64> {
    let line = stdout.lines().find_map(|line| line.strip_prefix(word));
    Ok(line.and_then(|line| line.split_whitespace().nth(place)).context("a figure is missing")?.parse()?)
}

fn read(run: &Run, &(_, word, place): &Figure) -> Result<f64> {
    figure(&run.output.stdout, word, place)
}

/// The steps of a heavy kernel, on a device that does so many million a second.
pub fn heavy_steps(rate: f64) -> String {
    format!("{:.0}", rate * 1e6 * WAIT_SECONDS / 8.0)
}

pub fn measure(tools: &Tools, options: &Options) -> Result<()> {
    let (neighbours, ways) = (tools.build("neighbours")?, options.ways_with_direct(&[Way::Unix, Way::Tls]));
    let site = Site::start(tools, options, &ways)?;
    let trial = |command: &mut Command| _ = command.args(["heavy", "0.3", "100000"]);
    let trials = ways.iter().map(|&way| site.run(way, &neighbours, trial)).collect::<Result<Vec<_>>>()?;
    let steps = heavy_steps(read(&trials[0], &HEAVY[0])?);
    let names = ways.iter().map(|way| way.name()).chain(options.peer.as_ref().map(|_| peer::NAME));
    let columns: Vec<_> = ["Work"].into_iter().chain(names).collect();
    heading("A launch after a rest, alone and beside a busy thread, and the rate of long kernels", &columns);
    for (mode, figures) in MODES.into_iter().filter(|(mode, _)| options.wants(mode)) {
        let prepare = |command: &mut Command| _ = command.args([mode, "2", &steps]);
        let mut rows = vec![vec![Samples::default(); columns.len() - 1]; figures.len()];
        let mut add = |column: usize, run: Run| {
            rows.iter_mut()
                .zip(figures)
                .try_for_each(|(row, figure)| read(&run, figure).map(|value| row[column].add(value)))
        };
        let mut has_peer = options.peer.is_some();
        for _ in 0..options.runs {
            for (column, &way) in ways.iter().enumerate() {
                add(column, site.run(way, &neighbours, prepare).context(way.name())?)?;
            }
            if has_peer {
                let added = site.run_on_peer(None, &neighbours, prepare).and_then(|run| add(ways.len(), run));
                has_peer = added.inspect_err(|error| eprintln!("The peer failed {mode}: {error}")).is_ok();
            }
        }
        for (cells, (unit, ..)) in rows.iter().zip(figures) {
            let start = [format!("`{mode}`, {unit}"), cells[0].to_string()];
            row(&start
                .into_iter()
                .chain(cells[1..].iter().map(|cell| cell.beside(&cells[0])))
                .collect::<Vec<_>>());
        }
    }
    Ok(())
}
