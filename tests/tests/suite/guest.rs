//! How the library behaves inside a program's process. The programs are in `tests/guest/guest.c`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use telecl_tests::{
    Dialogue, Namespace, Relay, Server, Transport, built, client, compile, direct, eventually, repository,
    run,
};

use crate::{World, says, tests};

tests! {
    every_call_works_while_a_plug_in_is_loaded_or_unloaded
    a_name_is_resolved_inside_a_constructor_in_a_namespace
    logging_works_in_exit_handlers_and_thread_destructors
    a_thread_with_the_smallest_stack_can_work
    a_thread_is_cancelled_only_outside_calls
    an_exit_from_a_cancelled_thread_keeps_its_status
    an_exit_beside_a_first_transfer_keeps_its_status
    with_no_context_there_is_no_descriptor_and_no_thread
    a_program_may_close_its_descriptors_between_jobs
    work_that_outlasts_the_last_release_keeps_no_descriptor_on_a_cpu
    work_that_the_program_awaits_goes_on_after_the_last_release
    a_child_that_is_forked_between_jobs_can_work
    sub_devices_keep_no_session_open
    a_forked_child_has_its_own_copy_of_a_mapping
    a_program_that_replaces_itself_frees_its_session
    closed_standard_streams_are_left_free
    a_kernels_output_keeps_its_place_among_the_programs
    a_full_pipe_does_not_cost_the_session
    the_platform_can_have_the_drivers_own_name
    one_server_under_two_urls_is_listed_once
}

const WORKED: &str = "worked 1\n";

/// Compiles the test program once, and the plug-in that it loads beside it.
fn program(world: &World) -> &'static PathBuf {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    PROGRAM.get_or_init(|| {
        let sources = ["tests/guest/guest.c", "tests/scenarios/support.c"].map(|it| repository().join(it));
        let program = world.folder.path().join("guest");
        for out in [&program, &program.with_extension("so")] {
            compile(&sources, out).expect("the program compiles");
        }
        program
    })
}

/// One of the programs, as a client of these servers.
pub fn guest(world: &World, urls: &str, name: &str) -> Command {
    let mut command = client(urls, program(world));
    command.arg(name).env("PLUGIN", program(world).with_extension("so"));
    command
}

/// Returns what a program prints. It must succeed, and TeleCL must print nothing on stderr.
fn printed(command: &mut Command) -> Result<String> {
    let output = run(command)?.success()?;
    ensure!(output.stderr.is_empty(), "{}", output.stderr);
    Ok(output.stdout)
}

fn every_call_works_while_a_plug_in_is_loaded_or_unloaded(world: &World) -> Result<()> {
    for name in ["work_in_a_constructor", "work_in_a_destructor", "work_after_the_librarys_destructors"] {
        assert_eq!(printed(&mut guest(world, &world.server.url, name))?, WORKED);
        assert_eq!(printed(guest(world, &world.local.url, name).env("TELECL_DEVICES", "1"))?, WORKED);
    }
    Ok(())
}

fn a_name_is_resolved_inside_a_constructor_in_a_namespace(world: &World) -> Result<()> {
    let (host, folder) = (Namespace::new()?, tempfile::tempdir()?);
    let server = Server::start_with(Transport::Insecure, None, host.command(built("telecld")))?;
    // The C library tries to load each service's module, even one that is not installed.
    host.shell(&format!(
        "cd '{}'; echo 'hosts: absent files' > nsswitch.conf; echo '127.0.0.1 gpu-host' > hosts
         mount --bind nsswitch.conf /etc/nsswitch.conf; mount --bind hosts /etc/hosts",
        folder.path().display()
    ))?;
    let mut command = host.command(built("telecl"));
    command.args(["run", "--"]).arg(program(world)).arg("work_in_a_constructor");
    command.env("PLUGIN", program(world).with_extension("so"));
    assert_eq!(printed(command.env("TELECL_SERVERS", server.url.replace("127.0.0.1", "gpu-host")))?, WORKED);
    Ok(())
}

fn logging_works_in_exit_handlers_and_thread_destructors(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "resume_for = '1h'")?;
    let mut command = guest(world, &server.url, "work_as_a_thread_and_the_program_end");
    let output = run(command.env("TELECL_LOG", "trace"))?.success()?;
    assert_eq!(output.stdout, WORKED.repeat(3));
    ensure!(output.stderr.contains("opened a session") && !output.stderr.contains("panicked"));
    eventually("the goodbye came", || Ok(server.sessions()?.is_empty()))
}

fn an_exit_beside_a_first_transfer_keeps_its_status(world: &World) -> Result<()> {
    for _ in 0..20 {
        let output = run(&mut guest(world, &world.server.url, "exit_beside_a_first_transfer"))?;
        assert_eq!(output.status.and_then(|status| status.code()), Some(42), "{}", output.stderr);
    }
    Ok(())
}

fn with_no_context_there_is_no_descriptor_and_no_thread(world: &World) -> Result<()> {
    for server in [&world.server, &world.local] {
        assert_eq!(printed(&mut guest(world, &server.url, "hold_nothing_between_jobs"))?, WORKED.repeat(3));
    }
    Ok(())
}

fn a_program_may_close_its_descriptors_between_jobs(world: &World) -> Result<()> {
    let trace = world.folder.path().join("closed.json");
    let mut command = guest(world, &world.server.url, "close_descriptors_between_jobs");
    assert_eq!(printed(command.env("TELECL_DEVICES", "1").env("TELECL_TRACE", &trace))?, WORKED.repeat(2));
    let events: Vec<serde_json::Value> = serde_json::from_slice(&std::fs::read(trace)?)?;
    assert_eq!(events.iter().filter(|event| event["name"] == "clCreateContext").count(), 3);
    Ok(())
}

fn work_that_outlasts_the_last_release_keeps_no_descriptor_on_a_cpu(world: &World) -> Result<()> {
    for (server, name) in [
        (&world.server, "leave_a_callback_running"),
        (&world.local, "leave_a_callback_running"),
        (&world.server, "release_last_in_a_callback"),
        (&world.server, "leave_a_command_waiting"),
    ] {
        assert_eq!(printed(&mut guest(world, &server.url, name)).context(name)?, WORKED);
    }
    says(
        &run(&mut guest(world, &world.local.url, "leave_a_kernel_running"))?.success()?,
        "last release are ended",
    )
}

fn work_that_the_program_awaits_goes_on_after_the_last_release(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "resume_for = '1min'")?;
    let (relay, mut programs) = (Relay::to(&server)?, Vec::new());
    for awaited in ["read", "callback", "destructor"] {
        let mut program =
            Dialogue::start(guest(world, &relay.url, "await_work_after_release").env("AWAIT", awaited))?;
        program.expect("ready")?;
        programs.push(program);
    }
    relay.stall(true);
    programs.iter_mut().try_for_each(Dialogue::resume)?;
    programs.iter_mut().try_for_each(|program| program.expect("released"))?;
    relay.stall(false);
    relay.cut();
    programs.iter_mut().try_for_each(Dialogue::resume)?;
    programs.into_iter().try_for_each(|program| program.finish()?.success().map(drop))
}

fn a_child_that_is_forked_between_jobs_can_work(world: &World) -> Result<()> {
    assert_eq!(printed(&mut guest(world, &world.server.url, "fork_between_jobs"))?, WORKED.repeat(3));
    Ok(())
}

fn sub_devices_keep_no_session_open(world: &World) -> Result<()> {
    for url in [&world.server.url, &world.local.url] {
        assert_eq!(printed(&mut guest(world, url, "keep_a_sub_device"))?, WORKED.repeat(2));
    }
    Ok(())
}

fn a_thread_with_the_smallest_stack_can_work(world: &World) -> Result<()> {
    for server in [&world.server, &world.local] {
        assert_eq!(printed(&mut guest(world, &server.url, "work_on_the_smallest_stack"))?, WORKED);
    }
    Ok(())
}

fn a_thread_is_cancelled_only_outside_calls(world: &World) -> Result<()> {
    printed(&mut guest(world, &world.server.url, "cancel_a_thread")).map(drop)
}

/// The library writes its log as the program exits, and a write is a cancellation point.
fn an_exit_from_a_cancelled_thread_keeps_its_status(world: &World) -> Result<()> {
    let output = run(guest(world, &world.server.url, "exit_while_cancelled").env("TELECL_LOG", "debug"))?;
    assert_eq!(output.status.and_then(|status| status.code()), Some(42), "{}", output.stderr);
    Ok(())
}

fn a_forked_child_has_its_own_copy_of_a_mapping(world: &World) -> Result<()> {
    printed(&mut guest(world, &world.local.url, "fork_with_a_buffer_mapped")).map(drop)
}

fn a_program_that_replaces_itself_frees_its_session(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "quota.sessions = 1\nresume_for = '1h'")?;
    printed(&mut guest(world, &server.url, "start_again_by_exec")).map(drop)
}

fn closed_standard_streams_are_left_free(world: &World) -> Result<()> {
    for server in [&world.server, &world.local] {
        run(guest(world, &server.url, "reopen_the_standard_streams").env("TELECL_DEVICES", "1"))?
            .success()?;
    }
    Ok(())
}

fn a_kernels_output_keeps_its_place_among_the_programs(world: &World) -> Result<()> {
    let text = printed(&mut guest(world, &world.server.url, "print_around_a_kernel"))?;
    // During the last kernel the program holds the lock of C's `stdout`, so TeleCL cannot flush "three" first.
    assert_eq!(text, "one\ntwo 2\nfour 4\nthree\n");
    Ok(())
}

fn a_full_pipe_does_not_cost_the_session(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "resume_for = '2s'")?;
    printed(&mut guest(world, &Relay::to(&server)?.url, "print_into_a_full_pipe")).map(drop)
}

fn the_platform_can_have_the_drivers_own_name(world: &World) -> Result<()> {
    let own = run(direct(program(world)).arg("print_the_platforms"))?.success()?.stdout;
    let mut command = guest(world, &world.server.url, "print_the_platforms");
    ensure!(printed(&mut command)?.ends_with(" (TeleCL)\n"));
    assert_eq!(printed(command.env("TELECL_PLATFORM_NAME", "driver"))?, own);
    let doctor = run(direct(built("telecl")).arg("doctor").env("TELECL_SERVERS", &world.server.url))?;
    ensure!(doctor.stdout.contains("platform_name = \"driver\""), "{}", doctor.stdout);
    Ok(())
}

fn one_server_under_two_urls_is_listed_once(world: &World) -> Result<()> {
    let (url, other) = (&world.server.url, Relay::to(&world.server)?.url);
    let list = |urls: &str| printed(&mut guest(world, urls, "print_the_platforms"));
    assert_eq!(list(&format!("{url},{other},{url}"))?, list(url)?);
    Ok(())
}
