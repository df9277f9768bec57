//! Measures time and memory as the work grows, and what an idle session costs.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use telecl_tests::{Dialogue, Server, Transport, built, direct, run};

use crate::table::{heading, row};
use crate::usage::{cpu_seconds, mib};
use crate::{Tools, settle};

/// Each row has a scenario that pauses before and after its work, what its parameter counts, and the values to try.
const WORK: [(&str, &str, &[usize]); 9] = [
    ("launch_without_waiting", "Launches without a wait", &[100_000, 1_000_000, 2_000_000]),
    ("hold_many_objects", "Buffers and kernels at once", &[10_000, 100_000]),
    ("move_a_huge_buffer", "MiB written and read", &[256, 2048]),
    ("use_much_coarse_memory", "MiB of coarse-grained SVM", &[1024, 4096]),
    ("use_many_coarse_allocations", "SVM allocations of 128 bytes", &[100_000, 1_000_000]),
    ("keep_many_maps_open", "Open maps", &[10_000, 40_000]),
    ("gate_many_svm_launches", "SVM launches, each behind a user event", &[1000, 10_000]),
    ("wait_for_a_long_list", "User events in one wait list", &[10_000, 100_000]),
    ("hold_many_sub_buffers", "Sub-buffers at once", &[10_000, 40_000]),
];

/// Each row has a scenario that makes 2,000 round trips while other commands wait, a description of those commands,
/// and the numbers of them to try.
const BESIDE: [(&str, &str, &[usize]); 4] = [
    ("work_beside_held_commands", "Held commands, out of order", &[0, 20_000]),
    ("work_beside_a_held_queue", "Held commands, in order", &[20_000]),
    ("work_beside_many_queues", "Queues with a held command", &[20_000]),
    ("work_beside_submitted_commands", "Commands behind a running kernel, out of order", &[0, 20_000]),
];

pub fn measure(tools: &Tools) -> Result<()> {
    let (server, scenarios) = (tools.warm(Server::start(Transport::Tls)?)?, tools.build("scenarios")?);
    let columns = ["Work", "Amount", "Seconds", "Client's MiB", "Its peak", "Worker's MiB", "Its peak"];
    heading("Over TLS, with the resident memory that the work adds", &columns);
    for (scenario, name, amounts) in WORK {
        for amount in amounts {
            let mut client =
                Dialogue::start(server.client(&scenarios).args([scenario, &amount.to_string()]))?;
            client.expect("before")?;
            settle();
            let pids = [client.pid(), *server.workers().last().context("no worker")?];
            // This resets the recorded peak to the memory that is resident now.
            pids.iter().try_for_each(|pid| std::fs::write(format!("/proc/{pid}/clear_refs"), "5"))?;
            let (before, started) = ([mib(pids[0], "VmRSS")?, mib(pids[1], "VmRSS")?], Instant::now());
            client.resume()?;
            client.expect("after")?;
            let mut cells =
                vec![name.into(), amount.to_string(), format!("{:.2}", started.elapsed().as_secs_f64())];
            for (pid, before) in pids.into_iter().zip(before) {
                cells.extend(
                    [mib(pid, "VmRSS")?, mib(pid, "VmHWM")?].map(|size| format!("{:.1}", size - before)),
                );
            }
            row(&cells);
        }
    }
    beside_idle_commands(&server, &scenarios)?;
    at_rest(tools)
}

fn beside_idle_commands(server: &Server, scenarios: &Path) -> Result<()> {
    heading("2,000 small blocking reads over TLS", &["Beside", "Amount", "Seconds"]);
    for (scenario, name, amounts) in BESIDE {
        for amount in amounts {
            let mut client = Dialogue::start(server.client(scenarios).args([scenario, &amount.to_string()]))?;
            client.expect("before")?;
            settle();
            let started = Instant::now();
            client.resume()?;
            client.expect("after")?;
            row(&[name.into(), amount.to_string(), format!("{:.2}", started.elapsed().as_secs_f64())]);
            client.resume()?;
            client.finish()?.success()?;
        }
    }
    Ok(())
}

fn at_rest(tools: &Tools) -> Result<()> {
    const REST: Duration = Duration::from_secs(5);
    let scenarios = tools.build("scenarios")?;

    let mut bare = Dialogue::start(direct(tools.build("empty")?).env("OCL_ICD_VENDORS", tools.folder()))?;
    bare.expect("waiting")?;
    let base = mib(bare.pid(), "VmRSS")?;
    heading(
        "An idle session",
        &["Way", "Client's % of a core", "Worker's % of a core", "MiB that the library adds"],
    );
    for (name, transport) in [("TLS", Transport::Tls), ("Unix socket", Transport::Unix)] {
        let server = Server::start(transport)?;
        let mut client = Dialogue::start(server.client(&scenarios).arg("rest_after_work"))?;
        client.expect("resting")?;
        settle();
        let pids = [client.pid(), server.workers()[0]];
        let before = [cpu_seconds(pids[0])?, cpu_seconds(pids[1])?];
        std::thread::sleep(REST);
        let share = |side: usize| {
            anyhow::Ok(format!(
                "{:.1}",
                100.0 * (cpu_seconds(pids[side])? - before[side]) / REST.as_secs_f64()
            ))
        };
        row(&[name.into(), share(0)?, share(1)?, format!("{:.1}", mib(pids[0], "VmRSS")? - base)]);
    }
    let stripped = tools.folder().join("stripped.so");
    run(direct("strip").arg("-o").arg(&stripped).arg(built("libtelecl.so")))?.success()?;
    let dynamic = run(direct("readelf").arg("-d").arg(&stripped))?.success()?.stdout;
    let needed = dynamic
        .lines()
        .filter(|line| line.contains("(NEEDED)"))
        .filter_map(|line| line.split(['[', ']']).nth(1));
    let size = stripped.metadata()?.len() as f64 / f64::from(1 << 20);
    println!("\nStripped, the library is {size:.1} MiB. It needs {}.", needed.collect::<Vec<_>>().join(", "));
    Ok(())
}
