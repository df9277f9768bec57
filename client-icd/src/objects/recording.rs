//! A command buffer's commands as they are at one time, and the worker's copy of them.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use telecl_proto::ClResult;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{CreateRecording, Enqueue, Id};

use super::handle::Object;
use super::memory::Memory;
use super::queue::Queue;
use super::submission::Submission;
use crate::host::HostPtr;
use crate::session::Session;
use crate::shadow::Reach;

/// A command that has been checked.
pub enum Step {
    Device {
        work: Box<Work>,
        memory: Vec<Arc<Memory>>,
        reach: Reach,
    },
    /// Where it runs depends on what the program has mapped by then.
    SvmCopy {
        to: HostPtr,
        from: HostPtr,
        size: usize,
    },
}

impl Step {
    /// What it counts towards the limit of a command buffer's bytes.
    pub fn bytes(&self) -> usize {
        if let Self::Device { work, .. } = self { work.encoded_len() } else { 0 }
    }
}

pub struct Recording {
    /// There is at least one.
    pub steps: Vec<Arc<Step>>,
    kept: Option<Kept>,
}

/// The worker's copy, with all that its steps use.
struct Kept {
    id: Id,
    session: Arc<Session>,
    memory: Vec<Arc<Memory>>,
    reach: Reach,
    load: usize,
}

impl Recording {
    /// Gives the worker a copy, unless the client must see to each step itself.
    pub fn new(queue: &Queue, steps: Vec<Arc<Step>>) -> ClResult<Self> {
        let session = &queue.site.session;
        let (mut works, mut all_memory, mut all_reach) = (Vec::new(), Vec::new(), Reach::default());
        let mut seen = FxHashSet::default();
        for step in &steps {
            if let Step::Device { work, memory, reach } = &**step {
                works.push(Enqueue { work: Some(Work::clone(work)), ..Enqueue::default() });
                all_memory.extend(memory.iter().filter(|it| seen.insert(it.address())).cloned());
                all_reach.add_all(reach);
            }
        }
        let needs_client =
            works.len() < steps.len() || all_reach.may_be_twinned() || queue.context.is_merged();
        if needs_client || session.is_synchronous || !session.takes_recordings() {
            return Ok(Self { steps, kept: None });
        }
        let (id, load) = (Id::mint(), steps.iter().map(|step| 1 + step.bytes() / 1024).sum());
        session.post(Body::CreateRecording(CreateRecording { id: Some(id), steps: works }))?;
        let kept = Kept { id, session: session.clone(), memory: all_memory, reach: all_reach, load };
        Ok(Self { steps, kept: Some(kept) })
    }

    /// The one command that runs it on an in-order queue, if the worker has it.
    pub fn replay(&self) -> Option<Submission> {
        let Kept { id, memory, reach, load, .. } = self.kept.as_ref()?;
        let (memory, reach) = (memory.clone(), reach.clone());
        Some(Submission { memory, reach, load: *load, ..Submission::of(Work::Replay(*id)) })
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.session.release(self.id);
    }
}
