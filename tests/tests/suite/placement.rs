//! Which devices a program gets, and waiting for one.

use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::Value;
use telecl_tests::{Dialogue, Server, Transport, built, client, direct, eventually, run};

use crate::{World, holding, says, signal, tests};

tests! {
    the_least_loaded_devices_are_chosen
    a_busy_device_is_passed_over_for_one_with_as_many_sessions
    conditions_choose_devices_and_a_wrong_one_is_named
    full_and_draining_servers_are_passed_over
    clients_wait_their_turn_on_a_full_device
    a_lease_lasts_as_long_as_its_program
    silent_and_failing_servers_are_passed_over
    a_client_waits_for_all_of_its_devices_and_holds_none_meanwhile
    a_waiting_client_hears_of_its_revocation
    processes_that_fork_after_choosing_each_get_a_session
}

const QUICK: &str = "a_blocking_write_on_one_queue_is_seen_on_another";

/// Starts a server for each configuration, and returns their URLs too. Each has one device, and a label `host` that
/// is `a`, `b` and so on.
fn farm<const N: usize>(configs: [&str; N]) -> Result<(Vec<Server>, String)> {
    let start = |(host, config): (char, &str)| {
        Server::configured(
            Transport::Tls,
            &format!("labels.host = '{host}'\nquota.devices = ['#1']\n{config}"),
        )
    };
    let servers = ('a'..).zip(configs).map(start).collect::<Result<Vec<_>>>()?;
    let urls = servers.iter().map(|server| server.url.as_str()).collect::<Vec<_>>().join(",");
    Ok((servers, urls))
}

fn placed(world: &World, urls: &str, scenario: &str) -> Command {
    let mut command = world.remote(urls, scenario);
    command.env("TELECL_DEVICES", "1");
    command
}

pub fn devices(urls: &str) -> Result<Vec<Value>> {
    let output = run(direct(built("telecl")).args(["devices", "--json", "--servers", urls]))?.success()?;
    Ok(serde_json::from_str(&output.stdout)?)
}

pub fn column(urls: &str, name: &str) -> Result<Vec<u64>> {
    Ok(devices(urls)?.iter().filter_map(|device| device[name].as_u64()).collect())
}

fn sessions_started(servers: &[Server]) -> Vec<usize> {
    servers.iter().map(|server| server.workers().len()).collect()
}

fn the_least_loaded_devices_are_chosen(world: &World) -> Result<()> {
    let (servers, urls) = farm(["", "", ""])?;
    let _held = holding(world, &servers[1].url)?;
    let mut chooser = Dialogue::start(world.remote(&urls, "--hold").env("TELECL_DEVICES", "2"))?;
    chooser.expect("2 platforms")?;
    assert_eq!((column(&urls, "sessions")?, column(&urls, "leases")?), (vec![0, 1, 0], vec![1, 0, 1]));
    let table = run(direct(built("telecl")).args(["devices", "--servers", &urls]))?.success()?.stdout;
    ensure!(
        table.contains("SESSIONS  BUSY  FREE MEMORY") && table.matches(" open   1 ").count() == 3,
        "{table}"
    );

    let all = run(client(&urls, "clinfo").arg("--list").env("TELECL_DEVICES", "5"))?.success()?;
    assert_eq!(all.stdout.matches("Device #").count(), 3);
    says(&all, "asks for 5 devices, and the servers have 3")
}

fn a_busy_device_is_passed_over_for_one_with_as_many_sessions(world: &World) -> Result<()> {
    let (servers, urls) = farm(["", ""])?;
    let _busy = Dialogue::start(&mut world.remote(&servers[0].url, "wait_for_ever"))?;
    let _idle = holding(world, &servers[1].url)?;
    eventually("it was seen to be busy", || Ok(devices(&urls)?[0]["busy"].as_f64() > Some(0.3)))?;
    for _ in 0..4 {
        run(&mut placed(world, &urls, QUICK))?.success()?;
        eventually("it had gone", || Ok(column(&urls, "sessions")? == [1, 1]))?;
    }
    assert_eq!(sessions_started(&servers), [1, 5]);
    Ok(())
}

fn conditions_choose_devices_and_a_wrong_one_is_named(world: &World) -> Result<()> {
    let (servers, urls) = farm(["quota.memory = '64MiB'", ""])?;
    let device = &devices(&urls)?[0];
    let [name, kind] = ["name", "type"].map(|key| device[key].as_str().unwrap_or_default());
    let matching = |conditions: &str, count| {
        run(placed(world, &urls, QUICK).env("TELECL_MATCH", conditions).env("TELECL_DEVICES", count))
    };
    let all_hold = format!(
        "{}, type={kind}, extension=cl_khr_byte_addressable_store, label.host=a|z",
        name[..4].to_uppercase()
    );
    for (conditions, count) in [(all_hold.as_str(), "1"), ("memory>=100MiB", "1"), ("label.host!=a", "all")] {
        matching(conditions, count)?.success()?;
    }
    assert_eq!(sessions_started(&servers), [1, 2]);
    for (conditions, count, cause) in [
        (
            "label.host=a,name=abacus",
            "1",
            &*format!(
                "no device fits `name=abacus` of TELECL_MATCH. The servers that were asked have: 1 × {name}"
            ),
        ),
        ("label.host=c", "all", "label.host=b"),
        ("label.host=a,memory>=1GiB", "1", "`label.host=a,memory>=1GiB`"),
        ("extension=cl_khr_abacus", "1", "cl_khr_byte_addressable_store"),
        ("typ=gpu", "1", "TELECL_MATCH: `typ=gpu`: did you mean `type`"),
        ("type=npu", "1", "the types are gpu, cpu"),
        ("memory>=8", "1", "with its unit"),
        ("", "0", "TELECL_DEVICES: `0` is neither `all` nor a number"),
    ] {
        let output = matching(conditions, count)?;
        assert!(!output.succeeded() && output.stderr.lines().count() == 1, "{output:?}");
        says(&output, cause)?;
    }
    Ok(())
}

fn full_and_draining_servers_are_passed_over(world: &World) -> Result<()> {
    let (servers, urls) =
        farm(["max_sessions = 1", "max_device_sessions = 1", "quota.sessions = 1", "", ""])?;
    let _held = [0, 1, 2, 3, 4, 4].map(|server| holding(world, &servers[server].url));
    servers[3].manage(&["drain"])?.success()?;
    let states: Vec<_> = devices(&urls)?.iter().map(|device| device["state"].clone()).collect();
    assert_eq!(states, ["full", "full", "full", "draining", "open"]);
    assert_eq!(run(&mut placed(world, &urls, QUICK))?.success()?.stderr, "");
    assert_eq!(sessions_started(&servers), [1, 1, 1, 1, 3]);
    // A client that takes no lease is kept off the device too.
    says(&run(&mut world.remote(&servers[1].url, QUICK))?, "the device is full: set TELECL_DEVICES=1")
}

fn clients_wait_their_turn_on_a_full_device(world: &World) -> Result<()> {
    let (servers, urls) = farm(["max_device_sessions = 1\nmetrics_listen = '127.0.0.1:0'"])?;
    let mut clients = vec![holding(world, &urls)?];
    let late = run(placed(world, &urls, QUICK).env("TELECL_WAIT", "1s"))?;
    assert_eq!(late.stdout, "no platform\n");
    says(&late, "waiting up to 1s").and(says(&late, "none came free within 1s"))?;

    for waiting in 0..=3 {
        clients.extend(
            (waiting > 0)
                .then(|| Dialogue::start(&mut placed(world, &urls, "hold_a_session")))
                .transpose()?,
        );
        let line = format!("telecl_waiting_clients {waiting}\n");
        eventually("it was in the queue", || Ok(servers[0].monitor("/metrics")?.contains(&line)))?;
    }
    // The device takes one session, so a client that is served out of order would block the ones before it.
    for (place, mut client) in clients.into_iter().enumerate() {
        if place > 0 {
            client.expect("connected")?;
        }
        client.resume()?;
        assert_eq!(client.finish()?.success()?.stderr.contains("waiting up to 2m"), place > 0);
    }
    Ok(())
}

fn a_lease_lasts_as_long_as_its_program(world: &World) -> Result<()> {
    let (mut servers, urls) = farm(["max_device_sessions = 1"])?;
    let choose = || {
        let mut chooser = Dialogue::start(&mut placed(world, &urls, "--hold"))?;
        chooser.expect("1 platforms").map(|()| chooser)
    };
    let mut exits = choose()?;
    std::thread::sleep(telecl_proto::placement::LEASE_TIME * 6 / 5);
    assert_eq!(column(&urls, "leases")?, [1]);
    exits.resume()?;
    exits.finish()?.success()?;
    eventually("it was given up", || Ok(column(&urls, "leases")? == [0]))?;

    let killed = choose()?;
    servers[0].manage(&["drain"])?.success()?;
    assert_eq!(column(&urls, "leases")?, [1]);
    signal(killed.pid(), Signal::KILL)?;
    servers[0].await_log("stopping")?;
    assert!(servers[0].workers().is_empty(), "choosing started a session");
    Ok(())
}

fn silent_and_failing_servers_are_passed_over(world: &World) -> Result<()> {
    let ((servers, urls), silent) = (farm(["", ""])?, std::net::TcpListener::bind("127.0.0.1:0")?);
    let _held = holding(world, &servers[0].url)?;
    std::fs::write(servers[1].state().join("cache/invite-guest"), "in the way")?;
    // The first job fails over to the other server. A later job does not even try the failing one.
    run(&mut placed(world, &urls, QUICK))?.success()?;
    says(&run(&mut world.remote(&servers[1].url, QUICK))?, "cannot start a worker")?;
    let output =
        run(&mut placed(world, &format!("tcp://{},{urls}", silent.local_addr()?), QUICK))?.success()?;
    assert_eq!(sessions_started(&servers), [3, 0]);
    assert_eq!(servers[1].log().matches("cannot start a session").count(), 2);
    says(&output, "no answer within 1.7s")?;
    run(&mut placed(world, &servers[1].invite("other", &[])?, QUICK))?.success().map(drop)
}

fn a_client_waits_for_all_of_its_devices_and_holds_none_meanwhile(world: &World) -> Result<()> {
    let (servers, urls) = farm(["max_sessions = 1\nmetrics_listen = '127.0.0.1:0'"; 2])?;
    let mut held = holding(world, &servers[0].url)?;
    let mut chooser = Dialogue::start(world.remote(&urls, "--hold").env("TELECL_DEVICES", "2"))?;
    eventually("it was in the queue", || {
        Ok(servers[1].monitor("/metrics")?.contains("telecl_waiting_clients 1"))
    })?;
    assert_eq!(column(&urls, "leases")?, [0, 0]);
    held.resume()?;
    chooser.expect("2 platforms")
}

fn a_waiting_client_hears_of_its_revocation(world: &World) -> Result<()> {
    let (servers, urls) = farm(["max_sessions = 0\nmetrics_listen = '127.0.0.1:0'"])?;
    let client = Dialogue::start(placed(world, &urls, QUICK).env("TELECL_WAIT", "1h"))?;
    eventually("it was in the queue", || {
        Ok(servers[0].monitor("/metrics")?.contains("telecl_waiting_clients 1"))
    })?;
    servers[0].manage(&["revoke", "guest"])?.success()?;
    says(&client.finish()?, "has been revoked")
}

fn processes_that_fork_after_choosing_each_get_a_session(world: &World) -> Result<()> {
    let (servers, urls) = farm([""])?;
    let mut both = Dialogue::start(placed(world, &urls, "hold_a_session").env("FORK_FIRST", "1"))?;
    both.expect("connected").and_then(|()| both.expect("connected"))?;
    assert_eq!(servers[0].sessions()?.len(), 2);
    Ok(())
}
