//! A session's beginning and end. It lasts for as long as the program has a context in it.

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use telecl_proto::link::Link;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{ExpectCheckpoints, Id};

use super::attachment::Attachment;
use super::connect::connect;
use super::interface::Session;
use super::machine::Machine;
use super::shell::{CLOSING_TIME, Shell};
use super::{background, callbacks};
use crate::farm::Home;
use crate::guest::{self, Presence};
use crate::lock::Mutex;
use crate::stats::file::Keeper;
use crate::transport::Worker;

static SESSIONS: Mutex<Vec<Weak<Shell>>> = Mutex::new(Vec::new());

/// Keeps a session open. Dropping it ends the session, and with that its threads and descriptors.
pub struct SessionGuard {
    /// This is dropped first, so that its thread has ended before the session counts as gone.
    _stats: Keeper,
    session: Arc<Session>,
    /// Lists of devices for which the driver has already made a context in this session.
    pub proven_contexts: Mutex<FxHashSet<Vec<Id>>>,
}

impl SessionGuard {
    /// `worker` is on the present server of `home`.
    pub fn open(home: Home, worker: Worker) -> Result<Arc<Self>, String> {
        let (name, settings) = (home.front().to_string(), home.settings());
        let (is_synchronous, keeps_log) =
            (settings.sync, settings.checkpoint.is_some() && worker.takes_snapshots);
        if settings.checkpoint.is_some() && !keeps_log {
            guest::warn(format_args!(
                "{name}: the server is too old for checkpoints, so the session has none"
            ));
        }
        let cache = settings.cache_folder().filter(|_| !is_synchronous);
        let predictions = cache.and_then(|cache| worker.predictions(&cache));
        home.announce(&worker);
        let (presence, worker) = (Presence::begin(), Arc::new(worker));
        let failed = |error: std::io::Error| format!("{name}: cannot start a session: {error}");
        let connection = worker
            .take_early_connection()
            .map_or_else(|| connect(&worker, Duration::ZERO, true, || true), Ok);
        let connection = connection.map_err(|reason| format!("{name}: {reason}"))?;
        let shell =
            Shell::new(Attachment::new(name.clone(), worker, connection), presence).map_err(failed)?;
        if let Some(predictions) = predictions {
            shell.predictions.get_or_init(|| predictions);
        }
        if keeps_log {
            shell.state.lock().attachment.windows.close();
            shell.update(|machine| machine.post_own(Body::ExpectCheckpoints(ExpectCheckpoints {})));
            shell.update(Machine::start_log);
        }
        let session = Arc::new(Session {
            shell: shell.clone(),
            is_synchronous,
            keeps_log,
            unconfirmed: 0.into(),
            proxies: Arc::default(),
        });
        let guard = Arc::new(Self { _stats: Keeper::start(), session, proven_contexts: Mutex::default() });
        let driven = shell.clone();
        let background = guest::spawn("session", move || background::run(&driven, home)).map_err(failed)?;
        shell.state.lock().background = Some(background);
        let mut sessions = SESSIONS.lock();
        sessions.retain(|session| session.strong_count() > 0);
        sessions.push(Arc::downgrade(&shell));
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
        let shell = self.session.shell.clone();
        if !callbacks::is_deferring() {
            return close(&shell);
        }
        // This thread is one that `close` waits for, and the callbacks' thread may be kept by the program.
        if let Err(error) = guest::spawn("close", move || close(&shell)) {
            self.session.shell.lose(format_args!("cannot start a thread to end it: {error}"));
        }
    }
}

/// Says goodbye to the worker, and waits for the session's threads.
fn close(shell: &Shell) {
    let _one_closer = shell.closing.lock();
    keep_place(shell);
    finish_closing(shell, shell.update(Machine::close));
}

pub(super) fn keep_place(shell: &Shell) {
    if shell.is_open() {
        shell.worker().keep_place();
    }
}

/// `has_stopped_it` says that the caller has just stopped the machine. No descriptor of the session is open afterwards,
/// however long its objects last.
pub(super) fn finish_closing(shell: &Shell, has_stopped_it: bool) {
    if has_stopped_it {
        let is_sent = |link: &Link| !link.is_write_blocked() || link.flush().is_err();
        poll_until(CLOSING_TIME, || shell.connection().is_none_or(|connection| is_sent(&connection.link)));
        shell.tear_down();
        tracing::debug!("closed the session with {}", shell.name());
    }
    shell.poller.wake();
    shell.lanes().join();
    let background = shell.state.lock().background.take();
    guest::join(background);
    shell.poller.close();
    shell.waiters.close();
    let mut state = shell.state.lock();
    state.attachment.arena = None;
    state.machine.commands.close();
}

pub(super) fn poll_until(patience: Duration, mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() && started.elapsed() < patience {
        std::thread::sleep(
            (started.elapsed() / 8).clamp(Duration::from_micros(50), Duration::from_millis(5)),
        );
    }
}

pub(super) fn shells() -> Vec<Arc<Shell>> {
    SESSIONS.lock().iter().filter_map(Weak::upgrade).collect()
}

/// For a program that is exiting. No event fails: the program is past hearing of it.
pub fn end_all() {
    // Another thread may be stopped inside the library, and exit must not wait for it.
    let patience = Duration::from_millis(50);
    let sessions = SESSIONS.try_lock_for(patience).map(|sessions| sessions.clone()).unwrap_or_default();
    for shell in sessions.iter().filter_map(Weak::upgrade) {
        let Some(mut state) = shell.state.try_lock_for(patience) else { continue };
        if state.machine.close() {
            state.machine.abandon();
        }
        let parked = state.parked_by.take();
        shell.carry_out(state);
        // If this fails, the file expires.
        parked.inspect(|worker| _ = worker.front().drop_parked(worker.parked()));
    }
}
