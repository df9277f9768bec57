//! Peeks at each new connection, and passes it to its session's worker or to the front's own service.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{RecvFlags, recv};
use telecl_proto::link::Io;
use telecl_proto::route::{self, PREAMBLE_BYTES, PREAMBLE_PREFIX};
use telecl_proto::v1::Id;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;

use super::certificates::{Certificates, pass_of};
use super::connection::{Connection, Peer, Proof};
use super::listen::{Accepted, Listener, Source};
use super::lobby::{Lobby, Place};
use super::site::Site;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const HELLO_BYTES: usize = 16 << 10;

pub struct Router {
    /// For clients with an invite. Without it, TCP connections are insecure.
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// For the others.
    pub certificates: Option<Certificates>,
    pub site: Arc<Site>,
    pub service: mpsc::Sender<Connection>,
    pub lobby: Arc<Lobby>,
}

/// Whom a connection is for.
enum Greeting {
    Front,
    /// The front, under a name that is not the one in invites.
    Host,
    Session(Id),
}

impl Router {
    pub async fn serve(self: Arc<Self>, listener: Listener) {
        loop {
            let accepted = listener.next().await;
            let Ok(place) = self.lobby.enter(&accepted.fd, accepted.source) else { continue };
            let router = self.clone();
            tokio::spawn(async move {
                if let Ok(Err(error)) =
                    tokio::time::timeout(HANDSHAKE_TIME, router.route(accepted, place)).await
                {
                    tracing::debug!("dropped a connection: {error}");
                }
            });
        }
    }

    async fn route(&self, Accepted { fd, source }: Accepted, place: Place) -> io::Result<()> {
        let tls = self.tls.as_ref().filter(|_| matches!(source, Source::Host(_)));
        // Reading, writing and peeking are the same for a Unix socket.
        let stream = TcpStream::from_std(fd.into())?;
        let greeting = peek(&stream, if tls.is_some() { read_hello } else { read_preamble }).await?;
        let own_address = stream.local_addr().ok();
        let (io, proof): (Box<dyn Io>, _) = match (greeting, tls, source) {
            (Greeting::Session(session), ..) => {
                if tls.is_none() {
                    recv(&stream, &mut [0; PREAMBLE_BYTES], RecvFlags::DONTWAIT)?;
                }
                return self.site.sessions.lock().pass(session, stream.as_fd());
            }
            (_, None, Source::User(uid)) => (Box::new(stream), Proof::User(uid)),
            (_, None, Source::Host(_)) => (Box::new(stream), Proof::NotNeeded),
            (greeting, Some(tls), _) => {
                let own = self.certificates.as_ref().filter(|_| matches!(greeting, Greeting::Host));
                let stream = TlsAcceptor::from(own.map_or_else(|| tls.clone(), Certificates::current))
                    .accept(stream)
                    .await?;
                let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                let proof =
                    shown.map_or(Proof::Invite, |certificate| Proof::Certificate(pass_of(certificate)));
                (Box::new(stream), proof)
            }
        };
        let connection = Connection::new(io, Peer { proof, source, own_address }, place);
        self.service.send(connection).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// The bytes stay in the socket for whoever serves it. `read` gives `None` while they are too few.
async fn peek(stream: &TcpStream, read: fn(&[u8]) -> io::Result<Option<Greeting>>) -> io::Result<Greeting> {
    let mut pause = Duration::from_millis(1);
    let mut bytes = vec![0; HELLO_BYTES];
    loop {
        let count = stream.peek(&mut bytes).await?;
        if let Some(greeting) = read(&bytes[..count])? {
            return Ok(greeting);
        }
        // Peeked bytes keep the socket readable, so readiness cannot say when more have come.
        if count == 0 || stream.ready(Interest::READABLE).await?.is_read_closed() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(Duration::from_millis(100));
    }
}

fn read_hello(mut bytes: &[u8]) -> io::Result<Option<Greeting>> {
    let mut acceptor = rustls::server::Acceptor::default();
    while !bytes.is_empty() {
        acceptor.read_tls(&mut bytes)?;
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            return Ok(Some(match accepted.client_hello().server_name() {
                Some(route::FRONT_NAME) => Greeting::Front,
                name => name.and_then(route::from_server_name).map_or(Greeting::Host, Greeting::Session),
            }));
        }
    }
    Ok(None)
}

fn read_preamble(bytes: &[u8]) -> io::Result<Option<Greeting>> {
    if bytes.iter().zip(PREAMBLE_PREFIX.as_bytes()).any(|(got, expected)| got != expected) {
        return Ok(Some(Greeting::Front));
    }
    let Some(preamble) = bytes.get(..PREAMBLE_BYTES) else { return Ok(None) };
    route::from_preamble(preamble)
        .map(|session| Some(Greeting::Session(session)))
        .ok_or_else(|| io::Error::other("a malformed preamble"))
}
