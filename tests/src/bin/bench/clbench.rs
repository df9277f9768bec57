//! Runs clbench on the driver, through the peer (PoCL-Remote), and through TeleCL over each transport.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use telecl_tests::{Dialogue, Server, direct, run};

use crate::{Options, TRANSPORTS, Tools, chart, heading, row, settle};

pub struct Time {
    pub workload: String,
    pub value: f64,
    unit: String,
}

/// One way of reaching the device.
pub struct Column {
    pub name: &'static str,
    times: Vec<Time>,
}

impl Column {
    pub fn get(&self, workload: &str) -> Option<f64> {
        self.times.iter().find(|time| time.workload == workload).map(|time| time.value)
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
        // The peer needs a fresh server for each run.
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
        let _server =
            Dialogue::start(direct(prefix.join("bin/pocld")).args(["-a", "127.0.0.1", "-p", &port]))?;
        settle();
        let mut client = direct(tools.build("clbench")?);
        client.env("OCL_ICD_VENDORS", prefix.join("etc/OpenCL/vendors")).env("POCL_DEVICES", "remote");
        client.env("POCL_REMOTE0_PARAMETERS", format!("127.0.0.1:{port}/0"));
        client.env("LD_PRELOAD", tools.build("stagger.so")?);
        match measure(&mut client, std::slice::from_ref(workload)) {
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
    let local = measure(&mut direct(&clbench), &options.workloads)?;
    let mut columns = Vec::new();
    if let Some(prefix) = &options.peer {
        columns.push(Column { name: "PoCL-Remote", times: measure_peer(tools, prefix, &local)? });
    }
    for (name, transport) in TRANSPORTS {
        let server = tools.warm(Server::start(transport)?)?;
        columns.push(Column { name, times: measure(&mut server.client(&clbench), &options.workloads)? });
    }
    let names: Vec<_> =
        ["Workload", "Direct"].into_iter().chain(columns.iter().map(|column| column.name)).collect();
    heading("clbench, with each time's ratio to the driver's", &names);
    for Time { workload, value, unit } in &local {
        let cell = |column: &Column| {
            column.get(workload).map(|time| format!("{} ({}×)", short(time), short(time / value)))
        };
        let cells = columns.iter().map(|column| cell(column).unwrap_or_default());
        row(&[format!("`{workload}` {unit}"), short(*value)].into_iter().chain(cells).collect::<Vec<_>>());
    }
    if let [peer, tls, _, _] = &columns[..]
        && peer.times.iter().any(|time| time.workload != STALLS)
    {
        let compared = peer.times.iter().filter(|time| time.workload != STALLS);
        let logs: Vec<_> =
            compared.filter_map(|time| Some((time.value / tls.get(&time.workload)?).ln())).collect();
        let mean = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
        println!(
            "\nOver TLS, TeleCL is {mean:.1} times as fast as the peer: the geometric mean of {} workloads.",
            logs.len()
        );
    }
    options.chart.iter().try_for_each(|path| Ok(std::fs::write(path, chart::draw(&local, &columns))?))
}

/// Formats a number to about three significant digits.
fn short(number: f64) -> String {
    format!("{number:.*}", [100.0, 10.0].iter().filter(|&&limit| number < limit).count())
}
