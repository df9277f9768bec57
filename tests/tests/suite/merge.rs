//! One context across servers: its results, which way its bytes go, and its faults. See `tests/scenarios/merge.c`.

use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use telecl_tests::Transport::{Insecure, Tls, Unix};
use telecl_tests::{
    Cluster, Dialogue, Output, Server, built, direct, empty_driver, eventually, run, with_devices,
};

use crate::moves::move_all;
use crate::round_trips::{BYTES_SENT, ROUND_TRIPS, figure};
use crate::{World, same_lines, says, signal, telecld, tests};

tests! {
    like_drivers_form_one_platform_in_the_servers_order_on_a_cpu
    objects_work_across_servers_as_on_two_local_devices_on_a_cpu
    the_scenarios_hold_in_a_merged_context_on_a_cpu
    a_context_on_one_server_costs_what_it_does_without_merge
    only_what_a_server_lacks_travels_and_never_by_the_client
    only_what_a_server_lacks_is_relayed
    a_stencils_edges_pass_the_client_by_on_a_cpu
    sub_buffers_are_written_on_two_servers_at_once
    servers_complete_each_others_waits_while_the_client_is_stopped
    the_client_relays_where_no_link_can_be_made_and_says_so_once
    a_lost_server_fails_only_what_depended_on_it_on_a_cpu
    a_merged_context_outlasts_moves_parking_and_broken_links
    parked_sessions_are_linked_once_they_are_back
    a_merged_context_fails_over_from_its_checkpoints
    first_contents_outlast_the_server_that_was_to_get_them
    contexts_make_their_links_at_once
    a_quota_holds_on_each_server
    the_demo_renders_one_picture_on_all_devices_on_a_cpu
}

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

pub fn program(world: &World, cluster: &Cluster, name: &str) -> Command {
    let mut command = cluster.client(world.scenarios());
    command.arg(name);
    command
}

fn on_two_local_devices(world: &World, name: &str) -> Result<Output> {
    run(with_devices(2, direct(world.scenarios())).arg(name))?.success()
}

fn until(line: &str, mut command: Command) -> Result<Dialogue> {
    let mut program = Dialogue::start(&mut command)?;
    match program.expect(line) {
        Ok(()) => Ok(program),
        Err(error) => Err(error.context(program.finish()?.stderr)),
    }
}

fn worker(server: &Server) -> Result<u32> {
    server.workers().last().copied().context("no worker")
}

/// Lets the program run to its next pause. Returns the bytes that the client's links have carried, and the servers'.
fn phase(cluster: &Cluster, program: &mut Dialogue, name: &str) -> Result<[u64; 2]> {
    let before = cluster.carried();
    program.resume()?;
    program.expect(name)?;
    let after = cluster.carried();
    Ok([after[0] - before[0], after[1] - before[1]])
}

fn like_drivers_form_one_platform_in_the_servers_order_on_a_cpu(_: &World) -> Result<()> {
    let (folder, mut unlike) = (tempfile::tempdir()?, telecld());
    unlike.env("OCL_ICD_VENDORS", empty_driver(folder.path())?);
    // Each server's devices can be told by their number of cores.
    let with_cores = |cores: &str, devices| {
        let mut command = with_devices(devices, telecld());
        command.envs([("POCL_MAX_PTHREAD_COUNT", cores), ("POCL_CPU_MAX_CU_COUNT", cores)]);
        command
    };
    let commands = [with_cores("3", 1), unlike, with_cores("1", 2), with_cores("2", 1)];
    let servers = commands.map(|command| Server::start_with(Tls, None, command));
    let cluster = Cluster::of(servers.into_iter().collect::<Result<_>>()?);
    let platforms = |settings: &[(&str, &str)]| {
        let mut clinfo = cluster.client("clinfo");
        clinfo.arg("--raw").env("OCL_ICD_PLATFORM_SORT", "none").envs(settings.iter().copied());
        let listed = run(&mut clinfo)?.success()?;
        let values = |name| {
            let lines = listed.stdout.lines().filter(move |line| line.contains(name));
            lines.filter_map(|line| line.split_whitespace().last()).collect::<Vec<_>>().join(" ")
        };
        anyhow::Ok([values("#DEVICES"), values("CL_DEVICE_MAX_COMPUTE_UNITS")])
    };
    assert_eq!(platforms(&[("TELECL_MERGE", "0")])?[0], "1 1 2 1");
    for _ in 0..3 {
        let [devices, cores] = platforms(&[])?;
        ensure!(devices == "4 1" && cores.starts_with("3 1 1 2 "), "{devices}; {cores}");
    }
    let [devices, _] = platforms(&[("TELECL_DEVICES", "4")])?;
    assert_eq!(devices.split(' ').map(str::parse::<u32>).sum::<Result<u32, _>>()?, 4);
    ensure!(devices.split(' ').count() <= 2, "{devices}");
    Ok(())
}

fn objects_work_across_servers_as_on_two_local_devices_on_a_cpu(world: &World) -> Result<()> {
    let relayed = Cluster::of(vec![Server::start(Unix)?, Server::start(Insecure)?]);
    let clusters = [Cluster::linked(2, "")?, relayed];
    for name in [
        "across_images_and_samplers",
        "across_programs_and_kernels",
        "across_events",
        "across_svm",
        "across_fine_svm",
    ] {
        let local = on_two_local_devices(world, name).context(name)?;
        for cluster in &clusters {
            let remote = run(&mut program(world, cluster, name))?.success();
            remote.and_then(|remote| same_lines(&local, &remote)).context(name)?;
        }
    }
    Ok(())
}

/// Each works on the last device of a context that has two. Those that the driver fails then are left out.
fn the_scenarios_hold_in_a_merged_context_on_a_cpu(world: &World) -> Result<()> {
    let (cluster, mut compared) = (Cluster::linked(2, "")?, 0);
    let listed = run(direct(world.scenarios()).arg("--list"))?.success()?.stdout;
    let is_wanted = |name: &&str| {
        ["image", "event", "map", "queue", "fine_", "native"].iter().any(|topic| name.contains(topic))
    };
    let names = listed.lines().filter_map(|line| line.strip_suffix(" 1"));
    for name in names.filter(is_wanted) {
        let local = run(with_devices(2, direct(world.scenarios())).arg(name).env("EVERY_DEVICE", "1"))?;
        if local.succeeded() {
            let remote = run(program(world, &cluster, name).env("EVERY_DEVICE", "1"))?.success();
            remote.and_then(|remote| same_lines(&local, &remote)).context(name.to_owned())?;
            compared += 1;
        }
    }
    ensure!(compared >= 30, "only {compared} scenarios have run");
    Ok(())
}

fn a_context_on_one_server_costs_what_it_does_without_merge(world: &World) -> Result<()> {
    let cluster = Cluster::linked(2, "")?;
    let cost = |merge| {
        let mut command = program(world, &cluster, "write_launch_read");
        command.arg("50").env("TELECL_CACHE_DIR", "/dev/null");
        command.envs([("TELECL_STATS", "1"), ("TELECL_MERGE", merge)]);
        let stats = run(&mut command)?.success()?.stderr;
        anyhow::Ok([
            figure(&stats, "total", ROUND_TRIPS)?,
            figure(&stats, "clEnqueueNDRangeKernel", BYTES_SENT)?,
        ])
    };
    assert_eq!(cost("1")?, cost("0")?);
    ensure!(cluster.servers[1].workers().is_empty(), "the other server has had a session");
    Ok(())
}

/// The phases of `across_in_phases`, each with the bytes that must go from one server to the other.
const PHASES: [(&str, u64); 6] = [
    ("read-only", 8 * MIB),
    ("kernels change a few words", 0),
    ("a command changes a part", MIB),
    ("migrating", 8 * MIB),
    ("migrated", 0),
    ("discarded", 0),
];

/// `way` is 0 if the bytes are to go by the client, which carries them twice, and 1 if between the servers.
fn count_phases(world: &World, cluster: &Cluster, way: usize, slack: u64) -> Result<Output> {
    let mut command = program(world, cluster, "across_in_phases");
    command.env("TELECL_LINK", "fast");
    let mut program = until("ready", command)?;
    for (name, bytes) in PHASES {
        let (before, wanted) = (cluster.carried(), bytes * (2 - way as u64));
        phase(cluster, &mut program, name)?;
        // The program does not wait for its migration.
        eventually(name, || Ok(cluster.carried()[way] - before[way] >= wanted))?;
        let [taken, other] = [way, 1 - way].map(|way| cluster.carried()[way] - before[way]);
        ensure!(
            taken < wanted + slack && other < 32 * KIB,
            "{name}: {taken} bytes, and {other} the other way"
        );
    }
    program.resume()?;
    program.finish()?.success()
}

fn only_what_a_server_lacks_travels_and_never_by_the_client(world: &World) -> Result<()> {
    assert_eq!(count_phases(world, &Cluster::watched(2, "")?, 1, 256 * KIB)?.stderr, "");
    Ok(())
}

fn only_what_a_server_lacks_is_relayed(world: &World) -> Result<()> {
    let cluster = Cluster::watched_by(2, |_| Server::start(Insecure))?;
    says(&count_phases(world, &cluster, 0, 512 * KIB)?, "the client relays")
}

fn a_stencils_edges_pass_the_client_by_on_a_cpu(world: &World) -> Result<()> {
    const EDGES: u64 = 20 * 4 * 256 * KIB;
    let cluster = Cluster::watched(2, "")?;
    let mut program = until("ready", program(world, &cluster, "across_a_stencil"))?;
    let [by_client, between] = phase(&cluster, &mut program, "exchanged")?;
    ensure!(
        by_client < 128 * KIB && (EDGES..EDGES * 21 / 20).contains(&between),
        "{by_client} and {between}"
    );
    program.resume()?;
    let local = on_two_local_devices(world, "across_a_stencil")?.stdout;
    assert_eq!(format!("ready\nexchanged\n{}", program.finish()?.success()?.stdout), local);
    Ok(())
}

fn sub_buffers_are_written_on_two_servers_at_once(world: &World) -> Result<()> {
    let cluster = Cluster::linked(2, "")?;
    let mut program = until("ready", program(world, &cluster, "across_sub_buffers_at_once"))?;
    let first = worker(&cluster.servers[0])?;
    signal(first, Signal::STOP)?;
    program.resume()?;
    let went_on = program.expect("the second has finished");
    signal(first, Signal::CONT).and(went_on)?;
    program.resume()?;
    program.finish()?.success().map(drop)
}

fn servers_complete_each_others_waits_while_the_client_is_stopped(world: &World) -> Result<()> {
    let cluster = Cluster::watched(2, "")?;
    let mut program = until("ready", program(world, &cluster, "across_without_the_client"))?;
    let (first, before) = (worker(&cluster.servers[0])?, cluster.carried()[1]);
    signal(first, Signal::STOP)?;
    program.resume()?;
    let stopped = program.expect("enqueued").and_then(|()| signal(program.pid(), Signal::STOP));
    signal(first, Signal::CONT).and(stopped)?;
    eventually("each step's bytes have crossed", || Ok(cluster.carried()[1] - before > 39 * 64 * KIB))?;
    signal(program.pid(), Signal::CONT)?;
    program.resume()?;
    program.finish()?.success().map(drop)
}

fn the_client_relays_where_no_link_can_be_made_and_says_so_once(world: &World) -> Result<()> {
    let closed = format!("peer_address = '{}'", TcpListener::bind("127.0.0.1:0")?.local_addr()?);
    let mut strangers = Cluster::linked(2, "")?;
    strangers.servers[1].url = strangers.servers[1].invite("other", &[])?;
    for (cluster, cause) in [
        (Cluster::of(vec![Server::start(Tls)?, Server::start(Tls)?]), "authority"),
        (Cluster::of(vec![Server::start(Tls)?, Server::start(Unix)?]), "TLS"),
        (Cluster::linked(2, &closed)?, "refused"),
        (strangers, "identity"),
    ] {
        let output = run(program(world, &cluster, "across_in_rounds").arg("3"))?.success()?;
        ensure!(output.stderr.lines().count() == 1, "{}", output.stderr);
        says(&output, "the client relays between").and(says(&output, cause))?;
        cluster
            .servers
            .iter()
            .try_for_each(|server| says(&output, server.address.trim_start_matches("unix:")))?;
    }
    Ok(())
}

fn a_lost_server_fails_only_what_depended_on_it_on_a_cpu(world: &World) -> Result<()> {
    for (transport, is_whole_server) in [(Tls, true), (Tls, false), (Insecure, false)] {
        let start = |_, begin: &str| Server::configured(transport, &format!("{begin}resume_for = '2s'"));
        let cluster = match transport {
            Tls => Cluster::linked_by(2, start)?,
            _ => Cluster::of(vec![start(0, "")?, start(1, "")?]),
        };
        let mut program = until("ready", program(world, &cluster, "across_a_loss"))?;
        let lost = &cluster.servers[1];
        signal(if is_whole_server { lost.pid() } else { worker(lost)? }, Signal::KILL)?;
        program.resume()?;
        let stderr = program.finish()?.success()?.stderr;
        let news: Vec<_> = stderr.lines().filter(|line| !line.contains("relays")).collect();
        ensure!(matches!(news[..], [line] if line.contains(&lost.address)), "{stderr}");
    }
    Ok(())
}

/// Runs a round of a program such as `across_in_rounds` after each call of `disturb`, and returns its stderr.
pub fn in_rounds(
    mut command: Command,
    rounds: usize,
    disturb: impl Fn(usize) -> Result<()>,
) -> Result<String> {
    command.arg((rounds + 1).to_string());
    let mut program = until("round", command)?;
    for round in 0..rounds {
        disturb(round)?;
        program.resume()?;
        program.expect("round")?;
    }
    program.resume()?;
    Ok(program.finish()?.success()?.stderr)
}

fn a_merged_context_outlasts_moves_parking_and_broken_links(world: &World) -> Result<()> {
    let cluster = Cluster::watched(3, "park_after = '1s'")?;
    let stderr = in_rounds(program(world, &cluster, "across_in_rounds"), 5, |round| match round {
        0 | 1 => {
            cluster
                .from_peers
                .iter()
                .for_each(|relay| if round == 0 { relay.cut() } else { relay.stall(false) });
            Ok(())
        }
        2 => eventually("both are parked", || Ok(cluster.logs().matches("has been parked").count() >= 2)),
        _ => move_all(&cluster.servers[round - 3])?.success().map(drop),
    })?;
    assert_eq!(stderr, "");
    Ok(())
}

fn parked_sessions_are_linked_once_they_are_back(world: &World) -> Result<()> {
    let cluster = Cluster::linked(2, "park_after = '1s'")?;
    let mut program = until("ready", program(world, &cluster, "across_after_a_pause"))?;
    eventually("both are parked", || Ok(cluster.logs().matches("has been parked").count() >= 2))?;
    program.resume()?;
    assert_eq!(program.finish()?.success()?.stderr, "");
    Ok(())
}

fn a_merged_context_fails_over_from_its_checkpoints(world: &World) -> Result<()> {
    let cluster = Cluster::linked(2, "")?;
    let mut command = program(world, &cluster, "across_in_rounds");
    command.env("TELECL_CHECKPOINT", "100ms");
    let stderr = in_rounds(command, 2, |round| {
        let sessions =
            || anyhow::Ok([cluster.servers[0].sessions()?, cluster.servers[1].sessions()?].concat());
        eventually("there are checkpoints", || {
            Ok(sessions()?.iter().all(|it| it["checkpoints"].as_u64() > Some(0)))
        })?;
        signal(sessions()?[round]["pid"].as_u64().context("no pid")? as u32, Signal::KILL)
    })?;
    ensure!(stderr.contains("checkpoint"), "{stderr}");
    Ok(())
}

fn first_contents_outlast_the_server_that_was_to_get_them(world: &World) -> Result<()> {
    let cluster = Cluster::linked(2, "")?;
    let mut program = until("ready", program(world, &cluster, "across_a_loss_at_first_use"))?;
    let second = worker(&cluster.servers[1])?;
    signal(second, Signal::STOP)?;
    program.resume()?;
    let is_waiting = program.expect_silence(Duration::from_millis(500));
    signal(second, Signal::KILL).and(is_waiting)?;
    program.finish()?.success().map(drop)
}

fn contexts_make_their_links_at_once(world: &World) -> Result<()> {
    let cluster = Cluster::linked(2, "")?;
    assert_eq!(run(&mut program(world, &cluster, "across_many_contexts"))?.success()?.stderr, "");
    Ok(())
}

fn a_quota_holds_on_each_server(world: &World) -> Result<()> {
    let cluster = Cluster::linked_by(2, |number, begin| {
        Server::configured(Tls, &format!("{begin}identities.guest.memory = '{} MiB'", [64, 12][number]))
    })?;
    let output = run(&mut program(world, &cluster, "across_a_quota"))?.success()?;
    says(&output, "quota").and(says(&output, &cluster.servers[1].address))
}

fn the_demo_renders_one_picture_on_all_devices_on_a_cpu(_: &World) -> Result<()> {
    let (cluster, folder) = (Cluster::linked(3, "")?, tempfile::tempdir()?);
    let render = |mut command: Command, options: &[&str]| {
        let path = folder.path().join("picture.png");
        run(command.arg(&path).args(["--width", "320", "--samples", "2"]).args(options))?.success()?;
        anyhow::Ok(std::fs::read(path)?)
    };
    for options in [&[][..], &["--no-svm"]] {
        ensure!(
            render(cluster.client(built("raytrace")), options)?
                == render(direct(built("raytrace")), options)?
        );
    }
    for server in &cluster.servers {
        eventually("its sessions have ended", || Ok(server.log().matches("session ended").count() == 2))?;
        ensure!(!server.log().contains("device_seconds=0.0 "), "{}", server.log());
    }
    Ok(())
}
