//! Connections that drop, stall and come back, and clients that do not.

use std::fs;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use telecl_tests::{Dialogue, Namespace, Random, Relay, Server, Transport, built, eventually, run};

use crate::{World, await_end, holding, says, signal, tests};

tests! {
    dropped_connections_change_nothing_under_load
    a_stalled_connection_is_made_anew
    a_connection_that_stalls_towards_the_server_is_made_anew
    an_outage_of_nearly_resume_for_is_survived
    long_messages_arrive_over_a_link_that_keeps_dropping
    a_client_that_stays_away_loses_its_session
    a_stopped_program_keeps_its_session
    a_partition_between_two_namespaces_heals
    killed_clients_leave_nothing_behind_under_load
}

const WORK: &str = "work_that_shows_any_slip";

/// Whether to run the long versions of the tests, as `make soak` does.
fn is_soak() -> bool {
    std::env::var_os("TELECL_SOAK").is_some()
}

fn working(command: &mut Command) -> Result<Dialogue> {
    let mut client = Dialogue::start(command)?;
    client.expect("working").map(|()| client)
}

fn stop(mut client: Dialogue) -> Result<()> {
    // If it has failed already, its output says why.
    let _ = client.resume();
    let output = client.finish()?.success()?;
    ensure!(output.stderr.is_empty(), "{}", output.stderr);
    Ok(())
}

fn dropped_connections_change_nothing_under_load(world: &World) -> Result<()> {
    for transport in [Transport::Tls, Transport::Insecure] {
        let server = Server::start(transport)?;
        let relay = Relay::to(&server)?;
        let client = working(&mut world.remote(&relay.url, WORK))?;
        relay.drop_at_random(true);
        for wanted in (1..=if is_soak() { 10 } else { 1 }).map(|hundreds| 100 * hundreds) {
            eventually("enough were dropped", || {
                Ok(relay.drops() >= wanted || server.log().contains("session ended"))
            })?;
        }
        stop(client)?;
        assert_eq!(server.workers().len(), 1);
    }
    Ok(())
}

fn a_stalled_connection_is_made_anew(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let relay = Relay::to(&server)?;
    let client = working(world.remote(&relay.url, WORK).arg("400"))?;
    relay.stall(false);
    stop(client)?;

    // That program may have finished before the stall. This one does nothing until the stall has begun.
    let mut client = holding(world, &relay.url)?;
    let before = relay.connections();
    relay.stall(false);
    client.resume()?;
    client.finish()?.success()?;
    ensure!(relay.connections() > before, "no connection was made after the stall");
    Ok(())
}

fn a_connection_that_stalls_towards_the_server_is_made_anew(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "resume_for = '6s'")?;
    let is_made_anew = |connection| -> Result<bool> {
        let relay = Relay::to(&server)?;
        let mut client = Dialogue::start(&mut world.remote(&relay.url, "move_long_messages"))?;
        client.expect("ready")?;
        let before = relay.connections();
        relay.mute(connection);
        client.resume()?;
        client.finish()?.success()?;
        Ok(relay.connections() > before)
    };
    // Connections 1 and 3 are calls to the front. 2 carries the commands, and 4 is the first lane.
    ensure!(is_made_anew(2)?, "the command stream was not in use");
    // On a busy machine, the other lanes may take all of the chunks.
    for _ in 0..10 {
        if is_made_anew(4)? {
            return Ok(());
        }
    }
    anyhow::bail!("the first lane was never in use")
}

fn an_outage_of_nearly_resume_for_is_survived(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let relay = Relay::to(&server)?;
    let client = working(&mut world.remote(&relay.url, WORK))?;
    relay.stall(true);
    std::thread::sleep(Duration::from_secs(14));
    // The connections that were made meanwhile go on hanging.
    relay.stall(false);
    std::thread::sleep(Duration::from_secs(5));
    stop(client)
}

fn long_messages_arrive_over_a_link_that_keeps_dropping(world: &World) -> Result<()> {
    const MOVED: u64 = 3 * 2_000_000;
    let server = Server::start(Transport::Tls)?;
    let relay = Relay::to(&server)?;
    let mut client = Dialogue::start(&mut world.remote(&relay.url, "move_long_messages"))?;
    client.expect("ready")?;
    relay.limit_rate(2_000_000);
    client.resume()?;
    let connections = relay.connections();
    let (before, is_over) = (relay.carried(), AtomicBool::new(false));
    let output = std::thread::scope(|scope| {
        // The link is cut so often that less than one chunk gets through between two cuts.
        scope.spawn(|| {
            let mut next = before;
            while !is_over.load(SeqCst) && relay.carried() - before < 3 * MOVED {
                if relay.carried() >= next {
                    relay.cut();
                    next = relay.carried() + 200_000;
                }
                std::thread::sleep(Duration::from_millis(2));
            }
        });
        let output = client.finish();
        is_over.store(true, SeqCst);
        output
    });
    output?.success()?;
    let carried = relay.carried() - before;
    ensure!(carried < 2 * MOVED, "it took {carried} bytes to move {MOVED}");
    let reconnections = relay.connections() - connections;
    ensure!(reconnections >= 5, "the link dropped too seldom: there were {reconnections} new connections");
    Ok(())
}

fn a_client_that_stays_away_loses_its_session(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "resume_for = '3s'")?;
    let relay = Relay::to(&server)?;
    let client = working(&mut world.remote(&relay.url, WORK))?;
    relay.stall(true);
    says(&client.finish()?, "the session is lost: the server has been out of reach for 3s")?;
    await_end(server.workers()[0])?;
    eventually("the server said why", || Ok(server.log().contains("the client was absent for over 3s")))
}

fn a_stopped_program_keeps_its_session(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "resume_for = '2s'")?;
    let client = working(&mut world.remote(&server.url, "stop_with_reads_in_flight"))?;
    let mut idle = holding(world, &Relay::to(&server)?.url)?;
    eventually("the program had stopped itself", || {
        Ok(fs::read_to_string(format!("/proc/{}/stat", client.pid()))?.contains(") T "))
    })?;
    std::thread::sleep(Duration::from_secs(5));
    signal(client.pid(), Signal::CONT)?;
    idle.resume()?;
    idle.finish()?.success().and(stop(client))
}

fn a_partition_between_two_namespaces_heals(world: &World) -> Result<()> {
    let far = Namespace::new()?;
    let near = far.neighbour()?;
    far.shell(&format!(
        "ip link add far type veth peer name near netns {}; ip address add 10.9.0.1/24 dev far; ip link set far up",
        near.pid()
    ))?;
    near.shell("ip address add 10.9.0.2/24 dev near; ip link set near up")?;

    let server = Server::start_on("10.9.0.1:0", Transport::Tls, None, far.command(built("telecld")))?;
    let mut command = near.command(built("telecl"));
    command.args(["run", "--"]).arg(world.scenarios()).arg(WORK).env("TELECL_SERVERS", &server.url);
    let client = working(&mut command)?;
    far.shell("ip link set far down")?;
    std::thread::sleep(Duration::from_secs(6));
    // The client comes back under another address.
    near.shell("ip address del 10.9.0.2/24 dev near; ip address add 10.9.0.3/24 dev near")?;
    far.shell("ip link set far up")?;
    stop(client)?;

    // A partition that does not heal ends the session after the default `resume_for`.
    let (client, cut) = (working(&mut command)?, Instant::now());
    near.shell("ip link set near down")?;
    says(&client.finish()?, "out of reach for 15s")?;
    await_end(server.workers()[1])?;
    ensure!(cut.elapsed() > Duration::from_secs(13), "it was given up after {:?}", cut.elapsed());
    Ok(())
}

/// Counts the front's file descriptors, its child processes, and its resident memory in MiB.
fn footprint(server: &Server) -> Result<(usize, usize, u64)> {
    let pid = server.pid();
    let resident = fs::read_to_string(format!("/proc/{pid}/statm"))?
        .split(' ')
        .nth(1)
        .context("no size")?
        .parse::<u64>()?;
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let children = lists.map(|list| list.split_whitespace().count()).sum();
    Ok((fs::read_dir(format!("/proc/{pid}/fd"))?.count(), children, resident >> 8))
}

fn killed_clients_leave_nothing_behind_under_load(world: &World) -> Result<()> {
    let (clients, time, resume_for) = if is_soak() { (64, 600, 15) } else { (6, 6, 4) };
    let server =
        Server::configured(Transport::Tls, &format!("resume_for = '{resume_for}s'\nquota.memory = '4GiB'"))?;
    // This leaves the compiler's cache filled, and a spare worker.
    run(world.remote(&server.url, WORK).arg("1"))?.success()?;
    eventually(
        "only the spare was left",
        || Ok(server.sessions()?.is_empty() && footprint(&server)?.1 == 1),
    )?;
    let (before, until) = (footprint(&server)?, Instant::now() + Duration::from_secs(time));
    let has_failed = &AtomicBool::new(false);
    let one_after_another = |seed| {
        let (mut random, mut counts) = (Random(seed), [0, 0]);
        // However slow the machine, the first thread goes on until it has had a client of each kind.
        while (Instant::now() < until || (seed == 0 && counts.contains(&0))) && !has_failed.load(SeqCst) {
            let mut command = world.remote(&server.url, WORK);
            let (is_killed, client) = (random.below(3) == 0, Dialogue::start(command.arg("100"))?);
            if is_killed {
                std::thread::sleep(Duration::from_millis(random.below(time * 20 + 300)));
            } else {
                client.finish()?.success().inspect_err(|_| has_failed.store(true, SeqCst))?;
            }
            counts[usize::from(is_killed)] += 1;
        }
        anyhow::Ok(counts)
    };
    let counts = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..clients).map(|seed| scope.spawn(move || one_after_another(seed))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a client's thread panicked"))
            .collect::<Result<Vec<_>>>()
    })?;
    let [finished, killed] = [0, 1].map(|kind| counts.iter().map(|counts| counts[kind]).sum::<usize>());
    ensure!(finished > 0 && killed > 0, "{finished} finished and {killed} were killed");
    eventually("all was given back", || {
        let now = footprint(&server)?;
        Ok(server.sessions()?.is_empty() && now.0 <= before.0 && now.1 <= before.1 && now.2 <= before.2 + 16)
    })?;
    eventually("only the spare had a scratch folder", || {
        Ok(fs::read_dir(server.state().join("scratch"))?.count() <= 1)
    })?;
    if is_soak() {
        println!(
            "{finished} finished, {killed} killed. Descriptors, children and MiB: {before:?}, then {:?}",
            footprint(&server)?
        );
    }
    Ok(())
}
