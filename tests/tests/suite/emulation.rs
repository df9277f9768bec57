//! The setting `emulate`, on a driver that is made to deny all pointers but coarse-grained SVM.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use telecl_tests::Transport::{Tls, Unix};
use telecl_tests::{Cluster, Farm, Server, direct, eventually, run};

use crate::command_buffers::kill_after_a_checkpoint;
use crate::drivers::{dressed_up, dressed_up_on};
use crate::merge::{self, in_rounds};
use crate::moves::move_all;
use crate::{World, same_lines, says, tests};

tests! {
    it_offers_only_what_is_asked_for
    the_scenarios_of_what_it_offers_hold
    a_launch_that_changes_a_word_does_not_read_all_that_it_reaches
    emulated_memory_moves_parks_and_fails_over
    emulated_memory_works_across_servers
}

pub fn emulating(mut command: Command) -> Command {
    command.env("TELECL_EMULATE", "fine_svm,usm,device_address");
    command
}

/// The scenarios that a command which lists them finds possible.
pub fn possible(command: &mut Command) -> Result<BTreeSet<String>> {
    let listed = run(command)?.success()?.stdout;
    Ok(listed.lines().filter_map(|line| line.strip_suffix(" 1")).map(String::from).collect())
}

fn it_offers_only_what_is_asked_for(world: &World) -> Result<()> {
    let server = dressed_up(world, "coarse", "")?;
    let needs = [
        ("fine_svm", "random_use_of_fine_memory_agrees_with_the_driver"),
        ("USM", "random_use_of_host_memory_agrees_with_the_driver"),
        ("device_address", "a_kernel_reaches_buffers_by_their_device_addresses"),
    ];
    for (asked, _) in [("", "")].into_iter().chain(needs) {
        let possible = possible(world.remote(&server.url, "--list").env("TELECL_EMULATE", asked))?;
        assert_eq!(needs.map(|(_, name)| possible.contains(name)), needs.map(|(kind, _)| kind == asked));
    }
    let misspelt = run(world.remote(&server.url, "--list").env("TELECL_EMULATE", "fine"))?;
    says(&misspelt, "fine_svm")
}

/// Each checks its own results, and is also compared with the driver if that has the kind of memory.
fn the_scenarios_of_what_it_offers_hold(world: &World) -> Result<()> {
    let servers = [dressed_up_on(Tls, world, "coarse", "")?, dressed_up_on(Unix, world, "coarse", "")?];
    let list = || world.remote(&servers[0].url, "--list");
    let (without, with) = (possible(&mut list())?, possible(&mut emulating(list()))?);
    let comparable = possible(direct(world.scenarios()).arg("--list"))?;
    let added: Vec<_> = with.difference(&without).map(String::as_str).collect();
    ensure!(added.len() >= 15, "{added:?}");
    for name in added.into_iter().chain(["a_command_buffer_uses_svm"]) {
        let local = comparable.contains(name).then(|| run(direct(world.scenarios()).arg(name))?.success());
        let local = local.transpose()?;
        for server in &servers {
            let remote = run(&mut emulating(world.remote(&server.url, name)))?.success();
            let remote = remote.with_context(|| format!("{name}: {}", server.log()))?;
            local.iter().try_for_each(|local| same_lines(local, &remote)).context(name.to_owned())?;
        }
    }
    Ok(())
}

fn a_launch_that_changes_a_word_does_not_read_all_that_it_reaches(world: &World) -> Result<()> {
    let server = dressed_up(world, "coarse", "")?;
    let read_mib = || server.log().matches("a MiB has been read").count();
    run(emulating(world.remote(&server.url, "change_a_word_of_much_fine_memory")).arg("128"))?.success()?;
    assert_eq!(read_mib(), 0);
    run(&mut emulating(world.remote(&server.url, "thousands_of_pages_change_at_once")))?.success()?;
    eventually("the driver has counted the changed pages", || Ok(read_mib() > 16))
}

fn emulated_memory_moves_parks_and_fails_over(world: &World) -> Result<()> {
    let program = |urls: &str| emulating(world.remote(urls, "use_twinned_memory_in_rounds"));
    let farm = Farm::linked_by(|config| dressed_up(world, "coarse", config))?;
    let moving = |round: usize| move_all(&farm.servers[round])?.success().map(drop);
    assert_eq!(in_rounds(program(&farm.urls()), 2, moving)?, "");

    let mut with_checkpoints = program(&farm.servers[0].url);
    with_checkpoints.env("TELECL_CHECKPOINT", "100ms");
    eventually("the first program has ended", || Ok(farm.servers[0].sessions()?.is_empty()))?;
    assert_eq!(in_rounds(with_checkpoints, 2, |_| kill_after_a_checkpoint(&farm.servers[0]))?, "");

    let server = dressed_up(world, "coarse", "park_after = '1s'")?;
    let parking = |_| eventually("it is parked", || Ok(server.log().contains("has been parked")));
    assert_eq!(in_rounds(program(&server.url), 1, parking)?, "");
    Ok(())
}

fn emulated_memory_works_across_servers(world: &World) -> Result<()> {
    let start = |_, config: &str| -> Result<Server> { dressed_up(world, "coarse", config) };
    let cluster = Cluster::linked_by(2, start)?;
    run(&mut emulating(merge::program(world, &cluster, "across_fine_svm")))?.success().map(drop)
}
