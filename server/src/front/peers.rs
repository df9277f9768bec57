//! Links to other servers, as `peer.proto` describes them: issuing a ticket, dialling on one, and taking such a call.
//!
//! The state of a TLS connection cannot be passed to another process, so the front goes on encrypting the link, on a
//! thread of its own. The worker gets only a local socket.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::ServerName;
use telecl_proto::invite::HostPort;
use telecl_proto::limits::{CHUNK_BYTES, SILENCE};
use telecl_proto::route::{self, PEER_NAME};
use telecl_proto::sys::UnixStream;
use telecl_proto::v1::{ConnectPeerRequest, Id, IssueTicketRequest, Ticket, TicketClaims};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, BufWriter, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio::runtime;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use uuid::Uuid;

use super::identity::Identity;
use super::identity::authority::Authority;
use super::process::Worker;
use super::sessions::{IssuedTicket, Sessions};
use crate::sys::unix_socket;

const TICKET_LIFETIME: Duration = Duration::from_secs(30);
const TICKETS: usize = 1024;

/// How long the other server has to prove itself and take the ticket. The client then relays instead.
const DIALLING_TIME: Duration = Duration::from_secs(2);

const ID_DIGITS: usize = 32;

/// It reads ahead, since rustls asks for one record at a time.
type Peer = TlsStream<BufReader<TcpStream>>;

pub struct Peers {
    pub authority: Arc<Authority>,
    /// That of this front's certificate.
    pub certificate_hash: [u8; 32],
    /// The setting `peer_address`.
    pub address: Option<HostPort>,
    pub sessions: Arc<Sessions>,
}

impl Peers {
    /// `reached_at` is this server's address on the caller's connection.
    pub fn issue(
        &self,
        identity: &Identity,
        reached_at: Option<SocketAddr>,
        IssueTicketRequest { session, secret, from_session }: IssueTicketRequest,
    ) -> Result<Ticket> {
        let address = self.address.as_ref().map(HostPort::to_string).or(reached_at.map(|it| it.to_string()));
        let (address, serial) = (address.context("the server has no peer_address")?, Id::random());
        let mut sessions = self.sessions.lock();
        let tickets = &mut sessions.own(identity, session, &secret)?.tickets;
        tickets.retain(|it| it.issued.elapsed() < TICKET_LIFETIME);
        ensure!(tickets.len() < TICKETS, "a session may have {TICKETS} unused tickets at most");
        tickets.push(IssuedTicket { serial, issued: Instant::now() });
        drop(sessions);
        self.authority.sign_ticket(&TicketClaims {
            serial: Some(serial),
            identity: identity.name(),
            from_session,
            to_session: session,
            address,
            certificate_hash: self.certificate_hash.to_vec().into(),
        })
    }

    /// Returns the link's id.
    pub async fn connect(&self, identity: &Identity, request: ConnectPeerRequest) -> Result<Id> {
        let claims = request.ticket.and_then(|ticket| self.authority.verify_ticket(&ticket));
        let claims = claims.context("the ticket is not of this server's authority")?;
        ensure!(claims.identity == identity.name(), "the ticket is another identity's");
        let worker = self.sessions.lock().own(identity, claims.from_session, &request.secret)?.worker.clone();
        let stream = timeout(DIALLING_TIME, self.dial(&claims)).await.unwrap_or_else(|late| Err(late.into()));
        let stream = stream.with_context(|| format!("there is no link to {}", claims.address))?;
        let link = claims.serial.unwrap_or_default();
        join(stream, &worker, link).map(|()| link)
    }

    /// An address can lead anywhere, so nothing of the ticket is sent until the server that issued it has answered.
    async fn dial(&self, claims: &TicketClaims) -> Result<Peer> {
        let stream = TcpStream::connect(&claims.address).await?;
        stream.set_nodelay(true)?;
        let connector = TlsConnector::from(self.authority.peer_tls()?);
        let stream = BufReader::with_capacity(CHUNK_BYTES, stream);
        let mut stream = connector.connect(ServerName::try_from(PEER_NAME)?, stream).await?;
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        ensure!(
            shown.is_some_and(|it| claims.certificate_hash == route::fingerprint(it)[..]),
            "another server is there"
        );
        let [session, serial] = [claims.to_session, claims.serial].map(Option::unwrap_or_default);
        stream.write_all(format!("{session}{serial}").as_bytes()).await?;
        stream.flush().await?;
        stream.read_u8().await.ok().context("the ticket has been used, or has expired")?;
        Ok(stream.into())
    }
}

/// Takes another server's call.
pub async fn accept(sessions: &Sessions, tls: TlsAcceptor, stream: TcpStream) -> Result<()> {
    let mut stream = tls.accept(BufReader::with_capacity(CHUNK_BYTES, stream)).await?;
    let mut digits = [0; 2 * ID_DIGITS];
    stream.read_exact(&mut digits).await?;
    let id = |digits| Uuid::try_parse_ascii(digits).map(Id::from);
    let (session, link) = (id(&digits[..ID_DIGITS])?, id(&digits[ID_DIGITS..])?);
    let worker = sessions.lock().live.get_mut(&session).and_then(|session| {
        let ticket = session.tickets.extract_if(.., |ticket| ticket.serial == link).next()?;
        (ticket.issued.elapsed() < TICKET_LIFETIME).then(|| session.worker.clone())
    });
    let worker = worker.context("it has no good ticket")?;
    stream.write_u8(0).await?;
    stream.flush().await?;
    join(stream.into(), &worker, link)
}

/// Gives the worker its end of the link, and starts the thread that serves the other.
fn join(peer: Peer, worker: &Worker, link: Id) -> Result<()> {
    let (own, theirs) = unix_socket::roomy_pair()?;
    theirs.set_read_timeout(Some(SILENCE))?;
    worker.pass_peer_link(link, theirs)?;
    // The worker learns of a failure from its own socket.
    let serve = move || runtime::Builder::new_current_thread().enable_io().build()?.block_on(copy(peer, own));
    std::thread::Builder::new().name("peer".into()).spawn(serve)?;
    Ok(())
}

/// Copies between the other server and the worker, until both have closed or either has failed.
async fn copy(mut peer: Peer, worker: UnixStream) -> io::Result<()> {
    // In the front's runtime, each message would have to wake the front's thread first.
    unix_socket::bring_to_this_runtime(peer.get_mut().0.get_mut())?;
    worker.set_nonblocking(true)?;
    // The worker is woken once for all the records that have come, and not for each.
    let mut worker = BufWriter::with_capacity(CHUNK_BYTES, tokio::net::UnixStream::from_std(worker)?);
    copy_bidirectional_with_sizes(&mut peer, &mut worker, CHUNK_BYTES, CHUNK_BYTES).await.map(drop)
}
