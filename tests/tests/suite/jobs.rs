//! What a job can ask for and say of itself, and what its server's operator sees of it.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use telecl_proto::v1::front_client::FrontClient;
use telecl_proto::v1::{Job, OpenRequest};
use telecl_proto::version::SPOKEN;
use telecl_tests::Transport::{Insecure, Tls};
use telecl_tests::{Dialogue, Farm, Server, built, client, direct, eventually, run};

use crate::placement::column;
use crate::protocol::connect;
use crate::room::{Allocator, GRANTED};
use crate::shares::Heavy;
use crate::{World, holding, says, telecld, tests, vendors_with_telecl};

tests! {
    a_job_that_lacks_the_devices_that_it_requires_is_not_started
    a_job_that_requires_a_device_waits_for_its_server
    a_job_keeps_its_place_while_its_program_starts
    a_program_that_requires_a_device_is_ended_without_one
    a_job_says_where_it_runs
    the_operator_sees_who_has_what_and_the_log_accounts_for_it
    top_lists_the_busiest_identity_first
    a_tag_keeps_its_own_quotes
    a_clients_words_stay_text
    a_program_can_tell_its_devices_servers_apart
    whoever_finds_a_device_full_learns_how_many_wait
    the_doctor_calls_a_device_without_free_memory_full
}

const UNAVAILABLE: Option<i32> = Some(69);
const ONE_PLACE: &str = "max_device_sessions = 1\nquota.devices = ['#1']";

fn requiring(urls: &str, wait: &str, script: &str) -> Command {
    let mut command = client(urls, "sh");
    command.args(["-c", script]).envs([("TELECL_REQUIRE", "1"), ("TELECL_WAIT", wait)]);
    command
}

/// The URL of a server that has gone.
fn dead_url() -> Result<String> {
    let folder = tempfile::tempdir()?;
    Ok(format!("unix://{}/socket", folder.path().display()))
}

fn a_job_that_lacks_the_devices_that_it_requires_is_not_started(world: &World) -> Result<()> {
    let full = Server::configured(Tls, ONE_PLACE)?;
    let (_held, expired) = (holding(world, &full.url)?, full.invite("late", &["--valid-for", "0s"])?);
    let cases = [
        (dead_url()?, "300ms", ("TELECL_DEVICES", "all"), "no server can be used"),
        (String::new(), "1h", ("TELECL_DEVICES", "1"), "no server is set"),
        (expired, "1h", ("TELECL_DEVICES", "all"), "has expired"),
        (full.url.clone(), "300ms", ("TELECL_DEVICES", "all"), "the devices are full"),
        (
            world.server.url.clone(),
            "300ms",
            ("TELECL_DEVICES", "9"),
            "of the 9 devices that the job requires",
        ),
        (world.server.url.clone(), "300ms", ("TELECL_MATCH", "H9000"), "no device fits `H9000`"),
    ];
    for (urls, wait, setting, cause) in cases {
        let output = run(requiring(&urls, wait, "echo started").envs([setting]))?;
        ensure!(
            output.status.and_then(|status| status.code()) == UNAVAILABLE && output.stdout.is_empty(),
            "{output:?}"
        );
        says(&output, cause)?;
    }
    Ok(())
}

fn a_job_that_requires_a_device_waits_for_its_server(world: &World) -> Result<()> {
    let state = tempfile::tempdir()?;
    let first = Server::start_with(Tls, Some(state.path()), telecld())?;
    let (url, address, script) =
        (first.url.clone(), first.address.clone(), "echo started; exec \"$0\" hold_a_session");
    drop(first);
    let start = |devices| {
        Dialogue::start(requiring(&url, "2min", script).arg(world.scenarios()).env("TELECL_DEVICES", devices))
    };
    let mut jobs = [start("all")?, start("1")?];
    jobs.iter_mut().try_for_each(|job| job.expect_silence(std::time::Duration::from_millis(1500)))?;
    let _server = Server::start_on(&address, Tls, Some(state.path()), telecld())?;
    for mut job in jobs {
        job.skip_to("connected")?;
        job.resume()?;
        says(&job.finish()?.success()?, "no server answers: waiting up to 2m")?;
    }
    Ok(())
}

fn a_job_keeps_its_place_while_its_program_starts(world: &World) -> Result<()> {
    let server = Server::configured(Tls, ONE_PLACE)?;
    let script = "echo started; read -r _; exec \"$0\" hold_a_session";
    let start = || {
        Dialogue::start(
            requiring(&server.url, "2min", script).arg(world.scenarios()).env("TELECL_DEVICES", "1"),
        )
    };
    let mut first = start()?;
    first.expect("started")?;
    let mut second = start()?;
    eventually("the second was queuing", || Ok(column(&server.url, "waiting")? == [1]))?;
    // An ordinary lease would lapse in this time.
    second.expect_silence(std::time::Duration::from_secs(6))?;
    assert_eq!(first.ask("")?, "connected");
    first.resume()?;
    assert_eq!(first.finish()?.success()?.stderr, "");
    second.expect("started")
}

/// Such a program is not started by `telecl run`, and could otherwise go on with the machine's own driver.
fn a_program_that_requires_a_device_is_ended_without_one(world: &World) -> Result<()> {
    let vendors = vendors_with_telecl()?;
    let mut command = direct("clinfo");
    command
        .arg("--list")
        .env("OCL_ICD_VENDORS", vendors.path())
        .env("TELECL_SERVERS", dead_url()?)
        .env("TELECL_WAIT", "300ms");
    run(&mut command)?.success()?;
    assert_eq!(run(command.env("TELECL_REQUIRE", "1"))?.status.and_then(|status| status.code()), UNAVAILABLE);

    assert_eq!(
        run(command.env("TELECL_DEVICES", "one"))?.status.and_then(|status| status.code()),
        UNAVAILABLE
    );

    // Its device is taken after it has been started.
    let server = Server::configured(Tls, ONE_PLACE)?;
    let mut late = Dialogue::start(
        requiring(&server.url, "1s", "echo started; read -r _; exec \"$0\" be_counted")
            .arg(world.scenarios()),
    )?;
    late.expect("started")?;
    let _held = holding(world, &server.url)?;
    late.resume()?;
    assert_eq!(late.finish()?.status.and_then(|status| status.code()), UNAVAILABLE);
    Ok(())
}

fn a_job_says_where_it_runs(world: &World) -> Result<()> {
    let farm = Farm::start([Tls, Tls], "")?;
    let mut job = Dialogue::start(
        world
            .remote(&farm.urls(), "hold_a_session")
            .envs([("TELECL_ANNOUNCE", "1"), ("TELECL_JOB", "shot 7")]),
    )?;
    job.expect("connected")?;
    let line = |server: &Server| {
        let session = server.sessions()?.pop().context("no session")?;
        let [id, device] =
            [&session["id"], &session["devices"][0]].map(|text| text.as_str().unwrap_or_default().to_owned());
        anyhow::Ok(format!(
            "telecl: job \"shot 7\" runs on {device} of telecl://{}, in session {id}\n",
            server.address
        ))
    };
    let first = line(&farm.servers[0])?;
    farm.servers[0].manage(&["move", "--all"])?.success()?;
    let second = line(&farm.servers[1])?;
    job.resume()?;
    assert_eq!(job.finish()?.success()?.stderr, first + &second);
    Ok(())
}

fn the_operator_sees_who_has_what_and_the_log_accounts_for_it(world: &World) -> Result<()> {
    let server = Server::configured(
        Tls,
        "log_format = 'json'\nidentities.guest = { weight = 2.5, priority = 'low' }",
    )?;
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname")?.trim_end().to_owned();
    let mut job = Dialogue::start(
        world.remote(&server.url, "take_most_of_a_quota").arg("1").env("TELECL_JOB", "shot-7"),
    )?;
    job.expect("holding")?;
    eventually("it had reported", || Ok(server.sessions()?[0]["memory_bytes"] == 48 << 20))?;
    let session = server.sessions()?.remove(0);
    assert_eq!([&session["host"], &session["program"], &session["job"]], [&host, "scenarios", "shot-7"]);
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let listed = server.manage(&["sessions"])?.success()?.stdout;
    ensure!(words(&listed).ends_with(&format!("{host} scenarios shot-7")), "{listed}");
    let top = server.manage(&["top"])?.success()?.stdout;
    let id = &session["id"].as_str().context("no id")?[..8];
    for row in
        ["guest #1 0% 48.0 MiB low 2.5 ".into(), format!("{id} guest #1 0% 48.0 MiB scenarios shot-7 ")]
    {
        ensure!(top.lines().any(|line| words(line).starts_with(&row)), "no `{row}` in:\n{top}");
    }

    run(world.remote(&server.url, "be_counted").env("TELECL_JOB", "shot-8"))?.success()?;
    eventually("its end was logged", || Ok(server.log().contains("session ended")))?;
    let last: Value =
        serde_json::from_str(server.log().lines().rfind(|line| line.contains("shot-8")).context("no line")?)?;
    assert_eq!([&last["message"], &last["device"]], [&"session ended".into(), &session["devices"][0]]);
    assert_eq!([&last["bytes_in"], &last["bytes_out"]], [3_000_000, 1000]);
    ensure!(
        last["seconds"].as_f64() > last["device_seconds"].as_f64()
            && last["device_seconds"].as_f64() > Some(0.0),
        "{last}"
    );
    Ok(())
}

fn top_lists_the_busiest_identity_first(world: &World) -> Result<()> {
    let server = Server::start(Tls)?;
    let _idle = holding(world, &server.invite("ann", &[])?)?;
    let busy = Heavy::start(world, &server.invite("zoe", &[])?)?;
    eventually("zoe came first", || {
        let top = server.manage(&["top"])?.success()?.stdout;
        Ok(top.find("\nzoe ").zip(top.find("\nann ")).is_some_and(|(zoe, ann)| zoe < ann))
    })?;
    busy.stop()
}

fn a_tag_keeps_its_own_quotes(world: &World) -> Result<()> {
    let server = Server::start(Tls)?;
    for (given, tag) in [("shot \"7\"", "shot \"7\""), ("<a>", "<a>"), (" 'shot 8' ", "shot 8")] {
        let mut job = Dialogue::start(world.remote(&server.url, "hold_a_session").env("TELECL_JOB", given))?;
        job.expect("connected")?;
        ensure!(server.sessions()?.iter().any(|session| session["job"] == tag), "no `{tag}`");
    }
    Ok(())
}

fn a_clients_words_stay_text(world: &World) -> Result<()> {
    let overlong = run(world.remote(&world.server.url, "be_counted").env("TELECL_JOB", "x".repeat(129)))?;
    says(&overlong, "TELECL_JOB: a job's tag may have 128 bytes, and this one has 129")?;

    let server = Server::configured(Insecure, "metrics_listen = '127.0.0.1:0'")?;
    let hostile = "\x1b[2J\nINFO \" forged=1 \u{202e}";
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut front = FrontClient::new(connect(&server, String::new()).await?);
        let request = |tag| {
            let job = Job { host: hostile.repeat(100), program: hostile.into(), tag };
            OpenRequest { versions: Some(SPOKEN), job: Some(job), ..Default::default() }
        };
        let refusal = front.open(request("x".repeat(129))).await.err().context("an overlong tag is taken")?;
        ensure!(refusal.message().contains("tag may have 128 bytes"), "{refusal}");
        anyhow::Ok(front.open(request(hostile.into())).await?)
    })?;
    let (log, listed) = (server.log(), server.manage(&["sessions"])?.success()?.stdout);
    for text in [&log, &listed] {
        let lines: Vec<_> = text.lines().filter(|line| line.contains("forged")).collect();
        ensure!(lines.len() == 1 && lines[0].len() < 1000 && !text.contains(['\x1b', '\u{202e}']), "{text}");
    }
    ensure!(log.contains(r#"INFO \" forged=1"#), "a quotation mark ends its field: {log}");
    ensure!(!server.monitor("/metrics")?.contains("forged"), "a client can make series of its own");
    Ok(())
}

fn a_program_can_tell_its_devices_servers_apart(world: &World) -> Result<()> {
    let (tls, local) = (&world.server, &world.local);
    let shown =
        run(&mut world.remote(&format!("{},{}", tls.url, local.url), "show_the_servers"))?.success()?.stdout;
    let mut servers: Vec<_> = shown.lines().collect();
    servers.dedup();
    assert_eq!(servers, [tls.address.clone(), format!("{}:0", local.address.trim_start_matches("unix:"))]);
    Ok(())
}

fn whoever_finds_a_device_full_learns_how_many_wait(world: &World) -> Result<()> {
    let server = Server::configured(Tls, ONE_PLACE)?;
    let _held = holding(world, &server.url)?;
    let placed = |wait| {
        let mut command = world.remote(&server.url, "hold_a_session");
        command.envs([("TELECL_DEVICES", "1"), ("TELECL_WAIT", wait)]);
        command
    };
    let _waiting = [Dialogue::start(&mut placed("2min"))?, Dialogue::start(&mut placed("2min"))?];
    eventually("both were queuing", || Ok(column(&server.url, "waiting")? == [2]))?;
    let telecl = |command| run(direct(built("telecl")).args([command, "--servers", &server.url]))?.success();
    ensure!(telecl("devices")?.stdout.contains("full, 2 waiting"));
    let doctor = telecl("doctor")?.stdout;
    ensure!(
        doctor.contains("full or draining, with 2 programs waiting") && !doctor.contains("FAIL"),
        "{doctor}"
    );
    says(
        &run(&mut world.remote(&server.url, "hold_a_session"))?,
        "the device is full, with 2 programs waiting",
    )?;
    says(&run(&mut placed("1s"))?, "with 2 programs waiting, and none came free")
}

fn the_doctor_calls_a_device_without_free_memory_full(world: &World) -> Result<()> {
    for limit in ["device_memory", "quota.memory"] {
        let server = Server::configured(Tls, &format!("{limit} = '64MiB'\nquota.devices = ['#1']"))?;
        let mut holder = Allocator::start(world, &server.url)?;
        holder.expect(60, GRANTED)?;
        let doctor =
            run(direct(built("telecl")).args(["doctor", "--servers", &server.url]))?.success()?.stdout;
        ensure!(doctor.contains("all are full") && !doctor.contains("FAIL"), "{doctor}");
    }
    Ok(())
}
