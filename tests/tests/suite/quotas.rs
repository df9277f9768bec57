//! What each identity may use.

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use telecl_proto::v1::front_client::FrontClient;
use telecl_proto::v1::{Id, OpenRequest};
use telecl_proto::version::SPOKEN;
use telecl_tests::{Dialogue, Relay, Server, Transport, built, client, direct, eventually, run};

use crate::protocol::connect;
use crate::round_trips::{ROUND_TRIPS, figure};
use crate::{World, await_end, holding, says, signal, telecld, tests};

tests! {
    memory_is_limited_across_an_identitys_sessions
    small_buffers_under_a_quota_take_no_round_trip
    sessions_are_limited_for_an_identity_and_for_the_server
    jobs_follow_one_another_under_a_quota_that_fits_one
    a_killed_job_can_be_run_again_at_once
    a_program_that_has_listed_already_gets_a_killed_ones_place
    only_a_neighbours_proof_ends_a_session_in_a_namespace
    a_repeated_request_replaces_its_session
    an_identity_sees_only_its_devices
    a_kernel_over_the_time_limit_ends_its_session
    a_build_over_the_time_limit_ends_its_session
    a_wrong_quota_is_named
}

fn memory_is_limited_across_an_identitys_sessions(world: &World) -> Result<()> {
    let server =
        Server::configured(Transport::Tls, "[quota]\nmemory = '64 MiB'\n[identities.rich]\nmemory = '1GiB'")?;
    let mut client = Dialogue::start(&mut world.remote(&server.url, "fill_a_memory_quota"))?;
    client.expect("holding 40 MiB")?;
    let allocate =
        |url: &str, mib| anyhow::Ok(run(world.remote(url, "try_to_allocate").arg(mib))?.success()?.stdout);
    assert_eq!(allocate(&server.url, "30")?, "-4\n");
    assert_eq!(allocate(&server.url, "20")?, "0\n");
    assert_eq!(allocate(&server.invite("other", &[])?, "60")?, "0\n");
    assert_eq!(allocate(&server.invite("rich", &[])?, "500")?, "0\n");
    eventually("the others had gone", || Ok(server.sessions()?.len() == 1))?;
    client.resume()?;
    client.finish()?.success()?;
    eventually("its memory was free", || Ok(allocate(&server.url, "64")? == "0\n"))
}

fn small_buffers_under_a_quota_take_no_round_trip(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "quota.memory = '64MiB'")?;
    // The buffers add up to twenty times the memory that the session first reserves.
    let stats =
        run(world.remote(&server.url, "temporaries").arg("100").env("TELECL_STATS", "1"))?.success()?.stderr;
    assert_eq!(figure(&stats, "clCreateBuffer", ROUND_TRIPS)?, 0);
    Ok(())
}

fn sessions_are_limited_for_an_identity_and_for_the_server(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "max_sessions = 2\nquota.sessions = 1")?;
    let refused = |url: &str, cause| says(&run(&mut world.remote(url, "hold_a_session"))?, cause);
    let mut first = holding(world, &server.url)?;
    refused(&server.url, "the quota of guest is 1 sessions")?;
    let _second = holding(world, &server.invite("second", &[])?)?;
    refused(&server.invite("third", &[])?, "the server is full")?;
    first.resume()?;
    first.finish()?.success()?;
    eventually("its session ended", || Ok(server.sessions()?.len() == 1))?;
    holding(world, &server.url).map(drop)
}

/// Each of these settings leaves room for exactly one `take_most_of_a_quota`.
const FOR_ONE_JOB: [&str; 4] =
    ["quota.sessions = 1", "max_sessions = 1", "max_device_sessions = 1", "quota.memory = '64MiB'"];

fn jobs_follow_one_another_under_a_quota_that_fits_one(world: &World) -> Result<()> {
    for (config, transport) in
        FOR_ONE_JOB.into_iter().flat_map(|it| [(it, Transport::Tls), (it, Transport::Unix)])
    {
        let server = Server::configured(transport, &format!("{config}\nmetrics_listen = '127.0.0.1:0'"))?;
        // The server's own limits must also pass from one identity to another.
        let is_shared = transport == Transport::Tls && config.starts_with("max");
        let other = if is_shared { server.invite("other", &[])? } else { server.url.clone() };
        for url in [&server.url, &other].repeat(4) {
            let output = run(&mut world.remote(url, "take_most_of_a_quota"))?.success()?;
            assert_eq!(output.stderr, "", "with {config}");
        }
        run(world.remote(&server.url, "take_most_of_a_quota_again_and_again").arg("4"))?.success()?;
        let metrics = server.monitor("/metrics")?;
        let mut refusals = metrics.lines().filter(|line| line.starts_with("telecl_refusals_total"));
        ensure!(refusals.all(|line| line.ends_with(" 0")), "with {config}: {metrics}");
        if config.ends_with(".sessions = 1") || config.starts_with("max_sessions") {
            let log = server.log();
            let starts =
                log.lines().filter(|line| line.contains(" session ")).map(|line| line.contains("started"));
            ensure!(
                starts.zip([true, false].into_iter().cycle()).all(|(a, b)| a == b),
                "sessions overlapped: {log}"
            );
        }
    }
    Ok(())
}

fn patient(config: &str) -> Result<Server> {
    Server::configured(
        Transport::Tls,
        &format!("{config}\nresume_for = '1h'\nmetrics_listen = '127.0.0.1:0'"),
    )
}

/// Kills a program and leaves it as a zombie, as a shell may do for a moment.
fn kill(program: &Dialogue) -> Result<()> {
    signal(program.pid(), Signal::KILL)?;
    eventually("all of its threads had ended", || {
        Ok(std::fs::read_to_string(format!("/proc/{}/status", program.pid()))?.contains("Threads:\t1\n"))
    })?;
    await_end(program.pid())
}

fn a_killed_job_can_be_run_again_at_once(world: &World) -> Result<()> {
    for config in FOR_ONE_JOB {
        let server = patient(config)?;
        let (relay, mut uncollected) = (Relay::to(&server)?, Vec::new());
        for (url, devices) in
            [(&server.url, "all"), (&server.url, "1"), (&relay.url, "all"), (&relay.url, "all")]
        {
            let mut job = Dialogue::start(
                world.remote(url, "take_most_of_a_quota").arg("1").env("TELECL_DEVICES", devices),
            )?;
            job.expect("holding").with_context(|| format!("with {config}: {}", server.log()))?;
            // The proxy then keeps the dead program's connections open.
            relay.stall(false);
            kill(&job)?;
            uncollected.extend((devices == "all").then_some(job));
        }
        run(&mut world.remote(&server.url, "take_most_of_a_quota"))?.success()?;
        eventually("all sessions had ended", || Ok(server.sessions()?.is_empty()))?;
        let metrics = server.monitor("/metrics")?;
        ensure!(metrics.contains("telecl_sessions_failed_total{identity=\"guest\"} 0"), "{metrics}");
        // A killed program's lease would block the device for five seconds, unless the next program reports it.
        for _ in 0..2 {
            let mut command = world.remote(&server.url, "--hold");
            let mut job = Dialogue::start(command.env("TELECL_DEVICES", "1").env("TELECL_WAIT", "0s"))?;
            job.expect("1 platforms")?;
        }
    }
    Ok(())
}

fn a_program_that_has_listed_already_gets_a_killed_ones_place(world: &World) -> Result<()> {
    for config in ["quota.sessions = 1", "quota.memory = '64MiB'"] {
        let server = patient(config)?;
        let mut killed = Dialogue::start(world.remote(&server.url, "take_most_of_a_quota").arg("1"))?;
        killed.expect("holding")?;
        let mut late =
            Dialogue::start(world.remote(&server.url, "take_most_of_a_quota").env("PAUSE_FIRST", "1"))?;
        late.expect("listed")?;
        drop(killed);
        late.resume()?;
        late.finish()?.success()?;
    }
    Ok(())
}

fn only_a_neighbours_proof_ends_a_session_in_a_namespace(world: &World) -> Result<()> {
    let server = patient("")?;
    let relay = Relay::to(&server)?;
    let (mut absent, killed) = (holding(world, &relay.url)?, holding(world, &server.url)?);
    signal(absent.pid(), Signal::STOP)?;
    relay.stall(false);
    drop(killed);
    let boot = world.folder.path().join("boot_id");
    std::fs::write(&boot, "another machine's")?;
    let reboot =
        ["-rm", "sh", "-ec", "mount --bind \"$BOOT\" /proc/sys/kernel/random/boot_id; exec \"$@\"", "sh"];
    for namespaces in [&["-rpf", "--mount-proc"][..], &["-rpf"], &reboot] {
        let mut command = client(&server.url, "unshare");
        run(command.args(namespaces).arg(world.scenarios()).arg("hold_a_session").env("BOOT", &boot))?
            .success()?;
    }
    run(&mut world.remote(&server.invite("other", &[])?, "hold_a_session"))?.success()?;
    eventually("the strangers had gone", || Ok(server.sessions()?.len() <= 2))?;
    assert_eq!(server.sessions()?.len(), 2);
    run(&mut world.remote(&server.url, "hold_a_session"))?.success()?;
    eventually("the killed one had gone", || Ok(server.sessions()?.len() == 1))?;
    signal(absent.pid(), Signal::CONT)?;
    absent.resume()?;
    absent.finish()?.success().map(drop)
}

fn a_repeated_request_replaces_its_session(_: &World) -> Result<()> {
    let server = Server::configured(Transport::Insecure, "quota.sessions = 1")?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut front, [first, other]) =
            (FrontClient::new(connect(&server, String::new()).await?), [Id::mint(), Id::mint()]);
        for (request, is_admitted) in [(first, true), (first, true), (other, false)] {
            let request =
                OpenRequest { versions: Some(SPOKEN), request: Some(request), ..Default::default() };
            assert_eq!(front.open(request).await.is_ok(), is_admitted);
        }
        await_end(server.workers()[0])
    })
}

fn an_identity_sees_only_its_devices(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "quota.devices = ['#1']\nidentities.none.devices = []")?;
    holding(world, &server.url)?;
    assert_eq!(
        run(&mut world.remote(&server.invite("none", &[])?, "hold_a_session"))?.stdout,
        "no platform\n"
    );

    // This gives PoCL two devices, so that an identity can have some but not all. Other drivers ignore it.
    let mut command = telecld();
    command.env("POCL_DEVICES", "basic pthread");
    let config = "identities.first.devices = ['#1']";
    let server = Server::launch("127.0.0.1:0", Transport::Tls, None, command, config)?;
    let names = |url: &str| {
        let listed = run(direct(built("telecl")).args(["devices", "--json", "--servers", url]))?.success()?;
        let devices: Vec<serde_json::Value> = serde_json::from_str(&listed.stdout)?;
        anyhow::Ok(Vec::from_iter(devices.iter().map(|device| device["name"].clone())))
    };
    assert_eq!(names(&server.invite("first", &[])?)?, names(&server.url)?[..1]);
    Ok(())
}

fn a_kernel_over_the_time_limit_ends_its_session(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "quota.time_limit = '6s'")?;
    let output = run(world.remote(&server.url, "outlast_a_time_limit").arg("8"))?.success()?;
    assert_eq!(output.stdout, "in time\n");
    says(&output, "a kernel went over the time limit of 6s").and(await_end(server.workers()[0]))
}

fn a_build_over_the_time_limit_ends_its_session(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "quota.time_limit = '1s'")?;
    says(
        &run(&mut world.remote(&server.url, "build_for_ever"))?.success()?,
        "a build went over the time limit of 1s",
    )
}

fn a_wrong_quota_is_named(_: &World) -> Result<()> {
    for (config, cause) in [
        ("quota.devices = ['abacus']", "has only: #1 "),
        ("quota.memory = 'lots'", "quota.memory"),
        ("quota.memory = 4", "give its unit"),
        ("quota.time_limit = '5 ages'", "is not a time"),
        (
            "identities.ann.memroy = '1GiB'",
            "unknown key `identities.ann.memroy`: did you mean `identities.ann.memory`?",
        ),
        ("users.root.sessions = 1", "[users.root]"),
        ("deny_list = '/'", "must be a file that this user can read"),
        ("socket_access = 0o660", "`socket_access`: expected one of user, group, all"),
        ("tls_key = 'key.pem'", "go together"),
    ] {
        let error = Server::configured(Transport::Tls, config)
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default();
        ensure!(error.contains(cause), "expected `{cause}`: {error}");
    }
    Ok(())
}
