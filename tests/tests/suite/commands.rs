//! The `telecl` and `telecld` commands, and their settings.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use telecl_tests::{Dialogue, Server, Transport, built, direct, repository, run};

use crate::{World, await_end, says, signal, telecld, tests, vendors_with_telecl};

tests! {
    run_passes_on_exit_status_and_signals
    devices_are_listed_as_a_table_and_as_json
    the_library_with_no_server_is_silent
    settings_can_stand_in_a_file
    a_server_reads_its_configuration_file
    a_flag_overrides_a_variable_which_overrides_the_file
    every_setting_is_in_the_manual
    a_slip_in_naming_the_state_is_pointed_out
    wrong_arguments_and_files_are_named
    a_server_removes_its_socket_when_stopped
}

fn run_passes_on_exit_status_and_signals(world: &World) -> Result<()> {
    let status =
        |script: &str| run(world.server.client("sh").args(["-c", script]))?.status.context("it hangs");
    assert_eq!(status("exit 7")?.code(), Some(7));
    assert_eq!(status("kill -PIPE $$")?.signal(), Some(Signal::PIPE.as_raw()));
    assert_eq!(
        run(&mut world.server.client("no-such-program"))?.status.and_then(|status| status.code()),
        Some(127)
    );

    let mut program = Dialogue::start(&mut world.remote(&world.server.url, "hold_a_session"))?;
    program.expect("connected")?;
    signal(program.pid(), Signal::TERM)?;
    assert_eq!(program.finish()?.status.and_then(|status| status.signal()), Some(Signal::TERM.as_raw()));
    Ok(())
}

fn devices_are_listed_as_a_table_and_as_json(world: &World) -> Result<()> {
    let devices = |urls: &str, options: &[&str]| {
        run(direct(built("telecl")).arg("devices").args(options).env("TELECL_SERVERS", urls))
    };
    let listed: serde_json::Value =
        serde_json::from_str(&devices(&world.server.url, &["--json"])?.success()?.stdout)?;
    assert_eq!(listed[0]["server"], format!("telecl://{}", world.server.address));
    assert!(listed[0]["memory_bytes"].as_u64() > Some(0));
    let table = devices(&world.server.url, &[])?.success()?.stdout;
    ensure!(
        table.starts_with("SERVER") && table.contains(listed[0]["name"].as_str().context("no name")?),
        "{table}"
    );
    let none = devices("", &[])?;
    ensure!(!none.succeeded() && none.stderr.contains("TELECL_SERVERS"), "{none:?}");
    Ok(())
}

fn the_library_with_no_server_is_silent(world: &World) -> Result<()> {
    let (vendors, scenario) = (vendors_with_telecl()?, "devices_are_found_by_type");
    let output =
        run(direct(world.scenarios()).arg(scenario).env("OCL_ICD_VENDORS", vendors.path()))?.success()?;
    assert_eq!(output.stderr, "");
    crate::same_lines(&run(direct(world.scenarios()).arg(scenario))?, &output)
}

fn settings_can_stand_in_a_file(world: &World) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let command = || {
        let mut command = world.remote("", "devices_are_found_by_type");
        command.env_remove("TELECL_SERVERS").env("TELECL_CONFIG", file.path());
        command
    };
    std::fs::write(
        &file,
        format!("\u{feff}version = 1\r\nservers = [' {} ']\r\nstats = true\r\n", world.server.url),
    )?;
    assert!(run(&mut command())?.success()?.stderr.contains("round_trips"));
    assert_eq!(run(command().env("TELECL_STATS", "0"))?.success()?.stderr, "");
    assert!(run(command().env("TELECL_LOG", "telecl=debug"))?.stderr.contains("opened a session"));
    assert!(run(command().env("TELECL_SYNC", "maybe"))?.stderr.contains("TELECL_SYNC must be 1 or 0"));
    std::fs::write(&file, "server = []")?;
    assert!(run(&mut command())?.stderr.contains("unknown key `server`: did you mean `servers`?"));
    Ok(())
}

fn a_server_reads_its_configuration_file(_: &World) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("telecld.toml");
    std::fs::write(&file, "state_dir = 'beside'\nlisten = ['127.0.0.1:0']\n")?;
    let invite =
        run(telecld().args(["invite", "a", "--address", "gpu1:7463", "--config"]).arg(&file))?.success()?;
    ensure!(
        invite.stdout.starts_with("telecl://gpu1:7463/") && invite.stdout.lines().count() == 1,
        "{invite:?}"
    );
    assert!(folder.path().join("beside/authority.pem").is_file());

    let server = Server::configured(Transport::Tls, "labels.source = 'file'")?;
    let listed =
        run(direct(built("telecl")).args(["devices", "--json", "--servers", &server.url]))?.success()?;
    assert_eq!(serde_json::from_str::<serde_json::Value>(&listed.stdout)?[0]["labels"]["source"], "file");
    Ok(())
}

fn a_flag_overrides_a_variable_which_overrides_the_file(world: &World) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (file, place) = (folder.path().join("settings.toml"), |name: &str| folder.path().join(name));
    std::fs::write(&file, "state_dir = 'file'")?;
    let mut command = telecld();
    command.args(["invite", "a", "--address", "a:1"]).env("TELECLD_CONFIG", &file).current_dir(folder.path());
    let made = |command: &mut Command| {
        run(command)?.success()?;
        anyhow::Ok(["file", "variable", "flag"].map(|name| std::fs::remove_dir_all(place(name)).is_ok()))
    };
    assert_eq!(made(command.env("TELECLD_STATE_DIR", ""))?, [true, false, false]);
    assert_eq!(made(command.env("TELECLD_STATE_DIR", "variable"))?, [false, true, false]);
    assert_eq!(made(command.args(["--state-dir", "flag"]))?, [false, false, true]);

    std::fs::write(&file, format!("servers = '{}'\nmatch = 'file'", world.server.url))?;
    let blamed = |flags: &[&str], variable: &str, wanted: &str| {
        let mut command = direct(built("telecl"));
        command.args(["run", "--config"]).arg(&file).args(flags).arg(world.scenarios()).arg("--list");
        command.envs((!variable.is_empty()).then_some(("TELECL_MATCH", variable)));
        says(&run(&mut command)?, &format!("no device fits `{wanted}`"))
    };
    blamed(&[], "", "file").and(blamed(&[], "'variable' ", "variable")).and(blamed(
        &["--match", "flag"],
        "variable",
        "flag",
    ))
}

fn a_slip_in_naming_the_state_is_pointed_out(_: &World) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let command = |arguments: &[&str]| {
        let mut command = telecld();
        command.args(arguments).env("TELECLD_STATE_DIR", "state").current_dir(folder.path());
        command
    };
    says(&run(&mut command(&["invites"]))?, "which is not there")?;
    let mut invite = command(&["invite", "ann", "--address", "0.0.0.0:1", "--deny-list", "denied"]);
    let output = run(invite.env("TELECLD_DENYLIST", "a").env("TELECL_STATE_DIR", "b"))?.success()?;
    for remark in
        ["made a new authority", "no other machine", "mean TELECLD_DENY_LIST?", "mean TELECLD_STATE_DIR?"]
    {
        says(&output, remark)?;
    }
    // A later command finds the deny list without being told, because the state directory remembers it.
    assert_eq!(run(&mut command(&["revoke", "ann"]))?.success()?.stderr, "");
    assert!(std::fs::read_to_string(folder.path().join("denied"))?.starts_with("ann "));
    Ok(())
}

fn every_setting_is_in_the_manual(_: &World) -> Result<()> {
    for (program, command, page) in [("telecl", "run", "client"), ("telecld", "serve", "server")] {
        let help = run(direct(built(program)).args([command, "--help"]))?.success()?.stdout;
        let manual = std::fs::read_to_string(repository().join(format!("docs/{page}.md")))?;
        let keys: Vec<_> = help.split("[key: ").skip(1).filter_map(|rest| rest.split(']').next()).collect();
        assert!(keys.len() > 10, "{help}");
        keys.iter()
            .for_each(|key| assert!(manual.contains(&format!("`{key}`")), "docs/{page}.md lacks `{key}`"));
    }
    Ok(())
}

fn wrong_arguments_and_files_are_named(world: &World) -> Result<()> {
    let state = tempfile::tempdir()?;
    let refuses = |arguments: &[&str], cause: &str| {
        let output = run(telecld().args(arguments).arg("--state-dir").arg(state.path()))?;
        ensure!(
            !output.succeeded() && output.stdout.is_empty() && output.stderr.contains(cause),
            "expected `{cause}`: {output:?}"
        );
        Ok(())
    };
    refuses(&["invite", "../a", "--address", "a:1"], "letters, digits")?;
    refuses(&["invite", "a", "--address", "a:b"], "HOST:PORT")?;
    refuses(&["serve", "--listen", "7463"], "unix:PATH")?;
    refuses(&["serve", "--insecure"], "--listen")?;
    refuses(&["serve", "--listen", &world.server.address], "cannot listen on")?;
    std::fs::write(state.path().join("authority.pem"), "torn")?;
    refuses(&["invite", "a", "--address", "a:1"], "authority.pem is damaged")?;
    assert_eq!(std::fs::read(state.path().join("authority.pem"))?, b"torn");
    std::fs::write(state.path().join("version"), "2\n")?;
    refuses(&["invite", "a", "--address", "a:1"], "upgrade")?;

    let (mut command, nothing) = (telecld(), tempfile::tempdir()?);
    command.env("OCL_ICD_VENDORS", nothing.path());
    let error =
        Server::start_with(Transport::Tls, None, command).err().context("it started with no device")?;
    ensure!(error.to_string().contains("no OpenCL device found"), "{error}");
    Ok(())
}

fn a_server_removes_its_socket_when_stopped(_: &World) -> Result<()> {
    let server = Server::configured(Transport::Unix, "socket_access = 'user'")?;
    let socket = std::path::Path::new(server.address.trim_start_matches("unix:"));
    assert_eq!(socket.metadata()?.permissions().mode() & 0o777, 0o600);
    signal(server.pid(), Signal::TERM)?;
    await_end(server.pid())?;
    assert!(!socket.exists());
    Ok(())
}
