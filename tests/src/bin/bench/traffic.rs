//! Counts the bytes and round trips of the habits in `tests/bench/traffic.c`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use telecl_tests::Shape;

use crate::table::{Samples, fine, heading, row};
use crate::ways::{Run, Site, Way};
use crate::{Options, Tools, peer};

/// The habits of one list run in that order, each in a new process, so a later one finds what an earlier has cached.
const SEQUENCES: [&[&str]; 8] = [
    &["hello", "hello"],
    &["scene", "scene", "edited_scene"],
    &["rewrites"],
    &["labels"],
    &["maps"],
    &["staging"],
    &["cached_kernels", "cached_kernels"],
    &["blocking_writes"],
];

/// This habit is about time, and needs a link on which its large read takes seconds.
const BESIDE: &str = "small_beside_large";
const NARROW: Shape = Shape { megabits_per_second: 10, ..Shape::HOME };

/// This row is the first `scene`, whose bytes nothing can shorten, with and without the attempts to do so.
const RANDOM: &str = "random_data";

pub fn names() -> impl Iterator<Item = &'static str> {
    SEQUENCES.into_iter().flatten().copied().chain([RANDOM, BESIDE])
}

#[derive(Clone, Default)]
struct Figures {
    up: Samples,
    down: Samples,
    seconds: Samples,
}

impl Figures {
    fn add(&mut self, run: &Run) {
        self.seconds.add(run.seconds);
        if let Some(carried) = run.carried {
            self.up.add(carried.up as f64 / 1e6);
            self.down.add(carried.down as f64 / 1e6);
        }
    }

    fn cells(&self) -> [String; 3] {
        let median = |samples: &Samples| samples.median().map(fine).unwrap_or_default();
        [median(&self.up), median(&self.down), self.seconds.to_string()]
    }
}

#[derive(Default)]
struct Habit {
    name: &'static str,
    is_repeat: bool,
    round_trips: Samples,
    own: Figures,
    peers: Figures,
    has_peer_failed: bool,
}

pub fn measure(tools: &Tools, options: &Options) -> Result<()> {
    let traffic = tools.build("traffic")?;
    for way in options.ways_or(&[Way::Office]).into_iter().filter(|&way| way != Way::Direct) {
        count(tools, options, &traffic, way)?;
        if options.wants(RANDOM) {
            time_random_data(tools, options, &traffic, way)?;
        }
    }
    if options.wants(BESIDE) { time_beside(tools, options, &traffic) } else { Ok(()) }
}

fn count(tools: &Tools, options: &Options, traffic: &Path, way: Way) -> Result<()> {
    let mut habits = Vec::<Habit>::new();
    for &name in SEQUENCES.into_iter().filter(|names| names.iter().any(|name| options.wants(name))).flatten()
    {
        let is_repeat = habits.last().is_some_and(|last| last.name == name);
        habits.push(Habit { name, is_repeat, ..Habit::default() });
    }
    if habits.is_empty() {
        return Ok(());
    }
    let has_peer = options.peer.is_some() && way.is_network();
    for _ in 0..options.runs {
        let site = Site::start(tools, options, &[way])?;
        for habit in &mut habits {
            let name = habit.name;
            let prepare = |command: &mut Command| _ = command.arg(name).env("TELECL_STATS", "1");
            let run = site.run(way, traffic, prepare).context(name)?;
            habit.round_trips.add(run.round_trips()?);
            habit.own.add(&run);
            if has_peer && !habit.has_peer_failed {
                match site.run_on_peer(way.shape(), traffic, prepare) {
                    Ok(run) => habit.peers.add(&run),
                    Err(error) => {
                        eprintln!("The peer failed {name}: {error}");
                        habit.has_peer_failed = true;
                    }
                }
            }
        }
    }
    let peers_up = format!("{}'s MB up", peer::NAME);
    let columns = ["Habit", "Round trips", "MB up", "MB down", "Seconds", &peers_up, "Its MB down"];
    let width = if has_peer { columns.len() } else { 5 };
    heading(&format!("Habits of real programs, from start to exit: {}", way.name()), &columns[..width]);
    for Habit { name, is_repeat, round_trips, own, peers, .. } in habits {
        let first = format!("`{name}`{}", if is_repeat { " again" } else { "" });
        let start = [first, round_trips.median().unwrap_or_default().to_string()];
        row(&[&start[..], &own.cells(), &peers.cells()].concat()[..width]);
    }
    Ok(())
}

fn time_random_data(tools: &Tools, options: &Options, traffic: &Path, way: Way) -> Result<()> {
    let mut cells: [Samples; 2] = Default::default();
    for _ in 0..options.runs {
        for (cell, link) in cells.iter_mut().zip(["fast", "auto"]) {
            let site = Site::start(tools, options, &[way])?;
            // The server then has a spare worker, whose driver is loaded.
            site.run(way, traffic, |command| _ = command.arg("hello"))?;
            crate::settle();
            cell.add(
                site.run(way, traffic, |command| _ = command.arg("scene").env("TELECL_LINK", link))?.seconds,
            );
        }
    }
    heading(
        &format!("Seconds for data that cannot be shortened: {}", way.name()),
        &["Habit", "`link = \"fast\"`", "By default"],
    );
    row(&[format!("`{RANDOM}`"), cells[0].to_string(), cells[1].beside(&cells[0])]);
    Ok(())
}

fn time_beside(tools: &Tools, options: &Options, traffic: &Path) -> Result<()> {
    let site = Site::start(tools, options, &[])?;
    let prepare = |command: &mut Command| _ = command.arg(BESIDE);
    let longest = |run: Run| anyhow::Ok(run.output.stdout.trim().parse()?);
    let (mut own, mut peers, mut has_peer) = (Samples::default(), Samples::default(), options.peer.is_some());
    for _ in 0..options.runs {
        own.add(longest(site.run_across(NARROW, traffic, prepare).context(BESIDE)?)?);
        if has_peer {
            let added = site
                .run_on_peer(Some(NARROW), traffic, prepare)
                .and_then(longest)
                .map(|time| peers.add(time));
            has_peer = added.inspect_err(|error| eprintln!("The peer failed {BESIDE}: {error}")).is_ok();
        }
    }
    let width = 2 + usize::from(options.peer.is_some());
    heading(
        "The longest wait for a marker and a small read beside a large read, at 20 ms and 10 Mbit/s",
        &["Habit", "Seconds", peer::NAME][..width],
    );
    row(&[format!("`{BESIDE}`"), own.to_string(), peers.to_string()][..width]);
    Ok(())
}
