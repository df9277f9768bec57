//! Runs the random tester of `tests/random`, on the driver and through TeleCL over each transport.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use telecl_tests::{
    Cluster, Dialogue, Farm, Random, Relay, Server, Transport, built, compile, direct, repository, run,
    with_devices,
};

use crate::drivers::{daemon_with, dressed_up, dressed_up_on};
use crate::emulation::emulating;
use crate::monitoring::total;
use crate::moves::move_all;
use crate::round_trips::{BYTES_SENT, figure};
use crate::shares::Heavy;
use crate::{World, signal, telecld, tests};

tests! {
    the_driver_matches_the_model_under_load
    tls_matches_the_model_under_load
    plain_tcp_matches_the_model_under_load
    a_unix_socket_matches_the_model_under_load
    tls_with_drops_matches_the_model_under_load
    plain_tcp_with_drops_matches_the_model_under_load
    sync_matches_the_model_under_load
    fences_match_the_model_under_load_on_a_cpu
    scan_matches_the_model_under_load
    every_shortcut_matches_the_model_under_load
    every_shortcut_with_drops_matches_the_model_under_load
    emulation_matches_the_model_under_load
    emulation_with_moves_and_kills_matches_the_model_under_load
    emulation_on_two_devices_matches_the_model_under_load_on_a_cpu
    moves_match_the_model_under_load
    moves_of_backlogs_match_the_model_under_load
    kills_and_moves_match_the_model_under_load
    direct_moves_and_kills_match_the_model_under_load
    parking_matches_the_model_under_load
    turns_and_moves_match_the_model_under_load
    three_devices_of_the_driver_match_the_model_under_load_on_a_cpu
    three_devices_match_the_model_under_load_on_a_cpu
    three_linked_servers_match_the_model_under_load
    three_linked_servers_with_drops_match_the_model_under_load
    three_relayed_servers_with_drops_match_the_model_under_load
    three_servers_that_park_and_move_match_the_model_under_load
    the_testers_uploads_are_compressed_and_found_in_the_cache
    a_faulty_driver_is_caught_with_a_short_program
    only_programs_without_races_are_run
    two_devices_never_share_an_object_that_one_writes_on_a_cpu
}

/// The distance between the first seeds of two runs. No run gets through this many seeds.
const SEEDS_PER_RUN: u64 = 1_000_000;

/// The tester, which is compiled once. It is kept beside the product, so that a failure can be repeated.
pub fn tester() -> Result<PathBuf> {
    static IS_COMPILED: Mutex<bool> = Mutex::new(false);
    let (path, mut is_compiled) = (built("random"), IS_COMPILED.lock().expect("no thread panics with it"));
    if !*is_compiled {
        let files = std::fs::read_dir(repository().join("tests/random"))?;
        let mut sources = files.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
        sources.retain(|path| path.extension().is_some_and(|ending| ending == "c"));
        compile(&sources, &path)?;
        *is_compiled = true;
    }
    Ok(path)
}

/// Runs random programs for `seconds`, or for as many minutes in `make soak`. Tests with different `number`s
/// get different seeds. `while_ready` is told when each run has its device, and when it has ended.
fn search(
    number: u64,
    seconds: u64,
    command: impl Fn(&Path) -> Command,
    while_ready: impl Fn(bool),
) -> Result<()> {
    let is_soak = std::env::var_os("TELECL_SOAK").is_some();
    let base = match std::env::var("RANDOM_SEED") {
        Ok(given) => given.parse::<u32>().context("RANDOM_SEED is not a number of 32 bits")?.into(),
        Err(_) if is_soak => SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs(),
        Err(_) => 0,
    };
    let (runs, seconds) = if is_soak { (seconds, 60) } else { (1, seconds) };
    let cache = tempfile::tempdir()?;
    for run in 0..runs {
        let seeds = format!("{}-", (base * 1000 + number * 100 + run) * SEEDS_PER_RUN + 1);
        let mut tester = Dialogue::start(command(&tester()?).env("TELECL_CACHE_DIR", cache.path()).args([
            "--seeds",
            &seeds,
            "--seconds",
            &seconds.to_string(),
        ]))?;
        let ready = tester.expect("The device is ready");
        while_ready(true);
        let output = tester.finish()?.success()?;
        while_ready(false);
        ready?;
        let is_news = |line: &str| line.contains("telecl") && !line.contains("the client relays between");
        ensure!(!output.stderr.lines().any(is_news), "TeleCL wrote to stderr: {}", output.stderr);
        if is_soak {
            println!(
                "RANDOM_SEED={base}, seeds {seeds}: {}",
                output.stdout.lines().next().unwrap_or_default()
            );
        }
    }
    Ok(())
}

fn search_through(number: u64, seconds: u64, transport: Transport, settings: &[(&str, &str)]) -> Result<()> {
    let server = Server::start(transport)?;
    let command = |tester: &Path| {
        let mut command = server.client(tester);
        command.envs(settings.iter().copied());
        command
    };
    search(number, seconds, command, |_| ()).with_context(|| format!("the server's log:\n{}", server.log()))
}

fn search_with_drops(number: u64, seconds: u64, transport: Transport, link: &str) -> Result<()> {
    // The cache is so small that chunks are evicted all the time.
    let server = Server::configured(transport, "cache_size = \"8MiB\"")?;
    let relay = Relay::to(&server)?;
    let command = |tester: &Path| {
        let mut command = telecl_tests::client(&relay.url, tester);
        command.env("TELECL_LINK", link);
        command
    };
    // A slow machine may get through too few bytes for a drop in one search.
    for _ in 0..10 {
        search(number, seconds, command, |is_ready| relay.drop_at_random(is_ready))?;
        if relay.drops() > 0 {
            return Ok(());
        }
    }
    anyhow::bail!("no connection was dropped")
}

fn the_driver_matches_the_model_under_load(_: &World) -> Result<()> {
    search(0, 6, |tester| direct(tester), |_| ())
}

fn tls_matches_the_model_under_load(_: &World) -> Result<()> {
    search_through(1, 12, Transport::Tls, &[])
}

fn plain_tcp_matches_the_model_under_load(_: &World) -> Result<()> {
    search_through(2, 8, Transport::Insecure, &[])
}

fn a_unix_socket_matches_the_model_under_load(_: &World) -> Result<()> {
    search_through(3, 12, Transport::Unix, &[])
}

fn tls_with_drops_matches_the_model_under_load(_: &World) -> Result<()> {
    search_with_drops(4, 7, Transport::Tls, "auto")
}

fn plain_tcp_with_drops_matches_the_model_under_load(_: &World) -> Result<()> {
    search_with_drops(5, 7, Transport::Insecure, "fast")
}

fn fences_match_the_model_under_load_on_a_cpu(world: &World) -> Result<()> {
    let server = dressed_up_on(Transport::Unix, world, "late", "")?;
    search(19, 6, |tester| server.client(tester), |_| ())
        .with_context(|| format!("the server's log:\n{}", server.log()))
}

fn sync_matches_the_model_under_load(_: &World) -> Result<()> {
    search_through(6, 4, Transport::Insecure, &[("TELECL_SYNC", "1")])
}

fn scan_matches_the_model_under_load(_: &World) -> Result<()> {
    search_through(7, 4, Transport::Unix, &[("TELECL_SCAN", "1")])
}

fn every_shortcut_matches_the_model_under_load(_: &World) -> Result<()> {
    search_through(8, 8, Transport::Tls, &[("TELECL_LINK", "slow")])
}

fn every_shortcut_with_drops_matches_the_model_under_load(_: &World) -> Result<()> {
    search_with_drops(9, 7, Transport::Insecure, "slow")
}

/// On a GPU, a transfer whose host side is emulated memory becomes a copy between memory objects. PoCL 3.1 fails these.
fn with_emulation(mut tester: Command) -> Command {
    let left_out = "read_image+IMAGE_1D_BUFFER,read_image+SUB_BUFFER,write_image+SUB_BUFFER,read_rect+SUB_BUFFER,write_rect+SUB_BUFFER";
    tester.args(["--without", left_out]);
    emulating(tester)
}

fn emulation_matches_the_model_under_load(world: &World) -> Result<()> {
    let server = dressed_up(world, "coarse", "")?;
    // The tester would also pass if it were offered nothing.
    let sample = run(with_emulation(server.client(tester()?)).args(["--seeds", "1-50"]))?.success()?.stdout;
    ensure!(!sample.contains(" usm_copy=0 "), "it has used no emulated memory: {sample}");
    search(24, 8, |tester| with_emulation(server.client(tester)), |_| ()).with_context(|| server.log())
}

fn emulation_with_moves_and_kills_matches_the_model_under_load(world: &World) -> Result<()> {
    let farm = Farm::linked_by(|config| dressed_up(world, "coarse", config))?;
    search_with_kills(25, 8, &farm, with_emulation)
}

fn emulation_on_two_devices_matches_the_model_under_load_on_a_cpu(world: &World) -> Result<()> {
    let server = Server::start_with(Transport::Unix, None, with_devices(2, daemon_with(world, "coarse")?))?;
    search(26, 4, |tester| with_emulation(on_devices(2, server.client(tester))), |_| ())
        .with_context(|| server.log())
}

/// Moves the tester's session to and fro, after rests of up to `rest_millis`.
fn search_with_moves(number: u64, farm: &Farm, devices: usize, rest_millis: u64) -> Result<()> {
    let command = |tester: &Path| on_devices(devices, farm.client(tester));
    let move_it = |server: &Server, _: &mut Random| Ok(move_all(server)?.stdout.contains("has moved"));
    let (searched, moves) =
        farm.keep_disturbing(number, rest_millis, move_it, || search(number, 7, command, |_| ()))?;
    searched?;
    println!("{moves} moves");
    ensure!(moves > 0, "no session has moved: {}", farm.servers[0].log());
    Ok(())
}

fn moves_match_the_model_under_load(_: &World) -> Result<()> {
    search_with_moves(10, &Farm::start([Transport::Tls, Transport::Unix], "")?, 1, 150)
}

fn moves_of_backlogs_match_the_model_under_load(_: &World) -> Result<()> {
    search_with_moves(
        11,
        &Farm::start([Transport::Unix, Transport::Insecure], "move_on_drain = true")?,
        1,
        150,
    )
}

/// The tester has so little weight that it is often held, also when it is asked to move.
fn turns_and_moves_match_the_model_under_load(world: &World) -> Result<()> {
    let farm = Farm::start(
        [Transport::Tls, Transport::Tls],
        "identities.neighbour.weight = 4\nmetrics_listen = '127.0.0.1:0'",
    )?;
    let neighbour = Heavy::start(world, &farm.servers[0].invite("neighbour", &[])?)?;
    let move_tester = |server: &Server, _: &mut Random| {
        let own = server.sessions()?.into_iter().find(|session| session["identity"] == "guest");
        let id = own.as_ref().and_then(|session| session["id"].as_str());
        id.map_or(Ok(false), |id| Ok(server.manage(&["move", id])?.succeeded()))
    };
    farm.keep_disturbing(15, 1500, move_tester, || search(15, 8, |tester| farm.client(tester), |_| ()))?.0?;
    let held = total(&farm.servers[0].monitor("/metrics")?, "telecl_held_seconds_total", &["guest"]);
    ensure!(held > 0.0, "the tester was never held");
    neighbour.stop()
}

fn kills_and_moves_match_the_model_under_load(_: &World) -> Result<()> {
    search_with_kills(12, 8, &Farm::start([Transport::Tls, Transport::Unix], "")?, |tester| tester)
}

/// The servers' devices look like GPUs, which compute digests, and their caches have the tester's uploads.
fn direct_moves_and_kills_match_the_model_under_load(world: &World) -> Result<()> {
    search_with_kills(
        14,
        8,
        &Farm::linked_by(|config| dressed_up(world, "counted", config))?,
        |mut tester| {
            tester.env("TELECL_LINK", "slow");
            tester
        },
    )
}

fn search_with_kills(number: u64, seconds: u64, farm: &Farm, prepare: fn(Command) -> Command) -> Result<()> {
    let command = |tester: &Path| {
        let mut command = prepare(farm.client(tester));
        command.env("TELECL_CHECKPOINT", "150ms");
        command
    };
    // A worker that is lost before its second checkpoint may count as killed by a kernel.
    let kill_or_move = |server: &Server, random: &mut Random| match server.sessions()?.first() {
        Some(_) if random.below(20) == 0 => Ok(server.manage(&["move", "--all"]).map(|_| false)?),
        Some(session) if session["checkpoints"].as_u64() >= Some(2) => {
            Ok(signal(session["pid"].as_u64().context("no pid")? as u32, Signal::KILL).is_ok())
        }
        _ => Ok(false),
    };
    let (searched, kills) =
        farm.keep_disturbing(number, 150, kill_or_move, || search(number, seconds, command, |_| ()))?;
    searched?;
    println!("{kills} kills and {} moves", logged(farm, "it has moved"));
    ensure!(kills > 0, "no worker was killed: {}", farm.servers[0].log());
    Ok(())
}

fn logged(farm: &Farm, text: &str) -> usize {
    farm.servers.iter().map(|server| server.log().matches(text).count()).sum()
}

/// The tester is stopped at random points for long enough to count as idle.
fn parking_matches_the_model_under_load(_: &World) -> Result<()> {
    let farm = Farm::start([Transport::Tls, Transport::Unix], "park_after = '100ms'")?;
    let command = |tester: &Path| {
        let mut command = farm.client(tester);
        command.args(["--naps", "700"]);
        command
    };
    let move_some = |server: &Server, _: &mut Random| Ok(server.manage(&["move", "--all"])?.succeeded());
    farm.keep_disturbing(13, 3000, move_some, || search(13, 10, command, |_| ()))?.0?;
    let parks = logged(&farm, "has been parked");
    println!("{parks} parkings");
    ensure!(parks > 0, "no session was parked: {}", farm.servers[0].log());
    Ok(())
}

fn three_devices_of_the_driver_match_the_model_under_load_on_a_cpu(_: &World) -> Result<()> {
    search(16, 3, |tester| on_devices(3, with_devices(3, direct(tester))), |_| ())
}

/// The context's devices are all on one server, and the session moves to and fro.
fn three_devices_match_the_model_under_load_on_a_cpu(_: &World) -> Result<()> {
    let start = |transport| Server::start_with(transport, None, with_devices(3, telecld()));
    let farm = Farm { servers: [start(Transport::Tls)?, start(Transport::Unix)?] };
    search_with_moves(17, &farm, 3, 1000)
}

/// Each of the context's devices is on a server of its own.
fn search_across(number: u64, cluster: &Cluster, link: &str, while_ready: impl Fn(bool)) -> Result<()> {
    let command = |tester: &Path| {
        let mut command = on_devices(3, cluster.client(tester));
        command.env("TELECL_LINK", link);
        command
    };
    search(number, 8, command, while_ready).with_context(|| cluster.logs())
}

/// Searches until each group of relays has dropped a connection.
fn search_across_with_drops(number: u64, cluster: &Cluster, groups: &[&[Relay]]) -> Result<()> {
    for _ in 0..10 {
        let drop_all = |is_on| groups.iter().copied().flatten().for_each(|relay| relay.drop_at_random(is_on));
        search_across(number, cluster, "auto", drop_all)?;
        if groups.iter().all(|relays| relays.iter().any(|relay| relay.drops() > 0)) {
            return Ok(());
        }
    }
    anyhow::bail!("no connection was dropped")
}

fn three_linked_servers_match_the_model_under_load(_: &World) -> Result<()> {
    let cluster = Cluster::watched(3, "")?;
    search_across(20, &cluster, "slow", |_| ())?;
    ensure!(cluster.carried()[1] > 1 << 20, "the servers have exchanged too little");
    Ok(())
}

fn three_linked_servers_with_drops_match_the_model_under_load(_: &World) -> Result<()> {
    let cluster = Cluster::watched(3, "")?;
    search_across_with_drops(21, &cluster, &[&cluster.from_client, &cluster.from_peers])
}

/// No two of the servers can be linked.
fn three_relayed_servers_with_drops_match_the_model_under_load(_: &World) -> Result<()> {
    let servers = [Transport::Tls, Transport::Insecure, Transport::Unix].map(Server::start);
    let mut cluster = Cluster::of(servers.into_iter().collect::<Result<_>>()?);
    cluster.from_client = cluster.servers[..2].iter().map(Relay::to).collect::<Result<_>>()?;
    search_across_with_drops(22, &cluster, &[&cluster.from_client])
}

fn three_servers_that_park_and_move_match_the_model_under_load(_: &World) -> Result<()> {
    let farm = Farm::linked("park_after = '100ms'")?;
    let config = format!("{}park_after = '100ms'", farm.servers[0].authority_setting());
    let third = Server::configured(Transport::Tls, &config)?;
    let command = |tester: &Path| {
        let mut command =
            on_devices(3, telecl_tests::client(&format!("{},{}", farm.urls(), third.url), tester));
        command.args(["--naps", "700"]).env("TELECL_MERGE", "1");
        command
    };
    let move_some = |server: &Server, _: &mut Random| Ok(server.manage(&["move", "--all"])?.succeeded());
    for _ in 0..10 {
        farm.keep_disturbing(23, 2000, move_some, || search(23, 10, command, |_| ()))?.0?;
        if let [moves @ (1..), parks @ (1..)] =
            ["it has moved", "has been parked"].map(|text| logged(&farm, text))
        {
            println!("{moves} moves and {parks} parkings");
            return Ok(());
        }
    }
    anyhow::bail!("no session has both moved and been parked: {}", farm.servers[0].log())
}

fn on_devices(count: usize, mut tester: Command) -> Command {
    tester.args(["--devices", &count.to_string()]);
    tester
}

fn the_testers_uploads_are_compressed_and_found_in_the_cache(_: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let written = |link| {
        let mut command = server.client(tester()?);
        let output =
            run(command.args(["--seeds", "1-150"]).envs([("TELECL_LINK", link), ("TELECL_STATS", "1")]))?
                .success()?;
        figure(&output.stderr, "clEnqueueWriteBuffer", BYTES_SENT)
    };
    let (raw, shortened) = (written("fast")?, written("slow")?);
    ensure!(shortened < raw * 4 / 5, "{shortened} bytes of {raw} were sent");
    Ok(())
}

fn a_faulty_driver_is_caught_with_a_short_program(_: &World) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (fault, shrunk) = (folder.path().join("short_copy.so"), folder.path().join("shrunk"));
    compile(&[repository().join("tests/random/faults/short_copy.c")], &fault)?;
    let found =
        run(direct(tester()?).args(["--seeds", "1-1000", "--shrink", "120"]).env("LD_PRELOAD", &fault))?;
    let steps: Vec<_> = found.stdout.lines().filter(|line| line.starts_with("  t")).collect();
    ensure!(!found.succeeded() && found.stdout.contains("wrong bytes"), "{found:?}");
    ensure!(found.stdout.contains("To repeat it: ") && steps.len() <= 12, "{}", found.stdout);
    ensure!(steps.iter().any(|step| step.contains(" copy ")), "{}", found.stdout);

    // The printed program fails with that fault, and only with it.
    std::fs::write(&shrunk, steps.join("\n"))?;
    let mut replay = direct(tester()?);
    run(replay.args(["--shrink", "0", "--replay"]).arg(&shrunk))?.success()?;
    let again = run(replay.env("LD_PRELOAD", &fault))?;
    ensure!(!again.succeeded() && again.stdout.contains("wrong bytes"), "{again:?}");
    Ok(())
}

fn only_programs_without_races_are_run(_: &World) -> Result<()> {
    let start = "t0 queue makes=queue1
                 t0 queue makes=queue2
                 t0 buffer makes=buffer3 size=64
                 t0 host makes=host4 size=64 key=1
                 t0 user_event makes=user5
                 t0 read on=queue1 to=host4 from=buffer3 size=64 after=user5 THEN_FLUSH";
    let write = "t0 write on=queue2 to=buffer3 from=host6 size=64";
    let (set, finish) = ("t0 set to=user5", "t0 finish on=queue1 BLOCKING");
    let (blocking_write, check) = (&format!("{write} BLOCKING")[..], "t0 check from=host4 size=64");
    for (steps, is_valid) in [
        (&[blocking_write, set, finish, check][..], true),
        (&[write, set, finish, check], false),
        (&[set, blocking_write, finish, check], false),
        (&[blocking_write, set, check], false),
        (&[finish, set], false),
        (&["t1 finish on=queue1 BLOCKING", set], true),
        (&["t0 free to=host4", set], false),
    ] {
        let program = format!("{start}\nt0 host makes=host6 size=64 key=2\n{}", steps.join("\n"));
        runs_only_if(is_valid, direct(tester()?), &program)?;
    }
    Ok(())
}

fn two_devices_never_share_an_object_that_one_writes_on_a_cpu(_: &World) -> Result<()> {
    let start = "t0 queue makes=queue1
                 t0 queue makes=queue2
                 t0 queue makes=queue3 value=1
                 t0 buffer makes=buffer4 size=8192
                 t0 sub_buffer makes=buffer5 from=buffer4 size=4096 SUB_BUFFER
                 t0 sub_buffer makes=buffer6 from=buffer4[4096] size=4096 SUB_BUFFER
                 t0 fill on=queue1 to=buffer5 size=64 value=4 key=1";
    for (second, is_valid) in [
        ("on=queue2 to=buffer5[64]", true),
        ("on=queue3 to=buffer5[64]", false),
        ("on=queue3 to=buffer4[4096]", false),
        ("on=queue3 to=buffer6", true),
    ] {
        let program = format!("{start}\nt0 fill {second} size=64 value=4 key=2");
        runs_only_if(is_valid, on_devices(2, with_devices(2, direct(tester()?))), &program)?;
    }
    Ok(())
}

fn runs_only_if(is_valid: bool, mut tester: Command, program: &str) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, program)?;
    let output = run(tester.arg("--replay").arg(file.path()))?;
    let was_refused = output.stderr.contains("could race or hang");
    ensure!(output.succeeded() == is_valid && was_refused != is_valid, "{program}: {output:?}");
    Ok(())
}
