//! The session's connections: their handshakes, and replacing one that the client has made anew.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use aws_lc_rs::constant_time::verify_slices_are_equal;
use parking_lot::Mutex;
use rustls::pki_types::PrivatePkcs8KeyDer;
use telecl_proto::limits::LANES;
use telecl_proto::link::lane::{Lane, Wakers};
use telecl_proto::link::{self, Io, Kind, Link, Socket, Waker, share};
use telecl_proto::sys::{AsFd, OwnedFd};
use tokio_rustls::TlsAcceptor;

use crate::control::Assignment;
use crate::worker::bulk::Bulk;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

/// The most handshakes at once: enough for every lane, the command stream, and some that will fail. Beyond that, the
/// oldest is dropped.
const HANDSHAKES: usize = 4 * LANES;

pub struct Connections {
    secret_digest: [u8; 32],
    tls: Option<TlsAcceptor>,
    bulk: Arc<Bulk>,
    lane_wakers: Arc<Wakers>,
    executor: &'static Waker,
    commands: Mutex<Option<Arc<Link>>>,
    lane_sockets: Mutex<[Weak<Socket>; LANES]>,
    /// Each lane is locked by the thread that serves it.
    lanes: [Mutex<Option<Lane>>; LANES],
    handshakes: Mutex<VecDeque<Arc<Socket>>>,
}

impl Connections {
    pub fn new(
        assignment: Assignment,
        bulk: Arc<Bulk>,
        lane_wakers: Arc<Wakers>,
        executor: &'static Waker,
    ) -> Result<Arc<Self>> {
        let Assignment { secret_digest, certificate, key, .. } = assignment;
        let tls = (!key.is_empty()).then(|| {
            crate::tls::server(vec![certificate.into()], PrivatePkcs8KeyDer::from(key).into(), None)
        });
        Ok(Arc::new(Self {
            secret_digest,
            tls: tls.transpose()?.map(TlsAcceptor::from),
            bulk,
            lane_wakers,
            executor,
            commands: Mutex::default(),
            lane_sockets: Mutex::default(),
            lanes: Default::default(),
            handshakes: Mutex::default(),
        }))
    }

    /// The command stream, unless the client is absent.
    pub fn current(&self) -> Option<Arc<Link>> {
        self.commands.lock().clone()
    }

    /// Gives up a command stream that has broken.
    pub fn lose(&self, link: &Arc<Link>) {
        self.commands.lock().take_if(|current| Arc::ptr_eq(current, link));
        self.executor.wake();
    }

    /// Serves a connection on a thread of its own.
    pub fn admit(self: &Arc<Self>, connection: OwnedFd) {
        let (socket, mut handshakes) = (Socket::new(connection), self.handshakes.lock());
        if handshakes.len() >= HANDSHAKES {
            handshakes.pop_front().inspect(|oldest| oldest.shut_down());
        }
        let (this, theirs) = (self.clone(), socket.clone());
        // Without a thread the connection closes, and the client tries again.
        if std::thread::Builder::new().name("lane".into()).spawn(move || this.serve(&theirs)).is_ok() {
            handshakes.push_back(socket);
        }
    }

    fn serve(&self, socket: &Arc<Socket>) {
        let shaken = self.handshake(socket.clone());
        self.handshakes.lock().retain(|other| !Arc::ptr_eq(other, socket));
        match shaken {
            Ok((Kind::Lane(number), link)) => {
                // The connection that this one replaces may only have stalled, and would go on taking chunks.
                let earlier =
                    std::mem::replace(&mut self.lane_sockets.lock()[number], Arc::downgrade(socket));
                earlier.upgrade().inspect(|earlier| earlier.shut_down());
                let mut lane = self.lanes[number].lock();
                *lane = lane.take().or_else(|| Lane::new().ok());
                // Without a lane the connection closes, and the client tries again.
                if let Some(lane) = &mut *lane {
                    self.serve_lane(lane, &link);
                }
            }
            Ok((Kind::Commands, link)) => {
                let is_shared = link.is_shared();
                let mut commands = self.commands.lock();
                self.bulk.is_shared.fetch_or(is_shared, SeqCst);
                commands.replace(Arc::new(link)).inspect(|earlier| earlier.socket().shut_down());
                self.executor.wake();
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                eprintln!("refused a connection: {error}")
            }
            // A program may exit, or a link drop, at any point.
            Err(_) => {}
        }
    }

    /// Runs one lane on this thread, until it breaks.
    fn serve_lane(&self, lane: &mut Lane, link: &Link) {
        let Err(error) = lane.serve(link, &self.lane_wakers, &*self.bulk, None);
        if error.kind() != io::ErrorKind::ConnectionAborted {
            eprintln!("closed a lane: {error}");
        }
        if !lane.resumes() {
            self.bulk.repeat_unconfirmed();
        }
    }

    fn handshake(&self, socket: Arc<Socket>) -> io::Result<(Kind, Link)> {
        let deadline = Instant::now() + HANDSHAKE_TIME;
        let admits = |secret: &[u8]| {
            verify_slices_are_equal(&telecl_proto::route::fingerprint(secret), &self.secret_digest).is_ok()
        };
        if let Some(arena) =
            self.bulk.arena.as_ref().filter(|_| socket.peek(HANDSHAKE_TIME) == Some(share::GREETING[0]))
        {
            let stream = socket.as_fd().try_clone_to_owned()?.into();
            let link = share::accept(
                stream,
                arena,
                |secret| admits(secret) && !self.bulk.is_shared.load(SeqCst),
                HANDSHAKE_TIME,
            )?;
            return Ok((Kind::Commands, link));
        }
        let io: Box<dyn Io> = match &self.tls {
            Some(tls) => Box::new(socket.block_on(
                deadline,
                tls.accept_with(socket.stream(), |tls| tls.set_buffer_limit(Some(link::TLS_BUFFER_BYTES))),
            )?),
            None => Box::new(socket.stream()),
        };
        link::accept(socket, io, admits, deadline)
    }
}
