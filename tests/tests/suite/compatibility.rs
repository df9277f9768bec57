//! Checks that this version opens the files that each release stored, which are in `tests/fixtures/v*`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use prost::Message;
use telecl_proto::parked::Reader;
use telecl_proto::route;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Command, ParkedPart};
use telecl_tests::{Server, Transport, built, direct, repository, run};

use crate::{World, same_lines, says, telecld, tests};

tests! {
    each_releases_state_invites_and_settings_still_work
    a_session_that_a_release_has_parked_is_listed_and_can_be_read
    each_releases_program_binary_loads_wherever_the_driver_takes_it
}

/// The address in the invites.
const ADDRESS: &str = "127.0.0.1:7463";

/// Gives `test` a copy of each release's folder.
fn for_each_release(test: impl Fn(&Path) -> Result<()>) -> Result<()> {
    let entries = fs::read_dir(repository().join("tests/fixtures"))?.flatten();
    let releases: Vec<_> =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with('v')).collect();
    ensure!(!releases.is_empty(), "there are no fixtures");
    releases.iter().try_for_each(|release| {
        let copy = tempfile::tempdir()?;
        run(direct("cp").arg("-rT").arg(release.path()).arg(copy.path()))?.success()?;
        test(copy.path())
    })
}

fn each_releases_state_invites_and_settings_still_work(world: &World) -> Result<()> {
    for_each_release(|release| {
        let read = |name| fs::read_to_string(release.join(name));
        let config =
            read("telecld.toml")?.replace("\"deny-list\"", &format!("{:?}", release.join("deny-list")));
        let server =
            Server::launch("127.0.0.1:0", Transport::Tls, Some(&release.join("state")), telecld(), &config)?;
        let invites = server.manage(&["invites"])?.success()?.stdout;
        let rows = invites.lines().skip(1).filter_map(|row| row.split_once(' ').zip(row.rsplit_once(' ')));
        let states: Vec<_> = rows.map(|((name, _), (_, state))| format!("{name} {state}")).collect();
        assert_eq!(states, ["ann valid", "bob revoked", "cy revoked", "guest valid"]);

        fs::write(release.join("config.toml"), read("config.toml")?.replace(ADDRESS, &server.address))?;
        let mut command = world.remote("", "try_to_allocate");
        command.arg("65").env_remove("TELECL_SERVERS").env("TELECL_CONFIG", release.join("config.toml"));
        let output = run(&mut command)?.success()?;
        assert_eq!(output.stdout, "-61\n", "ann's quota makes that size invalid");
        says(&output, "round_trips")?;

        let revoked = read("revoked-invites")?.replace(ADDRESS, &server.address);
        let output = run(direct(built("telecl")).arg("devices").env("TELECL_SERVERS", revoked))?;
        assert_eq!(output.stderr.matches("has been revoked").count(), 2, "{output:?}");
        Ok(())
    })
}

/// It is the scenario `run_a_backlog`. Only a server with the device that it had could bring it back.
fn a_session_that_a_release_has_parked_is_listed_and_can_be_read(_: &World) -> Result<()> {
    for_each_release(|release| {
        // Release 0.1.0 parked none.
        if release.join("state/parked-1").exists() {
            let server = Server::start_with(Transport::Tls, Some(&release.join("state")), telecld())?;
            let listed = server.sessions()?.pop().context("it is not listed")?;
            assert_eq!((&listed["identity"], &listed["parked"]), (&"guest".into(), &true.into()));
            let id = listed["id"].as_str().context("no id")?;
            let file = fs::File::open(release.join(format!("state/parked-1/{id}.snapshot")))?;
            let id = route::from_server_name(&format!("{id}.session.telecl")).context("no id")?;
            let (mut reader, mut commands, mut pieces) = (Reader::new(file, id)?, Vec::new(), 0);
            while let Some(ParkedPart { snapshot, .. }) = reader.read_message()? {
                let part = snapshot.unwrap_or_default();
                commands.extend(part.objects.into_iter().map(|command| Command::decode(command).ok()?.body));
                pieces += part.contents.len();
            }
            let has_build = commands.iter().any(|body| matches!(body, Some(Body::BuildProgram(_))));
            ensure!(has_build && commands.iter().all(Option::is_some) && pieces > 0, "{commands:?}");
        }
        Ok(())
    })
}

/// The stored binary was built by PoCL 3.1, so other drivers refuse it.
fn each_releases_program_binary_loads_wherever_the_driver_takes_it(world: &World) -> Result<()> {
    for_each_release(|release| {
        let local =
            run(direct(world.scenarios()).arg("load_a_stored_binary").current_dir(release))?.success()?;
        let remote =
            run(world.remote(&world.server.url, "load_a_stored_binary").current_dir(release))?.success()?;
        ensure!(["result 42\n", "refused -42\n"].contains(&local.stdout.as_str()), "{local:?}");
        same_lines(&local, &remote)
    })
}
