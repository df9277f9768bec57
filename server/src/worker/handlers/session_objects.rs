//! All that the handlers work on.

use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Waker;

use opencl_sys::{CL_BUILD_PROGRAM_FAILURE, CL_COMPILE_PROGRAM_FAILURE, CL_LINK_PROGRAM_FAILURE};
use rustc_hash::FxHashMap;
use telecl_proto::ClResult;
use telecl_proto::shared::Arena;
use telecl_proto::v1::{Done, Id, command, notice};

use super::compilers::Compilers;
use super::mailbox::{Mail, Mailbox};
use super::search::Search;
use crate::driver::{self, Queue, release};
use crate::worker::bulk::ContentCache;
use crate::worker::emulation::Emulation;
use crate::worker::exchange::Exchange;
use crate::worker::journal::{Draft, Journal};
use crate::worker::objects::{HostQueue, NativeQueue, NativeSchedule, Registry};
use crate::worker::programs::Function;
use crate::worker::quota::{Account, Timer};

pub struct SessionObjects {
    pub registry: Registry,
    /// It is kept only for a client that can move.
    pub journal: Option<Journal>,
    /// What the journal is to be told of each compiler's job when that has ended, by its call.
    pub(super) drafts: FxHashMap<u64, Draft>,
    /// The commands about snapshots that have come, each with its call. The executor passes them on.
    pub snapshot_commands: Vec<(u64, command::Body)>,
    pub exchange: Exchange,
    pub emulation: Rc<Emulation>,
    pub account: Account,
    pub(super) timer: Option<Arc<Timer>>,
    /// The memory that is shared with a client on this machine.
    pub(super) arena: Option<Arc<Arena>>,
    pub(super) cache: Option<Arc<dyn ContentCache>>,
    pub(super) windows_made: usize,
    pub(super) compilers: Compilers,
    /// The functions of each predicted build that has not ended, by its event.
    pub(super) predicted: FxHashMap<Id, Vec<Rc<Function>>>,
    /// For each context, the queue that zeroes its new memory.
    pub(super) zeroing_queues: Vec<Rc<HostQueue>>,
    /// Whether new memory is zeroed on CPU devices too.
    pub(super) zeroes_all: bool,
    pub(super) search: Search,
    pub(super) mailbox: Mailbox,
    mail: mpsc::Receiver<Mail>,
    /// Each context sends its key here when nothing of the client's uses it any more.
    pub(super) context_released: mpsc::Sender<u64>,
    released_contexts: mpsc::Receiver<u64>,
}

impl SessionObjects {
    pub fn new(
        registry: Registry,
        account: Account,
        timer: Option<Arc<Timer>>,
        arena: Option<Arc<Arena>>,
        cache: Option<Arc<dyn ContentCache>>,
        waker: Waker,
    ) -> Self {
        let ((sender, mail), (context_released, released_contexts)) = (mpsc::channel(), mpsc::channel());
        let mailbox = Mailbox { sender, waker };
        Self {
            exchange: Exchange::new(Arc::default(), mailbox.waker.clone()),
            compilers: Compilers::new(mailbox.clone(), timer.clone()),
            predicted: FxHashMap::default(),
            emulation: Rc::default(),
            registry,
            journal: None,
            drafts: FxHashMap::default(),
            snapshot_commands: Vec::new(),
            account,
            timer,
            arena,
            cache,
            windows_made: 0,
            zeroing_queues: Vec::new(),
            zeroes_all: false,
            search: Search::default(),
            mailbox,
            mail,
            context_released,
            released_contexts,
        }
    }

    /// Deals with what other threads have posted, and returns the notices that come of it.
    pub fn take_mail(&mut self, schedule: &mut NativeSchedule) -> Vec<notice::Body> {
        let verdict = |account: &Account, event, result: ClResult| {
            if result.is_err() {
                account.count_error();
            }
            notice::Body::Done(Done {
                event: Some(event),
                status: result.err().unwrap_or(0),
                ..Done::default()
            })
        };
        let mails: Vec<_> = self.mail.try_iter().collect();
        if mails.iter().any(|mail| matches!(mail, Mail::LackedMemory(_))) {
            self.release_all();
        }
        let open = |mail| match mail {
            Mail::ContextMessage(message) => notice::Body::ContextMessage(message),
            Mail::CompilerFinished(conclude) | Mail::LackedMemory(conclude) => {
                self.compilers.note_finished(None);
                let reply = conclude(&mut self.registry);
                // A build that the driver has refused has left its program as it was.
                let has_run = matches!(
                    reply.code,
                    0 | CL_BUILD_PROGRAM_FAILURE | CL_COMPILE_PROGRAM_FAILURE | CL_LINK_PROGRAM_FAILURE
                );
                if let Some((journal, draft)) =
                    self.journal.as_mut().zip(self.drafts.remove(&reply.call)).filter(|_| has_run)
                {
                    journal.record(draft, &self.registry);
                }
                notice::Body::Reply(reply)
            }
            Mail::PredictedJobFinished { event, thread, functions } => {
                let result = Function::settle(self.predicted.remove(&event).unwrap_or_default(), functions);
                schedule.finish_build(event);
                self.compilers.note_finished(Some(thread));
                verdict(&self.account, event, result)
            }
            Mail::Verdict(event, result) => verdict(&self.account, event, result),
        };
        mails.into_iter().map(open).collect()
    }

    pub fn count_checkpoint(&self) {
        self.account.count_checkpoint();
    }

    /// Whether a compiler's job has yet to report back.
    pub fn is_compiling(&self) -> bool {
        self.compilers.is_busy()
    }

    /// Whether anything outside the schedule may still change the session's objects.
    pub fn is_busy(&self) -> bool {
        self.is_compiling() || self.exchange.is_under_way() || self.emulation.is_busy()
    }

    /// Drops what the worker has made for itself in contexts that have no other user left. A context can lose its last
    /// user when any command finishes, and not only at a release.
    pub fn free_released_contexts(&mut self) {
        for key in self.released_contexts.try_iter() {
            self.zeroing_queues.retain(|zeroing| zeroing.driver.queue.context.key != key);
            self.emulation.note_context_released(key);
            driver::note_context_released(key);
        }
        driver::unpin_released_contexts();
    }

    /// Runs the releases that have been put off. This may wait for the device.
    pub(super) fn release_all(&mut self) {
        // A slab keeps its context until it is freed.
        release::run_all();
        self.free_released_contexts();
        release::run_all();
    }

    pub(super) fn add_queue(
        &self,
        schedule: &mut NativeSchedule,
        id: Id,
        queue: Queue,
        flags: u64,
    ) -> Rc<HostQueue> {
        let (timer, emulation) = (self.timer.clone(), self.emulation.clone());
        schedule.add_queue(id, NativeQueue { id, queue: Arc::new(queue), timer, emulation }, flags)
    }
}
