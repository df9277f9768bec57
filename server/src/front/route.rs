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
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_rustls::TlsAcceptor;

use super::connection::{Connection, Peer};
use super::listen::{Accepted, Listener};
use super::workers::Workers;

/// Connections that the front holds at once. A session's own are the worker's and do not count.
const CONNECTIONS: usize = 512;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const HELLO_BYTES: usize = 16 << 10;

pub struct Router {
    tls: Option<Arc<rustls::ServerConfig>>,
    workers: Arc<Workers>,
    service: mpsc::Sender<Connection>,
    room: Arc<Semaphore>,
}

enum Greeting {
    Incomplete,
    Front,
    Session(Id),
}

impl Router {
    /// With no `tls`, TCP connections are insecure.
    pub fn new(
        tls: Option<Arc<rustls::ServerConfig>>,
        workers: Arc<Workers>,
        service: mpsc::Sender<Connection>,
    ) -> Self {
        Self { tls, workers, service, room: Arc::new(Semaphore::new(CONNECTIONS)) }
    }

    pub async fn serve(self: Arc<Self>, listener: Listener) {
        loop {
            let accepted = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    continue;
                }
            };
            let Ok(permit) = self.room.clone().try_acquire_owned() else { continue };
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

    async fn route(&self, Accepted { fd, uid }: Accepted, permit: OwnedSemaphorePermit) -> io::Result<()> {
        let tls = self.tls.as_ref().filter(|_| uid.is_none());
        // Reading, writing and peeking are the same for a Unix socket.
        let stream = TcpStream::from_std(fd.into())?;
        let session = peek(&stream, if tls.is_some() { read_hello } else { read_preamble }).await?;
        if let Some(session) = session {
            if tls.is_none() {
                recv(&stream, &mut [0; PREAMBLE_BYTES], RecvFlags::DONTWAIT)?;
            }
            return self.workers.pass(session, stream.as_fd());
        }
        let (io, peer): (Box<dyn Io>, _) = match (uid, tls) {
            (Some(uid), _) => (Box::new(stream), Peer::Local(uid)),
            (None, None) => (Box::new(stream), Peer::Insecure),
            (None, Some(tls)) => {
                (Box::new(TlsAcceptor::from(tls.clone()).accept(stream).await?), Peer::Encrypted)
            }
        };
        self.service
            .send(Connection::new(io, peer, permit))
            .await
            .map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// The session that a connection names, if any. The bytes stay in the socket for whoever serves it.
async fn peek(stream: &TcpStream, read: fn(&[u8]) -> io::Result<Greeting>) -> io::Result<Option<Id>> {
    let mut bytes = vec![0; HELLO_BYTES];
    loop {
        let count = stream.peek(&mut bytes).await?;
        match read(&bytes[..count])? {
            Greeting::Front => return Ok(None),
            Greeting::Session(session) => return Ok(Some(session)),
            Greeting::Incomplete => {}
        }
        // Peeked bytes keep the socket readable, so readiness cannot say when more have come.
        if count == 0 || stream.ready(Interest::READABLE).await?.is_read_closed() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

fn read_hello(mut bytes: &[u8]) -> io::Result<Greeting> {
    let mut acceptor = rustls::server::Acceptor::default();
    while !bytes.is_empty() {
        acceptor.read_tls(&mut bytes)?;
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            let session = accepted.client_hello().server_name().and_then(route::from_server_name);
            return Ok(session.map_or(Greeting::Front, Greeting::Session));
        }
    }
    Ok(Greeting::Incomplete)
}

fn read_preamble(bytes: &[u8]) -> io::Result<Greeting> {
    if bytes.iter().zip(PREAMBLE_PREFIX.as_bytes()).any(|(got, expected)| got != expected) {
        return Ok(Greeting::Front);
    }
    let Some(preamble) = bytes.get(..PREAMBLE_BYTES) else { return Ok(Greeting::Incomplete) };
    route::from_preamble(preamble)
        .map(Greeting::Session)
        .ok_or_else(|| io::Error::other("a malformed preamble"))
}
