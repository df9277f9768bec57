//! A command buffer's commands as they are at one time, and the worker's copy of them.

use std::sync::Arc;

use prost::Message;
use rustc_hash::FxHashSet;
use telecl_proto::ClResult;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{CreateRecording, Enqueue, Id};

use super::accesses;
use super::context::Context;
use super::handle::Object;
use super::memory::Memory;
use super::queue::Queue;
use super::submission::{Steps, Submission};
use crate::host::HostPtr;
use crate::merge::Access;
use crate::ordering::load_of;
use crate::session::Session;
use crate::shadow::{Allocation, Reach};

/// A command that has been checked, and that uses no memory of the host.
pub struct Checked {
    pub work: Work,
    pub memory: Vec<Arc<Memory>>,
    pub reach: Reach,
}

impl Checked {
    pub fn submission(&self) -> Submission {
        Submission {
            memory: self.memory.clone(),
            reach: self.reach.clone(),
            ..Submission::of(self.work.clone())
        }
    }

    fn to_enqueue(&self) -> Enqueue {
        Enqueue { work: Some(self.work.clone()), writes: self.reach.writes(), ..Enqueue::default() }
    }
}

pub enum Step {
    Device(Checked),
    /// Where it runs depends on what the program has mapped by then.
    SvmCopy {
        to: HostPtr,
        from: HostPtr,
        size: usize,
        /// If both sides are in allocations: those, and the copy as it is while neither is mapped.
        unmapped: Option<([Arc<Allocation>; 2], Checked)>,
    },
}

impl Step {
    fn on_device(&self) -> Option<&Checked> {
        match self {
            Self::Device(checked) => Some(checked),
            Self::SvmCopy { unmapped, .. } => unmapped.as_ref().map(|(_, checked)| checked),
        }
    }

    fn copied_allocations(&self) -> &[Arc<Allocation>] {
        if let Self::SvmCopy { unmapped: Some((both, _)), .. } = self { both } else { &[] }
    }

    /// What it counts towards the limit of a command buffer's bytes.
    pub fn bytes(&self) -> usize {
        self.on_device().map_or(0, |checked| checked.to_enqueue().encoded_len())
    }
}

pub struct Recording {
    /// There is at least one.
    pub steps: Vec<Arc<Step>>,
    kept: Option<Kept>,
}

/// The worker's copy.
struct Kept {
    id: Id,
    session: Arc<Session>,
    /// The command that runs it, with all that its steps use.
    replay: Checked,
    steps: Arc<Steps>,
    /// It is right only while none of these is mapped.
    copied: Vec<Arc<Allocation>>,
}

impl Recording {
    /// Gives the worker a copy, unless the client must see to each step itself.
    pub fn new(queue: &Queue, steps: Vec<Arc<Step>>) -> ClResult<Self> {
        let session = &queue.site.session;
        // With checkpoints, the changes to twinned memory are checked for each command that has made them.
        let needs_reports = |step: &&Checked| session.keeps_log && step.reach.may_be_twinned();
        let on_device = steps.iter().map(|step| step.on_device().filter(|step| !needs_reports(step)));
        let kept = match on_device.collect::<Option<Vec<_>>>() {
            Some(all) if session.takes_recordings() && !session.is_synchronous => {
                let copied = steps.iter().flat_map(|step| step.copied_allocations()).cloned().collect();
                Some(Kept::new(queue, &all, copied)?)
            }
            _ => None,
        };
        Ok(Self { steps, kept })
    }

    /// The one command that runs it now, if there is one.
    pub fn replay(&self, context: &Context) -> Option<Submission> {
        let Kept { replay, steps, copied, .. } = self.kept.as_ref()?;
        let is_mapped = |it: &Arc<Allocation>| context.shadow.with_mappings(it, |list| list.count() > 0);
        (!copied.iter().any(is_mapped))
            .then(|| Submission { steps: Some(steps.clone()), ..replay.submission() })
    }
}

impl Kept {
    fn new(queue: &Queue, all: &[&Checked], copied: Vec<Arc<Allocation>>) -> ClResult<Self> {
        let (id, session, mut seen) = (Id::mint(), queue.site.session.clone(), FxHashSet::default());
        let mut replay = Checked { work: Work::Replay(id), memory: Vec::new(), reach: Reach::default() };
        for Checked { memory, reach, .. } in all {
            replay.memory.extend(memory.iter().filter(|it| seen.insert(it.address())).cloned());
            replay.reach.add_all(reach);
        }
        let accesses =
            Access::distinct(queue.context.planner.iter().flat_map(|planner| {
                all.iter().flat_map(|step| accesses::of(&step.submission(), &planner.svm))
            }));
        let commands: Vec<_> = all.iter().map(|step| step.to_enqueue()).collect();
        let steps = Arc::new(Steps { load: load_of(&commands), accesses });
        session.post(Body::CreateRecording(CreateRecording { id: Some(id), steps: commands }))?;
        Ok(Self { id, session, replay, steps, copied })
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.session.release(self.id);
    }
}
