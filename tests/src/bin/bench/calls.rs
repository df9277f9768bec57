//! Measures TeleCL's own cost for a call, with `tests/bench/calls.c` on the driver that does nothing.

use anyhow::{Context, Result};
use telecl_tests::{Dialogue, Server, Transport, built, direct, empty_driver};

use crate::table::{Samples, heading, row};
use crate::{Options, Tools, settle};

const TRANSPORTS: [Transport; 2] = [Transport::Unix, Transport::Tls];

const WORKLOADS: [&str; 8] = [
    "set_argument",
    "query",
    "launch",
    "launch_with_arguments",
    "launch_with_event",
    "small_write",
    "temporary_buffer",
    "launch_and_wait",
];

pub fn names() -> impl Iterator<Item = &'static str> {
    WORKLOADS.into_iter()
}

pub fn measure(tools: &Tools, options: &Options) -> Result<()> {
    let (calls, vendors) = (tools.build("calls")?, empty_driver(tools.folder())?);
    let start = |transport| {
        let mut command = direct(built("telecld"));
        command.env("OCL_ICD_VENDORS", &vendors);
        Server::start_with(transport, None, command)
    };
    let servers = TRANSPORTS.into_iter().map(start).collect::<Result<Vec<_>>>()?;
    let names: Vec<_> = names().filter(|name| options.wants(name)).collect();
    // Each workload has three figures for each transport.
    let mut rows = vec![vec![Samples::default(); 3 * servers.len()]; names.len()];
    for _ in 0..options.runs {
        for (place, server) in servers.iter().enumerate() {
            let mut client = Dialogue::start(server.client(&calls).arg("-w").args(&names))?;
            client.expect("connected")?;
            settle();
            client.tell(&server.workers().last().context("no worker")?.to_string())?;
            let printed = client.finish()?.success()?.stdout;
            for (name, cells) in names.iter().zip(&mut rows) {
                let line = printed.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
                let figures = line.with_context(|| format!("no figures for {name}"))?.split(' ');
                for (cell, figure) in cells[3 * place..].iter_mut().zip(figures) {
                    cell.add(figure.parse()?);
                }
            }
        }
    }
    heading(
        "µs for each call, on a driver that does nothing",
        &["Call", "Unix socket", "Client's CPU", "Worker's CPU", "TLS", "Client's CPU", "Worker's CPU"],
    );
    for (name, cells) in names.iter().zip(rows) {
        row(&[format!("`{name}`")]
            .into_iter()
            .chain(cells.iter().map(Samples::to_string))
            .collect::<Vec<_>>());
    }
    Ok(())
}
