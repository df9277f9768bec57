//! Runs clbench on the driver, through the peer (PoCL-Remote), and through TeleCL over each transport.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use telecl_tests::{Server, direct, run};

use crate::chart::{self, Series};
use crate::peer::{self, Peer};
use crate::table::{Samples, heading, row, short};
use crate::{Options, TRANSPORTS, Tools, settle};

pub struct Time {
    pub workload: String,
    pub value: f64,
    unit: String,
}

/// One way of reaching the device.
struct Column {
    name: &'static str,
    times: HashMap<String, Samples>,
}

impl Column {
    fn new(name: &'static str) -> Self {
        Self { name, times: HashMap::new() }
    }

    fn add(&mut self, times: &[Time]) {
        times.iter().for_each(|time| self.times.entry(time.workload.clone()).or_default().add(time.value));
    }

    fn get(&self, workload: &str) -> Option<f64> {
        self.times.get(workload)?.median()
    }

    fn ratio_to(&self, base: &Self, workload: &str) -> Option<f64> {
        Some(self.get(workload)? / base.get(workload)?)
    }
}

/// The peer is spared these workloads. It cannot run the SVM ones, and the threads that `stagger.c` delays would
/// count as its start-up time.
const NOT_FOR_PEER: [&str; 2] = ["start_up", "svm_sparse"];

pub fn measure(command: &mut Command, workloads: &[String]) -> Result<Vec<Time>> {
    let parse = |line: &str| {
        let mut words = line.split(' ');
        Some(Time {
            workload: words.next()?.into(),
            value: words.next()?.parse().ok()?,
            unit: words.next()?.replace("us", "µs"),
        })
    };
    Ok(run(command.args(workloads))?.success()?.stdout.lines().filter_map(parse).collect())
}

fn measure_peer(tools: &Tools, prefix: &Path, local: &[Time]) -> Result<Vec<Time>> {
    let mut times = Vec::new();
    for Time { workload, .. } in local.iter().filter(|time| !NOT_FOR_PEER.contains(&time.workload.as_str())) {
        let peer = Peer::start(tools, prefix, None)?;
        match measure(&mut peer.client(tools.build("clbench")?), std::slice::from_ref(workload)) {
            Ok(measured) => times.extend(measured),
            Err(error) => eprintln!("The peer failed {workload}: {error}"),
        }
    }
    Ok(times)
}

/// The peer stalls in this workload. It is left out of the mean, where it would flatter TeleCL.
const STALLS: &str = "write_launch_read";

pub fn compare(tools: &Tools, options: &Options) -> Result<()> {
    let clbench = tools.build("clbench")?;
    let (mut local, mut listed) = (Column::new("Direct"), Vec::new());
    let mut peer = options.peer.as_ref().map(|prefix| (Column::new(peer::NAME), prefix));
    let servers =
        TRANSPORTS.map(|(name, transport)| Ok((Column::new(name), tools.warm(Server::start(transport)?)?)));
    let mut servers = servers.into_iter().collect::<Result<Vec<_>>>()?;
    for _ in 0..options.runs {
        listed = measure(&mut direct(&clbench), &options.workloads)?;
        local.add(&listed);
        if let Some((column, prefix)) = &mut peer {
            column.add(&measure_peer(tools, prefix, &listed)?);
        }
        for (column, server) in &mut servers {
            column.add(&measure(&mut server.client(&clbench), &options.workloads)?);
            settle();
        }
    }
    let own = servers.into_iter().map(|(column, _)| column);
    let columns: Vec<_> = peer.map(|(column, _)| column).into_iter().chain(own).collect();
    let names: Vec<_> =
        ["Workload", local.name].into_iter().chain(columns.iter().map(|column| column.name)).collect();
    let workloads: Vec<_> = listed.iter().map(|time| time.workload.as_str()).collect();
    heading("clbench, with each time's ratio to the driver's", &names);
    for Time { workload, unit, .. } in &listed {
        let cell = |column: &Column| {
            Some(format!("{} ({}×)", short(column.get(workload)?), short(column.ratio_to(&local, workload)?)))
        };
        let start = [Some(format!("`{workload}` {unit}")), local.get(workload).map(short)];
        row(&start
            .into_iter()
            .chain(columns.iter().map(cell))
            .map(Option::unwrap_or_default)
            .collect::<Vec<_>>());
    }
    if let [peer, tls, _, _] = &columns[..] {
        print_mean(peer, tls, &workloads);
    }
    if options.runs > 1 {
        heading(&format!("The spread of clbench's {} runs", options.runs), &names);
        for workload in &workloads {
            let spread =
                |column: &Column| column.times.get(*workload).and_then(Samples::spread).unwrap_or_default();
            let cells = [&local].into_iter().chain(&columns).map(spread);
            row(&[format!("`{workload}`")].into_iter().chain(cells).collect::<Vec<_>>());
        }
    }
    let series = |column: &Column| Series {
        name: column.name,
        ratios: workloads.iter().map(|workload| column.ratio_to(&local, workload)).collect(),
    };
    let chart = chart::draw(&workloads, &columns.iter().map(series).collect::<Vec<_>>(), -2..=6);
    Ok(options.chart.iter().try_for_each(|path| std::fs::write(path, &chart))?)
}

fn print_mean(peer: &Column, tls: &Column, workloads: &[&str]) {
    let compared = workloads.iter().filter(|&&workload| workload != STALLS);
    let logs: Vec<_> = compared.filter_map(|workload| Some(peer.ratio_to(tls, workload)?.ln())).collect();
    if !logs.is_empty() {
        let mean = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
        println!(
            "\nOver TLS, TeleCL is {mean:.1} times as fast as the peer: the geometric mean of {} workloads.",
            logs.len()
        );
    }
}
