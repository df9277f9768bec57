//! The front's handle to one worker process.

use std::fs::File;
use std::io;
use std::sync::OnceLock;
use std::time::Instant;

use telecl_proto::sys::AsFd;
use telecl_proto::v1::{Cause, Id};
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::control::{Access, Assignment, Bounds, Move, Order};
use crate::front::identity::Identity;
use crate::sys::child_process;
use crate::sys::control_socket::Control;

/// The reason that is recorded when a client ends its session normally.
pub const CLOSED: &str = "it was closed";

/// Why a move has failed if the session has ended first.
pub const ENDED: &str = "the session has ended, or is parked";

pub struct Worker {
    pub pid: u32,
    pub identity: Identity,
    control: Control,
    /// Whether the worker has started and found all of its devices. It is `None` until that is known.
    start_outcome: watch::Sender<Option<bool>>,
    /// A spare worker has no session yet.
    session: OnceLock<Id>,
    /// Set when the worker is first killed. Later reasons are dropped.
    ending: OnceLock<Ending>,
    /// The outcome of the latest move.
    moves: watch::Sender<Option<Result<Move, String>>>,
}

/// Why and when the front killed a worker.
pub struct Ending {
    pub reason: String,
    pub cause: Cause,
    pub is_failure: bool,
    pub since: Instant,
}

impl Worker {
    pub fn new(pid: u32, identity: Identity, control: Control) -> Self {
        let (start_outcome, session, ending, moves) = Default::default();
        Self { pid, identity, control, start_outcome, session, ending, moves }
    }

    pub fn session(&self) -> Option<Id> {
        self.session.get().copied()
    }

    /// Gives the worker the one session that it is to serve, and the file from which that is to come back if it is `parked`.
    pub fn assign(&self, session: Id, assignment: Assignment, parked: Option<File>) -> io::Result<()> {
        match parked {
            Some(file) => self.control.send_with_socket(&Order::Assign(assignment), &file),
            None => self.control.send(&Order::Assign(assignment)),
        }?;
        self.session.get_or_init(|| session);
        Ok(())
    }

    /// Gives the worker a connection from its session's client.
    pub fn pass_connection(&self, stream: &TcpStream) -> io::Result<()> {
        self.control.send_with_socket(&Order::Connect, stream)
    }

    /// Gives the worker its end of a link to another server.
    pub fn pass_peer_link(&self, link: Id, socket: impl AsFd) -> io::Result<()> {
        self.control.send_with_socket(&Order::Peer((link.high, link.low)), &socket)
    }

    /// Answers the worker's last request.
    pub fn answer(&self, answer: u64) -> io::Result<()> {
        self.control.send(&Order::Answer(answer))
    }

    pub fn set_access(&self, device: usize, access: Access) -> io::Result<()> {
        self.control.send(&Order::Access(device, access))
    }

    /// A worker that cannot be told has hung, and is soon ended for that.
    pub fn change_bounds(&self, bounds: Bounds) {
        let _ = self.control.send(&Order::Bounds(bounds));
    }

    /// Has the client asked to move the session, and waits for the outcome.
    pub async fn request_move(&self) -> Result<Move, String> {
        let mut outcomes = self.moves.subscribe();
        if !self.is_ending() && self.control.send(&Order::Move).is_ok() {
            // The sender is a field of this worker.
            let _ = outcomes.changed().await;
        }
        let outcome = outcomes.borrow().clone();
        outcome.unwrap_or(Err("its worker does not answer".into()))
    }

    /// Has the worker write its session to `out`.
    pub fn park(&self, out: impl AsFd) -> io::Result<()> {
        self.control.send_with_socket(&Order::Park, &out)
    }

    pub fn note_move(&self, outcome: Result<Move, String>) {
        self.moves.send_replace(Some(outcome));
    }

    /// Kills the worker and every process that it has started. Its session fails, and the client is told `reason`.
    pub fn fail(&self, reason: impl Into<String>) {
        self.fail_with(Cause::Final, reason);
    }

    /// As `fail`, with a cause that may let the client go on with another worker.
    pub fn fail_with(&self, cause: Cause, reason: impl Into<String>) {
        self.kill(Ending { reason: reason.into(), cause, is_failure: true, since: Instant::now() });
    }

    /// As `fail`, but the session does not count as failed.
    pub fn close(&self, reason: &str) {
        self.close_with(Cause::Final, reason);
    }

    pub fn close_with(&self, cause: Cause, reason: &str) {
        self.kill(Ending { reason: reason.into(), cause, is_failure: false, since: Instant::now() });
    }

    /// As `fail`, for a worker that has no client to tell, or that has already exited.
    pub fn discard(&self) {
        self.fail("");
    }

    fn kill(&self, ending: Ending) {
        // The signal is sent only once. After that the worker may have been reaped, and its id reused.
        if self.ending.set(ending).is_ok() {
            child_process::kill_group(self.pid);
            if !matches!(*self.moves.borrow(), Some(Ok(_))) {
                self.note_move(Err(ENDED.into()));
            }
        }
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.ending.get()
    }

    pub fn is_ending(&self) -> bool {
        self.ending().is_some()
    }

    /// Whether the worker has started and found all of its devices, or `None` while it is still starting.
    pub fn start_outcome(&self) -> Option<bool> {
        *self.start_outcome.borrow()
    }

    /// Sets the outcome of the start, unless there is one already. Returns whether it did.
    pub fn set_start_outcome(&self, has_worked: bool) -> bool {
        self.start_outcome.send_if_modified(|outcome| {
            let is_first = outcome.is_none();
            outcome.get_or_insert(has_worked);
            is_first
        })
    }

    /// Waits for the outcome of the start, and returns whether the worker has all of its devices.
    pub async fn wait_for_start(&self) -> bool {
        let mut outcomes = self.start_outcome.subscribe();
        outcomes.wait_for(Option::is_some).await.is_ok_and(|outcome| *outcome == Some(true))
    }
}
