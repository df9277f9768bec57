//! Passing each new connection to its session's worker, or to the front's own service after the TLS handshake.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use telecl_proto::link::Io;
use telecl_proto::route::PREAMBLE_BYTES;
use telecl_proto::v1::Id;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;

use super::connection::{Connection, Peer, Proof};
use super::connection_limit::{ConnectionLimit, Permit};
use super::destination::{self, Destination};
use super::listener::{Accepted, Listener, Source};
use crate::front::identity::certificates::{Certificates, principal_of};
use crate::front::peers;
use crate::front::sessions::Sessions;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// How often the front looks whether the client of an early connection has given up.
const HANG_UP_INTERVAL: Duration = Duration::from_millis(100);

pub struct Router {
    /// The TLS settings for clients with an invite. Without them, TCP connections are insecure.
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// The operator's own certificates, for clients that have a certificate instead.
    pub certificates: Option<Certificates>,
    pub sessions: Arc<Sessions>,
    /// Takes the connections that are for the front's own service.
    pub service: mpsc::Sender<Connection>,
    pub limit: Arc<ConnectionLimit>,
}

impl Router {
    pub async fn serve(self: Arc<Self>, listener: Listener) {
        loop {
            let accepted = listener.next().await;
            let Ok(permit) = self.limit.admit(&accepted.stream, accepted.source) else { continue };
            let router = self.clone();
            tokio::spawn(async move {
                if let Ok(Err(error)) =
                    tokio::time::timeout(HANDSHAKE_TIME, router.route(accepted, permit)).await
                {
                    tracing::debug!("dropped a connection: {error}");
                }
            });
        }
    }

    async fn route(&self, Accepted { stream, source }: Accepted, permit: Permit) -> io::Result<()> {
        let tls = self.tls.as_ref().filter(|_| matches!(source, Source::Host(_)));
        let destination = match tls {
            Some(_) => destination::of_tls(&stream).await?,
            None => destination::of_plain(&stream).await?,
        };
        let own_address = stream.local_addr().ok();
        let (io, proof): (Box<dyn Io>, _) = match (destination, tls, source) {
            (Destination::Session(session), ..) => {
                if tls.is_none() {
                    // The preamble has arrived whole, and the worker does not expect it.
                    stream.try_read(&mut [0; PREAMBLE_BYTES])?;
                }
                return self.pass_to_worker(session, &stream);
            }
            (Destination::Opening(opening), ..) => {
                return self.pass_to_worker(self.await_session(opening, &stream).await?, &stream);
            }
            (Destination::Peer, Some(tls), _) => {
                return peers::accept(&self.sessions, tls.clone().into(), stream)
                    .await
                    .map_err(io::Error::other);
            }
            (_, None, Source::User(uid)) => (Box::new(stream), Proof::User(uid)),
            (_, None, Source::Host(_)) => (Box::new(stream), Proof::NotNeeded),
            (destination, Some(tls), _) => {
                let own = self
                    .certificates
                    .as_ref()
                    .filter(|_| matches!(destination, Destination::FrontByHostName));
                let stream = TlsAcceptor::from(own.map_or_else(|| tls.clone(), Certificates::current))
                    .accept(stream)
                    .await?;
                let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                let proof =
                    shown.map_or(Proof::Invite, |certificate| Proof::Certificate(principal_of(certificate)));
                (Box::new(stream), proof)
            }
        };
        let connection = Connection::new(io, Peer { proof, source, own_address }, permit);
        self.service.send(connection).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    /// Holds an early connection until the session that it names has a worker.
    async fn await_session(&self, opening: Id, stream: &TcpStream) -> io::Result<Id> {
        loop {
            if let Ok(session) =
                tokio::time::timeout(HANG_UP_INTERVAL, self.sessions.opened_as(opening)).await
            {
                return Ok(session);
            }
            if stream.ready(Interest::READABLE).await?.is_read_closed() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    fn pass_to_worker(&self, session: Id, stream: &TcpStream) -> io::Result<()> {
        let table = self.sessions.lock();
        let session = table.live.get(&session).ok_or_else(|| io::Error::other("it names no live session"))?;
        session.worker.pass_connection(stream)
    }
}
