//! The round trips that a start and a second run do not take, and what happens when the client's cache is wrong.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use telecl_proto::route::CLIENT_ROOT;
use telecl_tests::{Dialogue, Output, Server, Transport, direct, run};
use tempfile::TempDir;

use crate::drivers::dressed_up;
use crate::round_trips::{ROUND_TRIPS, figure};
use crate::{World, says, signal, telecld, tests};

tests! {
    a_second_run_waits_only_for_its_result
    its_commands_leave_before_the_worker_has_answered_its_call
    programs_from_binaries_are_predicted_too
    a_poll_does_not_spend_its_time_on_a_predicted_build
    telecl_sync_predicts_nothing
    a_changed_header_is_built_anew
    a_damaged_copy_of_a_header_on_the_server_is_replaced
    a_wrong_prediction_fails_late_and_is_dropped
    other_queues_run_while_a_launch_waits_for_its_build_on_a_cpu
    predictions_hold_for_one_authority_and_identity_at_any_address
    another_driver_shares_no_predictions_on_a_cpu
    a_damaged_or_unusable_cache_costs_only_round_trips
    many_processes_share_one_private_cache
    sources_and_headers_are_compressed_unless_the_link_is_fast
}

/// Listing the devices and starting a session over TLS take three each, of which one is TCP's handshake.
const CONNECTING: u64 = 6;

/// A user's cache folder and current folder.
struct User<'a> {
    world: &'a World,
    home: TempDir,
}

impl<'a> User<'a> {
    fn new(world: &'a World) -> Result<Self> {
        Ok(Self { world, home: tempfile::tempdir()? })
    }

    fn cache(&self) -> PathBuf {
        self.home.path().join("cache/telecl/predictions-v1")
    }

    fn command(&self, url: &str, program: &str) -> Command {
        let mut command = self.world.remote(url, program);
        self.prepare(&mut command);
        command
    }

    fn prepare(&self, command: &mut Command) {
        command.env_remove("TELECL_CACHE_DIR").env("XDG_CACHE_HOME", self.home.path().join("cache"));
        command.env("TELECL_STATS", "1").current_dir(&self.home);
    }

    fn run(&self, url: &str, program: &str) -> Result<Output> {
        run(&mut self.command(url, program))?.success()
    }

    /// How many round trips it takes to make a context, and to build and launch two programs.
    fn short_start(&self, url: &str) -> Result<u64> {
        waits_to_start(&run(self.command(url, "start_from_sources").arg("2"))?.success()?)
    }

    fn write_header(&self, text: &str) -> Result<()> {
        Ok(fs::write(self.home.path().join("kernel.h"), text)?)
    }

    /// The last line that `run_the_kernel_in_a_header` prints, and how many round trips its build takes.
    fn run_header(&self, url: &str) -> Result<(String, u64)> {
        let output = self.run(url, "run_the_kernel_in_a_header")?;
        let last = output.stdout.lines().last().unwrap_or_default().to_owned();
        Ok((last, figure(&output.stderr, "clBuildProgram", ROUND_TRIPS)?))
    }
}

/// What `User::short_start` gives with nothing predicted.
const COLD: u64 = 5;

/// The round trips of a run, apart from connecting and the wait for its result.
fn waits_to_start(Output { stderr, .. }: &Output) -> Result<u64> {
    let of = |call| figure(stderr, call, ROUND_TRIPS);
    Ok(of("total")? - of("(connecting)")? - of("clWaitForEvents")?)
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// The server's copy of `kernel.h`.
fn staged_header(server: &Server) -> Result<PathBuf> {
    let is_staged = |path: &PathBuf| {
        path.iter().any(|folder| folder == CLIENT_ROOT)
            && fs::read_to_string(path).is_ok_and(|text| text.contains(STORES_1))
    };
    files_under(server.state()).into_iter().find(is_staged).context("no staged header")
}

/// The file that `tests/drivers/fickle.c` compiles in place of `kernel.h`, so that a build differs from what the client
/// has seen.
fn replacement_for_header(server: &Server) -> Result<PathBuf> {
    let staged = staged_header(server)?;
    let stages = staged.ancestors().find(|folder| folder.ends_with("includes")).context("no stages")?;
    std::os::unix::fs::symlink(staged.strip_prefix(stages)?, stages.join("replaced"))?;
    Ok(stages.join("replacement"))
}

const STORES_1: &str = "kernel void k(global uint *v) { *v = 1; }";

fn a_second_run_waits_only_for_its_result(world: &World) -> Result<()> {
    let user = User::new(world)?;
    assert_eq!(waits_to_start(&user.run(&world.server.url, "start_from_sources")?)?, 1 + 20 + 20);
    let again = user.run(&world.server.url, "start_from_sources")?;
    assert_eq!(waits_to_start(&again)?, 0);
    assert_eq!(figure(&again.stderr, "(connecting)", ROUND_TRIPS)?, CONNECTING);
    ensure!(figure(&again.stderr, "total", ROUND_TRIPS)? <= CONNECTING + 1);
    Ok(())
}

/// What a [`Strict`] relay has seen. Its connections are a listing, the command stream and the call that opens the
/// session, in that order.
#[derive(Default)]
struct Seen {
    connections: usize,
    has_greeted_worker: bool,
    has_heard_worker: bool,
    /// The client has answered the worker's half of the TLS handshake.
    has_answered_worker: bool,
    is_released: bool,
}

/// A relay that stops a client which takes a round trip too many. The front's answers to a client that opens a session
/// wait until that has greeted the worker, and all that the worker sends after its handshake waits to be released.
#[derive(Default)]
struct Strict {
    seen: Mutex<Seen>,
    changed: Condvar,
}

impl Strict {
    const COMMANDS: usize = 2;
    const OPENING: usize = 3;

    fn start(server: &Server) -> Result<(Arc<Self>, String)> {
        let (listener, address) = (TcpListener::bind("127.0.0.1:0")?, server.address.clone());
        let url = server.url.replace(&address, &listener.local_addr()?.to_string());
        let relay = Arc::<Self>::default();
        let shared = relay.clone();
        std::thread::spawn(move || listener.incoming().try_for_each(|near| shared.join(near?, &address)));
        Ok((relay, url))
    }

    fn note<T>(&self, change: impl FnOnce(&mut Seen) -> T) -> T {
        let result = change(&mut self.seen.lock().expect("no thread panics with it"));
        self.changed.notify_all();
        result
    }

    fn join(self: &Arc<Self>, near: TcpStream, address: &str) -> std::io::Result<()> {
        let (far, up, down) = (TcpStream::connect(address)?, self.clone(), self.clone());
        let number = self.note(|seen| {
            seen.connections += 1;
            seen.connections
        });
        pass(near.try_clone()?, far.try_clone()?, move || {
            up.note(|seen| {
                seen.has_greeted_worker |= number == Self::COMMANDS;
                seen.has_answered_worker |= number == Self::COMMANDS && seen.has_heard_worker;
            })
        });
        pass(far, near, move || {
            let must_wait = |seen: &mut Seen| match number {
                Self::COMMANDS => seen.has_answered_worker && !seen.is_released,
                Self::OPENING => !seen.has_greeted_worker,
                _ => false,
            };
            drop(down.changed.wait_while(down.seen.lock().expect("no thread panics with it"), must_wait));
            down.note(|seen| seen.has_heard_worker |= number == Self::COMMANDS);
        });
        Ok(())
    }
}

/// Copies one direction of a connection, and calls `admit` before it passes anything on.
fn pass(mut from: TcpStream, mut to: TcpStream, admit: impl Fn() + Send + 'static) {
    std::thread::spawn(move || {
        let mut bytes = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut bytes) {
            admit();
            if to.write_all(&bytes[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}

/// This shows the count without relying on the library's own: two calls to the front, and then only the result.
fn its_commands_leave_before_the_worker_has_answered_its_call(world: &World) -> Result<()> {
    let (user, (relay, url)) = (User::new(world)?, Strict::start(&world.server)?);
    user.run(&world.server.url, "start_from_sources")?;
    let mut client = Dialogue::start(&mut user.command(&url, "start_from_sources"))?;
    client.expect("enqueued")?;
    // A client that had waited for the worker would have given that connection up, and made another.
    assert_eq!(relay.note(|seen| (seen.connections, std::mem::replace(&mut seen.is_released, true)).0), 3);
    client.finish()?.success().map(drop)
}

fn programs_from_binaries_are_predicted_too(world: &World) -> Result<()> {
    let user = User::new(world)?;
    let start = || run(user.command(&world.server.url, "start_from_binaries").arg("3"))?.success();
    assert_eq!(figure(&start()?.stderr, "clCreateProgramWithBinary", ROUND_TRIPS)?, 3);
    assert_eq!(waits_to_start(&start()?)?, 0);

    // Other bytes under the same name are another program, which the driver refuses in the call itself.
    fs::write(user.home.path().join("1.bin"), "not a binary")?;
    says(
        &run(&mut user.command(&world.server.url, "start_from_binaries"))?,
        "clCreateProgramWithBinary is -42",
    )
}

fn a_poll_does_not_spend_its_time_on_a_predicted_build(world: &World) -> Result<()> {
    let (user, server) = (User::new(world)?, Server::start(Transport::Tls)?);
    user.run(&server.url, "poll_the_first_launch")?;
    let mut program = Dialogue::start(&mut user.command(&server.url, "poll_the_first_launch"))?;
    program.expect("connected")?;
    let worker = *server.workers().last().context("no worker")?;
    signal(worker, Signal::STOP)?;
    let launched = program.resume().and_then(|()| program.expect("launched"));
    // This only gives a poll that does not wait the time to return.
    let waited = launched.and_then(|()| program.expect_silence(std::time::Duration::from_millis(300)));
    signal(worker, Signal::CONT)?;
    waited.and_then(|()| program.finish()?.success()).map(drop)
}

fn telecl_sync_predicts_nothing(world: &World) -> Result<()> {
    let user = User::new(world)?;
    let check = || {
        let mut command = user.command(&world.server.url, "start_from_sources");
        let stats = run(command.arg("2").env("TELECL_SYNC", "1"))?.success()?.stderr;
        assert_eq!(figure(&stats, "clCreateContext", ROUND_TRIPS)?, 1);
        assert_eq!(figure(&stats, "clBuildProgram", ROUND_TRIPS)?, 2);
        anyhow::Ok(())
    };
    check()?;
    assert_eq!(user.short_start(&world.server.url)?, COLD);
    check()
}

fn a_damaged_copy_of_a_header_on_the_server_is_replaced(world: &World) -> Result<()> {
    let (user, server) = (User::new(world)?, Server::start(Transport::Tls)?);
    user.write_header(STORES_1)?;
    user.run_header(&server.url)?;
    let staged = staged_header(&server)?;
    let text = fs::read_to_string(&staged)?;
    let damages: [&dyn Fn() -> std::io::Result<()>; 4] = [
        &|| fs::write(&staged, text.replace("= 1", "= 2")),
        &|| fs::write(&staged, ""),
        &|| fs::remove_file(&staged),
        &|| fs::remove_file(&staged).and_then(|()| fs::create_dir(&staged)),
    ];
    for damage in damages {
        damage()?;
        assert_eq!(user.run_header(&server.url)?, ("result 1".into(), 0));
        assert_eq!(fs::read_to_string(&staged)?, text);
    }
    Ok(())
}

fn a_changed_header_is_built_anew(world: &World) -> Result<()> {
    let (user, url) = (User::new(world)?, &world.server.url);
    for (header, result, round_trips) in [
        (STORES_1, "result 1", 1),
        (STORES_1, "result 1", 0),
        ("kernel void k(global uint *v) { *v = 2; }", "result 2", 1),
        ("#error", "not built: -11", 1),
        ("#error", "not built: -11", 1),
        (STORES_1, "result 1", 0),
    ] {
        user.write_header(header)?;
        assert_eq!(user.run_header(url)?, (result.into(), round_trips), "{header}");
    }
    Ok(())
}

fn a_wrong_prediction_fails_late_and_is_dropped(world: &World) -> Result<()> {
    let (user, server) = (User::new(world)?, dressed_up(world, "fickle", "")?);
    user.write_header(STORES_1)?;
    user.run_header(&server.url)?;
    let replacement = replacement_for_header(&server)?;
    for (header, late, next) in [
        ("#error", "failed: -11", "not built: -11"),
        ("kernel void k(global uint *v, uint n) { *v = n; }", "failed: -45", "failed: -52"),
        (&format!("{STORES_1} kernel void more(global uint *v) {{}}"), "failed: -45", "result 1"),
    ] {
        fs::remove_dir_all(user.cache())?;
        fs::write(&replacement, STORES_1)?;
        assert_eq!(user.run_header(&server.url)?, ("result 1".into(), 1));
        fs::write(&replacement, header)?;
        // NVIDIA's cache would not notice that the header has changed.
        let is_compiled = |path: &PathBuf| path.iter().any(|folder| folder == "cuda");
        files_under(server.state()).into_iter().filter(is_compiled).try_for_each(fs::remove_file)?;

        let output = user.run(&server.url, "run_the_kernel_in_a_header")?;
        assert_eq!(output.stdout, format!("the other queue has run\n{late}\n"), "{header}");
        says(&output, "a program that the driver took before has now failed or changed")?;
        assert_eq!(user.run_header(&server.url)?, (next.into(), 1), "{header}");
    }
    Ok(())
}

fn other_queues_run_while_a_launch_waits_for_its_build_on_a_cpu(world: &World) -> Result<()> {
    let (user, server) = (User::new(world)?, dressed_up(world, "fickle", "")?);
    user.write_header(STORES_1)?;
    user.run_header(&server.url)?;
    let replacement = replacement_for_header(&server)?;
    // The launch that fails is already on the worker, and a late failure drops the context's entry too.
    for (header, last_line, entries) in [(STORES_1, "result 1", 2), ("#error", "failed: -11", 0)] {
        // The compiler waits for this pipe until the test writes to it.
        run(direct("mkfifo").arg(&replacement))?.success()?;
        let mut client = Dialogue::start(&mut user.command(&server.url, "run_the_kernel_in_a_header"))?;
        client.expect("the other queue has run")?;
        let mut pipe = fs::File::options().write(true).open(&replacement)?;
        fs::remove_file(&replacement)?;
        pipe.write_all(header.as_bytes())?;
        drop(pipe);
        assert_eq!(client.finish()?.success()?.stdout.trim_end(), last_line);
        assert_eq!(files_under(&user.cache()).len(), entries);
    }
    Ok(())
}

fn predictions_hold_for_one_authority_and_identity_at_any_address(world: &World) -> Result<()> {
    let (user, first) = (User::new(world)?, Server::start(Transport::Tls)?);
    assert_eq!(user.short_start(&first.url)?, COLD);
    assert_eq!(user.short_start(&first.invite("another", &[])?)?, COLD);
    assert_eq!(user.short_start(&world.server.url)?, COLD);
    assert_eq!(user.short_start(&telecl_tests::Relay::to(&first)?.url)?, 0);
    // This is a new invite for the same name.
    assert_eq!(user.short_start(&first.invite("guest", &[])?)?, 0);
    Ok(())
}

fn another_driver_shares_no_predictions_on_a_cpu(world: &World) -> Result<()> {
    let (user, state) = (User::new(world)?, tempfile::tempdir()?);
    // Each of these makes PoCL's device another.
    for (variable, value, round_trips) in [
        ("POCL_MAX_WORK_GROUP_SIZE", "64", COLD),
        ("POCL_MAX_WORK_GROUP_SIZE", "128", COLD),
        ("POCL_DEVICES", "basic", COLD),
        ("POCL_MAX_WORK_GROUP_SIZE", "64", 0),
    ] {
        let mut command = telecld();
        command.env(variable, value);
        let server = Server::start_with(Transport::Tls, Some(&state.path().join("state")), command)?;
        assert_eq!(user.short_start(&server.url)?, round_trips, "{variable}={value}");
    }
    Ok(())
}

fn a_damaged_or_unusable_cache_costs_only_round_trips(world: &World) -> Result<()> {
    let (user, url) = (User::new(world)?, &world.server.url);
    user.short_start(url)?;
    type Damage = fn(&Path, Vec<u8>) -> std::io::Result<()>;
    let damages: [Damage; 5] = [
        |path, _| fs::write(path, ""),
        |path, bytes| fs::write(path, &bytes[..bytes.len() - 1]),
        |path, mut bytes| {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
            fs::write(path, bytes)
        },
        |path, _| fs::set_permissions(path, fs::Permissions::from_mode(0o666)),
        |path, _| fs::remove_file(path),
    ];
    for (number, damage) in damages.iter().enumerate() {
        files_under(&user.cache()).iter().try_for_each(|path| damage(path, fs::read(path)?))?;
        assert_eq!([user.short_start(url)?, user.short_start(url)?], [COLD, 0], "damage {number}");
    }

    // Nothing can be written where a file is in the way, or beyond the process's limit.
    fs::remove_dir_all(user.cache())?;
    fs::write(user.cache(), "")?;
    assert_eq!([user.short_start(url)?, user.short_start(url)?], [COLD, COLD]);
    fs::remove_file(user.cache())?;
    let mut limited = telecl_tests::client(url, "prlimit");
    user.prepare(limited.arg("--fsize=100").arg(world.scenarios()).args(["start_from_sources", "2"]));
    run(limited.env_remove("TELECL_STATS"))?.success()?;
    assert_eq!(user.short_start(url)?, COLD - 1, "only the context's entry is small enough");
    Ok(())
}

fn many_processes_share_one_private_cache(world: &World) -> Result<()> {
    let (user, url) = (User::new(world)?, &world.server.url);
    let start = |_| Dialogue::start(user.command(url, "start_from_sources").arg("2"));
    for client in (0..6).map(start).collect::<Result<Vec<_>>>()? {
        client.finish()?.success()?;
    }
    // One process may have replaced an entry to which another had just added its launch.
    user.short_start(url)?;
    assert_eq!(user.short_start(url)?, 0);

    let (files, mode) =
        (files_under(&user.cache()), |path: &Path| anyhow::Ok(path.metadata()?.permissions().mode() & 0o777));
    assert_eq!(files.len(), 3);
    for file in files {
        assert_eq!(mode(&file)?, 0o600);
        for folder in file.ancestors().skip(1).take_while(|folder| folder.starts_with(user.cache())) {
            assert_eq!(mode(folder)?, 0o700);
        }
    }
    Ok(())
}

fn sources_and_headers_are_compressed_unless_the_link_is_fast(world: &World) -> Result<()> {
    let user = User::new(world)?;
    // The first build waits for its answer, and the others are predicted.
    for (link, bytes) in [("auto", 0..100_000), ("auto", 0..100_000), ("fast", 2_000_000..2_100_000)] {
        let relay = telecl_tests::Relay::to(&world.server)?;
        run(user.command(&relay.url, "build_from_long_texts").env("TELECL_LINK", link))?.success()?;
        ensure!(bytes.contains(&relay.carried()), "{} bytes on a link that is {link}", relay.carried());
    }
    Ok(())
}
