//! Sessions that go on from a checkpoint when their server or their worker dies.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use telecl_tests::Transport::{Insecure, Tls, Unix};
use telecl_tests::{Dialogue, Farm, Relay, Server, built, direct, eventually, run};

use crate::drivers::dressed_up;
use crate::moves::{counting, finish, hold_everything};
use crate::{World, await_end, says, signal, telecld, tests};

tests! {
    all_that_a_session_holds_outlives_its_server
    a_session_waits_for_its_own_server_to_come_back
    later_checkpoints_carry_only_what_has_changed
    a_gpu_finds_what_has_changed_by_itself
    a_large_write_is_logged_on_disk
    kernels_that_are_not_repeatable_end_the_session
    a_kernel_that_kills_its_worker_is_tried_once_more
    a_session_that_is_ended_on_purpose_stays_ended
    the_demo_is_moved_and_outlives_its_server_mid_frame
}

fn with_checkpoints(mut command: Command, interval: &str) -> Command {
    command.env("TELECL_CHECKPOINT", interval);
    command
}

/// Waits until the client of the server's only session has this many checkpoints. The server counts one a moment
/// before the client has it.
pub fn await_checkpoints(server: &Server, count: u64) -> Result<()> {
    eventually("there are checkpoints", || {
        Ok(server.sessions()?.iter().any(|it| it["checkpoints"].as_u64() >= Some(count)))
    })
}

fn kill(server: &Server) -> Result<()> {
    signal(server.pid(), Signal::KILL)?;
    server.workers().into_iter().chain([server.pid()]).try_for_each(await_end)
}

/// With the long interval, all of the session comes from the log.
fn all_that_a_session_holds_outlives_its_server(world: &World) -> Result<()> {
    for (transports, interval) in [([Tls, Tls], "1h"), ([Tls, Unix], "100ms"), ([Unix, Insecure], "100ms")] {
        let farm = Farm::start(transports, "")?;
        let command = with_checkpoints(world.remote(&farm.urls(), "hold_everything"), interval);
        let stderr = hold_everything(world, command, |_| {
            std::thread::sleep(std::time::Duration::from_secs(1));
            kill(&farm.servers[0])
        });
        assert_eq!(stderr.with_context(|| format!("with {transports:?} every {interval}"))?, "");
    }
    Ok(())
}

fn a_session_waits_for_its_own_server_to_come_back(world: &World) -> Result<()> {
    let state = tempfile::tempdir()?;
    let first = Server::start_with(Tls, Some(state.path()), telecld())?;
    let command = || with_checkpoints(world.remote(&first.url, "keep_counting"), "200ms");
    // Most of this checkpoint is in a file.
    let patient = counting(command(), 100)?;
    await_checkpoints(&first, 2)?;
    let mut impatient = command();
    impatient.env("TELECL_WAIT", "1s");
    let impatient = counting(impatient, 1)?;
    kill(&first)?;
    says(&impatient.finish()?, "no server has taken it within 1s")?;
    let second = Server::start_on(&first.address, Tls, Some(state.path()), telecld())?;
    await_checkpoints(&second, 1)?;
    let output = finish(patient)?;
    says(&output, "waiting up to 2m for a server").and(says(&output, "a session has failed over from"))
}

fn later_checkpoints_carry_only_what_has_changed(world: &World) -> Result<()> {
    let server = Server::start(Tls)?;
    let relay = Relay::to(&server)?;
    let program = counting(with_checkpoints(world.remote(&relay.url, "keep_counting"), "100ms"), 32)?;
    let checkpoints = || server.sessions()?[0]["checkpoints"].as_u64().context("no count");
    await_checkpoints(&server, checkpoints()? + 2)?;
    let before = relay.carried();
    await_checkpoints(&server, checkpoints()? + 5)?;
    let carried = relay.carried() - before;
    ensure!(carried < 16 << 20, "five checkpoints and the program's commands took {carried} bytes");
    finish(program).map(drop)
}

fn a_gpu_finds_what_has_changed_by_itself(world: &World) -> Result<()> {
    let farm = Farm::linked_by(|config| dressed_up(world, "counted", config))?;
    let [first, second] = &farm.servers;
    let program = counting(with_checkpoints(world.remote(&farm.urls(), "keep_touching"), "50ms"), 64)?;
    let await_short_reads = |server: &Server| {
        let read = || server.log().matches("16 MiB have been read").count();
        eventually("five checkpoints read less than one object", || {
            let (before, count) =
                (read(), server.sessions()?[0]["checkpoints"].as_u64().context("no count")?);
            await_checkpoints(server, count + 6).map(|()| read() - before < 4)
        })
    };
    await_short_reads(first)?;
    first.manage(&["move", "--all"])?.success()?;
    await_short_reads(second)?;
    kill(second)?;
    await_checkpoints(first, 1)?;
    says(&finish(program)?, "a session has failed over")
}

/// The link is slow, so the server dies in the middle of a write, whose bytes the log has.
fn a_large_write_is_logged_on_disk(world: &World) -> Result<()> {
    let (farm, folder) = (Farm::start([Insecure, Unix], "")?, tempfile::tempdir()?);
    let relay = Relay::to(&farm.servers[0])?;
    relay.limit_rate(8 << 20);
    let mut command = world.remote(&format!("{},{}", relay.url, farm.servers[1].url), "keep_transferring");
    command.env("TMPDIR", folder.path());
    let program = counting(with_checkpoints(command, "1h"), 260)?;
    eventually("the write has begun", || Ok(relay.carried() > 4 << 20))?;
    let mappings = std::fs::read_to_string(format!("/proc/{}/maps", program.pid()))?;
    ensure!(mappings.contains(&*folder.path().to_string_lossy()), "no temporary file is mapped");
    kill(&farm.servers[0])?;
    says(&finish(program)?, "a session has failed over")
}

/// The program is given the result by a read, and then in fine-grained SVM.
fn kernels_that_are_not_repeatable_end_the_session(world: &World) -> Result<()> {
    for way in ["0", "1"] {
        let farm = Farm::start([Tls, Tls], "")?;
        let mut program =
            Dialogue::start(with_checkpoints(world.remote(&farm.urls(), "read_an_address"), "1h").arg(way))?;
        program.expect("ready")?;
        kill(&farm.servers[0])?;
        program.resume()?;
        let output = program.finish()?;
        assert_eq!(output.stdout, "the next read gives -5\n");
        says(&output, "its kernels are not repeatable")?;
    }
    Ok(())
}

fn a_kernel_that_kills_its_worker_is_tried_once_more(world: &World) -> Result<()> {
    let farm = Farm::start([Tls, Tls], "")?;
    let output = run(&mut with_checkpoints(world.remote(&farm.urls(), "crash_behind_a_backlog"), "10ms"))?;
    says(&output, "the same commands may be the cause")?;
    assert_eq!(output.stdout, "it finishes with -5\n");
    assert_eq!(farm.servers.each_ref().map(|server| server.workers().len()), [2, 0]);
    Ok(())
}

fn a_session_that_is_ended_on_purpose_stays_ended(world: &World) -> Result<()> {
    let farm = Farm::start([Tls, Tls], "")?;
    let program = counting(with_checkpoints(world.remote(&farm.urls(), "keep_counting"), "100ms"), 1)?;
    let id = farm.servers[0].sessions()?[0]["id"].as_str().context("no id")?.to_owned();
    farm.servers[0].manage(&["end", &id])?.success()?;
    says(&program.finish()?, "the session is lost: the server's operator ended it")?;
    assert_eq!(farm.servers.each_ref().map(|server| server.workers().len()), [1, 0]);
    Ok(())
}

fn the_demo_is_moved_and_outlives_its_server_mid_frame(_: &World) -> Result<()> {
    let picture = tempfile::NamedTempFile::new()?;
    let output = run(direct(built("demo")).arg("--disturb").arg(picture.path()).args([
        "--width",
        "1280",
        "--samples",
        "14",
    ]))?
    .success()?;
    for said in ["has moved directly to", "Killed", "The two pictures are the same"] {
        ensure!(output.stdout.contains(said), "{output:?}");
    }
    says(&output, "a session has failed over")
}
