//! Tests through the real loader, library, daemon and driver. The driver is the first that the loader
//! finds, so `OCL_ICD_VENDORS` chooses another.

mod admission;
mod bench;
mod blocking;
mod clients;
mod command_buffers;
mod commands;
mod compatibility;
mod dashboard;
mod discovery;
mod drivers;
mod emulation;
mod extensions;
mod failover;
mod faults;
mod field;
mod gpu;
mod guest;
mod headers;
mod identities;
mod jobs;
mod last_output;
mod lifecycle;
mod limits;
mod merge;
mod monitoring;
mod moves;
mod parking;
mod peers;
mod placement;
mod predictions;
mod programs;
mod protocol;
mod quotas;
mod random;
mod real_programs;
mod reload;
mod resumption;
mod room;
mod round_trips;
mod sandbox;
mod scaling;
mod setup;
mod shares;
mod speed;
mod stats;
mod traffic;
mod with_release;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use libtest_mimic::{Arguments, Trial};
use rustix::process::{Pid, Signal, kill_process};
use telecl_tests::{Output, Server, Transport, built, compile, compile_scenarios, direct, repository, run};
use tempfile::TempDir;

/// What the tests share.
struct World {
    /// A TLS server, for the tests that neither change nor break their server.
    server: Server,
    /// A server for the same tests, on a Unix socket.
    local: Server,
    folder: TempDir,
}

type Test = (&'static str, fn(&World) -> Result<()>);

/// Lists a module's tests under their functions' names.
#[macro_export]
macro_rules! tests {
    ($($test:ident)*) => {
        pub const TESTS: &[$crate::Test] = &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}

impl World {
    fn new() -> Result<Self> {
        // `cargo test` builds only the test's own package, so the server and the library are built here.
        if let Some(cargo) = std::env::var_os("CARGO") {
            let profile = (!cfg!(debug_assertions)).then_some("--release");
            let built = Command::new(cargo)
                .args(["build", "--workspace", "--quiet"])
                .args(profile)
                .current_dir(repository())
                .status()?;
            ensure!(built.success(), "the workspace does not build");
        }
        let server = Server::start(Transport::Tls)
            .context("the tests need an OpenCL driver, which `make test` installs")?;
        let world = Self { server, local: Server::start(Transport::Unix)?, folder: tempfile::tempdir()? };
        compile_scenarios(&world.scenarios())?;
        Ok(world)
    }

    /// The program that runs a scenario by its name.
    fn scenarios(&self) -> PathBuf {
        self.folder.path().join("scenarios")
    }

    /// Compiles a program of `tests/bench`, such as `traffic`.
    fn bench_program(&self, name: &str) -> Result<PathBuf> {
        let program = tempfile::tempdir_in(self.folder.path())?.keep().join(name);
        compile(&[repository().join(format!("tests/bench/{name}.c"))], &program).map(|()| program)
    }

    /// A command that runs a scenario as a client of these servers.
    fn remote(&self, urls: &str, scenario: &str) -> Command {
        let mut command = telecl_tests::client(urls, self.scenarios());
        command.arg(scenario);
        command
    }

    /// Runs a scenario on the driver and through each server, and then again through the first, with what it has left
    /// in the client's cache. All must succeed and print the same.
    fn compare(&self, servers: &[&Server], scenario: &str) -> Result<()> {
        let in_new_folder = |command: &mut Command| {
            let folder = tempfile::tempdir()?;
            run(command.current_dir(&folder))?.success()
        };
        let local = in_new_folder(direct(self.scenarios()).arg(scenario)).context("on the driver")?;
        let cache = tempfile::tempdir()?;
        servers.iter().chain(servers.first()).enumerate().try_for_each(|(earlier_runs, server)| {
            let mut command = self.remote(&server.url, scenario);
            let compared = in_new_folder(command.env("TELECL_CACHE_DIR", cache.path())).and_then(|remote| {
                ensure!(remote.stderr.is_empty(), "TeleCL wrote to stderr: {}", remote.stderr);
                same_lines(&local, &remote)
            });
            compared
                .with_context(|| format!("in run {} through TeleCL, at {}", earlier_runs + 1, server.address))
        })
    }
}

fn same_lines(local: &Output, remote: &Output) -> Result<()> {
    let pairs = local.stdout.lines().zip(remote.stdout.lines()).enumerate().filter(|(_, (a, b))| a != b);
    let differences: String =
        pairs.map(|(index, (a, b))| format!("line {}:\n  driver: {a}\n  TeleCL: {b}\n", index + 1)).collect();
    ensure!(differences.is_empty(), "{differences}");
    ensure!(
        local.stdout == remote.stdout,
        "the driver printed:\n{}TeleCL printed:\n{}",
        local.stdout,
        remote.stdout
    );
    Ok(())
}

fn telecld() -> Command {
    direct(built("telecld"))
}

fn signal(pid: u32, signal: Signal) -> Result<()> {
    Ok(kill_process(Pid::from_raw(pid as i32).context("no process has id 0")?, signal)?)
}

/// Waits until a process has ended, whether or not its parent has collected it.
fn await_end(pid: u32) -> Result<()> {
    let started = Instant::now();
    while std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z ")) {
        ensure!(started.elapsed() < Duration::from_secs(30), "process {pid} is still running");
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// A folder for `OCL_ICD_VENDORS` with the tests' drivers and TeleCL's own library.
fn vendors_with_telecl() -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    let usual = std::env::var_os("OCL_ICD_VENDORS")
        .map_or_else(|| Path::new("/etc/OpenCL/vendors").into(), PathBuf::from);
    for entry in std::fs::read_dir(usual)? {
        let entry = entry?;
        std::fs::copy(entry.path(), folder.path().join(entry.file_name()))?;
    }
    std::fs::write(folder.path().join("telecl.icd"), built("libtelecl.so").as_os_str().as_encoded_bytes())?;
    Ok(folder)
}

/// Whether this machine lacks what a test needs: a namespace, which a container may forbid, or a CPU device.
fn needs_what_is_missing(test: &str) -> bool {
    let works = |command: &mut Command| run(command).is_ok_and(|output| output.succeeded());
    (test.contains("namespace") && !works(direct("unshare").args(["-rnm", "true"])))
        || (test.contains("field::")
            && test.contains("namespace")
            && !works(direct("unshare").args(["-rmpfC", "--mount-proc", "true"])))
        || (test.contains("on_a_cpu")
            && !works(direct("sh").args(["-c", "clinfo --raw | grep -q 'DEVICE_TYPE .*CPU'"])))
}

/// Starts a client that holds a session until it is resumed.
fn holding(world: &World, url: &str) -> Result<telecl_tests::Dialogue> {
    let mut client = telecl_tests::Dialogue::start(&mut world.remote(url, "hold_a_session"))?;
    client.expect("connected").map(|()| client)
}

fn says(output: &Output, cause: &str) -> Result<()> {
    ensure!(output.stderr.contains(cause), "expected `{cause}`: {}", output.stderr);
    Ok(())
}

fn main() -> Result<ExitCode> {
    let (arguments, world) = (Arguments::from_args(), Arc::new(World::new()?));
    let mut trials = Vec::new();
    let foreign = telecl_tests::foreign_client()
        .map(|_| run(&mut world.remote(&world.server.url, "--list"))?.success());
    let foreign = foreign.transpose()?.map(|listed| listed.stdout);
    for line in run(direct(world.scenarios()).arg("--list"))?.success()?.stdout.lines() {
        let (name, possible) = line.split_once(' ').context("a malformed list of scenarios")?;
        let (world, scenario) = (world.clone(), name.to_owned());
        let compare = move || {
            world
                .compare(&[&world.server, &world.local], &scenario)
                .map_err(|error| format!("{error:#}").into())
        };
        let is_ignored =
            possible == "0" || foreign.as_ref().is_some_and(|list| list.lines().all(|it| it != line));
        trials.push(Trial::test(format!("scenario::{name}"), compare).with_ignored_flag(is_ignored));
    }
    let modules = [
        admission::TESTS,
        bench::TESTS,
        blocking::TESTS,
        clients::TESTS,
        command_buffers::TESTS,
        commands::TESTS,
        compatibility::TESTS,
        dashboard::TESTS,
        discovery::TESTS,
        drivers::TESTS,
        emulation::TESTS,
        extensions::TESTS,
        failover::TESTS,
        faults::TESTS,
        field::TESTS,
        gpu::TESTS,
        guest::TESTS,
        headers::TESTS,
        identities::TESTS,
        jobs::TESTS,
        last_output::TESTS,
        lifecycle::TESTS,
        limits::TESTS,
        merge::TESTS,
        monitoring::TESTS,
        moves::TESTS,
        parking::TESTS,
        peers::TESTS,
        placement::TESTS,
        predictions::TESTS,
        programs::TESTS,
        protocol::TESTS,
        quotas::TESTS,
        random::TESTS,
        real_programs::TESTS,
        reload::TESTS,
        resumption::TESTS,
        room::TESTS,
        round_trips::TESTS,
        sandbox::TESTS,
        scaling::TESTS,
        setup::TESTS,
        shares::TESTS,
        speed::TESTS,
        traffic::TESTS,
        stats::TESTS,
        with_release::TESTS,
    ];
    for &(name, test) in modules.into_iter().flatten() {
        let world = world.clone();
        let test = move || test(&world).map_err(|error| format!("{error:#}").into());
        let reasons_to_ignore = [
            clients::is_left_out,
            faults::is_forbidden,
            programs::is_left_out,
            real_programs::is_left_out,
            with_release::is_left_out,
            needs_what_is_missing,
        ];
        let is_ignored = reasons_to_ignore.iter().any(|applies| applies(name));
        trials.push(Trial::test(name.trim_start_matches("suite::"), test).with_ignored_flag(is_ignored));
    }
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}
