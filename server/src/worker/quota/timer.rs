//! The time limit for a kernel or a build. OpenCL cannot cancel either, so going over it ends the session.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use telecl_proto::v1::Id;

use crate::driver::Probe;
use crate::worker::schedule::Timed;

const TICK: Duration = Duration::from_millis(20);

pub struct Timer {
    limit: Mutex<Duration>,
    /// The supervisor reads this, since no driver can block that thread.
    running: Arc<Mutex<Running>>,
    events: mpsc::Sender<(Id, Probe, Timed)>,
}

/// The kernels and builds that are being timed, each with what it is and when it started.
#[derive(Default)]
struct Running {
    started: u64,
    by_number: BTreeMap<u64, (&'static str, Instant)>,
}

/// Its time runs until it is dropped.
pub struct Timing {
    running: Arc<Mutex<Running>>,
    number: u64,
}

impl Drop for Timing {
    fn drop(&mut self) {
        self.running.lock().by_number.remove(&self.number);
    }
}

impl Timer {
    pub fn start(limit: Duration) -> std::io::Result<Arc<Self>> {
        let (events, submitted) = mpsc::channel();
        let timer = Arc::new(Self { limit: limit.into(), running: Arc::default(), events });
        let watching = timer.clone();
        std::thread::Builder::new().name("timer".into()).spawn(move || watching.watch(&submitted))?;
        Ok(timer)
    }

    /// A limit is never shortened, since that could end a session which was within it.
    pub fn extend(&self, limit: Option<Duration>) {
        let mut own = self.limit.lock();
        *own = limit.unwrap_or(Duration::MAX).max(*own);
    }

    pub fn time(&self, what: &'static str) -> Timing {
        let mut running = self.running.lock();
        running.started += 1;
        let number = running.started;
        running.by_number.insert(number, (what, Instant::now()));
        Timing { running: self.running.clone(), number }
    }

    /// Adds an event to those that a queue goes through in order: a kernel's, or one that it waits for.
    pub fn follow(&self, queue: Id, event: Probe, role: Timed) {
        // The receiver is gone only while the process is ending.
        let _ = self.events.send((queue, event, role));
    }

    /// Why the session must end, if it must.
    pub fn verdict(&self) -> Option<String> {
        let (limit, running) = (*self.limit.lock(), self.running.lock());
        let (what, _) = running.by_number.values().find(|(_, since)| since.elapsed() > limit)?;
        Some(format!("{what} went over the time limit of {}", humantime::format_duration(limit)))
    }

    /// A kernel's time starts when all before it in its queue has finished, and again whenever an earlier kernel
    /// of another queue finishes, which may have had the device. The executor cannot be relied on to see that,
    /// since some of a driver's calls keep it waiting for the device.
    fn watch(&self, submitted: &mpsc::Receiver<(Id, Probe, Timed)>) {
        let (mut queues, mut count) = (FxHashMap::<Id, QueueEvents>::default(), 0);
        loop {
            let first = queues.is_empty().then(|| submitted.recv().ok()).flatten();
            std::thread::sleep(TICK);
            for (queue, event, role) in first.into_iter().chain(submitted.try_iter()) {
                count += 1;
                queues
                    .entry(queue)
                    .or_default()
                    .events
                    .push_back((event, (role == Timed::Kernel).then_some(count)));
            }
            let earliest =
                queues.values_mut().filter_map(|queue| queue.advance(self)).min().unwrap_or(u64::MAX);
            queues.retain(|_, queue| !queue.events.is_empty());
            for queue in queues.values_mut().filter(|queue| queue.events[0].1 > Some(earliest)) {
                queue.timing = None;
            }
        }
    }
}

#[derive(Default)]
struct QueueEvents {
    /// A kernel's event has a number, which counts up in the order of submission across all queues.
    events: VecDeque<(Probe, Option<u64>)>,
    timing: Option<Timing>,
}

impl QueueEvents {
    /// Drops the events that have finished, and returns the number of the first kernel among them.
    fn advance(&mut self, timer: &Timer) -> Option<u64> {
        let mut first = None;
        while let Some((event, number)) = self.events.front() {
            // The timing starts before the driver is asked, in case that call blocks too.
            self.timing = self.timing.take().or_else(|| number.map(|_| timer.time("a kernel")));
            if !event.has_finished() {
                break;
            }
            (first, self.timing) = (first.or(*number), None);
            self.events.pop_front();
        }
        first
    }
}
