//! Decides when the session moves, takes a checkpoint, fails over or comes back from parking. It does one of those at a time, the first two on a
//! thread of their own, since the background thread must go on serving the connection.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Instant;

use humantime::format_duration;
use telecl_proto::v1::Cause;

use super::connect::Loss;
use super::failover::Failover;
use super::machine::Machine;
use super::shell::Shell;
use super::{moves, parking};
use crate::farm::Home;
use crate::guest;
use crate::transport::Worker;

pub struct Keeper {
    shell: Arc<Shell>,
    home: Home,
    /// The thread has it while it runs, and then gives it back.
    failover: Option<Failover>,
    thread: Option<JoinHandle<Option<Failover>>>,
}

impl Keeper {
    pub fn new(shell: Arc<Shell>, home: Home) -> Self {
        let has_log = shell.state.lock().machine.log().is_some();
        let failover = home.settings().checkpoint.filter(|_| has_log).map(Failover::new);
        Self { shell, home, failover, thread: None }
    }

    /// Starts a move or a checkpoint, if one is due.
    pub fn poll(&mut self) {
        if self.thread.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return;
        }
        self.join();
        let state = self.shell.state.lock();
        let is_move = state.is_move_due && !state.machine.is_replaying();
        let is_due =
            is_move || self.failover.as_ref().is_some_and(|failover| failover.is_due(&state.machine));
        drop(state);
        if is_due {
            self.start(is_move);
        }
    }

    fn start(&mut self, is_move: bool) {
        let (shell, home, (lend, lent)) =
            (self.shell.clone(), self.home.clone(), mpsc::channel::<Failover>());
        let work = move || {
            let mut failover = lent.recv().ok();
            if is_move {
                moves::run(&shell, &home);
                failover.iter_mut().for_each(Failover::forget_worker);
            } else {
                failover.iter_mut().for_each(|failover| failover.take_checkpoint(&shell));
            }
            failover
        };
        match guest::spawn("snapshot", work) {
            Ok(thread) => {
                self.failover =
                    self.failover.take().and_then(|failover| lend.send(failover).err().map(|it| it.0));
                self.thread = Some(thread);
            }
            Err(error) if is_move => {
                moves::refuse(&self.shell, format!("its client cannot start a thread: {error}"))
            }
            // The checkpoint stays due.
            Err(_) => {}
        }
    }

    /// Waits for the thread, which ends soon once the session is closed or stranded.
    pub fn join(&mut self) {
        if let Some(thread) = self.thread.take() {
            // A panic there has been reported already.
            self.failover = thread.join().ok().flatten();
        }
    }

    /// Has a session whose worker is gone go on with another, or says why it cannot.
    pub fn recover(&mut self, gone: &Arc<Worker>, mut loss: Loss) -> Result<(), String> {
        let shell = self.shell.clone();
        let mut state = shell.state.lock();
        state.is_stranded = Arc::ptr_eq(gone, &state.attachment.worker);
        drop(state);
        shell.waiters.wake();
        self.join();
        // A move may have succeeded meanwhile.
        if shell.is_attached() {
            return Ok(());
        }
        shell.update(Machine::pause);
        shell.lanes().join();
        shell.handle_actions();
        // A replay cannot go on from the middle, but it can start again.
        if loss.cause == Some(Cause::Parked) && !shell.state.lock().machine.is_replaying() {
            self.failover.iter_mut().for_each(Failover::forget_worker);
            match parking::await_use(&shell, &self.home, gone) {
                Ok(()) => return Ok(()),
                Err(reason) => loss.reason = format!("it was parked, and cannot be brought back: {reason}"),
            }
        }
        match &mut self.failover {
            Some(failover) if loss.cause != Some(Cause::Final) && shell.is_open() => failover
                .recover(&shell, &self.home, &loss)
                .map_err(|reason| format!("{loss}, and it cannot go on from its checkpoint: {reason}")),
            _ => Err(loss.reason),
        }
    }

    /// Whether to go on trying a server that does not answer, since it may have parked the session. The program waits for
    /// that for up to `wait`, counted from when it is `needed`.
    pub fn keeps_hoping(&self, worker: &Worker, loss: &Loss, needed: &mut Option<Instant>) -> bool {
        if loss.cause.is_some() || !worker.may_park || self.home.settings().checkpoint.is_some() {
            return false;
        }
        let wait = self.home.settings().wait;
        if needed.is_none()
            && self.shell.update(|machine| machine.needs_worker() || machine.commands.has_any_enqueued())
        {
            *needed = Some(Instant::now());
            let (name, wait) = (self.shell.name(), format_duration(wait));
            guest::warn(format_args!(
                "{name}: {loss}: waiting up to {wait}, since it may have parked the session"
            ));
        }
        needed.is_none_or(|since| since.elapsed() < wait)
    }
}
