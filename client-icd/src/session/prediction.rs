//! Sending a command whose outcome is known from an earlier run, and hearing whether it has come true.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use opencl_sys::{CL_COMPLETE, CL_QUEUED};
use telecl_proto::prediction::{self, Hasher, UNCONFIRMED};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::predicted::Command;
use telecl_proto::v1::{Predicted, ProgramState};
use telecl_proto::{ClResult, check, ensure};

use super::completion::Completion;
use super::interface::Session;
use super::machine::LOST;
use super::pending::{OnFinish, Pending, Status};
use crate::guest;
use crate::predictions::Entry;

/// A predicted command that has been sent. Its completion fails if the prediction was wrong.
#[derive(Clone)]
pub struct Prediction {
    pub completion: Arc<Completion>,
    session: Arc<Session>,
    entry: Arc<Entry>,
    thread: u64,
    /// What has been predicted, for the message that it was wrong.
    subject: &'static str,
}

impl Session {
    /// The place for the answer to a command, if this session predicts. `describe` hashes what the answer depends on.
    pub fn prediction_entry(&self, describe: impl FnOnce() -> Option<Hasher>) -> Option<Arc<Entry>> {
        let predictions = self.shell.predictions.get()?;
        Some(Arc::new(predictions.entry(describe()?)))
    }
}

impl Prediction {
    /// Sends `command` at once, and does not wait for it. `expected` is what `entry` holds.
    pub fn send(
        session: &Arc<Session>,
        command: Command,
        entry: Arc<Entry>,
        expected: &ProgramState,
        on_finish: OnFinish,
    ) -> ClResult<Self> {
        session.wait(|| session.unconfirmed.load(SeqCst) < UNCONFIRMED)?;
        let subject = if matches!(command, Command::CreateContext(_)) { "context" } else { "program" };
        let (completion, thread) = (Completion::new(session, CL_QUEUED, None), guest::caller());
        let prediction = Self { completion, session: session.clone(), entry, thread, subject };
        let event = prediction.completion.id;
        let mut tracked = prediction.completion.tracked(None, OnFinish::default());
        tracked.data = Pending { status: Arc::new(prediction.clone()), on_finish };
        session.unconfirmed.fetch_add(1, SeqCst);
        ensure(session.shell.update(|machine| machine.track_apart(event, tracked)).is_none(), LOST)?;
        let predicted = Predicted {
            event: Some(event),
            thread,
            digest: prediction::digest(expected).to_vec().into(),
            kernels: expected.kernels.iter().map(prediction::signature).collect(),
            command: Some(command),
        };
        let body = session.compress(Body::Predicted(predicted));
        session.post(body).inspect_err(|&code| session.finish_locally(event, code))?;
        session.flush();
        Ok(prediction)
    }

    /// Whether the worker will run a predicted command of the calling thread after this one.
    pub fn is_of_this_thread(&self) -> bool {
        self.thread == guest::caller()
    }

    /// Waits for the worker's verdict.
    pub fn wait(&self) -> ClResult {
        self.session.wait(|| self.completion.has_finished())?;
        check(self.completion.status())
    }
}

impl Status for Prediction {
    fn advance(&self, status: i32, times: Vec<u64>) {
        // The end of a session fails all that is unconfirmed, which proves nothing against it.
        if status < CL_COMPLETE && !self.session.is_lost() {
            self.entry.remove();
            guest::warn(format_args!(
                "{}: a {} that the driver took before has now failed or changed (error {status}), so what uses it \
                 fails: the next run waits for the driver's answer",
                self.session.shell.name(),
                self.subject
            ));
        }
        if status <= CL_COMPLETE {
            self.session.unconfirmed.fetch_sub(1, SeqCst);
        }
        self.completion.advance(status, times);
    }
}
