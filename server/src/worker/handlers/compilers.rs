//! The threads on which whatever may run a compiler does so, so that other calls go on.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::{Arc, mpsc};

use opencl_sys::CL_OUT_OF_HOST_MEMORY;
use rustc_hash::FxHashMap;
use telecl_proto::ClResult;

use super::mailbox::{Mail, Mailbox};
use crate::worker::quota::Timer;
use crate::worker::refusals;

/// Compilers recurse deeply, and expect at least a main thread's stack.
const STACK_BYTES: usize = 64 << 20;

/// The most builds that run or wait at once.
const BUILDS: usize = 512;

type Job = Box<dyn FnOnce() -> Mail + Send>;

pub struct Compilers {
    mailbox: Mailbox,
    timer: Option<Arc<Timer>>,
    /// How many jobs have not yet reported back.
    unfinished: usize,
    /// For each thread of the program, the thread that is running a job of its, and the jobs that come after.
    in_order: FxHashMap<u64, (mpsc::Sender<Job>, VecDeque<Job>)>,
}

impl Compilers {
    pub fn new(mailbox: Mailbox, timer: Option<Arc<Timer>>) -> Self {
        Self { mailbox, timer, unfinished: 0, in_order: FxHashMap::default() }
    }

    pub fn is_busy(&self) -> bool {
        self.unfinished > 0
    }

    /// Runs `job` and posts the mail that it gives. It first waits for the earlier jobs of the same `thread` of the
    /// program, if one is named, so that the driver builds no more at once than it would for the program itself.
    pub fn run(&mut self, thread: Option<u64>, job: impl FnOnce() -> Mail + Send + 'static) -> ClResult {
        refusals::within_limit(self.unfinished + 1, BUILDS, "builds at once")?;
        if let Some((_, waiting)) = thread.and_then(|thread| self.in_order.get_mut(&thread)) {
            waiting.push_back(Box::new(job));
        } else {
            let jobs = self.start_thread()?;
            jobs.send(Box::new(job)).map_err(|_| CL_OUT_OF_HOST_MEMORY)?;
            self.in_order.extend(thread.map(|thread| (thread, (jobs, VecDeque::new()))));
        }
        self.unfinished += 1;
        Ok(())
    }

    /// Notes that a job's mail has been dealt with, and only now starts the next of its thread. That may build a
    /// program whose kernels were in the mail, which a driver refuses while they exist.
    pub fn note_finished(&mut self, thread: Option<u64>) {
        self.unfinished -= 1;
        let Some(Entry::Occupied(mut entry)) = thread.map(|thread| self.in_order.entry(thread)) else {
            return;
        };
        let (jobs, waiting) = entry.get_mut();
        match waiting.pop_front() {
            // The thread lasts as long as its sender.
            Some(next) => _ = jobs.send(next),
            None => _ = entry.remove(),
        }
    }

    /// The thread ends once it has run all jobs and the sender has been dropped.
    fn start_thread(&self) -> ClResult<mpsc::Sender<Job>> {
        let ((sender, jobs), mailbox, timer) =
            (mpsc::channel::<Job>(), self.mailbox.clone(), self.timer.clone());
        let builder = std::thread::Builder::new().name("compiler".into()).stack_size(STACK_BYTES);
        let spawned = builder.spawn(move || {
            for job in jobs {
                let _timing = timer.as_ref().map(|timer| timer.time("a build"));
                mailbox.post(job());
            }
        });
        spawned.map(|_| sender).map_err(|_| CL_OUT_OF_HOST_MEMORY)
    }
}
