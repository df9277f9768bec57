//! Links between servers: moves whose contents go past the client, and the tickets that allow them.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper_util::rt::TokioIo;
use prost::Message;
use rustix::process::Signal;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use telecl_proto::invite::Invite;
use telecl_proto::route::FRONT_NAME;
use telecl_proto::v1::front_client::FrontClient;
use telecl_proto::v1::{ConnectPeerRequest, IssueTicketRequest, OpenRequest, Opened, Ticket, TicketClaims};
use telecl_proto::version::SPOKEN;
use telecl_tests::Transport::Tls;
use telecl_tests::{Farm, Relay, Server, eventually};
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::moves::{counting, finish, hold_everything, move_all, stays};
use crate::protocol::with_secret;
use crate::{World, says, signal, tests};

tests! {
    contents_go_from_server_to_server
    the_client_relays_where_no_link_can_be_made
    a_peer_link_that_breaks_midway_costs_nothing
    a_ticket_serves_once_and_only_its_own_sessions
}

fn contents_go_from_server_to_server(world: &World) -> Result<()> {
    let farm = Farm::linked("")?;
    let [first, second] = &farm.servers;
    let stderr = hold_everything(world, world.remote(&farm.urls(), "hold_everything"), |_| {
        for from in [first, second, first] {
            let said = move_all(from)?.success()?.stdout;
            ensure!(
                said.contains("has moved directly to") && from.log().contains("moved directly"),
                "{said}"
            );
        }
        Ok(())
    });
    assert_eq!(stderr?, "");

    let relay = Relay::to(second)?;
    let program = counting(world.remote(&format!("{},{}", first.url, relay.url), "keep_counting"), 48)?;
    move_all(first)?.success()?;
    ensure!(relay.carried() < 1 << 20, "the client has sent {} bytes", relay.carried());
    says(&finish(program)?, "moved directly from")
}

fn the_client_relays_where_no_link_can_be_made(world: &World) -> Result<()> {
    let (first, silent) = (Server::start(Tls)?, TcpListener::bind("127.0.0.1:0")?);
    let at = |address: &str| format!("{}peer_address = '{address}'", first.authority_setting());
    for (config, cause) in [
        (String::new(), "not of this server's authority"),
        (at(&first.address), "another server is there"),
        (at(&silent.local_addr()?.to_string()), "deadline has elapsed"),
    ] {
        let second = Server::configured(Tls, &config)?;
        let program = counting(world.remote(&format!("{},{}", first.url, second.url), "keep_counting"), 2)?;
        ensure!(move_all(&first)?.success()?.stdout.contains("has moved to"), "it has not been relayed");
        ensure!(first.log().contains(cause), "{}", first.log());
        finish(program)?;
    }
    Ok(())
}

fn a_peer_link_that_breaks_midway_costs_nothing(world: &World) -> Result<()> {
    for fault in ["cut", "stalled", "killed"] {
        let (first, mut relay) = (Server::start(Tls)?, Relay::new()?);
        let config = format!("{}peer_address = '{}'", first.authority_setting(), relay.address);
        let second = Server::configured(Tls, &config)?;
        relay.lead_to(&second)?;
        let program = counting(world.remote(&format!("{},{}", first.url, second.url), "keep_counting"), 64)?;
        relay.limit_rate(4 << 20);
        std::thread::scope(|scope| {
            let moving = scope.spawn(|| {
                if fault == "killed" {
                    return stays(&first, "has not moved");
                }
                ensure!(
                    move_all(&first)?.success()?.stdout.contains("has moved to"),
                    "it has not been relayed"
                );
                Ok(())
            });
            eventually("a part has arrived", || Ok(relay.carried() > 2 << 20))?;
            match fault {
                "cut" => relay.cut(),
                "stalled" => relay.stall(true),
                _ => signal(second.pid(), Signal::KILL)?,
            }
            moving.join().expect("it does not panic")
        })?;
        finish(program)?;
    }
    Ok(())
}

/// A session that has no commands, and the calls to its front.
struct Caller {
    address: String,
    tls: TlsConnector,
    token: String,
    opened: Opened,
}

impl Caller {
    async fn open(server: &Server, tls: &TlsConnector, name: &str) -> Result<Self> {
        let token = server.invite(name, &[])?.parse::<Invite>()?.credential.to_token();
        let caller =
            Self { address: server.address.clone(), tls: tls.clone(), token, opened: Opened::default() };
        let request =
            with_secret(OpenRequest { versions: Some(SPOKEN), ..Default::default() }, &caller.token)?;
        Ok(Self { opened: caller.front().await?.open(request).await?.into_inner(), ..caller })
    }

    async fn front(&self) -> Result<FrontClient<Channel>> {
        let stream = tokio::net::TcpStream::connect(&self.address).await?;
        let mut stream = Some(TokioIo::new(self.tls.connect(FRONT_NAME.try_into()?, stream).await?));
        let once = tower::service_fn(move |_| std::future::ready(stream.take().context("used already")));
        Ok(FrontClient::new(Endpoint::from_static("http://telecl").connect_with_connector(once).await?))
    }

    async fn issue(&self, to: &Opened, from: &Self) -> Result<Ticket> {
        let request = IssueTicketRequest {
            session: to.session,
            secret: to.secret.clone(),
            from_session: from.opened.session,
        };
        Ok(self.front().await?.issue_ticket(with_secret(request, &self.token)?).await?.into_inner())
    }

    /// Says why the link has been refused.
    async fn connect(&self, ticket: &Ticket) -> Result<String> {
        let request = ConnectPeerRequest { ticket: Some(ticket.clone()), secret: self.opened.secret.clone() };
        let linked = self.front().await?.connect_peer(with_secret(request, &self.token)?).await;
        Ok(linked.map_or_else(|status| status.message().into(), |_| "linked".into()))
    }
}

fn a_ticket_serves_once_and_only_its_own_sessions(_: &World) -> Result<()> {
    let Farm { servers: [first, second] } = Farm::linked("resume_for = '1h'")?;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(first.state().join("authority.pem"))?)?;
    let builder =
        rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let tls = Arc::new(
        builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth(),
    )
    .into();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (from, to) =
            (Caller::open(&first, &tls, "ann").await?, Caller::open(&second, &tls, "ann").await?);
        let (sibling, late) =
            (Caller::open(&first, &tls, "ann").await?, Caller::open(&second, &tls, "ann").await?);
        let (bob, bobs_own) =
            (Caller::open(&first, &tls, "bob").await?, Caller::open(&second, &tls, "bob").await?);
        ensure!(bobs_own.issue(&to.opened, &bob).await.is_err(), "bob has a ticket to ann's session");

        let (expired, earlier) = (late.issue(&late.opened, &from).await?, to.issue(&to.opened, &from).await?);
        let ticket = to.issue(&to.opened, &from).await?;
        let claims =
            TicketClaims { address: first.address.clone(), ..TicketClaims::decode(ticket.claims.clone())? };
        let altered = Ticket { claims: claims.encode_to_vec().into(), ..ticket.clone() };
        for (caller, ticket, outcome) in [
            (&from, &altered, "not of this server's authority"),
            (&bob, &ticket, "another identity's"),
            (&sibling, &ticket, "no such session"),
            (&from, &earlier, "linked"),
            (&from, &ticket, "linked"),
            (&from, &ticket, "has been used, or has expired"),
        ] {
            let said = caller.connect(ticket).await?;
            ensure!(said.contains(outcome), "expected `{outcome}`: {said}");
        }
        tokio::time::sleep(Duration::from_secs(30)).await;
        ensure!(from.connect(&expired).await?.contains("has expired"), "an old ticket has served");
        Ok(())
    })
}
