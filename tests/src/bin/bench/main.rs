//! `make bench`: measures what TeleCL costs, compared with the driver itself and, if it is installed, with
//! PoCL-Remote (the peer).

mod calls;
mod chart;
mod clbench;
mod distance;
mod emulated;
mod links;
mod merge;
mod moves;
mod neighbours;
mod peer;
mod programs;
mod recorded;
mod scale;
mod shares;
mod table;
mod traffic;
mod usage;
mod ways;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};
use telecl_tests::{Server, Transport, compile, compile_scenarios, direct, repository, run};

use crate::ways::Way;

/// Measures what remoting costs, on the first device that the loader finds. It prints Markdown tables.
#[derive(Parser)]
struct Options {
    /// A prefix with PoCL-Remote in it (`bin/pocld`, `etc/OpenCL/vendors`), to measure as well.
    #[arg(long)]
    peer: Option<PathBuf>,
    /// Runs only this workload of clbench. May be repeated.
    #[arg(long = "workload", value_name = "NAME")]
    workloads: Vec<String>,
    /// Draws clbench's ratios in this SVG file.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Draws the real programs' ratios on each link in this SVG file.
    #[arg(long, value_name = "FILE")]
    links_chart: Option<PathBuf>,
    /// Runs only these rows of links, traffic, neighbours, shares, calls, moves and merge, such as `vision,scene`.
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = row_name)]
    only: Vec<String>,
    /// The ways to measure in links, traffic and neighbours, in place of each part's usual ones.
    #[arg(long = "way", value_name = "WAYS", value_delimiter = ',')]
    ways: Vec<Way>,
    /// How many times each way is measured, in turn with the others, in those parts and clbench.
    #[arg(long, default_value_t = 3, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    runs: usize,
    /// The size of the real programs' work [default: 1 on a GPU, and 0.02 on a CPU]
    #[arg(long)]
    scale: Option<f64>,
    /// The Python that has the real programs [default: the one in target/programs, or else python3]
    #[arg(long, value_name = "PROGRAM")]
    python: Option<PathBuf>,
    /// The round-trip time of the simulated link that the program has been started in, and is to measure across.
    #[arg(long, hide = true)]
    across: Option<u32>,
    /// What to measure [default: all]
    parts: Vec<Part>,
}

impl Options {
    fn wants(&self, row: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == row)
    }

    fn scale(&self, tools: &Tools) -> Result<f64> {
        Ok(self.scale.unwrap_or(if tools.describe_device()?.starts_with("CPU") { 0.02 } else { 1.0 }))
    }

    fn python(&self) -> PathBuf {
        let installed =
            Some(repository().join("target/programs/python/bin/python")).filter(|path| path.exists());
        self.python.clone().or(installed).unwrap_or("python3".into())
    }

    /// The ways that were asked for, or else a part's usual ones, from the nearest to the farthest.
    fn ways_or(&self, usual: &[Way]) -> Vec<Way> {
        let chosen = if self.ways.is_empty() { usual } else { &self.ways };
        Way::value_variants().iter().copied().filter(|way| chosen.contains(way)).collect()
    }

    /// The same, for a part that gives ratios to the direct way. That way is always the first.
    fn ways_with_direct(&self, usual: &[Way]) -> Vec<Way> {
        [Way::Direct]
            .into_iter()
            .chain(self.ways_or(usual).into_iter().filter(|&way| way != Way::Direct))
            .collect()
    }

    /// The parts that were named, or else those that have the chosen rows, or else all.
    fn parts(&self) -> Vec<Part> {
        let is_chosen = |part: &Part| match part {
            _ if self.workloads.is_empty() && self.only.is_empty() => true,
            Part::Clbench => !self.workloads.is_empty(),
            _ => self.only.iter().any(|name| part.rows().contains(&name.as_str())),
        };
        let usual = Part::value_variants().iter().copied().filter(is_chosen);
        if self.parts.is_empty() { usual.collect() } else { self.parts.clone() }
    }
}

fn row_name(name: &str) -> Result<String, String> {
    let mut rows: Vec<_> = Part::value_variants().iter().flat_map(Part::rows).collect();
    rows.dedup();
    rows.contains(&name).then(|| name.into()).ok_or_else(|| format!("the rows are {}", rows.join(", ")))
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// OpenMM, tinygrad, OpenCV and PyOpenCL on each link.
    Links,
    /// The bytes and round trips of real programs' habits.
    Traffic,
    /// A launch after a rest, alone and beside a busy thread.
    Neighbours,
    /// Two identities on one busy device.
    Shares,
    /// TeleCL's own CPU time for a call, on a driver that does nothing.
    Calls,
    /// Small and large calls, one kind at a time.
    Clbench,
    /// Real programs, with CPU time and peak memory on both sides.
    Programs,
    /// Links with round trips of 1 and 20 ms.
    Distance,
    /// 1 to 16 clients at once.
    Clients,
    /// Time and memory as the work grows, and when there is none.
    Scale,
    /// The pause of a move, and the cost of checkpoints.
    Moves,
    /// Copies and dependencies between two servers of one context, and the demo on both.
    Merge,
    /// A command buffer of 30 launches.
    Recorded,
    /// Fine-grained SVM beside coarse-grained.
    Emulated,
}

impl Part {
    /// The names by which `--only` chooses among its rows.
    fn rows(&self) -> Vec<&'static str> {
        match self {
            Self::Links => links::names().collect(),
            Self::Traffic => traffic::names().collect(),
            Self::Neighbours => neighbours::names().collect(),
            Self::Shares => shares::names().collect(),
            Self::Calls => calls::names().collect(),
            Self::Moves => [moves::MOVES, moves::CHECKPOINTS].concat(),
            Self::Merge => merge::ROWS.into(),
            _ => Vec::new(),
        }
    }
}

const TRANSPORTS: [(&str, Transport); 3] =
    [("TLS", Transport::Tls), ("Plain TCP", Transport::Insecure), ("Unix socket", Transport::Unix)];

/// The compiled programs that all parts of the benchmark share.
struct Tools(tempfile::TempDir);

impl Tools {
    fn folder(&self) -> &Path {
        self.0.path()
    }

    /// Compiles a C file of `tests/bench`, given the name of the file to make of it.
    fn build(&self, name: &str) -> Result<PathBuf> {
        let (out, source) = (self.folder().join(name), repository().join("tests/bench").join(name));
        if !out.exists() {
            if name == "scenarios" {
                compile_scenarios(&out)
            } else {
                compile(&[source.with_extension("c")], &out)
            }?;
        }
        Ok(out)
    }

    /// The device's kind and name.
    fn describe_device(&self) -> Result<String> {
        Ok(run(&mut direct(self.build("describe")?))?.success()?.stdout)
    }

    /// Starts a server and runs a client once, so that the server has a spare worker ready.
    fn warm(&self, server: Server) -> Result<Server> {
        clbench::measure(&mut server.client(self.build("clbench")?), &["start_up".into()])?;
        settle();
        Ok(server)
    }
}

/// Lets a server start its spare worker, which would otherwise share the cores with what is measured.
fn settle() {
    std::thread::sleep(Duration::from_secs(1));
}

fn main() -> Result<()> {
    let (options, tools) = (Options::parse(), Tools(tempfile::tempdir()?));
    if let Some(round_trip) = options.across {
        return distance::measure_inside(&tools, round_trip);
    }
    for part in options.parts() {
        match part {
            Part::Links => links::measure(&tools, &options),
            Part::Traffic => traffic::measure(&tools, &options),
            Part::Neighbours => neighbours::measure(&tools, &options),
            Part::Shares => shares::measure(&tools, &options),
            Part::Calls => calls::measure(&tools, &options),
            Part::Clbench => clbench::compare(&tools, &options),
            Part::Programs => programs::compare(&tools),
            Part::Distance => distance::measure(&tools),
            Part::Clients => programs::crowd(&tools),
            Part::Scale => scale::measure(&tools),
            Part::Moves => moves::measure(&tools, &options),
            Part::Merge => merge::measure(&tools, &options),
            Part::Emulated => emulated::measure(&tools, &options),
            Part::Recorded => recorded::measure(&tools, &options),
        }?;
    }
    Ok(())
}
