//! What makes TeleCL quick, as far as it can be shown without a clock.

use std::fs;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use telecl_tests::{Dialogue, Server, Transport, UnixRelay, run};

use crate::{World, tests};

tests! {
    a_stuck_queues_transfer_holds_up_no_other
    on_one_machine_commands_and_bytes_avoid_the_socket
    a_relayed_socket_works_without_shared_memory
    scribbling_on_shared_memory_harms_only_that_session
    a_trace_has_calls_wire_and_device
}

fn a_stuck_queues_transfer_holds_up_no_other(world: &World) -> Result<()> {
    for transport in [Transport::Tls, Transport::Unix] {
        let server = Server::start(transport)?;
        run(&mut world.remote(&server.url, "transfer_beside_a_stuck_queue"))?.success()?;
    }
    Ok(())
}

fn on_one_machine_commands_and_bytes_avoid_the_socket(world: &World) -> Result<()> {
    let mut client = Dialogue::start(&mut world.remote(&world.local.url, "rest_after_work"))?;
    client.expect("resting")?;
    // A MiB has gone each way.
    let status = fs::read_to_string(format!("/proc/{}/status", client.pid()))?;
    let shared = status.lines().find_map(|line| line.strip_prefix("RssShmem:")?.strip_suffix("kB"));
    ensure!(shared.context("no RssShmem")?.trim().parse::<u32>()? >= 512, "{status}");

    // The first workload is nearly all commands, and the second is nearly all bulk data. Each is compared with
    // a run in which no memory can be shared, so that everything must go through the sockets.
    for workload in ["launch_stream", "large_write_launch_read"] {
        let through_sockets = |passes_descriptors| {
            let relay = UnixRelay::to(&world.local, passes_descriptors)?;
            run(world.remote(&relay.url, workload).arg("5"))?.success().map(|_| relay.carried())
        };
        let (sharing, not_sharing) = (through_sockets(true)?, through_sockets(false)?);
        ensure!(
            sharing < not_sharing / 10,
            "{workload}: {sharing} of {not_sharing} bytes still took a socket"
        );
    }
    Ok(())
}

/// The relay passes no file descriptors, like `ssh -L` or socat.
fn a_relayed_socket_works_without_shared_memory(world: &World) -> Result<()> {
    let relay = UnixRelay::to(&world.local, false)?;
    let mut command = world.remote(&relay.url, "transfers_of_every_size_arrive_whole");
    let output = run(command.env("TELECL_LOG", "telecl=debug"))?.success()?;
    ensure!(output.stderr.contains("no memory is shared"), "{}", output.stderr);
    Ok(())
}

fn scribbling_on_shared_memory_harms_only_that_session(world: &World) -> Result<()> {
    let server = Server::start(Transport::Unix)?;
    let start = || {
        let mut client = Dialogue::start(&mut world.remote(&server.url, "hold_a_session"))?;
        client.expect("connected").map(|()| client)
    };
    let (mut bystander, mut victim) = (start()?, start()?);
    let is_arena = |path: &std::path::PathBuf| {
        fs::read_link(path).is_ok_and(|to| to.to_string_lossy().contains("memfd:telecl"))
    };
    let mut descriptors =
        fs::read_dir(format!("/proc/{}/fd", victim.pid()))?.flatten().map(|entry| entry.path());
    let mut memory =
        fs::File::options().write(true).open(descriptors.find(is_arena).context("no shared memory")?)?;
    assert!(memory.set_len(0).is_err());
    memory.write_all(&vec![0xA5; 4 << 20])?;
    victim.resume()?;
    let output = victim.finish()?;
    ensure!(output.status.is_some_and(|status| status.code().is_some()), "the client crashed: {output:?}");
    ensure!(output.stderr.contains("the session is lost"), "{}", output.stderr);
    bystander.resume()?;
    bystander.finish()?.success().map(drop)
}

fn a_trace_has_calls_wire_and_device(world: &World) -> Result<()> {
    let path = world.folder.path().join("trace.json");
    run(world.remote(&world.server.url, "large_write_launch_read").arg("1").env("TELECL_TRACE", &path))?
        .success()?;
    let events: Vec<Value> = serde_json::from_slice(&fs::read(&path)?)?;
    let span = |name: &str, group: u64| {
        let event =
            events.iter().rfind(|event| event["name"] == name && event["pid"] == group && event["ph"] == "X");
        let times = event.and_then(|event| event["ts"].as_f64().zip(event["dur"].as_f64()));
        times.map(|(start, length)| start..start + length).with_context(|| format!("no `{name}`"))
    };
    for name in ["batch out", "batch in", "chunk out", "chunk in"] {
        span(name, 2)?;
    }
    let (launch, kernel, finish) = (span("clEnqueueNDRangeKernel", 1)?, span("k", 3)?, span("clFinish", 1)?);
    ensure!(launch.start <= kernel.start && kernel.end <= finish.end, "{launch:?} {kernel:?} {finish:?}");
    // A trace turns profiling on in the worker, but the program must not be able to see that.
    let scenario = "profiling_needs_a_queue_that_asks_for_it";
    run(world.remote(&world.server.url, scenario).env("TELECL_TRACE", &path))?.success().map(drop)
}
