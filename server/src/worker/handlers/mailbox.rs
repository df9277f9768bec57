//! How compilers' and drivers' threads reach the executor's.

use std::sync::mpsc;
use std::task::Waker;

use telecl_proto::ClResult;
use telecl_proto::v1::{ContextMessage, Id, Reply};

use crate::worker::objects::Registry;
use crate::worker::programs::Function;

/// The last step of a compiler's job, which runs on the executor's thread and gives the job's reply.
pub type Conclusion = Box<dyn FnOnce(&mut Registry) -> Reply + Send>;

pub enum Mail {
    ContextMessage(ContextMessage),
    CompilerFinished(Conclusion),
    /// The same for a job that has lacked memory, and tries again once released objects have been freed.
    LackedMemory(Conclusion),
    /// The program's real functions, or the error if it is not as the client predicted.
    PredictedJobFinished {
        event: Id,
        thread: u64,
        functions: ClResult<Vec<Function>>,
    },
    /// The outcome of a predicted command that has needed no job.
    Verdict(Id, ClResult),
}

#[derive(Clone)]
pub struct Mailbox {
    pub sender: mpsc::Sender<Mail>,
    pub waker: Waker,
}

impl Mailbox {
    pub fn post(&self, mail: Mail) {
        // The receiver is gone only while the process is ending.
        let _ = self.sender.send(mail);
        self.waker.wake_by_ref();
    }
}
