//! Tests with the programs of release 0.1.0 on one side or on both.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use telecl_tests::Transport::{Tls, Unix};
use telecl_tests::{Cluster, Dialogue, Farm, Server, Transport, direct, eventually, run};

use crate::drivers::{disguise, dressed_up};
use crate::emulation::{emulating, possible};
use crate::moves::{finish, hold_everything, stays};
use crate::random::tester;
use crate::shares::weigh_one_session_against_three;
use crate::{World, command_buffers, merge, says, tests};

tests! {
    its_client_works_with_this_server
    its_server_works_with_this_client
    its_server_can_be_merged_with_this_one
    command_buffers_work_on_its_server
    its_server_offers_only_what_it_can_forward
    its_clients_get_their_shares
    its_client_is_not_moved_and_drains
    the_tester_finds_its_stale_bytes
}

const MOST_FINDINGS: usize = 100;

/// These tests need a second build, so only `make test-release` runs them.
pub fn is_left_out(test: &str) -> bool {
    test.contains("with_release::") && std::env::var_os("RELEASE_BUILD").is_none()
}

fn released(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("RELEASE_BUILD").unwrap_or_default()).join(name)
}

fn released_server(transport: Transport) -> Result<Server> {
    Server::start_with(transport, None, direct(released("telecld")))
}

fn released_client(urls: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = direct(released("telecl"));
    command.args(["run", "--"]).arg(program).env("TELECL_SERVERS", urls).env_remove("TELECL_CACHE_DIR");
    command
}

fn released_scenario(world: &World, urls: &str, scenario: &str) -> Command {
    let mut command = released_client(urls, world.scenarios());
    command.arg(scenario);
    command
}

fn its_client_works_with_this_server(world: &World) -> Result<()> {
    for server in [&world.server, &world.local] {
        hold_everything(world, released_scenario(world, &server.url, "hold_everything"), |_| Ok(()))?;
    }
    Ok(())
}

fn its_server_works_with_this_client(world: &World) -> Result<()> {
    for transport in [Tls, Unix] {
        let server = released_server(transport)?;
        hold_everything(world, world.remote(&server.url, "hold_everything"), |_| Ok(()))?;
    }
    Ok(())
}

fn its_server_can_be_merged_with_this_one(world: &World) -> Result<()> {
    let cluster = Cluster::of(vec![Server::start(Tls)?, released_server(Tls)?]);
    says(
        &run(merge::program(world, &cluster, "across_in_rounds").arg("3"))?.success()?,
        "the client relays",
    )?;
    run(cluster.client(tester()?).args(["--devices", "2", "--seeds", "1-100"]))?.success().map(drop)
}

fn command_buffers_work_on_its_server(world: &World) -> Result<()> {
    let server = released_server(Tls)?;
    command_buffers::SCENARIOS.into_iter().try_for_each(|name| world.compare(&[&server], name).context(name))
}

fn its_server_offers_only_what_it_can_forward(world: &World) -> Result<()> {
    let needs = ["random_use_of_host_memory_agrees_with_the_driver", "vendors_queue_families_can_be_chosen"];
    let mut hinting = direct(released("telecld"));
    hinting.env("LD_PRELOAD", disguise(world, "hints")?);
    let servers = [dressed_up(world, "hints", "")?, Server::start_with(Tls, None, hinting)?];
    for (server, is_offered) in servers.iter().zip([true, false]) {
        let possible = possible(&mut emulating(world.remote(&server.url, "--list")))?;
        assert_eq!(needs.map(|name| possible.contains(name)), [is_offered; 2]);
    }
    Ok(())
}

fn its_clients_get_their_shares(world: &World) -> Result<()> {
    weigh_one_session_against_three(|url| released_scenario(world, url, "count_launches"))
}

fn its_client_is_not_moved_and_drains(world: &World) -> Result<()> {
    let mut farm = Farm::start([Tls, Tls], "move_on_drain = true")?;
    let mut program = Dialogue::start(&mut released_scenario(world, &farm.urls(), "hold_a_session"))?;
    program.expect("connected")?;
    let [first, second] = &mut farm.servers;
    stays(first, "its client is too old to move")?;
    first.manage(&["drain"])?.success()?;
    finish(program)?;
    eventually("the server has stopped", || Ok(first.has_stopped()))?;
    ensure!(second.workers().is_empty(), "{}", second.log());
    Ok(())
}

/// In that release, a command that was already waiting could overtake another queue's blocking write. The search goes on
/// past the release's other faults.
fn the_tester_finds_its_stale_bytes(_: &World) -> Result<()> {
    let (server, tester, mut seed) = (released_server(Tls)?, tester()?, 0u64);
    for _ in 0..MOST_FINDINGS {
        let options = ["--seeds", &format!("{}-", seed + 1), "--seconds", "60", "--shrink", "5"];
        let report = run(released_client(&server.url, &tester).args(options))?.stdout;
        let failed = report.split_once("Seed ").and_then(|(_, rest)| rest.split_once(" fails"));
        seed = failed.with_context(|| format!("it has found nothing more: {report}"))?.0.parse()?;
        let signs = ["wrong bytes", "Shrunk from", " user_event ", " after=user", " write_new "];
        if signs.iter().all(|sign| report.contains(sign)) && report.matches(" queue makes=").count() > 1 {
            println!("{report}");
            return Ok(());
        }
    }
    bail!("it has found only other faults")
}
