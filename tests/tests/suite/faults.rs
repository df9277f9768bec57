//! Servers and clients that die.

use anyhow::{Result, ensure};
use rustix::process::Signal;
use telecl_tests::{Dialogue, Server, Transport, built, client, direct, run};

use crate::{World, await_end, signal, tests};

tests! {
    a_killed_server_gives_errors_and_leaves_no_worker
    a_killed_worker_fails_its_own_session_alone
    a_frozen_worker_is_given_up
    a_killed_client_leaves_no_worker
    shared_memory_works_where_both_sides_have_the_same_addresses
    an_allocation_that_cannot_be_mapped_fails_cleanly
    a_server_finds_changes_without_the_kernels_help
}

/// A container's system-call filter may forbid turning address randomisation off.
pub fn is_forbidden(test: &str) -> bool {
    test.ends_with("have_the_same_addresses")
        && !run(direct("setarch").args(["-R", "true"])).is_ok_and(|output| output.succeeded())
}

/// Starts a client that waits for an endless kernel and a large write. Returns it and its worker's process id.
pub fn waiting_client(world: &World, server: &Server) -> Result<(Dialogue, u32)> {
    let mut client = Dialogue::start(&mut world.remote(&server.url, "wait_for_ever"))?;
    client.expect("waiting")?;
    Ok((client, *server.workers().last().expect("the session has a worker")))
}

fn a_killed_server_gives_errors_and_leaves_no_worker(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let (client, worker) = waiting_client(world, &server)?;
    // The worker is stopped first, so that it cannot exit by itself and must be killed with its server.
    signal(worker, Signal::STOP)?;
    signal(server.pid(), Signal::KILL)?;
    let output = client.finish()?.success()?;
    assert_eq!(output.stdout, "a new context: -2\n");
    assert_eq!(output.stderr.matches("the session is lost").count(), 1, "{}", output.stderr);
    await_end(worker)
}

fn a_killed_worker_fails_its_own_session_alone(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let mut bystander = Dialogue::start(&mut world.remote(&server.url, "hold_a_session"))?;
    bystander.expect("connected")?;
    let (client, worker) = waiting_client(world, &server)?;
    signal(worker, Signal::KILL)?;
    let output = client.finish()?.success()?;
    assert_eq!(output.stdout, "a new context: 0\n");
    ensure!(output.stderr.contains("its worker crashed, with signal: 9"), "{}", output.stderr);
    bystander.resume()?;
    bystander.finish()?.success().map(drop)
}

fn a_frozen_worker_is_given_up(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let (client, worker) = waiting_client(world, &server)?;
    signal(worker, Signal::STOP)?;
    let output = client.finish()?.success()?;
    ensure!(output.stderr.contains("its worker hung"), "{}", output.stderr);
    await_end(worker)
}

fn a_killed_client_leaves_no_worker(world: &World) -> Result<()> {
    for transport in [Transport::Tls, Transport::Unix] {
        let server = Server::configured(transport, "resume_for = '2s'")?;
        let (client, worker) = waiting_client(world, &server)?;
        drop(client);
        await_end(worker)?;
    }
    Ok(())
}

fn shared_memory_works_where_both_sides_have_the_same_addresses(world: &World) -> Result<()> {
    let start = || {
        let mut command = direct("setarch");
        command.arg("-R").arg(built("telecld"));
        Server::start_with(Transport::Tls, None, command)
    };
    // Two such servers also offer the same addresses as each other.
    let servers = [start()?, start()?];
    let urls = format!("{},{}", servers[0].url, servers[1].url);
    for crowded_gib in ["0", "256"] {
        let mut command = client(&urls, "setarch");
        command.arg("-R").arg(world.scenarios()).args(["use_shared_memory_everywhere", crowded_gib]);
        assert_eq!(run(&mut command)?.success()?.stdout, "2\n");
    }
    Ok(())
}

fn an_allocation_that_cannot_be_mapped_fails_cleanly(world: &World) -> Result<()> {
    run(&mut world.remote(&world.server.url, "allocate_with_no_address_left"))?.success().map(drop)
}

fn a_server_finds_changes_without_the_kernels_help(world: &World) -> Result<()> {
    let mut command = crate::telecld();
    command.env("TELECL_SCAN", "1");
    let server = Server::start_with(Transport::Tls, None, command)?;
    world.compare(&[&server], "changes_are_found_where_userfaultfd_is_forbidden")?;

    // This program has allocated SVM by the time that it speaks.
    let mut client = Dialogue::start(&mut world.remote(&server.url, "work_that_shows_any_slip"))?;
    client.expect("working")?;
    let worker = *server.workers().last().expect("the session has a worker");
    // Linux gives the flag `uw` to a mapping whose writes it tracks.
    let mappings = std::fs::read_to_string(format!("/proc/{worker}/smaps"))?;
    let is_tracked = mappings.lines().any(|line| line.starts_with("VmFlags:") && line.contains(" uw"));
    ensure!(!is_tracked, "Linux tracks the writes to the worker's memory");
    Ok(())
}
