//! How compilers' and drivers' threads reach the executor's.

use std::sync::mpsc;
use std::task::Waker;

use telecl_proto::v1::{ContextMessage, Reply};

use crate::worker::objects::Registry;

/// The last step of a compiler's job, which runs on the executor's thread and gives the job's reply.
pub type Conclusion = Box<dyn FnOnce(&mut Registry) -> Reply + Send>;

pub enum Mail {
    ContextMessage(ContextMessage),
    CompilerFinished(Conclusion),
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
