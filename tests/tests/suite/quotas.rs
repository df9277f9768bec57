//! What each identity may use.

use anyhow::{Result, ensure};
use telecl_proto::v1::front_client::FrontClient;
use telecl_proto::v1::{Id, OpenRequest};
use telecl_proto::version::SPOKEN;
use telecl_tests::{Dialogue, Server, Transport, eventually, run};

use crate::protocol::connect;
use crate::round_trips::{ROUND_TRIPS, figure};
use crate::{World, await_end, holding, says, tests};

tests! {
    memory_is_limited_across_an_identitys_sessions
    small_buffers_under_a_quota_take_no_round_trip
    sessions_are_limited_for_an_identity_and_for_the_server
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
    // Twenty times what the first lease covers.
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
