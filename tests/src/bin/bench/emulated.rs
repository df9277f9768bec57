//! Measures clbench's `svm_sparse` over coarse-grained and over fine-grained memory, which is emulated on a GPU that lacks it.

use anyhow::Result;

use crate::neighbours::figure;
use crate::table::{Samples, heading, row};
use crate::ways::{Site, Way};
use crate::{Options, Tools};

const WORKLOAD: &str = "svm_sparse";

pub fn measure(tools: &Tools, options: &Options) -> Result<()> {
    let (program, ways) = (tools.build("clbench")?, options.ways_with_direct(&[Way::Unix, Way::Tls]));
    let site = Site::start(tools, options, &ways)?;
    heading("`svm_sparse`, in ms", &["Way", "Coarse-grained", "Fine-grained"]);
    for &way in &ways[1..] {
        let [mut coarse, mut fine] = [Samples::default(), Samples::default()];
        for _ in 0..options.runs {
            for (samples, grain) in [(&mut coarse, None), (&mut fine, Some(("FINE_GRAINED", "1")))] {
                let run = site.run(way, &program, |it| {
                    _ = it.arg(WORKLOAD).env("TELECL_EMULATE", "fine_svm").envs(grain)
                })?;
                samples.add(figure(&run.output.stdout, WORKLOAD, 0)?);
            }
        }
        row(&[way.name().into(), coarse.to_string(), fine.beside(&coarse)]);
    }
    Ok(())
}
