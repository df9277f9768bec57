//! `make bench`: measures what TeleCL costs, compared with the driver itself and, if it is installed, with
//! PoCL-Remote (the peer).

mod chart;
mod clbench;
mod distance;
mod programs;
mod scale;
mod usage;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use telecl_tests::{Server, Transport, compile, repository, scenario_sources};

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
    /// The round-trip time of the simulated link that the program has been started in, and is to measure across.
    #[arg(long, hide = true)]
    across: Option<u32>,
    /// What to measure [default: all]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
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
            compile(
                &if name == "scenarios" { scenario_sources()? } else { vec![source.with_extension("c")] },
                &out,
            )?;
        }
        Ok(out)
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

fn heading(title: &str, columns: &[&str]) {
    println!("\n{title}\n");
    row(columns);
    println!("|{}", "---|".repeat(columns.len()));
}

fn row(cells: &[impl AsRef<str>]) {
    println!("| {} |", cells.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(" | "));
}

fn main() -> Result<()> {
    let (options, tools) = (Options::parse(), Tools(tempfile::tempdir()?));
    if let Some(round_trip) = options.across {
        return distance::measure_inside(&tools, round_trip);
    }
    let usual = if options.workloads.is_empty() { Part::value_variants() } else { &[Part::Clbench] };
    for part in if options.parts.is_empty() { usual } else { &options.parts } {
        match part {
            Part::Clbench => clbench::compare(&tools, &options),
            Part::Programs => programs::compare(&tools),
            Part::Distance => distance::measure(&tools),
            Part::Clients => programs::crowd(&tools),
            Part::Scale => scale::measure(&tools),
        }?;
    }
    Ok(())
}
