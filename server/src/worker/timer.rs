//! The time limit for a kernel or a build. OpenCL cannot cancel either, so going over it ends the session.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use telecl_proto::v1::Id;

use crate::driver::Probe;

const TICK: Duration = Duration::from_millis(20);

pub struct Timer {
    limit: Duration,
    /// What each is, and since when it has been going on. The door reads it, since no driver can block that.
    running: Mutex<Vec<std::sync::Weak<(&'static str, Instant)>>>,
    events: mpsc::Sender<(Id, Probe, bool)>,
}

/// Its time runs until it is dropped.
pub type Timing = Arc<(&'static str, Instant)>;

impl Timer {
    pub fn start(limit: Duration) -> std::io::Result<Arc<Self>> {
        let (events, submitted) = mpsc::channel();
        let timer = Arc::new(Self { limit, running: Mutex::default(), events });
        let watching = timer.clone();
        std::thread::Builder::new().name("timer".into()).spawn(move || watching.watch(&submitted))?;
        Ok(timer)
    }

    pub fn time(&self, what: &'static str) -> Timing {
        let (timing, mut running) = (Arc::new((what, Instant::now())), self.running.lock());
        running.retain(|other| other.strong_count() > 0);
        running.push(Arc::downgrade(&timing));
        timing
    }

    /// Adds an event to those that a queue goes through in order: a kernel's, or one that it waits for.
    pub fn follow(&self, queue: Id, event: Probe, is_kernel: bool) {
        // The receiver is gone only while the process is ending.
        let _ = self.events.send((queue, event, is_kernel));
    }

    /// Why the session must end, if it must.
    pub fn verdict(&self) -> Option<String> {
        let running = self.running.lock();
        let over = running
            .iter()
            .filter_map(std::sync::Weak::upgrade)
            .find(|timing| timing.1.elapsed() > self.limit)?;
        Some(format!("{} went over the time limit of {}", over.0, humantime::format_duration(self.limit)))
    }

    /// A kernel's time starts when all before it has ended. The executor cannot be relied on to see that,
    /// since some of a driver's calls keep it waiting for the device.
    fn watch(&self, submitted: &mpsc::Receiver<(Id, Probe, bool)>) {
        let mut queues = FxHashMap::<Id, (VecDeque<(Probe, bool)>, Option<Timing>)>::default();
        loop {
            let first = queues.is_empty().then(|| submitted.recv().ok()).flatten();
            std::thread::sleep(TICK);
            for (queue, event, is_kernel) in first.into_iter().chain(submitted.try_iter()) {
                queues.entry(queue).or_default().0.push_back((event, is_kernel));
            }
            queues.retain(|_, (events, timing)| {
                while let Some((event, is_kernel)) = events.front() {
                    // Before the driver is asked, in case that call blocks too.
                    *timing = timing.take().or_else(|| is_kernel.then(|| self.time("a kernel")));
                    if !event.has_ended() {
                        return true;
                    }
                    *timing = None;
                    events.pop_front();
                }
                false
            });
        }
    }
}
