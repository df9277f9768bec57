//! `make bench`: clbench on the driver, through the peer where it is installed, and through TeleCL.

use std::collections::HashMap;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::Parser;
use telecl_tests::{Dialogue, Server, Transport, compile, direct, repository, run, scenario_sources};

/// Measures what remoting costs, on the first device that the loader finds.
#[derive(Parser)]
struct Options {
    /// A prefix with PoCL-Remote in it (`bin/pocld`, `etc/OpenCL/vendors`), to measure as well.
    #[arg(long)]
    peer: Option<PathBuf>,
    /// Workloads of clbench [default: all, and the memory that a transfer takes]
    workloads: Vec<String>,
}

const HUGE_MIB: usize = 2048;

/// Each workload's name, time and unit.
type Times = Vec<(String, f64, String)>;

fn measure(command: &mut Command, workloads: &[String]) -> Result<Times> {
    let row = |line: &str| {
        let mut words = line.split(' ');
        Some((words.next()?.to_owned(), words.next()?.parse().ok()?, words.next()?.to_owned()))
    };
    Ok(run(command.args(workloads))?.success()?.stdout.lines().filter_map(row).collect())
}

/// The peer runs no SVM workload, and the threads that `stagger.c` delays would count as its start-up.
fn measure_peer(prefix: &Path, clbench: &Path, workloads: &Times) -> Result<Times> {
    let stagger = clbench.with_file_name("stagger.so");
    compile(&[repository().join("tests/bench/stagger.c")], &stagger)?;
    let mut times = Times::new();
    for (name, ..) in
        workloads.iter().filter(|(name, ..)| !["start_up", "svm_sparse"].contains(&name.as_str()))
    {
        // It needs a fresh server for each run.
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
        let _server =
            Dialogue::start(direct(prefix.join("bin/pocld")).args(["-a", "127.0.0.1", "-p", &port]))?;
        std::thread::sleep(std::time::Duration::from_secs(1));
        let mut client = direct(clbench);
        client
            .env("OCL_ICD_VENDORS", prefix.join("etc/OpenCL/vendors"))
            .env("LD_PRELOAD", &stagger)
            .env("POCL_DEVICES", "remote");
        match measure(
            client.env("POCL_REMOTE0_PARAMETERS", format!("127.0.0.1:{port}/0")),
            std::slice::from_ref(name),
        ) {
            Ok(measured) => times.extend(measured),
            Err(error) => eprintln!("The peer failed {name}: {error}"),
        }
    }
    Ok(times)
}

fn print_table(local: &Times, columns: &[(String, Times)]) {
    let heading: String = columns.iter().map(|(name, _)| format!("{name:>22}")).collect();
    println!("{:<22}{:>10}{heading}", "workload", "direct");
    for (workload, base, unit) in local {
        let cell = |(_, times): &(String, Times)| match times.iter().find(|(name, ..)| name == workload) {
            Some((_, time, _)) => format!("{:>22}", format!("{time:.2} ({:.2}x)", time / base)),
            None => format!("{:>22}", "-"),
        };
        println!(
            "{:<22}{base:>10.2}{}",
            format!("{workload} {unit}"),
            columns.iter().map(cell).collect::<String>()
        );
    }
}

/// A process's `VmRSS` and `VmHWM`, in MiB.
fn memory(pid: u32) -> Result<(f64, f64)> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let sizes: HashMap<_, _> =
        status.lines().filter_map(|line| line.strip_suffix(" kB")?.split_once(':')).collect();
    let mib = |name| anyhow::Ok(sizes.get(name).context("no such size")?.trim().parse::<f64>()? / 1024.0);
    Ok((mib("VmRSS")?, mib("VmHWM")?))
}

fn print_transfer_memory(folder: &Path) -> Result<()> {
    let (server, program) = (Server::start(Transport::Tls)?, folder.join("scenarios"));
    compile(&scenario_sources()?, &program)?;
    let mut client =
        Dialogue::start(server.client(program).args(["move_a_huge_buffer", &HUGE_MIB.to_string()]))?;
    client.expect("before")?;
    let pids = [client.pid(), server.workers()[0]];
    let before = [memory(pids[0])?.0, memory(pids[1])?.0];
    client.resume()?;
    client.expect("after")?;
    let [near, far] = [memory(pids[0])?.1 - before[0], memory(pids[1])?.1 - before[1]];
    println!(
        "\nWriting and reading {HUGE_MIB} MiB over TLS adds {near:.0} MiB to the client's peak memory, and {far:.0} MiB to the worker's."
    );
    anyhow::ensure!(near.max(far) <= 256.0, "a transfer may take 256 MiB on each side at most");
    Ok(())
}

fn main() -> Result<()> {
    let (options, folder) = (Options::parse(), tempfile::tempdir()?);
    let clbench = folder.path().join("clbench");
    compile(&[repository().join("tests/bench/clbench.c")], &clbench)?;
    eprintln!("Measuring the driver");
    let local = measure(&mut direct(&clbench), &options.workloads)?;
    let mut columns = Vec::new();
    if let Some(prefix) = &options.peer {
        eprintln!("Measuring PoCL-Remote");
        columns.push(("PoCL-Remote".into(), measure_peer(prefix, &clbench, &local)?));
    }
    for (name, transport) in
        [("TLS", Transport::Tls), ("TCP", Transport::Insecure), ("Unix", Transport::Unix)]
    {
        eprintln!("Measuring TeleCL over {name}");
        let server = Server::start(transport)?;
        // Start-up is measured for an identity that the server has seen lately.
        measure(&mut server.client(&clbench), &["start_up".into()])?;
        std::thread::sleep(std::time::Duration::from_secs(1));
        columns.push((format!("TeleCL {name}"), measure(&mut server.client(&clbench), &options.workloads)?));
    }
    print_table(&local, &columns);
    if options.workloads.is_empty() {
        print_transfer_memory(folder.path())?;
    }
    Ok(())
}
