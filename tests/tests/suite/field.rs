//! The conditions that servers meet on real hosts, such as full disks and folders that are removed.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::fs::{Mode, OFlags, mkdirat, open, openat};
use telecl_tests::{Dialogue, Server, Transport, built, compile, direct, eventually, repository, run};

use crate::{World, holding, says, telecld, tests};

tests! {
    proc_stays_readable_on_a_cpu_while_its_entries_are_reclaimed_in_a_namespace
    a_worker_that_lacks_its_device_is_replaced_or_named
    a_cache_folder_may_be_removed_while_a_spare_waits
    a_cache_folder_may_be_removed_during_a_session
    a_deep_tree_in_a_scratch_folder_is_removed
    a_full_disk_is_named_in_a_namespace
    uploads_leave_a_small_disk_to_the_compiler_in_a_namespace
    a_memory_quota_is_named_once
    a_limit_is_named_once
    a_group_oom_kill_is_named_at_start_in_a_namespace
    a_quota_for_another_spelling_is_named
}

/// A command that runs a script in these new namespaces, and then runs `telecld` there.
fn after_script(namespaces: &[&str], script: &str) -> Command {
    let mut command = direct("unshare");
    command
        .args(namespaces)
        .args(["sh", "-ec", &format!("{script}\nexec \"$@\""), "sh"])
        .arg(built("telecld"));
    command
}

/// A remount makes the kernel drop the unused directory entries of that one file system, as memory pressure would.
fn proc_stays_readable_on_a_cpu_while_its_entries_are_reclaimed_in_a_namespace(world: &World) -> Result<()> {
    let script = "mount -o remount /proc; while mount -o remount /proc; do sleep 0.05; done &";
    let command = after_script(&["-rmpf", "--mount-proc", "--kill-child"], script);
    let server = Server::start_with(Transport::Tls, None, command)?;
    let files =
        ["cpuinfo", "meminfo", "driver", "sys/vm/overcommit_memory", "self/maps", "self/task", "uptime"];
    let calls = files.map(|file| format!("2 /proc/{file} 0")).join(";");
    let output = run(world.remote(&server.url, "call_the_system_from_a_kernel").env("SYSTEM_CALL", calls))?
        .success()?;
    let opened: Vec<_> = output.stdout.lines().map(|result| !result.starts_with('-')).collect();
    assert_eq!(opened, files.map(|file| file != "uptime"));
    Ok(())
}

fn a_deep_tree_in_a_scratch_folder_is_removed(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let mut client = holding(world, &server.url)?;
    let environment = fs::read_to_string(format!("/proc/{}/environ", server.workers()[0]))?;
    let cache = environment.split('\0').find_map(|entry| entry.strip_prefix("HOME=")).map(Path::new);
    let scratch = cache.and_then(Path::parent).expect("a worker has a home");
    let mut folder = open(scratch, OFlags::DIRECTORY, Mode::empty())?;
    for _ in 0..19_000 {
        mkdirat(&folder, "d", Mode::RWXU)?;
        folder = openat(&folder, "d", OFlags::DIRECTORY, Mode::empty())?;
    }
    drop(folder);
    client.resume()?;
    client.finish()?.success()?;
    eventually("the folder was removed", || Ok(!scratch.exists()))?;
    holding(world, &server.url).map(drop)
}

fn a_worker_that_lacks_its_device_is_replaced_or_named(world: &World) -> Result<()> {
    let library = world.folder.path().join("misnamed.so");
    compile(&[repository().join("tests/drivers/misnamed.c")], &library)?;
    let mut command = telecld();
    command.env("LD_PRELOAD", library);
    let server = Server::launch("127.0.0.1:0", Transport::Tls, None, command, "quota.devices = ['#1']")?;
    let cache = server.state().join("cache/invite-guest");
    fs::create_dir(&cache)?;
    fs::write(cache.join("misname"), "")?;
    says(&run(&mut world.remote(&server.url, "hold_a_session"))?, "has found none of the server's devices")?;
    eventually("three spare workers were tried", || {
        Ok(server.log().matches("a worker lacks #1").count() == 4)
    })?;
    fs::remove_file(cache.join("misname"))?;
    holding(world, &server.url).map(drop)
}

/// A client in a new folder, where it may write its headers.
fn start(world: &World, url: &str, program: &str, parameter: &str) -> Result<Dialogue> {
    let folder = tempfile::tempdir_in(world.folder.path())?.keep();
    Dialogue::start(world.remote(url, program).arg(parameter).current_dir(folder))
}

fn remove(path: &Path) -> Result<()> {
    // A spare worker that is starting may add to it meanwhile.
    eventually("it was removed", || Ok(run(direct("rm").arg("-rf").arg(path))?.succeeded()))
}

fn a_cache_folder_may_be_removed_while_a_spare_waits(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let (state, cache) = (server.state(), server.state().join("cache/invite-guest"));
    run(&mut world.remote(&server.url, "hold_a_session"))?.success()?;
    for removed in [cache.clone(), cache.join("includes"), state.join("cache")] {
        await_one_spare(&server)?;
        remove(&removed)?;
        let mut client = start(world, &server.url, "try_to_build", "1")?;
        client.resume()?;
        assert_eq!(client.finish()?.success()?.stdout, "connected\nbuilt\n");
    }
    await_one_spare(&server)?;
    eventually(
        "only the spare had a scratch folder",
        || Ok(fs::read_dir(state.join("scratch"))?.count() == 1),
    )
}

/// Waits until the server's only worker is one that has had no session, and has entered the cache.
fn await_one_spare(server: &Server) -> Result<()> {
    eventually("a spare worker was waiting", || {
        let is_child = |pid: &u32| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            status.contains(&format!("PPid:\t{}\n", server.pid()))
        };
        let all =
            fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let workers: Vec<u32> = all.filter(is_child).collect();
        let has_entered = |pid| {
            fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|folder| folder.starts_with(server.state()))
        };
        Ok(matches!(workers[..], [only] if !server.workers().contains(&only) && has_entered(only)))
    })
}

fn a_cache_folder_may_be_removed_during_a_session(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let mut client = start(world, &server.url, "build_and_launch_between_pauses", "0")?;
    for pause in ["built", "launched"] {
        client.expect(pause)?;
        remove(&server.state().join("cache/invite-guest"))?;
        client.resume()?;
    }
    client.finish()?.success().map(drop)
}

fn uploads_leave_a_small_disk_to_the_compiler_in_a_namespace(world: &World) -> Result<()> {
    let state = tempfile::tempdir()?;
    let mut command =
        after_script(&["-rm"], "mkdir -p \"$CACHE\"; mount -t tmpfs -o size=16m none \"$CACHE\"");
    command.env("CACHE", state.path().join("cache"));
    let server = Server::start_with(Transport::Tls, Some(state.path()), command)?;
    // It uploads 64 MiB, and only then builds a kernel.
    run(server.client(world.bench_program("traffic")?).arg("scene").env("TELECL_LINK", "slow"))?
        .success()
        .map(drop)
}

fn a_full_disk_is_named_in_a_namespace(world: &World) -> Result<()> {
    let state = tempfile::tempdir()?;
    let mut command =
        after_script(&["-rm"], "mkdir -p \"$CACHE\"; mount -t tmpfs -o size=8m none \"$CACHE\"");
    command.env("CACHE", state.path().join("cache"));
    let server = Server::start_with(Transport::Tls, Some(state.path()), command)?;
    let ballast = format!("/proc/{}/root{}/cache/ballast", server.pid(), state.path().display());
    for (header_kib, is_filled) in [("9000", false), ("1", true), ("0", true)] {
        let mut client = start(world, &server.url, "try_to_build", header_kib)?;
        client.expect("connected")?;
        assert!(fs::write(&ballast, vec![1; usize::from(is_filled) << 24]).is_err() == is_filled);
        client.resume()?;
        let output = client.finish()?.success()?;
        // Some drivers build without their cache.
        if header_kib != "0" || output.stdout != "built\n" {
            assert_eq!(
                (output.stdout.as_str(), output.stderr.lines().count()),
                ("failed\n", 1),
                "{}",
                output.stderr
            );
            says(&output, "disk for compiler caches is full")?;
        }
        fs::remove_file(&ballast)?;
    }
    Ok(())
}

fn a_memory_quota_is_named_once(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "quota.memory = '64MiB'")?;
    let line_of = |program, parameter| {
        let stderr = run(world.remote(&server.url, program).arg(parameter))?.success()?.stderr;
        ensure!(stderr.lines().count() == 1, "expected one line: {stderr}");
        Ok(stderr)
    };
    let line = line_of("probe_for_free_memory", "0")?;
    ensure!(line.contains("the memory quota of 64.0 MiB: this session holds 40.0 MiB\n"), "{line}");
    let line = line_of("try_to_allocate", "65")?;
    ensure!(line.contains("the memory quota"), "{line}");
    let mut other = start(world, &server.url, "take_most_of_a_quota", "1")?;
    other.expect("holding")?;
    let line = line_of("try_to_allocate", "30")?;
    ensure!(line.contains("other sessions have the rest"), "{line}");
    Ok(())
}

fn a_limit_is_named_once(world: &World) -> Result<()> {
    let output = run(&mut world.remote(&world.server.url, "make_too_many_events"))?.success()?;
    assert_eq!(
        output.stderr.matches("a session may have at most 1048576 events").count(),
        1,
        "{}",
        output.stderr
    );
    Ok(())
}

fn a_group_oom_kill_is_named_at_start_in_a_namespace(_: &World) -> Result<()> {
    let has_version_2 = fs::read_to_string("/proc/self/cgroup")?.contains("0::");
    for value in [0, 1] {
        let script =
            format!("mount -t tmpfs none /sys/fs/cgroup; echo {value} >/sys/fs/cgroup/memory.oom.group");
        let server = Server::start_with(Transport::Tls, None, after_script(&["-rmC"], &script))?;
        assert_eq!(
            server.log().contains("singleProcessOOMKill"),
            value == 1 && has_version_2,
            "{}",
            server.log()
        );
    }
    Ok(())
}

fn a_quota_for_another_spelling_is_named(world: &World) -> Result<()> {
    let names = ["invite-alice", "BOBBY", "uid-1000", "anonymous", "guest"];
    let server = Server::configured(
        Transport::Tls,
        &names.map(|name| format!("identities.{name}.sessions = 9\n")).concat(),
    )?;
    for name in ["alice", "bobby", "bobby", "guest"] {
        holding(world, &server.invite(name, &[])?)?;
    }
    let log = server.log();
    for warning in [
        "[identities.invite-alice] names nobody who was invited here: did you mean alice?",
        "[identities.uid-1000] names nobody who was invited here: for a user on a Unix socket, write [users.1000]",
        "[identities.anonymous] names nobody",
        "[identities.invite-alice] does not apply to alice",
        "[identities.BOBBY] does not apply to bobby: for that, write [identities.bobby]",
    ] {
        ensure!(log.matches(warning).count() == 1, "expected `{warning}` once: {log}");
    }
    ensure!(!log.contains("[identities.guest]"), "{log}");
    Ok(())
}
