//! One process's session with one server: posting commands, and waiting for what comes back.
//!
//! Locks are taken in this order: `inbox`, a twin's, `outbox`, `connection`, `turns`, `ledger`, `lanes`. Nothing of the program's is
//! called, and no object is dropped, under any but the first.

pub mod callbacks;
mod completion;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod inbox;
mod lanes;
mod ledger;
mod lifetime;
mod pump;
mod resume;
mod transfer;
mod turn;
mod uploads;
mod windows;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use opencl_sys::{CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES};
use parking_lot::Mutex;
use prost::Message;
use telecl_proto::limits::PAYLOAD_BYTES;
use telecl_proto::sequence::Sequencer;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Command, Id, Release, Reply, reply};
use telecl_proto::{ClResult, check, ensure};

use crate::guest::{self, Presence};
use crate::transport::{Connection, Worker};
use crate::{stats, trace};
pub use completion::Completion;
use inbox::Inbox;
use lanes::Lanes;
use ledger::Ledger;
pub use ledger::{Aftermath, Listener, Pending};
pub use lifetime::{SessionGuard, await_all_ended, end_all};
use pump::Pump;
pub use transfer::{Direction, Payload};
use turn::Turns;
use windows::Windows;

/// What every call and every unfinished event of a lost session gives.
pub const LOST: i32 = CL_OUT_OF_RESOURCES;

/// A batch leaves at this size, so that the device can start while the program is still enqueueing.
const BATCH_BYTES: usize = 8 << 10;

/// A program that is this far ahead of the server waits.
const UNACKNOWLEDGED_BYTES: usize = 16 << 20;

pub struct Session {
    this: Weak<Self>,
    /// The server, for messages.
    name: String,
    /// `TELECL_SYNC`.
    pub is_synchronous: bool,
    connection: Mutex<Option<Arc<Connection>>>,
    outbox: Mutex<Outbox>,
    inbox: Mutex<Inbox>,
    ledger: Mutex<Ledger>,
    worker: Arc<Worker>,
    lanes: Lanes,
    windows: Windows,
    pump: Pump,
    turns: Turns,
    /// How far `posted_bytes` may go within the memory quota.
    allowance: AtomicU64,
    posted_bytes: AtomicU64,
    calls: AtomicU64,
    unacknowledged: AtomicUsize,
    lost: AtomicBool,
    /// Follows `lost` once every event has failed and no lane can touch the program's memory. Only
    /// then may a call that was waiting return.
    drained: AtomicBool,
    threads: Mutex<Vec<JoinHandle<()>>>,
    _presence: Presence,
}

#[derive(Default)]
struct Outbox {
    sequencer: Sequencer,
    /// Whether the pump is looking in often enough to send a batch that the program leaves open.
    watched: bool,
    /// Since the pump last saw to a heartbeat.
    has_sent: bool,
}

/// The number under which a command's reply will come.
#[must_use]
pub struct Call(u64);

impl Session {
    fn new(
        name: String,
        is_synchronous: bool,
        worker: Arc<Worker>,
        connection: Connection,
        presence: Presence,
    ) -> std::io::Result<Arc<Self>> {
        let (arena, lanes) = (connection.arena.clone(), connection.lanes);
        let (pump, turns) = (Pump::new(connection.link.socket())?, Turns::new()?);
        let mut outbox = Outbox::default();
        if arena.is_none() {
            outbox.sequencer.connect(|frame| connection.send(frame));
        }
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            name,
            is_synchronous,
            pump,
            turns,
            connection: Some(Arc::new(connection)).into(),
            allowance: worker.allowance.unwrap_or(u64::MAX).into(),
            posted_bytes: 0.into(),
            outbox: outbox.into(),
            inbox: Mutex::default(),
            ledger: Mutex::default(),
            worker,
            lanes: Lanes::new(lanes),
            windows: Windows::new(arena),
            calls: AtomicU64::new(1),
            unacknowledged: AtomicUsize::new(0),
            lost: AtomicBool::new(false),
            drained: AtomicBool::new(false),
            threads: Mutex::default(),
            _presence: presence,
        }))
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(SeqCst)
    }

    /// Adds a command to the batch and does not wait, unless `TELECL_SYNC` says so.
    pub fn post(&self, body: Body) -> ClResult {
        self.post_or_call(body, false)
    }

    /// As `post`, but with `wait` it returns the server's own verdict.
    pub fn post_or_call(&self, body: Body, wait: bool) -> ClResult {
        if wait || self.is_synchronous {
            return self.call(body).map(drop);
        }
        self.make_room(&body)?;
        self.push(0, body)
    }

    /// Takes these bytes from the session's allowance, if a buffer of that size may be made without asking.
    pub fn take_allowance(&self, bytes: u64) -> bool {
        let within =
            |posted: u64| posted.checked_add(bytes).filter(|&sum| sum <= self.allowance.load(SeqCst));
        !self.is_synchronous && self.posted_bytes.fetch_update(SeqCst, SeqCst, within).is_ok()
    }

    pub fn has_quota(&self) -> bool {
        self.worker.allowance.is_some()
    }

    /// Sends a command, and waits for what it gives.
    pub fn call(&self, body: Body) -> ClResult<Option<reply::Value>> {
        let reply = self.exchange(body)?;
        check(reply.code).map(|()| reply.value)
    }

    /// As `call`, for a reply that has a value even with an error.
    pub fn exchange(&self, body: Body) -> ClResult<Reply> {
        self.make_room(&body)?;
        let call = self.begin_call();
        self.push(call.0, body)?;
        self.reply_to(call)
    }

    /// Tells the server to forget an object.
    pub fn release(&self, id: Id) {
        self.tell(Body::Release(Release { id: Some(id) }));
    }

    /// Posts a command that cannot fail. Never waits, so a destructor may call it on any thread.
    pub fn tell(&self, body: Body) {
        // A lost session has forgotten everything.
        let _ = self.push(0, body);
    }

    /// Adds an `Enqueue` to the batch without waiting, so that a caller can do so under its own lock.
    /// Call `wait_for_room` first. With `ask`, pass what it returns to `reply_to`.
    pub fn enqueue(
        self: &Arc<Self>,
        body: Body,
        pending: Option<Pending>,
        ask: bool,
    ) -> ClResult<Option<Call>> {
        if let Some(pending) = pending {
            self.track(pending)?;
        }
        let call = ask.then(|| self.begin_call());
        self.push(call.as_ref().map_or(0, |call| call.0), body).or_else(|_| self.drive_until(|| false))?;
        Ok(call)
    }

    fn begin_call(&self) -> Call {
        let call = self.calls.fetch_add(1, SeqCst);
        self.ledger.lock().replies.insert(call, None);
        Call(call)
    }

    pub fn reply_to(&self, Call(call): Call) -> ClResult<Reply> {
        let waited =
            self.wait_for_reply(|| self.ledger.lock().replies.get(&call).is_some_and(Option::is_some));
        let reply = self.ledger.lock().replies.remove(&call).flatten();
        let reply = waited.and(reply.ok_or(LOST))?;
        stats::add(|cost| cost.received += reply.encoded_len());
        Ok(reply)
    }

    /// Sends the batch and waits until `done`, which must change only with what the server sends or
    /// with a call of `wake`.
    pub fn wait(&self, done: impl Fn() -> bool) -> ClResult {
        if done() { Ok(()) } else { self.wait_for_reply(done) }
    }

    /// As `wait`, for something that the caller has just posted. It counts as a round trip even if the
    /// pump has been quick enough to fetch the answer already.
    pub fn wait_for_reply(&self, done: impl Fn() -> bool) -> ClResult {
        stats::add(|cost| cost.round_trips += 1);
        self.drive_until(done)
    }

    pub fn wait_for_room(&self) -> ClResult {
        self.wait(|| self.unacknowledged.load(SeqCst) <= UNACKNOWLEDGED_BYTES)
    }

    fn make_room(&self, body: &Body) -> ClResult {
        if body.encoded_len() > PAYLOAD_BYTES {
            guest::warn(format_args!(
                "a program with its headers may be {} MiB at most",
                PAYLOAD_BYTES >> 20
            ));
            return Err(CL_OUT_OF_HOST_MEMORY);
        }
        self.wait_for_room()
    }

    fn push(&self, call: u64, body: Body) -> ClResult {
        ensure(!self.is_lost(), LOST)?;
        let command = Command { call, body: Some(body) };
        let mut outbox = self.outbox.lock();
        let bytes = outbox.sequencer.push(&command);
        if outbox.sequencer.open_bytes() >= BATCH_BYTES {
            self.send(&mut outbox);
        } else {
            self.have_watched(&mut outbox);
        }
        drop(outbox);
        stats::add(|cost| cost.sent += bytes);
        Ok(())
    }

    /// Sends the batch now. Returns whether there was one.
    pub fn flush(&self) -> bool {
        let mut outbox = self.outbox.lock();
        let due = outbox.sequencer.open_bytes() > 0 || outbox.sequencer.owes_acknowledgement();
        if due {
            self.send(&mut outbox);
        }
        due
    }

    fn send(&self, outbox: &mut Outbox) {
        let _span = trace::wire("batch out", outbox.sequencer.open_bytes());
        let connection = self.connection();
        outbox
            .sequencer
            .transmit(|frame| connection.iter().for_each(|connection| connection.send(frame.clone())));
        self.unacknowledged.store(outbox.sequencer.kept_bytes(), SeqCst);
        outbox.has_sent = true;
        if connection.is_some_and(|connection| connection.link.is_write_blocked()) {
            self.have_watched(outbox);
        }
    }

    fn have_watched(&self, outbox: &mut Outbox) {
        if !std::mem::replace(&mut outbox.watched, true) {
            self.pump.waker.wake();
        }
    }
}
