//! Measures a command buffer beside the same launches made one by one, with `tests/bench/recorded.c`.

use anyhow::Result;

use crate::neighbours::figure;
use crate::table::{Samples, heading, row};
use crate::ways::{Site, Way};
use crate::{Options, Tools};

pub fn measure(tools: &Tools, options: &Options) -> Result<()> {
    let (program, ways) = (tools.build("recorded")?, options.ways_with_direct(&[Way::Unix, Way::Tls]));
    let site = Site::start(tools, options, &ways)?;
    let remote = ways[1..].iter().flat_map(|&way| [(way, "plain"), (way, "recorded")]);
    let cases: Vec<_> = [(Way::Direct, "plain")].into_iter().chain(remote).collect();
    let mut rows = vec![[Samples::default(), Samples::default()]; cases.len()];
    for _ in 0..options.runs {
        for (cells, &(way, mode)) in rows.iter_mut().zip(&cases) {
            let printed = site.run(way, &program, |command| _ = command.arg(mode))?.output.stdout;
            for (place, cell) in cells.iter_mut().enumerate() {
                cell.add(figure(&printed, "step", place)?);
            }
        }
    }
    heading("A step of 30 launches", &["Way", "Launches", "Caller's CPU, µs", "Time in a stream, µs"]);
    for ([call, step], (way, mode)) in rows.iter().zip(cases) {
        row(&[way.name().into(), mode.into(), call.to_string(), step.beside(&rows[0][1])]);
    }
    Ok(())
}
