//! Connections to a session's worker.

use std::io;
use std::path::Path;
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

use super::early::{EarlyConnection, Expected};
use super::{Address, Error, Fault, Lease, OPENING_TIME, Url, tls};
use crate::lock::Mutex;
use crate::predictions::Predictions;
use crate::sys::fork::ParentOnly;
use crate::sys::socket;

/// What the front has said of a new session: all that is needed to connect to its worker.
pub struct Worker {
    pub(super) url: Url,
    pub(super) address: Address,
    pub session: Id,
    pub(super) secret: String,
    pub(super) lease: Option<Arc<Lease>>,
    pub resume_for: Duration,
    pub is_relayed: bool,
    /// If there is a memory quota, how many bytes may be allocated at first without waiting for the server.
    pub allowance: Option<u64>,
    pub takes_compressed: bool,
    pub has_content_cache: bool,
    pub takes_packed_launches: bool,
    pub takes_snapshots: bool,
    pub takes_exchanges: bool,
    pub takes_recordings: bool,
    pub may_park: bool,
    prediction_scope: Bytes,
    /// The fingerprint of its certificate.
    pin: [u8; 32],
    tls: Option<TlsConnector>,
    pub(super) early: Mutex<Option<EarlyConnection>>,
    /// See `Front::handshake_time`.
    pub handshake_time: Duration,
    /// The most lanes that the worker wants.
    pub lanes: usize,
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
    pub(crate) fn new(
        url: &Url,
        address: Address,
        handshake_time: Duration,
        opened: Opened,
        lease: Option<Arc<Lease>>,
    ) -> Result<Self, Error> {
        let pin = route::fingerprint(&opened.certificate);
        let tls = url.uses_tls().then(|| tls::pinned(pin));
        Ok(Self {
            url: url.clone(),
            resume_for: Duration::from_millis(opened.resume_millis.min(1 << 40)),
            is_relayed: opened.is_relayed,
            allowance: opened.allowance,
            takes_compressed: opened.takes_compressed,
            has_content_cache: opened.has_content_cache,
            takes_packed_launches: opened.takes_packed_launches,
            takes_snapshots: opened.takes_snapshots,
            takes_exchanges: opened.takes_exchanges,
            takes_recordings: opened.takes_recordings,
            may_park: opened.may_park,
            address,
            lease,
            session: opened.session.ok_or_else(|| Fault::Version.because("the server named no session"))?,
            secret: opened.secret,
            prediction_scope: opened.prediction_scope,
            pin,
            tls: tls.transpose()?,
            early: Mutex::default(),
            handshake_time,
            lanes: (opened.lanes as usize).max(1),
            connecting_time: Mutex::default(),
        })
    }

    pub fn uses_tls(&self) -> bool {
        self.url.uses_tls()
    }

    /// The predictions in `cache` that hold for this worker. A server of release 0.1.0 cannot check any.
    pub(crate) fn predictions(&self, cache: &Path) -> Option<Arc<Predictions>> {
        let scope = Some(&self.prediction_scope).filter(|scope| !scope.is_empty())?;
        Some(Predictions::new(cache, self.url.authority_and_identity()?, scope))
    }

    /// Gives the command connection that was begun beside the call to the front, if one was and it has succeeded.
    pub(crate) fn take_early_connection(&self) -> Option<Connection> {
        let early = self.early.lock().take()?;
        let finished =
            early.finish(Expected { session: self.session, pin: self.pin, secret: self.secret.clone() });
        let (link, parent_only) =
            finished.inspect_err(|error| tracing::debug!("the early connection has failed: {error}")).ok()?;
        *self.connecting_time.lock() = Some(self.handshake_time * self.url.round_trips_to_call() as u32);
        Some(Connection {
            link,
            _parent_only: parent_only,
            arena: None,
            lanes: self.lanes_at(self.handshake_time),
        })
    }

    /// How many lanes suit both machines, and a network with this round trip.
    fn lanes_at(&self, round_trip: Duration) -> usize {
        let lanes = useful_lanes().min(self.lanes);
        if round_trip > FAR { lanes.max(FAR_LANES) } else { lanes }
    }

    /// Makes a socket for `connect`. Shutting it down from another thread makes that call fail at once.
    pub(crate) fn socket(&self) -> io::Result<ParentOnly> {
        socket::open(&self.address).map(|fd| ParentOnly::new(Socket::new(fd)))
    }

    /// Makes the command connection or a lane. Call it on a thread that receives no signals, which would interrupt it.
    pub(crate) fn connect(&self, kind: Kind, parent_only: ParentOnly) -> io::Result<Connection> {
        if let (Address::Unix(_), Kind::Commands) = (&self.address, kind) {
            let stream = socket::open(&self.address)?;
            self.dial(&stream)?;
            match share::connect(stream.into(), &self.secret, OPENING_TIME) {
                Ok((link, arena)) => {
                    return Ok(Connection {
                        _parent_only: ParentOnly::new(link.socket().clone()),
                        link,
                        arena: Some(arena),
                        lanes: self.lanes_at(Duration::ZERO),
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
        Ok(Connection { link, _parent_only: parent_only, arena: None, lanes: self.lanes_at(asked.elapsed()) })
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
