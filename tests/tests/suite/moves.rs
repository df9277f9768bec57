//! Sessions that move to another server as they run.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use telecl_tests::Transport::{Insecure, Tls, Unix};
use telecl_tests::{Dialogue, Farm, Output, Relay, Server, client, direct, eventually, run};

use crate::placement::column;
use crate::room::{Allocator, GRANTED, REFUSED};
use crate::{World, await_end, holding, says, signal, tests};

tests! {
    all_that_a_session_holds_moves_with_it
    contents_go_ahead_and_the_move_is_reported
    the_destinations_cache_spares_what_it_has
    a_session_with_nowhere_to_go_stays
    a_destination_without_room_is_passed_over
    a_lease_at_the_destination_keeps_its_place
    a_reservation_moves_with_its_session
    a_destination_that_dies_midway_costs_nothing
    a_link_that_drops_midway_costs_nothing
    what_cannot_be_carried_is_refused_by_name
    svm_can_move_whatever_has_been_freed_before
    a_waiting_launch_keeps_its_own_build
    a_drain_moves_its_sessions
    a_backlog_moves_before_it_has_run
    a_revoked_client_cannot_move
}

/// Runs `hold_everything` in a new folder, and checks that it prints the same as on the driver although it is
/// `disturbed` at its pause. Returns its stderr.
pub fn hold_everything(
    world: &World,
    mut command: Command,
    disturb: impl FnOnce(&Dialogue) -> Result<()>,
) -> Result<String> {
    let folder = tempfile::tempdir()?;
    let local = run(direct(world.scenarios()).arg("hold_everything").current_dir(&folder))?.success()?;
    let (before, after) = local.stdout.split_once("ready\n").context("it has not paused")?;
    let mut program = Dialogue::start(command.current_dir(&folder))?;
    before.lines().chain(["ready"]).try_for_each(|line| program.expect(line))?;
    disturb(&program)?;
    program.resume()?;
    let Output { stdout, stderr, .. } = program.finish()?.success()?;
    ensure!(stdout == after, "the driver printed:\n{after}TeleCL printed:\n{stdout}");
    Ok(stderr)
}

/// Starts a program that has this many MiB, and keeps its device busy until it is given to `finish`.
pub fn counting(mut command: Command, mebibytes: u64) -> Result<Dialogue> {
    let mut program = Dialogue::start(command.arg(mebibytes.to_string()).env("TELECL_STATS", "1"))?;
    program.expect("ready").map(|()| program)
}

pub fn finish(mut program: Dialogue) -> Result<Output> {
    program.resume()?;
    program.finish()?.success()
}

pub fn move_all(server: &Server) -> Result<Output> {
    server.manage(&["move", "--all"])
}

pub fn stays(server: &Server, cause: &str) -> Result<()> {
    let output = move_all(server)?;
    ensure!(!output.succeeded() && server.sessions()?.len() == 1, "{output:?}");
    says(&output, cause)
}

fn all_that_a_session_holds_moves_with_it(world: &World) -> Result<()> {
    for transports in [[Tls, Tls], [Unix, Insecure], [Insecure, Unix]] {
        let farm = Farm::start(transports, "")?;
        let [first, second] = &farm.servers;
        let stderr = hold_everything(world, world.remote(&farm.urls(), "hold_everything"), |_| {
            for from in [first, second, first] {
                let id = from.sessions()?[0]["id"].as_str().context("no id")?[..8].to_owned();
                from.manage(&["move", &id])?.success()?;
                ensure!(from.sessions()?.is_empty(), "the session is still listed");
            }
            signal(first.pid(), Signal::KILL)
        });
        assert_eq!(stderr.with_context(|| format!("with {transports:?}"))?, "");
    }
    Ok(())
}

fn contents_go_ahead_and_the_move_is_reported(world: &World) -> Result<()> {
    let farm = Farm::start([Tls, Tls], "metrics_listen = '127.0.0.1:0'")?;
    let [first, second] = &farm.servers;
    let relay = Relay::to(second)?;
    let program = counting(world.remote(&format!("{},{}", first.url, relay.url), "keep_counting"), 24)?;
    relay.limit_rate(8 << 20);
    let said = move_all(first)?.success()?.stdout;
    let carried = relay.carried();
    ensure!((24 << 20..29 << 20).contains(&carried), "{carried} bytes were carried");
    relay.limit_rate(0);

    assert_eq!(first.metric("telecl_moves_total{identity=\"guest\",outcome=\"moved\"}")?, 1.0);
    ensure!(first.metric("telecl_moved_bytes_total{identity=\"guest\"}")? > 24e6);
    // At the link's rate, all of the contents take three seconds.
    ensure!(first.metric("telecl_move_pause_seconds_total{identity=\"guest\"}")? < 2.0);
    for text in [said, first.log(), finish(program)?.stderr] {
        ensure!(text.contains("has moved") && text.contains(" MiB and a pause of "), "{text}");
    }
    Ok(())
}

fn the_destinations_cache_spares_what_it_has(world: &World) -> Result<()> {
    for is_damaged in [false, true] {
        let farm = Farm::start([Tls, Tls], "")?;
        let [first, second] = &farm.servers;
        let mut earlier = world.remote(&second.url, "keep_counting");
        earlier.env("TELECL_LINK", "slow");
        finish(counting(earlier, 24)?)?;
        second.workers().into_iter().try_for_each(await_end)?;
        if is_damaged {
            let chunks =
                ["-path", "*/content-1/*", "-type", "f", "-exec", "truncate", "--size=-1", "{}", "+"];
            run(direct("find").arg(second.state()).args(chunks))?.success()?;
        }
        let relay = Relay::to(second)?;
        let program = counting(world.remote(&format!("{},{}", first.url, relay.url), "keep_counting"), 24)?;
        move_all(first)?.success()?;
        let carried = relay.carried();
        ensure!(
            if is_damaged { carried > 24 << 20 } else { carried < 3 << 20 },
            "{carried} bytes were carried"
        );
        finish(program)?;
    }
    Ok(())
}

fn a_session_with_nowhere_to_go_stays(world: &World) -> Result<()> {
    let farm = Farm::start([Tls, Tls], "")?;
    let [first, second] = &farm.servers;
    let (program, _other) = (holding(world, &farm.urls())?, holding(world, &second.url)?);
    second.manage(&["drain"])?.success()?;
    stays(first, "its client has no other server")?;
    says(&first.manage(&["move", "nonsense"])?, "no session's id starts with")?;
    finish(program).map(drop)
}

fn a_destination_without_room_is_passed_over(world: &World) -> Result<()> {
    let (first, small) = (Server::start(Tls)?, Server::configured(Tls, "[quota]\nsessions = 1")?);
    let program = holding(world, &format!("{},{}", first.url, small.url))?;
    let other = holding(world, &small.url)?;
    stays(&first, "the quota of guest is 1 sessions")?;
    finish(other)?;
    move_all(&first)?.success()?;
    finish(program)?;

    // The identity's other session has so much of the memory quota that this one runs out midway.
    let farm = Farm::start([Tls, Tls], "[quota]\nmemory = '64MiB'")?;
    let [first, second] = &farm.servers;
    let program = counting(world.remote(&farm.urls(), "keep_counting"), 40)?;
    let other = counting(world.remote(&second.url, "keep_counting"), 40)?;
    stays(first, "would exceed the memory quota")?;
    eventually("the new session has gone", || Ok(second.sessions()?.len() == 1))?;
    finish(other).and(finish(program)).map(drop)
}

fn a_lease_at_the_destination_keeps_its_place(world: &World) -> Result<()> {
    let farm = Farm::start([Tls, Tls], "max_device_sessions = 1\nquota.devices = ['#1']")?;
    let [first, second] = &farm.servers;
    let program = holding(world, &farm.urls())?;
    let mut lessee = Dialogue::start(world.remote(&second.url, "--hold").env("TELECL_DEVICES", "1"))?;
    lessee.expect("1 platforms")?;
    stays(first, "its device cannot be had")?;
    finish(lessee)?;
    eventually("it has moved", || Ok(move_all(first)?.succeeded()))?;
    assert_eq!(column(&farm.urls(), "sessions")?, [0, 1]);
    finish(program).map(drop)
}

fn a_reservation_moves_with_its_session(world: &World) -> Result<()> {
    let farm = Farm::start([Tls, Tls], "device_memory = '64MiB'\nquota.devices = ['#1']")?;
    let [first, second] = &farm.servers;
    let mut occupant = Allocator::start(world, &second.url)?;
    occupant.expect(30, GRANTED)?;
    let mut command = world.remote(&farm.urls(), "allocate_on_request");
    command.envs([("TELECL_DEVICES", "1"), ("TELECL_MATCH", "memory>=40MiB")]);
    let mut job = Allocator::of(command)?;
    // The job holds no memory yet, so only its reservation does not fit.
    stays(first, "the memory that the program's lease needs")?;
    occupant.finish()?;
    eventually("it has moved", || Ok(move_all(first)?.succeeded()))?;
    Allocator::start(world, &second.url)?.expect(30, REFUSED)?;
    job.expect(40, GRANTED)?;
    job.finish().map(drop)
}

/// Starts a move whose destination is behind a slow link, and calls `disturb` once a part of it has arrived.
fn midway(world: &World, disturb: impl FnOnce(&Server, &Relay) -> Result<()>) -> Result<()> {
    let farm = Farm::start([Tls, Tls], "")?;
    let [first, second] = &farm.servers;
    let relay = Relay::to(second)?;
    let program = counting(world.remote(&format!("{},{}", first.url, relay.url), "keep_counting"), 32)?;
    relay.limit_rate(4 << 20);
    std::thread::scope(|scope| {
        let moving = scope.spawn(|| stays(first, "has not moved"));
        eventually("a part has arrived", || Ok(relay.carried() > 2 << 20))?;
        disturb(second, &relay)?;
        moving.join().expect("it does not panic")
    })?;
    ensure!(!finish(program)?.stderr.contains("moved"), "the session has moved");
    Ok(())
}

fn a_destination_that_dies_midway_costs_nothing(world: &World) -> Result<()> {
    midway(world, |server, _| signal(server.pid(), Signal::KILL))?;
    midway(world, |server, _| signal(server.workers()[0], Signal::KILL))
}

fn a_link_that_drops_midway_costs_nothing(world: &World) -> Result<()> {
    midway(world, |_, relay| Ok(()).inspect(|()| relay.cut()))?;

    // The link to the first server is resumed, so the move goes on.
    let farm = Farm::start([Tls, Tls], "")?;
    let [first, second] = &farm.servers;
    let relay = Relay::to(first)?;
    let program = counting(world.remote(&format!("{},{}", relay.url, second.url), "keep_counting"), 16)?;
    relay.limit_rate(8 << 20);
    std::thread::scope(|scope| {
        let (before, moving) = (relay.carried(), scope.spawn(|| move_all(first)?.success()));
        eventually("a part has left", || Ok(relay.carried() > before + (2 << 20)))?;
        relay.cut();
        moving.join().expect("it does not panic")
    })?;
    finish(program).map(drop)
}

/// The default driver has no pipes. `make test-drivers` has one that does.
fn what_cannot_be_carried_is_refused_by_name(world: &World) -> Result<()> {
    let farm = Farm::start([Tls, Tls], "")?;
    for (scenario, name) in
        [("hold_a_pipe", "a pipe"), ("hold_a_program_scope_variable", "program-scope variables")]
    {
        if run(direct(world.scenarios()).arg(scenario))?.success()?.stdout == "ready\n" {
            let mut program = Dialogue::start(&mut world.remote(&farm.urls(), scenario))?;
            program.expect("ready")?;
            stays(&farm.servers[0], name)?;
            finish(program)?;
            eventually("it has ended", || Ok(farm.servers[0].sessions()?.is_empty()))?;
        }
    }
    Ok(())
}

fn svm_can_move_whatever_has_been_freed_before(world: &World) -> Result<()> {
    let farm = Farm::start([Unix, Unix], "")?;
    let mut program = Dialogue::start(&mut world.remote(&farm.urls(), "allocate_after_many_frees"))?;
    program.expect("ready")?;
    move_all(&farm.servers[0])?.success()?;
    finish(program).map(drop)
}

fn a_waiting_launch_keeps_its_own_build(world: &World) -> Result<()> {
    let farm = Farm::start([Tls, Tls], "")?;
    let mut program = Dialogue::start(&mut world.remote(&farm.urls(), "rebuild_under_a_launch"))?;
    program.expect("ready")?;
    let output = move_all(&farm.servers[0])?;
    ensure!(output.succeeded() || output.stderr.contains("built again"), "{output:?}");
    finish(program).map(drop)
}

fn a_drain_moves_its_sessions(world: &World) -> Result<()> {
    for config in ["", "move_on_drain = true"] {
        let Farm { servers: [mut first, second] } = Farm::start([Tls, Tls], config)?;
        let urls = format!("{},{}", first.url, second.url);
        let programs = [holding(world, &urls)?, counting(world.remote(&urls, "keep_counting"), 1)?];
        if config.is_empty() {
            first.manage(&["drain", "--move", "--deadline", "1h"])?.success()?;
        } else {
            signal(first.pid(), Signal::TERM)?;
        }
        eventually("the server has stopped", || Ok(first.has_stopped()))?;
        assert_eq!(second.sessions()?.len(), 2);
        programs.into_iter().try_for_each(|program| finish(program).map(drop))?;
    }
    Ok(())
}

fn a_backlog_moves_before_it_has_run(world: &World) -> Result<()> {
    let farm = Farm::start([Tls, Tls], "move_on_drain = true")?;
    let mut program = Dialogue::start(&mut world.remote(&farm.urls(), "run_a_backlog"))?;
    program.expect("ready")?;
    move_all(&farm.servers[0])?.success()?;
    assert_eq!(finish(program)?.stdout, "it was still running\n");
    Ok(())
}

fn a_revoked_client_cannot_move(world: &World) -> Result<()> {
    let farm = Farm::start([Tls, Tls], "")?;
    let [first, second] = &farm.servers;
    let mut program = Dialogue::start(client(&farm.urls(), world.scenarios()).arg("hold_a_session"))?;
    program.expect("connected")?;
    move_all(first)?.success()?;
    first.manage(&["revoke", "guest"])?.success()?;
    stays(second, "no other server")?;
    second.manage(&["revoke", "guest"])?.success()?;
    program.resume()?;
    says(&program.finish()?, "revoked")
}
