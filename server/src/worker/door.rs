//! The thread that takes the session's connections from the front, sends heartbeats, and ends the
//! process when the front or the client has gone. It never calls the driver, so it is never stuck.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use aws_lc_rs::constant_time::verify_slices_are_equal;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::set_tcp_user_timeout;
use telecl_proto::limits::{HEARTBEAT, LANES, SILENCE};
use telecl_proto::link::{self, Bell, Io, Kind, Link, Socket, share};
use telecl_proto::sequence::Sequencer;
use telecl_proto::shared::Arena;
use tokio_rustls::TlsAcceptor;

use super::bulk::Bulk;
use crate::control::Control;
use crate::driver::process::exit;

/// How long a client has for its first connection, and for each handshake.
const PATIENCE: Duration = Duration::from_secs(15);

/// Every lane, the command stream, and some handshakes that will fail.
const CONNECTIONS: usize = 2 * LANES;

/// Takes the command stream to the executor.
type Arrivals = mpsc::Sender<(Arc<Link>, Arc<Bulk>)>;

struct Door {
    secret: String,
    tls: Option<TlsAcceptor>,
    commands: OnceLock<Arc<Link>>,
    arrived: Arrivals,
    bulk: Arc<Bulk>,
}

pub fn keep(control: &Control, arrived: &Arrivals, bell: &'static Bell) -> ! {
    let Err(error) = watch(control, arrived, bell);

    if error.downcast_ref::<io::Error>().is_some_and(is_hang_up) {
        exit(0);
    }
    eprintln!("{error:#}");
    exit(1)
}

fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), UnexpectedEof | ConnectionAborted | ConnectionReset | BrokenPipe)
}

fn watch(control: &Control, arrived: &Arrivals, bell: &'static Bell) -> Result<Infallible> {
    let assignment = control.receive_assignment()?;
    let tls = (!assignment.key.is_empty())
        .then(|| crate::tls::server(vec![assignment.certificate.into()], assignment.key));
    let door = Arc::new(Door {
        secret: assignment.secret,
        tls: tls.transpose()?.map(TlsAcceptor::from),
        commands: OnceLock::new(),
        arrived: arrived.clone(),
        bulk: Arc::new(Bulk::new(bell, assignment.is_local.then(|| Arena::create().ok()).flatten())?),
    });
    let (assigned, mut beaten) = (Instant::now(), Instant::now());
    let (heartbeat, interval) = (Sequencer::default().seal(), Timespec::try_from(HEARTBEAT)?);
    loop {
        let mut fds = [PollFd::new(control, PollFlags::IN)];
        if poll(&mut fds, Some(&interval)).is_ok_and(|ready| ready > 0)
            && let Some(connection) = control.receive_connection()?
            // Each connection's thread holds the door.
            && Arc::strong_count(&door) <= CONNECTIONS
        {
            let door = door.clone();
            std::thread::Builder::new().name("lane".into()).spawn(move || door.admit(connection))?;
        }
        let Some(link) = door.commands.get() else {
            anyhow::ensure!(
                assigned.elapsed() < PATIENCE,
                "the client opened a session and never connected to it"
            );
            continue;
        };
        if link.socket().has_hung_up() {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        if link.is_write_blocked() {
            link.flush()?;
        } else if beaten.elapsed() >= HEARTBEAT {
            beaten = Instant::now();
            link.send(heartbeat.clone())?;
        }
    }
}

impl Door {
    fn admit(&self, connection: OwnedFd) {
        match self.handshake(Socket::new(connection)) {
            Ok((Kind::Lane, link)) => self.bulk.serve(&link),
            Ok((Kind::Commands, link)) => {
                // Unanswered heartbeats keep TCP's keepalive from noticing a client that is cut off. A
                // Unix socket needs neither.
                let _ = set_tcp_user_timeout(link.socket(), SILENCE.as_millis() as u32);
                let link = Arc::new(link);
                if self.commands.set(link.clone()).is_ok() {
                    // The receiver is gone only while the process is ending.
                    let _ = self.arrived.send((link, self.bulk.clone()));
                }
            }
            // A program may exit while its lanes are still connecting.
            Err(error) if is_hang_up(&error) => {}
            Err(error) => eprintln!("refused a connection: {error}"),
        }
    }

    fn handshake(&self, socket: Arc<Socket>) -> io::Result<(Kind, Link)> {
        let deadline = Instant::now() + PATIENCE;
        let admits = |kind, secret: &[u8]| {
            verify_slices_are_equal(secret, self.secret.as_bytes()).is_ok()
                && (kind == Kind::Lane || self.commands.get().is_none())
        };
        if let Some(arena) =
            self.bulk.arena.as_ref().filter(|_| socket.peek(PATIENCE) == Some(share::GREETING[0]))
        {
            let stream = socket.as_fd().try_clone_to_owned()?.into();
            let link = share::accept(
                stream,
                arena,
                self.secret.len(),
                |secret| admits(Kind::Commands, secret),
                PATIENCE,
            )?;
            self.bulk.is_shared.store(true, Ordering::SeqCst);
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
