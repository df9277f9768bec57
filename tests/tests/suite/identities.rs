//! Invites, certificates and users, and the commands that manage a running server.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use serde_json::Value;
use telecl_tests::{Server, Transport, eventually, run};

use crate::faults::waiting_client;
use crate::{World, await_end, holding, says, signal, tests};

tests! {
    revoking_a_name_ends_its_sessions_and_no_others
    an_invite_that_expires_ends_its_session
    certificates_let_clients_in_and_are_reloaded
    a_unix_socket_goes_by_the_peers_user
    sessions_are_listed_and_one_can_be_ended
    a_draining_server_lets_sessions_finish_and_admits_nobody
    a_drain_ends_sessions_at_its_deadline
}

fn revoking_a_name_ends_its_sessions_and_no_others(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let mut bystander = holding(world, &server.invite("other", &[])?)?;
    let (client, worker) = waiting_client(world, &server)?;
    says(&server.manage(&["revoke", "geust"])?, "(invited: guest, other)")?;
    let said = server.manage(&["revoke", "guest"])?.success()?.stdout;
    assert!(said.starts_with("Revoked guest. Sessions ended: 1."), "{said}");
    says(&client.finish()?, "the session is lost: the invite or certificate has been revoked")?;
    await_end(worker)?;
    says(&run(&mut world.remote(&server.url, "hold_a_session"))?, "revoked")?;
    bystander.resume()?;
    bystander.finish()?.success()?;
    run(&mut world.remote(&server.invite("guest", &[])?, "hold_a_session"))?.success()?;

    server.invite("late", &["--valid-for", "0s"])?;
    let listed = server.manage(&["invites", "--json"])?.success()?.stdout;
    let rows: Vec<Value> = serde_json::from_str(&listed)?;
    let rows: Vec<_> =
        rows.iter().map(|row| format!("{} {}", row["name"], row["status"]).replace('"', "")).collect();
    assert_eq!(rows, ["guest revoked", "guest valid", "late expired", "other valid"]);
    for folder in ["", "invites", "revoked"] {
        for path in fs::read_dir(server.state().join(folder))?.flatten().map(|entry| entry.path()) {
            ensure!(path.metadata()?.permissions().mode() & 0o077 == 0, "others may use {}", path.display());
            assert!(
                !fs::read_to_string(path).unwrap_or_default().contains(&server.url[server.url.len() - 40..])
            );
        }
    }
    // The deny list outlasts the server.
    let again = Server::start_with(Transport::Tls, Some(server.state()), crate::telecld())?;
    says(
        &run(&mut world.remote(&server.url.replace(&server.address, &again.address), "hold_a_session"))?,
        "revoked",
    )
}

fn an_invite_that_expires_ends_its_session(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    let mut client = holding(world, &server.invite("brief", &["--valid-for", "5s"])?)?;
    await_end(server.workers()[0])?;
    client.resume()?;
    says(&client.finish()?, "has expired")
}

/// Makes a new certificate authority in `folder`, with a certificate for the server and one for the client `name`.
fn issue(folder: &Path, name: &str) -> Result<()> {
    let mut root = CertificateParams::default();
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(root, KeyPair::generate()?)?;
    fs::write(folder.join("ca.pem"), authority.pem())?;
    for (file, subject) in [("server", "localhost"), ("client", name)] {
        let (mut parameters, key) = (CertificateParams::new([subject.into()])?, KeyPair::generate()?);
        parameters.distinguished_name.push(DnType::CommonName, subject);
        fs::write(folder.join(format!("{file}.pem")), parameters.signed_by(&key, &authority)?.pem())?;
        fs::write(folder.join(format!("{file}.key")), key.serialize_pem())?;
    }
    Ok(())
}

fn certificates_let_clients_in_and_are_reloaded(world: &World) -> Result<()> {
    let (own, earlier) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let (own, earlier) = (own.path(), earlier.path());
    issue(own, "alice")?;
    let config = format!(
        "tls_cert = '{0}/server.pem'\ntls_key = '{0}/server.key'\nclient_ca = '{0}/ca.pem'",
        own.display()
    );
    let server = Server::configured(Transport::Tls, &config)?;
    let url = server.address.replace("127.0.0.1", "tls://localhost");
    let connect = |trusting: &Path, showing: &Path| {
        let mut command = world.remote(&url, "transfers_of_every_size_arrive_whole");
        command
            .env("TELECL_TLS_CA", trusting.join("ca.pem"))
            .env("TELECL_TLS_CERT", showing.join("client.pem"));
        run(command.env("TELECL_TLS_KEY", showing.join("client.key")))
    };
    connect(own, own)?.success()?;
    ensure!(server.log().contains("alice"), "{}", server.log());
    run(&mut world.remote(&server.url, "hold_a_session"))?.success()?;
    says(&run(&mut world.remote(&url, "hold_a_session"))?, "needs TELECL_TLS_CA")?;

    for file in ["ca.pem", "client.pem", "client.key"] {
        fs::copy(own.join(file), earlier.join(file))?;
    }
    // While the files are only half replaced, the server goes on using the earlier ones.
    fs::write(own.join("server.key"), "")?;
    connect(earlier, earlier)?.success()?;
    issue(own, "bob")?;
    connect(own, own)?.success()?;
    says(&connect(earlier, own)?, "this is not the server")?;
    says(&connect(own, earlier)?, "a certificate that it trusts")?;
    server.manage(&["revoke", "bob"])?.success()?;
    says(&connect(own, own)?, "revoked")
}

fn a_unix_socket_goes_by_the_peers_user(world: &World) -> Result<()> {
    let uid = rustix::process::geteuid().as_raw();
    let for_user =
        |uid| Server::configured(Transport::Unix, &format!("quota.sessions = 0\nusers.{uid}.sessions = 1"));
    let (open, closed) = (for_user(uid)?, for_user(uid + 1)?);
    let _client = holding(world, &open.url)?;
    assert_eq!(open.sessions()?[0]["identity"], format!("uid-{uid}"));
    says(&run(&mut world.remote(&closed.url, "hold_a_session"))?, "is 0 sessions")
}

fn sessions_are_listed_and_one_can_be_ended(world: &World) -> Result<()> {
    let server = Server::start(Transport::Tls)?;
    assert!(server.sessions()?.is_empty());
    let (mut first, mut second) =
        (holding(world, &server.url)?, holding(world, &server.invite("other", &[])?)?);
    eventually("both held their four bytes", || {
        Ok(server.sessions()?.iter().all(|session| session["memory_bytes"] == 4))
    })?;
    let sessions = server.sessions()?;
    assert_eq!(
        [&sessions[0]["identity"], &sessions[1]["identity"], &sessions[0]["source"]],
        ["guest", "other", "127.0.0.1"]
    );
    let (id, table) =
        (sessions[0]["id"].as_str().context("no id")?, server.manage(&["sessions"])?.success()?.stdout);
    ensure!(
        table.lines().count() == 3
            && table.contains(id)
            && table.contains(sessions[0]["devices"][0].as_str().context("no device")?),
        "{table}"
    );
    says(&server.manage(&["end", "nonsense"])?, "no session's id starts with")?;
    server.manage(&["end", &id[..8]])?.success()?;
    assert_eq!(server.sessions()?.len(), 1);
    first.resume().and(second.resume())?;
    says(&first.finish()?, "the server's operator ended it")?;
    second.finish()?.success().map(drop)
}

fn a_draining_server_lets_sessions_finish_and_admits_nobody(world: &World) -> Result<()> {
    for by_signal in [false, true] {
        let mut server = Server::start(Transport::Tls)?;
        let mut client = holding(world, &server.url)?;
        if by_signal {
            signal(server.pid(), Signal::TERM)
        } else {
            server.manage(&["drain"])?.success().map(drop)
        }?;
        server.await_log("draining")?;
        says(&run(&mut world.remote(&server.url, "hold_a_session"))?, "the server is draining")?;
        client.resume()?;
        client.finish()?.success()?;
        eventually("the server stopped", || Ok(server.has_stopped()))?;
        says(&server.manage(&["sessions"])?, "no server is running")?;
    }
    Ok(())
}

fn a_drain_ends_sessions_at_its_deadline(world: &World) -> Result<()> {
    let mut server = Server::start(Transport::Tls)?;
    let (client, worker) = waiting_client(world, &server)?;
    server.manage(&["drain", "--deadline", "1s", "--wait"])?.success()?;
    says(&client.finish()?, "the server is shutting down")?;
    eventually("the server stopped", || Ok(server.has_stopped())).and(await_end(worker))
}
