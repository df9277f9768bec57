//! Which clients are let in, over which transports, and what the others are told.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use prost::Message;
use telecl_proto::invite::Invite;
use telecl_proto::v1::Claims;
use telecl_tests::{Dialogue, Server, Transport, direct, run};

use crate::{World, telecld, tests, vendors_with_telecl};

tests! {
    every_transport_carries_commands_and_bulk_data
    a_wrong_url_gives_one_line_and_no_platform
    a_silent_server_leaves_the_other_platforms_usable
    servers_that_share_an_authority_take_the_same_invite
    a_session_works_through_a_tcp_proxy
    only_a_worker_loads_the_driver_and_each_session_has_its_own
    a_server_does_not_serve_itself
    dropped_connections_do_not_keep_the_next_client_out
}

const QUICK: &str = "a_blocking_write_on_one_queue_is_seen_on_another";

fn every_transport_carries_commands_and_bulk_data(world: &World) -> Result<()> {
    for transport in [Transport::Tls, Transport::Insecure, Transport::Unix] {
        let server = Server::start(transport)?;
        world.compare(&[&server], "rectangles_are_read_written_and_copied")?;
        assert_eq!(server.log().contains("anyone who can connect"), transport == Transport::Insecure);
    }
    Ok(())
}

fn a_wrong_url_gives_one_line_and_no_platform(world: &World) -> Result<()> {
    let (server, other, insecure) =
        (&world.server, Server::start(Transport::Tls)?, Server::start(Transport::Insecure)?);
    let (good, foreign): (Invite, Invite) = (server.url.parse()?, other.url.parse()?);
    let mut renamed = good.clone();
    renamed.credential.claims =
        Claims { name: "root".into(), ..Claims::decode(good.credential.claims.clone())? }
            .encode_to_vec()
            .into();
    let closed = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let cases = [
        (
            Invite { address: good.address.clone(), ..foreign.clone() }.to_url(),
            "not the server that the invite is for",
        ),
        (Invite { credential: foreign.credential, ..good.clone() }.to_url(), "not issued by this server"),
        (renamed.to_url(), "not issued by this server"),
        (server.invite("late", &["--valid-for", "0s"])?, "expired"),
        (server.url[..server.url.len() - 9].to_owned(), "cut short"),
        (server.url.replace("/v1.", "/v2."), "upgrade the client"),
        (format!("tcp://{}", server.address), "takes an invite"),
        (Invite { address: insecure.address.parse()?, ..good.clone() }.to_url(), "--insecure"),
        (Invite { address: closed.to_string().parse()?, ..good.clone() }.to_url(), "cannot connect"),
        ("unix:///no/such/\x1b[2Jsocket".into(), "\\u{1b}[2Jsocket: cannot connect"),
        ("gpu1:7463".into(), "expected an invite"),
    ];
    for (url, cause) in cases {
        let output = run(&mut world.remote(&url, QUICK))?;
        assert_eq!(output.stdout, "no platform\n", "{cause}");
        ensure!(
            output.stderr.lines().count() == 1 && output.stderr.contains(cause),
            "expected `{cause}`: {}",
            output.stderr
        );
        ensure!(!output.stderr.contains(&good.credential.to_token()[..40]), "a credential was printed");
    }
    ensure!(
        other.workers().is_empty() && !server.log().contains("identity=invite-root"),
        "a refused client got a session"
    );
    Ok(())
}

fn a_silent_server_leaves_the_other_platforms_usable(world: &World) -> Result<()> {
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let urls = format!("tcp://{}, {}", silent.local_addr()?, world.server.url);
    let output = run(&mut world.remote(&urls, QUICK))?.success()?;
    ensure!(
        output.stderr.lines().count() == 1 && output.stderr.contains("no answer within 1.7s"),
        "{}",
        output.stderr
    );
    Ok(())
}

fn servers_that_share_an_authority_take_the_same_invite(world: &World) -> Result<()> {
    let (state, key) = (tempfile::tempdir()?, world.server.state().join("authority.pem"));
    assert_eq!(key.metadata()?.permissions().mode() & 0o777, 0o600);
    std::fs::copy(key, state.path().join("authority.pem"))?;
    let second = Server::start_with(Transport::Tls, Some(state.path()), telecld())?;
    run(&mut world.remote(&world.server.url.replace(&world.server.address, &second.address), QUICK))?
        .success()?;
    ensure!(second.log().contains("identity=invite-guest"), "{}", second.log());
    Ok(())
}

fn a_session_works_through_a_tcp_proxy(world: &World) -> Result<()> {
    let (proxy, target) = (TcpListener::bind("127.0.0.1:0")?, world.server.address.clone());
    let url = world.server.url.replace(&target, &format!("localhost:{}", proxy.local_addr()?.port()));
    std::thread::spawn(move || -> std::io::Result<()> {
        loop {
            let (near, far) = (proxy.accept()?.0, TcpStream::connect(&target)?);
            for (mut from, mut to) in [(near.try_clone()?, far.try_clone()?), (far, near)] {
                to.set_nodelay(true)?;
                std::thread::spawn(move || {
                    // The first bytes come in two parts, as a long ClientHello does.
                    std::io::copy(&mut std::io::Read::take(&from, 20), &mut to)?;
                    std::thread::sleep(std::time::Duration::from_millis(10));
                    std::io::copy(&mut from, &mut to).and(to.shutdown(std::net::Shutdown::Both))
                });
            }
        }
    });
    run(&mut world.remote(&url, "polling_alone_reaches_completion_with_the_data_in_place"))?
        .success()
        .map(drop)
}

fn only_a_worker_loads_the_driver_and_each_session_has_its_own(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    run(direct(telecl_tests::built("telecl")).arg("devices").env("TELECL_SERVERS", &server.url))?
        .success()?;
    assert!(server.workers().is_empty(), "listing devices started a session");

    let mut clients = Vec::new();
    for url in [server.url.clone(), server.invite("second", &[])?] {
        clients.push(Dialogue::start(&mut world.remote(&url, "hold_a_session"))?);
    }
    clients.iter_mut().try_for_each(|client| client.expect("connected"))?;
    let has_loader = |pid: u32| {
        std::fs::read_to_string(format!("/proc/{pid}/maps")).map(|maps| maps.contains("libOpenCL"))
    };
    let workers = server.workers();
    assert!(workers.len() == 2 && workers[0] != workers[1]);
    assert!(has_loader(workers[0])? && has_loader(workers[1])? && !has_loader(server.pid())?);
    assert!(
        server.state().join("cache/invite-guest").is_dir()
            && server.state().join("cache/invite-second").is_dir()
    );
    Ok(())
}

fn a_server_does_not_serve_itself(world: &World) -> Result<()> {
    let (vendors, config) = (vendors_with_telecl()?, tempfile::NamedTempFile::new()?);
    writeln!(config.as_file(), "servers = ['{}']", world.server.url)?;
    let mut command = telecld();
    command.env("OCL_ICD_VENDORS", vendors.path()).env("TELECL_CONFIG", config.path());
    let server = Server::start_with(Transport::Tls, None, command)?;
    let serving = |server: &Server| server.log().matches("serving").count();
    assert_eq!(serving(&server), serving(&world.server));
    world.compare(&[&server], "device_queries_give_the_drivers_answers_and_errors")
}

fn dropped_connections_do_not_keep_the_next_client_out(world: &World) -> Result<()> {
    let server = Server::start(Transport::Insecure)?;
    let greetings: [&[u8]; 5] = [
        b"",
        b"TELECL/",
        b"TELECL/00000000000000000000000000000000",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"\x16\x03\x01",
    ];
    let mut lingering = Vec::new();
    for (round, greeting) in greetings.iter().cycle().take(200).enumerate() {
        let mut connection = TcpStream::connect(&server.address)?;
        connection.write_all(greeting)?;
        lingering.extend((round < 20).then_some(connection));
    }
    run(&mut world.remote(&server.url, QUICK))?.success().map(drop)
}
