//! How sessions begin and end in a program that runs one job after another.

use anyhow::{Result, ensure};
use telecl_tests::{Dialogue, Server, Transport, compile, eventually, repository, run};

use crate::guest::guest;
use crate::{World, says, telecld, tests};

tests! {
    a_program_that_has_released_everything_lets_a_drain_end
    the_next_job_goes_to_a_like_server
    the_next_job_passes_over_a_server_that_is_not_alike
    a_placed_program_keeps_its_device_between_two_contexts
    a_draining_server_lets_a_program_make_its_next_context
    a_placed_program_waits_for_a_device_after_a_long_rest
}

const ONE_AT_A_TIME: &str = "max_device_sessions = 1\nquota.devices = ['#1']\nmetrics_listen = '127.0.0.1:0'";

fn await_one_in_the_queue(server: &Server) -> Result<()> {
    eventually("a program was in the queue", || {
        Ok(server.monitor("/metrics")?.contains("telecl_waiting_clients 1\n"))
    })
}

/// A program that has run one job, and has released its context.
fn idle(world: &World, urls: &str, devices: &str) -> Result<Dialogue> {
    let mut client =
        Dialogue::start(guest(world, urls, "run_jobs_on_request").env("TELECL_DEVICES", devices))?;
    client.expect("idle").map(|()| client)
}

fn a_program_that_has_released_everything_lets_a_drain_end(world: &World) -> Result<()> {
    for devices in ["all", "1"] {
        let mut server = Server::configured(Transport::Tls, "drain_for = '1h'")?;
        let _client = idle(world, &server.url, devices)?;
        server.manage(&["drain"])?.success()?;
        eventually("the server stopped", || Ok(server.has_stopped()))?;
    }
    Ok(())
}

fn the_next_job_goes_to_a_like_server(world: &World) -> Result<()> {
    for devices in ["all", "1"] {
        let mut servers = vec![Server::start(Transport::Tls)?, Server::start(Transport::Tls)?];
        let mut client = idle(world, &format!("{},{}", servers[0].url, servers[1].url), devices)?;
        servers.retain(|server| server.workers().is_empty());
        assert_eq!(servers.len(), 1);
        client.resume()?;
        client.expect("idle")?;
        assert_eq!(servers[0].workers().len(), 1);
    }
    Ok(())
}

fn the_next_job_passes_over_a_server_that_is_not_alike(world: &World) -> Result<()> {
    let (library, mut command) = (world.folder.path().join("unlike.so"), telecld());
    compile(&[repository().join("tests/drivers/plain.c")], &library)?;
    command.env("LD_PRELOAD", library);
    let (first, unlike) =
        (Server::start(Transport::Tls)?, Server::start_with(Transport::Tls, None, command)?);
    let mut client = idle(world, &format!("{},{}", first.url, unlike.url), "all")?;
    drop(first);
    client.resume()?;
    says(&client.finish()?, "cannot connect")?;
    ensure!(unlike.workers().is_empty());
    Ok(())
}

fn a_placed_program_keeps_its_device_between_two_contexts(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, ONE_AT_A_TIME)?;
    let mut first =
        Dialogue::start(guest(world, &server.url, "pause_inside_jobs").env("TELECL_DEVICES", "1"))?;
    first.expect("busy")?;
    // If this program got the device, it would never give it back.
    let mut second = Dialogue::start(world.remote(&server.url, "hold_a_session").env("TELECL_DEVICES", "1"))?;
    await_one_in_the_queue(&server)?;
    for _ in 0..2 {
        first.resume()?;
        first.expect("busy")?;
    }
    first.resume()?;
    first.finish()?.success()?;
    second.expect("connected")
}

fn a_draining_server_lets_a_program_make_its_next_context(world: &World) -> Result<()> {
    let mut server = Server::configured(Transport::Tls, "drain_for = '1h'")?;
    let mut client = Dialogue::start(&mut guest(world, &server.url, "pause_inside_jobs"))?;
    client.expect("busy")?;
    server.manage(&["drain"])?.success()?;
    ensure!(!run(&mut world.remote(&server.url, "hold_a_session"))?.succeeded());
    for _ in 0..2 {
        client.resume()?;
        client.expect("busy")?;
    }
    client.resume()?;
    client.finish()?.success()?;
    eventually("the server stopped", || Ok(server.has_stopped()))
}

fn a_placed_program_waits_for_a_device_after_a_long_rest(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, ONE_AT_A_TIME)?;
    let mut first = idle(world, &server.url, "1")?;
    let mut second = Dialogue::start(world.remote(&server.url, "hold_a_session").env("TELECL_DEVICES", "1"))?;
    second.expect("connected")?;
    first.resume()?;
    await_one_in_the_queue(&server)?;
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(server.workers().len(), 2, "the program started a session on a full device");
    second.resume()?;
    second.finish()?.success()?;
    first.expect("idle")
}
