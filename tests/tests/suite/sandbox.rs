//! What a client's code cannot do on the server. Each attempt is aimed at the test's own server and files.

use std::fs;

use anyhow::{Context, Result, ensure};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{BuildProgram, CreateProgram, Id, create_program};
use telecl_tests::{Dialogue, Server, Transport, compile, eventually, repository, run};

use crate::protocol::Bare;
use crate::{World, holding, telecld, tests};

tests! {
    a_kernel_on_a_cpu_reaches_no_secret_socket_or_process
    the_operating_system_backs_a_memory_quota_on_a_cpu
    a_kernel_on_a_cpu_that_starts_too_many_processes_is_ended
    an_include_reads_no_file_of_the_servers
    every_thread_of_a_worker_is_confined_and_has_no_secret
    drivers_get_their_variables_and_the_others_are_named
    a_missing_mechanism_is_named_at_start
    new_memory_on_a_device_shows_no_earlier_bytes
}

/// Makes these system calls from a kernel, by their numbers on x86-64, and returns the result of the last one.
fn from_a_kernel(world: &World, url: &str, calls: &str) -> Result<i64> {
    let output =
        run(world.remote(url, "call_the_system_from_a_kernel").env("SYSTEM_CALL", calls))?.success()?;
    Ok(output.stdout.lines().last().context("no result")?.parse()?)
}

fn a_kernel_on_a_cpu_reaches_no_secret_socket_or_process(world: &World) -> Result<()> {
    for config in ["", "no_sandbox = true"] {
        let server = Server::configured(Transport::Tls, config)?;
        let _other = holding(world, &server.invite("other", &[])?)?;
        let (state, front, worker) = (server.state().display(), server.pid(), server.workers()[0]);
        let admin = fs::read_dir(server.state().join("admin"))?.next().context("no admin socket")??.path();
        fs::write(server.state().join("cache/invite-other/kept"), "")?;
        let attempts = [
            ("read the key", format!("2 {state}/authority.pem 0")),
            ("change its mode", format!("90 {state}/authority.pem 0600")),
            ("read another's cache", format!("2 {state}/cache/invite-other/kept 0")),
            ("write in another's cache", format!("2 {state}/cache/invite-other/new 65 0600")),
            ("read the operator's files", format!("2 {state}/../log 0")),
            ("read the front's surroundings", format!("2 /proc/{front}/environ 0")),
            ("read another worker's maps", format!("2 /proc/{worker}/maps 0")),
            ("make a TCP socket", "41 2 1 0".into()),
            ("make a datagram socket", "41 1 2 0".into()),
            ("reach the admin socket", format!("41 1 1 0;42 $ ^{} 110", admin.display())),
            ("signal the front", format!("62 {front} 0")),
            ("signal another worker", format!("234 {worker} {worker} 0")),
            ("read another worker's memory", format!("310 {worker} 0 0 0 0 0")),
            ("outlive the front", "157 1 0".into()),
        ];
        for (what, calls) in attempts {
            // Without the sandbox each works, which shows that the attempt is a real one.
            let result = from_a_kernel(world, &server.url, &calls)?;
            ensure!(
                (result < 0) == config.is_empty(),
                "with `{config}`, the attempt to {what} gave {result}"
            );
        }
        if config.is_empty() {
            // This is `ptrace(PTRACE_SEIZE)`.
            assert!(from_a_kernel(world, &server.url, &format!("101 0x4206 {worker} 0 0"))? < 0);
            assert!(
                from_a_kernel(world, &server.url, &format!("2 {state}/cache/invite-guest/own 65 0600"))? > 0
            );
        }
        assert_eq!(server.log().contains("the sandbox is turned off"), !config.is_empty());
    }
    Ok(())
}

fn the_operating_system_backs_a_memory_quota_on_a_cpu(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "quota.memory = '64MiB'")?;
    // Private memory is refused at once.
    assert_eq!(from_a_kernel(world, &server.url, "9 0 0x4000000000 3 0x4022 -1 0")?, -12);
    // A shared mapping cannot be refused, but the server notices it once it is resident.
    let mut command = world.remote(&server.url, "call_the_system_from_a_kernel");
    let client = Dialogue::start(command.arg("1").env("SYSTEM_CALL", "9 0 0x50000000 3 0x8021 -1 0"))?;
    eventually("the session was ended", || {
        Ok(server.log().contains("far more memory than the quota of 64"))
    })?;
    drop(client);
    Ok(())
}

/// TeleCL's own library never has a compiler look for a file of the server's, but another client may.
fn an_include_reads_no_file_of_the_servers(_: &World) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for (config, code) in [("", opencl_sys::CL_BUILD_PROGRAM_FAILURE), ("no_sandbox = true", 0)] {
        let server = Server::configured(Transport::Insecure, config)?;
        let secret = server.state().join("secret.h");
        fs::write(&secret, "kernel void k() {}")?;
        let built = runtime.block_on(async {
            let (mut bare, program) = (Bare::open(&server, None).await?, Some(Id::mint()));
            let origin = Some(create_program::Origin::Source(format!("#include {secret:?}").into()));
            let create = CreateProgram { id: program, context: bare.context, origin, ..Default::default() };
            bare.post(Body::CreateProgram(create), 0).await?;
            bare.call(Body::BuildProgram(BuildProgram { program, ..Default::default() })).await
        })?;
        assert_eq!(built, code, "with `{config}`");
    }
    Ok(())
}

fn every_thread_of_a_worker_is_confined_and_has_no_secret(world: &World) -> Result<()> {
    let mut command = telecld();
    command.env("CLOUD_TOKEN", "a secret of the operator's");
    let server = Server::start_with(Transport::Tls, None, command)?;
    let _client = holding(world, &server.url)?;
    let worker = server.workers()[0];
    for task in fs::read_dir(format!("/proc/{worker}/task"))? {
        let status = fs::read_to_string(task?.path().join("status"))?;
        let wanted = ["NoNewPrivs:\t1", "Seccomp:\t2", "CapEff:\t0000000000000000"];
        ensure!(wanted.iter().all(|line| status.contains(line)), "{status}");
    }
    let limits = fs::read_to_string(format!("/proc/{worker}/limits"))?;
    ensure!(
        limits.lines().any(|line| line.split_whitespace().eq("Max core file size 0 0 bytes".split(' '))),
        "{limits}"
    );
    let key = fs::read_to_string(server.state().join("authority.pem"))?;
    let secrets = [
        key.lines().nth(2).context("no key")?,
        &server.url[server.url.len() - 40..],
        "a secret of the operator's",
    ];
    let memory = writable_memory(worker)?;
    for secret in secrets {
        ensure!(
            !memory.windows(secret.len()).any(|window| window == secret.as_bytes()),
            "the worker has `{secret}`"
        );
        ensure!(!server.log().contains(secret), "the log has `{secret}`");
    }
    Ok(())
}

fn drivers_get_their_variables_and_the_others_are_named(world: &World) -> Result<()> {
    let of_drivers = ["ROC_X", "ZEX_X", "OverrideX", "OCLGRIND_X", "LP_X", "GALLIUM_X", "ASKED_FOR"];
    for has_debug_keys in [false, true] {
        let mut command = telecld();
        command.envs(of_drivers.map(|name| (name, "1"))).envs([("UNHEARD_OF", "1"), ("AUBDumpX", "1")]);
        command.env_remove("NEOReadDebugKeys").envs(has_debug_keys.then_some(("NEOReadDebugKeys", "0")));
        command.env("TELECLD_SANDBOX_ENV", "ASKED_FOR");
        let server = Server::start_with(Transport::Tls, None, command)?;
        let _client = holding(world, &server.url)?;
        let given = String::from_utf8_lossy(&fs::read(format!("/proc/{}/environ", server.workers()[0]))?)
            .into_owned();
        let others = [("UNHEARD_OF", false), ("AUBDumpX", has_debug_keys)];
        for (name, is_passed) in of_drivers.map(|name| (name, true)).into_iter().chain(others) {
            assert_eq!(given.split('\0').any(|entry| entry == format!("{name}=1")), is_passed, "{name}");
            assert_eq!(server.log().contains(&format!(" {name}")), !is_passed, "{name}");
        }
    }
    Ok(())
}

/// The pages that a process has written, as far as they are resident.
fn writable_memory(pid: u32) -> Result<Vec<u8>> {
    use std::os::unix::fs::FileExt;
    let (memory, pages) =
        (fs::File::open(format!("/proc/{pid}/mem"))?, fs::File::open(format!("/proc/{pid}/pagemap"))?);
    let mut all = Vec::new();
    for line in
        fs::read_to_string(format!("/proc/{pid}/maps"))?.lines().filter(|line| line.contains(" rw-p "))
    {
        let mut ends = line.split(['-', ' ']).map(|end| u64::from_str_radix(end, 16));
        for address in (ends.next().context("no start")??..ends.next().context("no end")??).step_by(4096) {
            let (mut entry, mut page) = ([0; 8], [0; 4096]);
            pages.read_exact_at(&mut entry, address / 512)?;
            if entry[7] & 0x80 != 0 && memory.read_exact_at(&mut page, address).is_ok() {
                all.extend(page);
            }
        }
    }
    ensure!(
        all.windows(22).any(|window| window == b"TELECL_INSIDE_SERVER=1"),
        "the worker's memory was not read"
    );
    Ok(all)
}

fn a_missing_mechanism_is_named_at_start(world: &World) -> Result<()> {
    let launcher = world.folder.path().join("bare_kernel");
    compile(&[repository().join("tests/drivers/bare_kernel.c")], &launcher)?;
    let mut command = telecl_tests::direct(launcher);
    command.arg(telecl_tests::built("telecld"));
    let server = Server::start_with(Transport::Tls, None, command)?;
    let log = server.log();
    ensure!(log.contains("Landlock is not available") && log.contains("seccomp is not available"), "{log}");
    ensure!(!world.server.log().contains("not available"), "{}", world.server.log());
    run(&mut world.remote(&server.url, "hold_a_session"))?.success().map(drop)
}

fn new_memory_on_a_device_shows_no_earlier_bytes(world: &World) -> Result<()> {
    let library = world.folder.path().join("dirty.so");
    compile(&[repository().join("tests/drivers/dirty.c")], &library)?;
    let mut command = telecld();
    command.env("LD_PRELOAD", library).env("MALLOC_PERTURB_", "85");
    let server = Server::start_with(Transport::Tls, None, command)?;
    run(&mut world.remote(&server.url, "new_memory_is_blank"))?.success()?;
    world.compare(&[&server], "random_commands_on_several_queues_agree_with_a_model")
}

fn a_kernel_on_a_cpu_that_starts_too_many_processes_is_ended(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let mut command = world.remote(&server.url, "call_the_system_from_a_kernel");
    let _client = Dialogue::start(command.arg("1").env("SYSTEM_CALL", ["56 17"; 130].join(";")))?;
    eventually("the session was ended", || Ok(server.log().contains("started over 128 processes")))
}
