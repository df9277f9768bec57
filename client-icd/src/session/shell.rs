//! The I/O around the state machine: it writes the machine's frames, reads the worker's, and takes its actions.

use std::fmt::Display;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bytes::Bytes;
use opencl_sys::CL_RUNNING;
use parking_lot::ReentrantMutex;
use prost::Message;
use rustc_hash::FxHashMap;
use telecl_proto::batch::Batch;
use telecl_proto::link::lane::{Speed, Throughput};
use telecl_proto::link::{Waker, spin};
use telecl_proto::mirror::Twin;
use telecl_proto::sequence::Sequencer;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{ContextMessage, Id, Patch, WindowsClosed};

use super::attachment::{Attachment, Lanes};
use super::callbacks;
use super::machine::{Action, Fatal, Machine, Since, Successor};
use super::pending::{self, Pending};
use super::waiters::Waiters;
use super::windows::Windows;
use crate::guest::{self, Presence};
use crate::lock::{self, Mutex, MutexGuard, rank};
use crate::predictions::Predictions;
use crate::sys::poller::Poller;
use crate::transport::{Connection, Worker};
use crate::{stats, trace};

/// A waiting thread polls for this long before it sleeps. A short command is answered sooner than a sleeper wakes.
const SPIN: Duration = Duration::from_micros(200);

/// The longest that a session's end waits for the network, for stdout or for the program's callbacks.
pub const CLOSING_TIME: Duration = Duration::from_secs(1);

/// Takes a context's messages.
pub type Listener = Arc<dyn Fn(ContextMessage) + Send + Sync>;

/// No object of the program's may be dropped under this lock, since its destructor posts a release.
pub struct State {
    pub machine: Machine<Pending>,
    pub attachment: Attachment,
    /// By context.
    pub listeners: FxHashMap<Id, Listener>,
    /// Where the worker's patches go, by slab.
    pub twins: FxHashMap<Id, Weak<Twin>>,
    /// Closing the session waits for this thread.
    pub background: Option<JoinHandle<()>>,
    /// Whether the worker has asked for a move that has not been tried yet.
    pub is_move_due: bool,
    /// Whether the attachment's worker is gone, and another is being sought.
    pub is_stranded: bool,
    /// The worker that has left the session on its server's disk, until that file has been removed.
    pub parked_by: Option<Arc<Worker>>,
}

pub struct Shell {
    this: Weak<Self>,
    pub state: Mutex<State, rank::Session>,
    /// Held while reading the connection and taking actions, which keeps both in order. It holds a spare buffer.
    pub receiving: Mutex<Vec<Bytes>, rank::Receive>,
    /// Where the background thread sleeps.
    pub poller: Poller,
    pub waiters: Waiters,
    /// It stays empty if the session does not predict.
    pub predictions: OnceLock<Arc<Predictions>>,
    /// What the machine last said of its room. Each command asks, and need not take the lock for it.
    has_room: AtomicBool,
    pub takes_packed_launches: AtomicBool,
    /// Whether a waiting thread may take short naps, which would slow a CPU device on the same machine.
    pub has_gpu: AtomicBool,
    /// Held by whoever closes the session, so that a second closer returns only when the descriptors are closed.
    pub closing: ReentrantMutex<()>,
    /// It is given up early if the program leaves the session.
    pub presence: Mutex<Option<Presence>>,
}

impl Shell {
    pub fn new(attachment: Attachment, presence: Presence) -> io::Result<Arc<Self>> {
        let (poller, waiters, now) = (Poller::new()?, Waiters::new()?, Instant::now());
        attachment.connection.iter().try_for_each(|connection| poller.add(connection.link.socket()))?;
        let mut machine = Machine::new(attachment.worker.resume_for, attachment.worker.allowance, now);
        machine.connect(attachment.medium(), now);
        let takes_packed_launches = attachment.worker.takes_packed_launches.into();
        let (listeners, twins, background) = Default::default();
        let state = State {
            machine,
            attachment,
            listeners,
            twins,
            background,
            is_move_due: false,
            is_stranded: false,
            parked_by: None,
        }
        .into();
        let shell = Arc::new_cyclic(|this| {
            let (this, receiving, predictions) = (this.clone(), Mutex::default(), OnceLock::new());
            Self {
                this,
                state,
                receiving,
                poller,
                waiters,
                predictions,
                has_room: true.into(),
                takes_packed_launches,
                has_gpu: false.into(),
                closing: ReentrantMutex::new(()),
                presence: Some(presence).into(),
            }
        });
        shell.carry_out(shell.state.lock());
        Ok(shell)
    }

    /// Calls the machine, and then sends and wakes what it asks for.
    pub fn update<T>(&self, call: impl FnOnce(&mut Machine<Pending>) -> T) -> T {
        let mut state = self.state.lock();
        let result = call(&mut state.machine);
        self.carry_out(state);
        result
    }

    /// Frames are written under the lock, so that none overtakes another. Writing never blocks.
    pub fn carry_out(&self, mut state: MutexGuard<'_, State, rank::Session>) {
        let State { machine, attachment, .. } = &mut *state;
        while let Some((frame, connection)) = machine.poll_transmit().zip(attachment.connection.as_ref()) {
            let _span = trace::wire("batch out", frame.len());
            connection.send(frame);
            if connection.link.is_write_blocked() {
                machine.note_write_blocked();
            }
        }
        self.has_room.store(machine.has_room(), Relaxed);
        let (has_timer_changed, chunks) = (machine.take_timer_change(), machine.uploads.take_lanes_to_wake());
        let lanes = (chunks > 0).then(|| attachment.lanes.clone());
        drop(state);
        if has_timer_changed {
            self.poller.wake();
        }
        if let Some(lanes) = lanes {
            lanes.wakers.wake(chunks);
        }
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().machine.is_open()
    }

    /// Whether the session is open, and its worker can still be expected to answer.
    pub fn is_attached(&self) -> bool {
        let state = self.state.lock();
        state.machine.is_open() && !state.is_stranded
    }

    /// How fast the link carries the client's chunks.
    pub fn link_speed(&self) -> Speed {
        self.lanes().throughput.as_ref().map_or(Speed::Fast, Throughput::outgoing)
    }

    pub fn has_room(&self) -> bool {
        self.has_room.load(Relaxed)
    }

    pub fn lanes(&self) -> Arc<Lanes> {
        self.state.lock().attachment.lanes.clone()
    }

    pub fn connection(&self) -> Option<Arc<Connection>> {
        self.state.lock().attachment.connection.clone()
    }

    /// Gives up a connection, and leaves it to the background thread to make another.
    pub fn disconnect(&self, broken: &Arc<Connection>) {
        broken.link.socket().shut_down();
        let mut state = self.state.lock();
        if state.attachment.is_current(broken) {
            state.attachment.connection = None;
            state.machine.disconnect();
            drop(state);
            self.poller.remove(broken.link.socket());
            self.poller.wake();
        }
    }

    /// Makes `connection` the command stream, unless the session has left that worker meanwhile.
    pub fn resume(&self, worker: &Arc<Worker>, connection: Connection) -> io::Result<()> {
        // Whatever another thread is still taking from the old connection comes first.
        let no_reader = self.receiving.lock();
        let mut state = self.state.lock();
        let State { machine, attachment, .. } = &mut *state;
        if machine.is_open() && Arc::ptr_eq(worker, &attachment.worker) {
            self.poller.add(connection.link.socket())?;
            attachment.connection = Some(Arc::new(connection));
            machine.connect(attachment.medium(), Instant::now());
        }
        self.carry_out(state);
        drop(no_reader);
        self.waiters.wake();
        Ok(())
    }

    /// Replaces the attachment, and has the machine [go on](Machine::change_worker) with its worker. Returns the old
    /// attachment, whose command stream is still open, and its numbering. After an error, the session cannot go on.
    pub fn attach(
        &self,
        new: Attachment,
        successor: Successor,
        since: Since,
    ) -> Result<(Attachment, Sequencer), Fatal> {
        self.lanes().join();
        let no_reader = self.receiving.lock();
        let mut state = self.state.lock();
        if !state.machine.is_open() {
            return Err("it has been closed".into());
        }
        new.connection.iter().try_for_each(|connection| self.poller.add(connection.link.socket()))?;
        self.takes_packed_launches.store(new.worker.takes_packed_launches, Relaxed);
        let old = std::mem::replace(&mut state.attachment, new);
        (state.is_move_due, state.is_stranded) = (false, false);
        old.connection.as_ref().inspect(|connection| self.poller.remove(connection.link.socket()));
        let sequencer = state.machine.change_worker(successor, since, Instant::now())?;
        self.carry_out(state);
        drop(no_reader);
        self.poller.wake();
        self.handle_actions();
        Ok((old, sequencer))
    }

    /// Changes the windows, and tells a worker that waits for it if no command can name one any more.
    pub fn with_windows(&self, change: impl FnOnce(&mut Windows)) {
        let mut state = self.state.lock();
        let State { machine, attachment: Attachment { windows, .. }, .. } = &mut *state;
        change(windows);
        if windows.are_all_back() && std::mem::take(&mut windows.is_closing_awaited) {
            // A session that has stopped has no more commands anyway.
            let _ = machine.post(Body::WindowsClosed(WindowsClosed {}));
            machine.flush();
        }
        self.carry_out(state);
    }

    /// The server, for messages.
    pub fn name(&self) -> String {
        self.state.lock().attachment.name.clone()
    }

    pub fn worker(&self) -> Arc<Worker> {
        self.state.lock().attachment.worker.clone()
    }

    /// Sends the batch, and waits until `is_done` or until the session is over.
    pub fn wait(&self, is_done: impl Fn() -> bool) {
        let is_over = || is_done() || self.state.lock().machine.is_over();
        let read = |waker: &Waker| {
            loop {
                match self.connection() {
                    Some(connection) => self.read_until(&connection, waker, &is_done),
                    None if is_over() => {}
                    None => {
                        self.update(Machine::flush);
                        waker.wait(None);
                    }
                }
                if is_over() {
                    return;
                }
            }
        };
        self.waiters.wait(is_over, read, || self.update(Machine::flush));
    }

    /// Also returns when the connection is given up.
    fn read_until(&self, connection: &Arc<Connection>, waker: &Waker, is_done: &impl Fn() -> bool) {
        let is_reading = || {
            let state = self.state.lock();
            state.attachment.is_current(connection) && !state.machine.is_over()
        };
        let (link, mut is_muted) = (&connection.link, false);
        let mut mute_background = || {
            if !std::mem::replace(&mut is_muted, true) {
                self.poller.set_muted(link.socket(), true);
            }
        };
        // The reply must not wake the background thread. Shared memory wakes nobody while this thread polls it.
        if !link.attend(true) {
            mute_background();
        }
        self.update(Machine::flush);
        let started = Instant::now();
        while !is_done() && is_reading() {
            let waited = started.elapsed();
            let timeout = if waited < SPIN && spin::yield_core() {
                Some(Duration::ZERO)
            } else {
                mute_background();
                (self.has_gpu.load(Relaxed) && spin::is_warm(waited)).then(|| spin::nap(waited))
            };
            if link.wait(true, Some(waker), timeout) {
                self.receive(connection);
            }
        }
        if link.attend(false) && link.wait(true, None, Some(Duration::ZERO)) {
            self.receive(connection);
        }
        if is_muted {
            self.poller.set_muted(link.socket(), false);
        }
    }

    /// Reads the connection once, and acts on what has come.
    pub fn receive(&self, connection: &Arc<Connection>) {
        self.handle_actions_after(|messages| {
            if !self.state.lock().attachment.is_current(connection) {
                return Ok(());
            }
            let received = connection.link.receive(messages);
            for message in messages.drain(..) {
                let (bytes, _span) = (message.len(), trace::wire("batch in", message.len()));
                let batch = Batch::decode(message)?;
                self.update(|machine| machine.receive(batch, bytes))?;
            }
            match received {
                Ok(()) => self.state.lock().machine.note_heard(Instant::now()),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => self.disconnect(connection),
                Err(error) => return Err(error.into()),
            }
            Ok(())
        });
    }

    pub fn handle_actions(&self) {
        self.handle_actions_after(|_| Ok(()));
    }

    /// What came before a fatal error is still handled: it may be the last output of a kernel that crashed.
    fn handle_actions_after(&self, receive: impl FnOnce(&mut Vec<Bytes>) -> Result<(), Fatal>) {
        let fatal = callbacks::deferring(|| {
            let mut messages = self.receiving.lock();
            let mut error = receive(&mut messages).err();
            while let Some(action) = self.update(Machine::poll_action).transpose() {
                if let Err(malformed) = action.and_then(|action| self.handle(action)) {
                    self.update(Machine::discard_notices);
                    error.get_or_insert(malformed);
                }
            }
            error.filter(|_| self.update(Machine::stop))
        });
        match fatal {
            Some(reason) => self.report_loss(reason),
            None => self.waiters.wake(),
        }
    }

    fn handle(&self, action: Action<Pending>) -> Result<(), Fatal> {
        match action {
            Action::Running(event) => {
                let status = self.state.lock().machine.commands.data(event).map(|it| it.status.clone());
                status.inspect(|status| status.advance(CL_RUNNING, Vec::new()));
            }
            Action::Finished { command, status, times } => pending::finish(command, status, times),
            Action::Patch(patch) => self.apply(patch)?,
            Action::Output(text) => self.print(text),
            Action::ContextMessage(message) => {
                let listener = message.context.and_then(|id| self.state.lock().listeners.get(&id).cloned());
                if let Some(listener) = listener {
                    callbacks::later(Box::new(move || listener(message)));
                }
            }
            Action::LateFailure(code) => {
                self.predictions.get().inspect(|predictions| predictions.drop_all_used());
                tracing::warn!(
                    "a command failed with {code} after its call had returned; TELECL_SYNC=1 finds it"
                )
            }
            Action::Refusal(cause) => guest::warn(format_args!("{}: {cause}", self.name())),
            Action::Unreceived(proxy) => {
                let retry =
                    self.state.lock().machine.commands.data(proxy).and_then(|it| it.on_finish.retry.take());
                retry.into_iter().for_each(|retry| guest::COURIER.run(retry));
            }
            Action::Move => {
                self.state.lock().is_move_due = true;
                self.poller.wake();
            }
            Action::CloseWindows => self.with_windows(|windows| {
                windows.close();
                windows.is_closing_awaited = true;
            }),
            Action::Detach(write) => _ = write.detach(),
            Action::Keep(write) => write.keep(),
        }
        Ok(())
    }

    fn apply(&self, patch: Patch) -> Result<(), Fatal> {
        stats::add_to(stats::PATCHES, |cost| cost.received += patch.encoded_len());
        // Its slab may have been released meanwhile.
        let twin = patch.slab.and_then(|slab| self.state.lock().twins.get(&slab)?.upgrade());
        let applied = twin.map_or(Ok(()), |twin| twin.apply(patch.offset as usize, &patch.lines));
        applied.map_err(|_| "the server sent a malformed patch".into())
    }

    /// Leaves the writing to another thread, since a full pipe must not hold up the connection.
    fn print(&self, text: Bytes) {
        let shell = self.this.clone();
        guest::OUTPUT.run(Box::new(move || {
            lock::assert_none_held();
            guest::print(&text);
            if let Some(shell) = shell.upgrade() {
                shell.state.lock().machine.note_output_written(text.len());
                shell.handle_actions();
            }
        }));
    }

    /// Ends the session for a reason that the user must hear, unless it has ended already.
    pub fn lose(&self, reason: impl Display) {
        if self.update(Machine::stop) {
            self.report_loss(reason);
        }
    }

    fn report_loss(&self, reason: impl Display) {
        guest::warn(format_args!("{}: the session is lost: {reason}", self.name()));
        self.tear_down();
    }

    /// Closes the connections of a session that has stopped, fails its unfinished commands, and wakes every waiter.
    pub fn tear_down(&self) {
        // If this thread is in the middle of handling actions, it takes the rest when it gets back to its loop.
        let is_handling = callbacks::is_deferring();
        if !is_handling {
            // What a kernel printed before it crashed is written before the program hears of the crash, and exits.
            guest::OUTPUT.settle(CLOSING_TIME);
        }
        self.connection().inspect(|connection| self.disconnect(connection));
        self.lanes().close();
        self.update(Machine::fail_all);
        if !is_handling {
            self.handle_actions();
        }
    }
}
