//! Sessions that go to their server's disk, and come back.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use telecl_tests::Transport::{Tls, Unix};
use telecl_tests::{Dialogue, Farm, Relay, Server, eventually};

use crate::moves::{counting, finish, hold_everything};
use crate::{World, await_end, holding, says, signal, telecld, tests};

tests! {
    an_idle_session_is_parked_and_comes_back_whole
    a_parked_session_gives_up_its_place_and_waits_for_it
    a_parked_session_comes_back_on_another_server
    an_absent_session_is_parked_in_the_middle_of_its_transfers
    a_busy_session_survives_a_restart_of_its_server
    neither_end_of_a_slow_move_is_parked
    a_damaged_or_foreign_snapshot_is_refused
    parked_sessions_have_limits_of_disk_and_age
    a_parked_session_is_removed_with_its_program_or_by_its_operator
    revoking_a_name_removes_only_its_parked_sessions
}

const PARKS: &str = "park_after = '300ms'\n";

fn await_parked(server: &Server, count: usize) -> Result<()> {
    eventually("sessions are parked", || {
        Ok(server.sessions()?.iter().filter(|it| it["parked"] == true).count() == count)
    })
}

fn snapshots(state: &Path) -> Result<Vec<PathBuf>> {
    let files = std::fs::read_dir(state.join("parked-1"))?
        .map(|file| Ok(file?.path()))
        .collect::<Result<Vec<_>>>()?;
    Ok(files.into_iter().filter(|path| path.extension().is_some_and(|ending| ending == "snapshot")).collect())
}

fn is_lost(mut program: Dialogue, cause: &str) -> Result<()> {
    program.resume()?;
    let output = program.finish()?;
    ensure!(!output.succeeded(), "{output:?}");
    says(&output, cause)
}

fn an_idle_session_is_parked_and_comes_back_whole(world: &World) -> Result<()> {
    for transport in [Tls, Unix] {
        let server = Server::configured(transport, &format!("{PARKS}metrics_listen = '127.0.0.1:0'"))?;
        let stderr = hold_everything(world, world.remote(&server.url, "hold_everything"), |_| {
            await_parked(&server, 1)?;
            server.workers().into_iter().try_for_each(await_end)?;
            for file in std::fs::read_dir(server.state().join("parked-1"))? {
                assert_eq!(file?.metadata()?.permissions().mode() & 0o777, 0o600);
            }
            ensure!(server.manage(&["sessions"])?.stdout.contains(" parked "), "it is not shown as parked");
            ensure!(server.monitor("/metrics")?.contains("outcome=\"parked\"}"), "it is not counted");
            ensure!(server.log().contains("it has been parked, with "), "{}", server.log());
            Ok(())
        });
        assert_eq!(stderr?, "");
        eventually("its file has gone", || Ok(snapshots(server.state())?.is_empty()))?;
    }
    Ok(())
}

fn a_parked_session_gives_up_its_place_and_waits_for_it(world: &World) -> Result<()> {
    let server = Server::configured(Tls, &format!("{PARKS}max_sessions = 1"))?;
    let mut first = holding(world, &server.url)?;
    await_parked(&server, 1)?;
    let second = counting(world.remote(&server.url, "keep_counting"), 1)?;
    first.resume()?;
    eventually("it has been refused", || Ok(server.log().contains("the server is full")))?;
    finish(second)?;
    says(&first.finish()?.success()?, "the session is parked: waiting for room")
}

fn a_parked_session_comes_back_on_another_server(world: &World) -> Result<()> {
    let farm = Farm::start([Tls, Tls], &format!("{PARKS}max_sessions = 1"))?;
    let [first, second] = &farm.servers;
    let mut other = None;
    hold_everything(world, world.remote(&farm.urls(), "hold_everything"), |_| {
        await_parked(first, 1)?;
        counting(world.remote(&first.url, "keep_counting"), 1).map(|program| other = Some(program))
    })?;
    ensure!(!second.workers().is_empty() && snapshots(first.state())?.is_empty(), "it has not moved");
    finish(other.context("it has not started")?).map(drop)
}

/// The link goes silent, as it does when a laptop sleeps.
fn an_absent_session_is_parked_in_the_middle_of_its_transfers(world: &World) -> Result<()> {
    let server = Server::configured(Tls, "park_after = '1h'\nresume_for = '2s'")?;
    let relay = Relay::to(&server)?;
    let program = counting(world.remote(&relay.url, "keep_transferring"), 48)?;
    for mebibytes in [70, 40, 60] {
        let before = relay.carried();
        eventually("it is busy", || Ok(relay.carried() > before + (mebibytes << 20)))?;
        signal(program.pid(), Signal::STOP)?;
        relay.stall(false);
        await_parked(&server, 1)?;
        signal(program.pid(), Signal::CONT)?;
        await_parked(&server, 0)?;
    }
    assert_eq!(finish(program)?.stderr.matches("a session has been parked").count(), 3);
    Ok(())
}

fn a_busy_session_survives_a_restart_of_its_server(world: &World) -> Result<()> {
    let state = tempfile::tempdir()?;
    let start = |address: &str, config| Server::launch(address, Tls, Some(state.path()), telecld(), config);
    let mut first = start("127.0.0.1:0", "park_after = '1h'\ndrain_for = '0s'")?;
    let mut waiting = Dialogue::start(&mut world.remote(&first.url, "run_a_backlog"))?;
    let mut programs =
        vec![counting(world.remote(&first.url, "keep_transferring"), 8)?, holding(world, &first.url)?];
    waiting.expect("ready")?;
    programs.push(waiting);
    signal(first.pid(), Signal::TERM)?;
    eventually("the server has stopped", || Ok(first.has_stopped()))?;
    assert_eq!(snapshots(state.path())?.len(), 3);
    let _second = start(&first.address, "")?;
    programs.into_iter().try_for_each(|program| finish(program).map(drop))
}

fn neither_end_of_a_slow_move_is_parked(world: &World) -> Result<()> {
    let farm = Farm::start([Tls, Tls], "park_after = '1s'")?;
    let [first, second] = &farm.servers;
    let relay = Relay::to(second)?;
    hold_everything(world, world.remote(&format!("{},{}", first.url, relay.url), "hold_everything"), |_| {
        // Each part then takes longer than `park_after`.
        relay.limit_rate(600 << 10);
        first.manage(&["move", "--all"])?.success()?;
        relay.limit_rate(0);
        ensure!(!first.log().contains("parked"), "{}", first.log());
        Ok(())
    })
    .map(drop)
}

fn a_damaged_or_foreign_snapshot_is_refused(world: &World) -> Result<()> {
    let server = Server::configured(Tls, PARKS)?;
    let park = |url: &str| {
        let known = snapshots(server.state()).unwrap_or_default();
        let program = holding(world, url)?;
        await_parked(&server, known.len() + 1)?;
        let file = snapshots(server.state())?.into_iter().find(|path| !known.contains(path));
        anyhow::Ok((program, file.context("it has no file")?))
    };
    let [(first, damaged), (second, replaced), (third, renamed)] =
        [park(&server.url)?, park(&server.url)?, park(&server.url)?];
    std::fs::copy(&renamed, replaced)?;
    is_lost(second, "its snapshot is damaged, or is not this session's")?;

    let mut bytes = std::fs::read(&damaged)?;
    let near_end = bytes.len() - 80;
    bytes[near_end] ^= 1;
    std::fs::write(damaged, bytes)?;
    is_lost(first, "its snapshot is damaged")?;

    // Even with the session's secret, another identity gets nothing of it.
    let description = renamed.with_extension("json");
    std::fs::write(&description, std::fs::read_to_string(&description)?.replace("\"guest\"", "\"other\""))?;
    is_lost(third, "it is no longer parked")
}

fn parked_sessions_have_limits_of_disk_and_age(world: &World) -> Result<()> {
    let mut server = Server::configured(Tls, &format!("{PARKS}park_size = '1MiB'\npark_for = '2s'"))?;
    hold_everything(world, world.remote(&server.url.clone(), "hold_everything"), |_| {
        let reason = server.await_log("session not parked: ")?;
        ensure!(reason.contains("more than park_size"), "{reason}");
        Ok(())
    })?;
    let program = holding(world, &server.url)?;
    server.await_log("parked session removed")?;
    assert_eq!(std::fs::read_dir(server.state().join("parked-1"))?.count(), 0);
    is_lost(program, "it is no longer parked")
}

fn a_parked_session_is_removed_with_its_program_or_by_its_operator(world: &World) -> Result<()> {
    let server = Server::configured(Tls, PARKS)?;
    for releases in ["0", "1"] {
        let mut program = Dialogue::start(world.remote(&server.url, "pause_and_leave").arg(releases))?;
        program.expect("ready")?;
        await_parked(&server, 1)?;
        std::thread::sleep(std::time::Duration::from_secs(1));
        let workers = server.workers().len();
        finish(program)?;
        ensure!(server.sessions()?.is_empty() && server.workers().len() == workers, "{}", server.log());
    }
    let program = holding(world, &server.url)?;
    await_parked(&server, 1)?;
    server.manage(&["end", server.sessions()?[0]["id"].as_str().context("no id")?])?.success()?;
    is_lost(program, "it is no longer parked")
}

fn revoking_a_name_removes_only_its_parked_sessions(world: &World) -> Result<()> {
    let server = Server::configured(Tls, PARKS)?;
    let (kept, revoked) = (holding(world, &server.url)?, holding(world, &server.invite("bob", &[])?)?);
    await_parked(&server, 2)?;
    server.manage(&["revoke", "bob"])?.success()?;
    assert_eq!(snapshots(server.state())?.len(), 1);
    is_lost(revoked, "has been revoked")?;
    finish(kept).map(drop)
}
