//! Connections to a session's worker.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustls::pki_types::ServerName;
use telecl_proto::limits::{STALL, useful_lanes};
use telecl_proto::link::{self, Io, Kind, Link, Socket, share};
use telecl_proto::route;
use telecl_proto::shared::Arena;
use telecl_proto::sys::{AsFd, descriptor};
use telecl_proto::v1::{Id, Opened};
use tokio_rustls::TlsConnector;

use super::{Address, Error, Fault, Lease, OPENING_TIME, Url, tls};
use crate::lock::Mutex;
use crate::sys::fork::ParentOnly;
use crate::sys::socket;

/// What the front has said of a new session: all that is needed to connect to its worker.
pub struct Worker {
    pub(super) url: Url,
    pub(super) address: Address,
    pub(super) session: Id,
    pub(super) secret: String,
    pub(super) lease: Option<Arc<Lease>>,
    pub resume_for: Duration,
    pub is_relayed: bool,
    /// If there is a memory quota, how many bytes may be allocated at first without waiting for the server.
    pub allowance: Option<u64>,
    pub takes_compressed: bool,
    pub has_content_cache: bool,
    tls: Option<TlsConnector>,
    /// The most lanes that the worker wants.
    lanes: usize,
    /// How long the latest TCP connection took to make, handshakes included.
    pub connecting_time: Mutex<Option<Duration>>,
}

pub struct Connection {
    pub link: Link,
    _parent_only: ParentOnly,
    /// The memory that a worker on this machine shares.
    pub arena: Option<Arc<Arena>>,
    /// How many lanes suit both machines and the network between them.
    pub lanes: usize,
}

impl Connection {
    /// If sending fails, the next reader gets the server's last messages and then finds the connection closed.
    pub fn send(&self, frame: Bytes) {
        if self.link.send(frame).is_err() {
            self.link.socket().shut_down();
        }
    }
}

/// Beyond this round trip, a lane is limited by its TCP window and not by its core, so more lanes help
/// even where there are few cores.
const FAR: Duration = Duration::from_millis(8);
const FAR_LANES: usize = 4;

impl Worker {
    pub(super) fn new(
        url: &Url,
        address: Address,
        opened: Opened,
        lease: Option<Arc<Lease>>,
    ) -> Result<Self, Error> {
        let tls = url.uses_tls().then(|| tls::pinned(route::fingerprint(&opened.certificate)));
        Ok(Self {
            url: url.clone(),
            resume_for: Duration::from_millis(opened.resume_millis.min(1 << 40)),
            is_relayed: opened.is_relayed,
            allowance: opened.allowance,
            takes_compressed: opened.takes_compressed,
            has_content_cache: opened.has_content_cache,
            address,
            lease,
            session: opened.session.ok_or_else(|| Fault::Version.because("the server named no session"))?,
            secret: opened.secret,
            tls: tls.transpose()?,
            lanes: (opened.lanes as usize).max(1),
            connecting_time: Mutex::default(),
        })
    }

    /// Makes a socket for `connect`. Shutting it down from another thread makes that call fail at once.
    pub(crate) fn socket(&self) -> io::Result<ParentOnly> {
        socket::open(&self.address).map(|fd| ParentOnly::new(Socket::new(fd)))
    }

    /// Makes the command connection or a lane. Call it on a thread that receives no signals, which would interrupt it.
    pub(crate) fn connect(&self, kind: Kind, parent_only: ParentOnly) -> io::Result<Connection> {
        let lanes = useful_lanes().min(self.lanes);
        if let (Address::Unix(_), Kind::Commands) = (&self.address, kind) {
            let stream = socket::open(&self.address)?;
            self.dial(&stream)?;
            match share::connect(stream.into(), &self.secret, OPENING_TIME) {
                Ok((link, arena)) => {
                    return Ok(Connection {
                        _parent_only: ParentOnly::new(link.socket().clone()),
                        link,
                        arena: Some(arena),
                        lanes,
                    });
                }
                Err(error) => tracing::debug!("no memory is shared with the server: {error}"),
            }
        }
        let (socket, started) = (parent_only.socket().clone(), Instant::now());
        let deadline = started + STALL;
        self.dial(&socket)?;
        let io: Box<dyn Io> = match &self.tls {
            Some(tls) => {
                let name =
                    ServerName::try_from(route::server_name(self.session)).map_err(io::Error::other)?;
                let connecting = tls.connect_with(name, socket.stream(), |tls| {
                    tls.set_buffer_limit(Some(link::TLS_BUFFER_BYTES))
                });
                Box::new(socket.block_on(deadline, connecting)?)
            }
            None => Box::new(socket.stream()),
        };
        let asked = Instant::now();
        let link = link::connect(socket, io, kind, &self.secret, deadline)?;
        *self.connecting_time.lock() = matches!(self.address, Address::Tcp(_)).then(|| started.elapsed());
        Ok(Connection {
            link,
            _parent_only: parent_only,
            arena: None,
            lanes: if asked.elapsed() > FAR { lanes.max(FAR_LANES) } else { lanes },
        })
    }

    /// Connects, and names the session unless the TLS handshake is going to.
    fn dial(&self, socket: impl AsFd) -> io::Result<()> {
        socket::connect(&socket, &self.address, STALL / 2)?;
        if self.tls.is_none() {
            descriptor::send(&socket, route::preamble(self.session).as_bytes(), None)?;
        }
        Ok(())
    }
}
