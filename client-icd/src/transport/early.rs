//! A session's first connection, made while the front is still being asked for the session.
//!
//! The handshakes of TCP and TLS then cost no round trip of their own. The worker is trusted exactly as on any other
//! connection: the handshake pauses at its certificate until the front has said which certificate to expect.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::Instant;

use rustls::pki_types::ServerName;
use telecl_proto::limits::STALL;
use telecl_proto::link::{self, Kind, Link, Socket};
use telecl_proto::route;
use telecl_proto::v1::Id;

use super::{Address, OPENING_TIME, tls};
use crate::guest::{self, Presence};
use crate::sys::fork::ParentOnly;
use crate::sys::socket;

/// What the front has said of the worker.
pub struct Expected {
    pub session: Id,
    pub pin: [u8; 32],
    pub secret: String,
}

/// Dropping it closes the connection, and waits for its thread.
pub struct EarlyConnection {
    /// It is set to `None` if there is to be no session.
    expected: Arc<OnceLock<Option<Expected>>>,
    /// `None` once the connection has been handed over.
    socket: Option<ParentOnly>,
    outcome: mpsc::Receiver<io::Result<Link>>,
    thread: Option<JoinHandle<()>>,
    _presence: Presence,
}

impl EarlyConnection {
    /// Starts connecting to the worker of the session that `request` is to open.
    pub fn start(address: SocketAddr, request: Id) -> io::Result<Self> {
        let presence = Presence::begin();
        let parent_only = ParentOnly::new(Socket::new(socket::open(&Address::Tcp(address))?));
        let (socket, expected) = (parent_only.socket().clone(), Arc::new(OnceLock::new()));
        socket::start_connecting(&socket, &address)?;
        let ((report, outcome), awaited) = (mpsc::channel(), expected.clone());
        // The receiver outlives the thread.
        let thread = guest::spawn("connect", move || _ = report.send(shake_hands(socket, request, awaited)))?;
        Ok(Self { expected, socket: Some(parent_only), outcome, thread: Some(thread), _presence: presence })
    }

    /// Finishes the handshake, and gives the command stream.
    pub fn finish(mut self, expected: Expected) -> io::Result<(Link, ParentOnly)> {
        self.expected.get_or_init(|| Some(expected));
        let link = self.outcome.recv_timeout(STALL).map_err(|_| io::ErrorKind::TimedOut)??;
        Ok((link, self.socket.take().ok_or(io::ErrorKind::NotConnected)?))
    }
}

impl Drop for EarlyConnection {
    fn drop(&mut self) {
        self.expected.get_or_init(|| None);
        self.socket.iter().for_each(|socket| socket.socket().shut_down());
        // A panic there has been reported already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn shake_hands(
    socket: Arc<Socket>,
    request: Id,
    expected: Arc<OnceLock<Option<Expected>>>,
) -> io::Result<Link> {
    let (deadline, awaited) = (Instant::now() + OPENING_TIME + STALL, expected.clone());
    let tls = tls::pinned_by(Box::new(move |_| {
        let Expected { session, pin, .. } = awaited.wait().as_ref()?;
        Some((*pin, route::server_name(*session).try_into().ok()?))
    }))?;
    let name = ServerName::try_from(route::opening_server_name(route::opening(request)))
        .map_err(io::Error::other)?;
    let connecting =
        tls.connect_with(name, socket.stream(), |tls| tls.set_buffer_limit(Some(link::TLS_BUFFER_BYTES)));
    let io = Box::new(socket.block_on(deadline, connecting)?);
    let Expected { secret, .. } = expected.wait().as_ref().ok_or(io::ErrorKind::NotConnected)?;
    link::connect_without_waiting(socket, io, Kind::Commands, secret, deadline)
}
