//! A session's beginning and end. It lasts for as long as the program has a context or a sub-device in it.

use std::ops::Deref;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Command, Goodbye, Id};

use super::{LOST, Session, callbacks, resume};
use crate::guest::{self, Presence};
use crate::transport::Worker;

/// The longest that a session's end waits for the network, for stdout or for the program's callbacks.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// The longest that a program's last release waits for its commands. A kernel may never end.
const FINISHING_TIME: Duration = Duration::from_secs(10);

static SESSIONS: Mutex<Vec<Weak<Session>>> = Mutex::new(Vec::new());

/// Keeps a session open. Dropping it ends the session, and with that its threads and descriptors.
pub struct SessionGuard {
    session: Arc<Session>,
    /// Lists of devices for which the driver has already made a context in this session.
    pub proven_contexts: Mutex<FxHashSet<Vec<Id>>>,
}

impl SessionGuard {
    /// `name` is the server's, for messages.
    pub fn open(name: String, worker: Worker, is_synchronous: bool) -> Result<Arc<Self>, String> {
        let (presence, worker) = (Presence::begin(), Arc::new(worker));
        let failed = |error: std::io::Error| format!("{name}: cannot start a session: {error}");
        let connection = resume::connect(&worker, Duration::ZERO, true, || true);
        let connection = connection.map_err(|reason| format!("{name}: {reason}"))?;
        let session =
            Session::new(name.clone(), is_synchronous, worker, connection, presence).map_err(failed)?;
        let guard = Arc::new(Self { session: session.clone(), proven_contexts: Mutex::default() });
        session.start_thread("pump", |session| session.run_pump()).map_err(failed)?;
        let mut sessions = SESSIONS.lock();
        sessions.retain(|session| session.strong_count() > 0);
        sessions.push(Arc::downgrade(&session));
        tracing::debug!("opened a session with {name}");
        Ok(guard)
    }
}

impl Deref for SessionGuard {
    type Target = Arc<Session>;

    fn deref(&self) -> &Arc<Session> {
        &self.session
    }
}

impl Drop for SessionGuard {
    fn drop(&mut self) {
        let session = self.session.clone();
        if !callbacks::is_deferring() {
            return session.close();
        }
        // This thread is one that `close` waits for, and the callbacks' thread may be kept by the program.
        if let Err(error) = guest::spawn("close", move || session.close()) {
            self.session.lose(format_args!("cannot start a thread to end it: {error}"));
        }
    }
}

fn poll_until(patience: Duration, mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() && started.elapsed() < patience {
        std::thread::sleep(
            (started.elapsed() / 8).clamp(Duration::from_micros(50), Duration::from_millis(5)),
        );
    }
}

/// For a program that has released everything, and so may close every descriptor or fork next: waits for the
/// unfinished commands and callbacks that keep its sessions open, unless the program `has_resumed`.
pub fn await_all_ended(has_resumed: impl Fn() -> bool) {
    let is_over = || !guest::has_sessions() || has_resumed();
    let has_work = || {
        let sessions: Vec<_> = SESSIONS.lock().iter().filter_map(Weak::upgrade).collect();
        sessions.iter().any(|session| !session.is_lost() && session.ledger.lock().has_ungated_commands())
    };
    poll_until(FINISHING_TIME, || is_over() || !has_work());
    poll_until(CLOSING_TIME, is_over);
}

impl Session {
    /// Starts a thread that `close` waits for.
    pub(super) fn start_thread(
        self: &Arc<Self>,
        name: &str,
        run: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> std::io::Result<()> {
        let session = self.clone();
        guest::spawn(name, move || run(&session)).map(|thread| self.threads.lock().push(thread))
    }

    /// Fails every unfinished event and wakes every waiter, once.
    pub(super) fn lose(&self, reason: impl std::fmt::Display) {
        if !self.lost.swap(true, SeqCst) {
            guest::warn(format_args!("{}: the session is lost: {reason}", self.name));
            self.wind_up();
        }
    }

    fn close(&self) {
        if !self.is_lost() {
            self.worker.keep_place();
        }
        if self.say_goodbye(CLOSING_TIME) {
            let is_sent = |link: &telecl_proto::link::Link| !link.is_write_blocked() || link.flush().is_err();
            poll_until(CLOSING_TIME, || self.connection().is_none_or(|connection| is_sent(&connection.link)));
            self.wind_up();
            tracing::debug!("closed the session with {}", self.name);
        }
        self.pump.waker.wake();
        self.lanes.close();
        let threads = std::mem::take(&mut *self.threads.lock());
        for thread in threads {
            thread.thread().unpark();
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }

    fn wind_up(&self) {
        // What a kernel printed before it crashed is written before the program hears of that, and exits.
        guest::OUTPUT.settle(CLOSING_TIME);
        self.connection().inspect(|connection| self.disconnect(connection));
        self.lanes.close();
        let pending = self.ledger.lock().take_all();
        callbacks::deferring(|| pending.into_iter().for_each(|pending| pending.end(LOST, Vec::new())));
        self.drained.store(true, SeqCst);
        self.wake();
    }

    /// Tells the server that nothing need be kept. Returns `false` if the session was over already.
    fn say_goodbye(&self, patience: Duration) -> bool {
        let was_open = !self.lost.swap(true, SeqCst);
        if let Some(mut outbox) = was_open.then(|| self.outbox.try_lock_for(patience)).flatten() {
            outbox.sequencer.push(&Command { call: 0, body: Some(Body::Goodbye(Goodbye {})) });
            self.send(&mut outbox);
        }
        was_open
    }
}

/// For a program that is exiting. No event fails: the program is past hearing of it.
pub fn end_all() {
    // Another thread may be stopped inside the library, and exit must not wait for it.
    let patience = Duration::from_millis(50);
    let Some(sessions) = SESSIONS.try_lock_for(patience) else { return };
    for session in sessions.iter().filter_map(Weak::upgrade).filter(|session| session.say_goodbye(patience)) {
        session.drained.store(true, SeqCst);
    }
}
