//! Measures real programs on each link.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;
use telecl_tests::repository;

use crate::chart::{self, Series};
use crate::table::{Samples, fine, heading, row};
use crate::ways::{Run, Site, Way};
use crate::{Options, Tools, peer};

/// Each row has a script of `tests/programs`, and the share by which its results may differ between two runs, since
/// work-items add in no fixed order.
const PROGRAMS: [(&str, f64); 5] =
    [("dynamics", 0.05), ("training", 0.01), ("vision", 0.0), ("photograph", 0.01), ("solver", 0.01)];

pub fn names() -> impl Iterator<Item = &'static str> {
    PROGRAMS.into_iter().map(|(name, _)| name)
}

/// What a script prints. See `workload.py`.
struct Report {
    set_up: f64,
    work: f64,
    results: Vec<f64>,
}

impl Report {
    fn of(run: &Run) -> Result<Self> {
        // A library may print warnings first.
        let last = run.output.stdout.lines().last().unwrap_or_default();
        let mut report: Value = serde_json::from_str(last).with_context(|| run.output.stdout.clone())?;
        let results: BTreeMap<String, Vec<f64>> = serde_json::from_value(report["results"].take())?;
        let seconds = |name: &str| report[name].as_f64().with_context(|| format!("no `{name}`"));
        Ok(Self {
            set_up: seconds("set_up_seconds")?,
            work: seconds("work_seconds")?,
            results: results.into_values().flatten().collect(),
        })
    }

    fn check(&self, expected: &[f64], tolerance: f64) -> Result<()> {
        let is_near =
            |(found, expected): (&f64, &f64)| (found - expected).abs() <= tolerance * expected.abs();
        ensure!(
            self.results.len() == expected.len() && self.results.iter().zip(expected).all(is_near),
            "its results are {:?}, and the driver's {expected:?}",
            self.results
        );
        Ok(())
    }
}

/// One program on one way.
#[derive(Clone, Default)]
struct Cell {
    set_up: Samples,
    work: Samples,
    megabytes: [Samples; 2],
}

impl Cell {
    fn add(&mut self, run: &Run) -> Result<Report> {
        let report = Report::of(run)?;
        self.set_up.add(report.set_up);
        self.work.add(report.work);
        if let Some(carried) = run.carried {
            self.megabytes[0].add(carried.up as f64 / 1e6);
            self.megabytes[1].add(carried.down as f64 / 1e6);
        }
        Ok(report)
    }

    fn traffic(&self) -> String {
        self.megabytes.iter().filter_map(Samples::median).map(fine).collect::<Vec<_>>().join(" / ")
    }
}

/// One program's cells, in the order of the ways. The first way is the direct one.
struct Measured {
    name: &'static str,
    own: Vec<Cell>,
    peers: Option<Vec<Cell>>,
    round_trips: Option<f64>,
}

struct Script<'a> {
    site: &'a Site<'a>,
    python: &'a Path,
    bytecode: PathBuf,
    scale: f64,
    name: &'static str,
    tolerance: f64,
}

impl Script<'_> {
    fn with_seed(&self, seed: usize) -> impl Fn(&mut Command) {
        move |command| {
            command.arg(repository().join(format!("tests/programs/{}.py", self.name)));
            command.args([self.scale.to_string(), format!("--seed={seed}")]);
            command.env("PYTHONPYCACHEPREFIX", &self.bytecode);
        }
    }

    fn measure(&self, ways: &[Way], options: &Options) -> Result<Measured> {
        // These runs fill the caches of compilers, and are not timed.
        let has_network = ways.iter().any(|way| way.is_network());
        for way in [ways.contains(&Way::Unix).then_some(Way::Unix), has_network.then_some(Way::Tls)] {
            way.map(|way| self.site.run(way, self.python, self.with_seed(0))).transpose()?;
        }
        // The peer is given up at its first failure, which may have been a long hang.
        let peer_survives = |result: Result<()>| {
            result.inspect_err(|error| eprintln!("The peer failed {}: {error}", self.name)).is_ok()
        };
        let has_peer = has_network && options.peer.is_some();
        let mut peer_works =
            has_peer && peer_survives(self.site.run_on_peer(None, self.python, self.with_seed(0)).map(drop));
        let (mut own, mut peers) = (vec![Cell::default(); ways.len()], vec![Cell::default(); ways.len()]);
        for round in 0..options.runs {
            let expected = self.take_turns(ways, round, &mut own)?;
            peer_works =
                peer_works && peer_survives(self.take_peers_turns(ways, round, &expected, &mut peers));
        }
        let round_trips = has_network.then(|| self.round_trips(first_seed(options.runs))).transpose()?;
        Ok(Measured { name: self.name, own, peers: has_peer.then_some(peers), round_trips })
    }

    /// Runs the script once on each way, and returns the driver's results.
    fn take_turns(&self, ways: &[Way], round: usize, cells: &mut [Cell]) -> Result<Vec<f64>> {
        // The networks lead to one server, whose cache must not have a run's data. So only one of them in each round
        // has the direct run's seed, and can be compared with it.
        let compared = ways.iter().rev().filter(|way| way.is_network()).cycle().nth(round);
        let mut expected = Vec::new();
        for (index, (way, cell)) in ways.iter().zip(cells).enumerate() {
            let offset = if way.is_network() && Some(way) != compared { index } else { 0 };
            let run = self.site.run(*way, self.python, self.with_seed(first_seed(round) + offset));
            let report = cell.add(&run.context(way.name())?)?;
            if *way == Way::Direct {
                expected = report.results;
            } else if offset == 0 {
                report.check(&expected, self.tolerance).context(way.name())?;
            }
        }
        Ok(expected)
    }

    fn take_peers_turns(
        &self,
        ways: &[Way],
        round: usize,
        expected: &[f64],
        cells: &mut [Cell],
    ) -> Result<()> {
        for (way, cell) in ways.iter().zip(cells).filter(|(way, _)| way.is_network()) {
            let run = self.site.run_on_peer(way.shape(), self.python, self.with_seed(first_seed(round)))?;
            Report::of(&run)?.check(expected, self.tolerance)?;
            cell.add(&run)?;
        }
        Ok(())
    }

    /// Counting slows each call, so it has a run of its own.
    fn round_trips(&self, seed: usize) -> Result<f64> {
        let counting = |command: &mut Command| self.with_seed(seed)(command.env("TELECL_STATS", "1"));
        self.site.run(Way::Tls, self.python, counting)?.round_trips()
    }
}

fn first_seed(round: usize) -> usize {
    1 + round * Way::value_variants().len()
}

pub fn measure(tools: &Tools, options: &Options) -> Result<()> {
    let (device, scale, python) = (tools.describe_device()?, options.scale(tools)?, options.python());
    let ways = options.ways_with_direct(Way::value_variants());
    let site = Site::start(tools, options, &ways)?;
    let columns: Vec<_> = ["Program"].into_iter().chain(ways.iter().map(|way| way.name())).collect();
    heading(&format!("Real programs at scale {scale} on the {}: seconds of work", device.trim()), &columns);
    let (mut all, mut failures) = (Vec::new(), Vec::new());
    for (name, tolerance) in PROGRAMS.into_iter().filter(|(name, _)| options.wants(name)) {
        let bytecode = tools.folder().join("bytecode");
        let script = Script { site: &site, python: &python, bytecode, scale, name, tolerance };
        if let Err(error) = site.run(Way::Direct, &python, script.with_seed(0)) {
            eprintln!("Left out: {name}, since on the driver {error}");
            continue;
        }
        match script.measure(&ways, options) {
            Ok(measured) => {
                print_work(&measured);
                all.push(measured);
            }
            Err(error) => failures.push(format!("{name} failed: {error:#}")),
        }
    }
    print_set_up(&all, &columns);
    print_traffic(&all, &ways);
    options.links_chart.iter().try_for_each(|path| std::fs::write(path, draw(&all, &ways)))?;
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn print_row(first: String, cells: impl Iterator<Item = String>) {
    row(&[first].into_iter().chain(cells).collect::<Vec<_>>());
}

fn print_work(Measured { name, own, peers, .. }: &Measured) {
    let beside = |cell: &Cell| cell.work.beside(&own[0].work);
    print_row(format!("`{name}`"), [own[0].work.to_string()].into_iter().chain(own[1..].iter().map(beside)));
    if let Some(peers) = peers {
        print_row(format!("`{name}`, {}", peer::NAME), peers.iter().map(beside));
    }
}

/// The peer is left out, since the threads that `stagger.c` delays would count as its set-up.
fn print_set_up(all: &[Measured], columns: &[&str]) {
    heading("Seconds of set-up, from a program's second run on", columns);
    for Measured { name, own, .. } in all {
        print_row(format!("`{name}`"), own.iter().map(|cell| cell.set_up.to_string()));
    }
}

fn print_traffic(all: &[Measured], ways: &[Way]) {
    let links: Vec<_> = (0..ways.len()).filter(|&index| ways[index].shape().is_some()).collect();
    let names = links.iter().map(|&index| ways[index].name());
    heading(
        "Round trips over TLS, and MB up / down, for set-up and work together",
        &["Program", "Round trips"].into_iter().chain(names).collect::<Vec<_>>(),
    );
    let print = |first: String, round_trips: Option<f64>, cells: &[Cell]| {
        let traffic = links.iter().map(|&index| cells[index].traffic());
        print_row(
            first,
            [round_trips.map(|count| count.to_string()).unwrap_or_default()].into_iter().chain(traffic),
        );
    };
    for Measured { name, own, peers, round_trips } in all {
        print(format!("`{name}`"), *round_trips, own);
        peers.iter().for_each(|peers| print(format!("`{name}`, {}", peer::NAME), None, peers));
    }
}

fn draw(all: &[Measured], ways: &[Way]) -> String {
    let series = |(index, way): (usize, &Way)| Series {
        name: way.name(),
        ratios: all.iter().map(|program| program.own[index].work.ratio_to(&program.own[0].work)).collect(),
    };
    let names: Vec<_> = all.iter().map(|program| program.name).collect();
    chart::draw(&names, &ways.iter().enumerate().skip(1).map(series).collect::<Vec<_>>(), -1..=8)
}
