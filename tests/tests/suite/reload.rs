//! Changing a running server's settings.

use anyhow::{Result, ensure};
use rustix::process::Signal;
use telecl_tests::Transport::Tls;
use telecl_tests::{Server, eventually, run};

use crate::placement::devices;
use crate::room::{Allocator, GRANTED, REFUSED};
use crate::{World, holding, says, signal, tests};

tests! {
    a_running_sessions_memory_quota_is_set_raised_lowered_and_lifted
    a_hangup_applies_labels_and_limits_and_ends_no_session
    a_file_with_a_mistake_changes_nothing_and_says_where
    a_setting_that_needs_a_restart_is_named
    a_misspelt_identity_is_pointed_out
    a_parked_session_comes_back_under_a_lowered_quota
}

fn a_running_sessions_memory_quota_is_set_raised_lowered_and_lifted(world: &World) -> Result<()> {
    for key in ["quota.memory", "device_memory"] {
        let server = Server::start(Tls)?;
        let mut program = Allocator::start(world, &server.url)?;
        program.expect(40, GRANTED)?;
        for (limit, refused, granted) in [("64MiB", 30, 20), ("128MiB", 70, 60), ("1MiB", 1, 0)] {
            server.reload(&format!("{key} = '{limit}'"))?.success()?;
            // The worker is told after the reload has returned, and the client hears with the next answer at the latest.
            std::thread::sleep(std::time::Duration::from_millis(500));
            program.expect(2000, REFUSED).or_else(|_| anyhow::bail!("{key} = {limit} is not applied"))?;
            program.expect(refused, REFUSED)?;
            (granted > 0).then(|| program.expect(granted, GRANTED)).transpose()?;
        }
        server.reload("")?.success()?;
        program.expect(100, GRANTED)?;
        program.finish()?;
    }
    Ok(())
}

fn a_hangup_applies_labels_and_limits_and_ends_no_session(world: &World) -> Result<()> {
    let mut server = Server::configured(Tls, "labels.zone = 'east'")?;
    let held = [holding(world, &server.url)?, holding(world, &server.url)?];
    server.rewrite_config("\u{feff}max_sessions = 1\r\nlabels.zone = 'west'\r\nquota.devices = []\r\n[identities.ann]\r\ndevices = ['#1']")?;
    signal(server.pid(), Signal::HUP)?;
    server.await_log("settings reloaded")?;
    let ann = server.invite("ann", &[])?;
    assert_eq!(devices(&ann)?[0]["labels"]["zone"], "west");
    assert_eq!(devices(&server.url)?.len(), 0);
    says(&run(&mut world.remote(&ann, "hold_a_session"))?, "the server is full, with 1 sessions")?;
    for mut program in held {
        program.resume()?;
        program.finish()?.success()?;
    }
    eventually("they had gone", || Ok(server.sessions()?.is_empty()))?;
    holding(world, &ann).map(drop)
}

fn a_file_with_a_mistake_changes_nothing_and_says_where(_: &World) -> Result<()> {
    let server = Server::configured(Tls, "labels.zone = 'east'")?;
    let mistakes = [
        ("max_sessions = ", "config.toml: line 2"),
        ("[identities.ann]\nweight = 0", "`identities.ann.weight`: `0` is not a weight"),
        ("[quota]\nweight = nan", "`quota.weight`"),
        ("[users.7]\npriority = 'urgent'", "`users.7.priority`: `urgent` is not a priority"),
        ("[identities.ann]\ntime_limit = '0s'", "`identities.ann.time_limit`: a time limit is 0"),
        ("[identities.ann]\nwieght = 2", "did you mean `identities.ann.weight`?"),
        ("device_memory = 75", "`device_memory`: `75` is neither"),
        ("quota.devices = ['H9000']", "config.toml: a quota names the device `H9000`"),
        ("max_device_sessions = 0", "config.toml: max_device_sessions is 0"),
    ];
    for (mistake, place) in mistakes {
        let output = server.reload(&format!("labels.zone = 'west'\n{mistake}"))?;
        ensure!(!output.succeeded() && server.log().contains(place), "{mistake}: {output:?}");
        says(&output, place)?;
        assert_eq!(devices(&server.url)?[0]["labels"]["zone"], "east");
    }
    Ok(())
}

fn a_setting_that_needs_a_restart_is_named(_: &World) -> Result<()> {
    let server = Server::configured(Tls, "resume_for = '20s'\ndrain_for = '5s'")?;
    let output = server.reload("drain_for = '5s'\npark_after = '1h'\nlabels.zone = 'west'")?.success()?;
    let named: Vec<_> = output.stderr.lines().filter_map(|line| line.split('`').nth(1)).collect();
    assert_eq!(named, ["park_after", "resume_for"]);
    ensure!(server.log().contains("`park_after` has changed, and needs a restart"));
    assert_eq!(devices(&server.url)?[0]["labels"]["zone"], "west");
    Ok(())
}

fn a_misspelt_identity_is_pointed_out(_: &World) -> Result<()> {
    let server = Server::start(Tls)?;
    says(&server.reload("identities.guests.weight = 2")?.success()?, "did you mean guest")
}

fn a_parked_session_comes_back_under_a_lowered_quota(world: &World) -> Result<()> {
    let mut server = Server::configured(Tls, "park_after = '300ms'")?;
    let mut program = Allocator::start(world, &server.url)?;
    program.expect(20, GRANTED)?;
    server.await_log("it has been parked")?;
    server.reload("park_after = '300ms'\nquota.memory = '64MiB'")?.success()?;
    program.expect(20, GRANTED)?;
    program.finish().map(drop)
}
