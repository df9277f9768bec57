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

    /// A kernel's time starts when all before it in its queue has ended, and again whenever an earlier kernel
    /// of another queue ends, which may have had the device. The executor cannot be relied on to see that,
    /// since some of a driver's calls keep it waiting for the device.
    fn watch(&self, submitted: &mpsc::Receiver<(Id, Probe, bool)>) {
        let (mut lines, mut count) = (FxHashMap::<Id, Line>::default(), 0);
        loop {
            let first = lines.is_empty().then(|| submitted.recv().ok()).flatten();
            std::thread::sleep(TICK);
            for (queue, event, is_kernel) in first.into_iter().chain(submitted.try_iter()) {
                count += 1;
                lines.entry(queue).or_default().events.push_back((event, is_kernel.then_some(count)));
            }
            let earliest = lines.values_mut().filter_map(|line| line.advance(self)).min().unwrap_or(u64::MAX);
            lines.retain(|_, line| !line.events.is_empty());
            for line in lines.values_mut().filter(|line| line.events[0].1 > Some(earliest)) {
                line.timing = None;
            }
        }
    }
}

#[derive(Default)]
struct Line {
    /// A kernel's has its place among all that were submitted.
    events: VecDeque<(Probe, Option<u64>)>,
    timing: Option<Timing>,
}

impl Line {
    /// Drops the events that have ended, and returns the place of the first kernel among them.
    fn advance(&mut self, timer: &Timer) -> Option<u64> {
        let mut first = None;
        while let Some((event, place)) = self.events.front() {
            // Before the driver is asked, in case that call blocks too.
            self.timing = self.timing.take().or_else(|| place.map(|_| timer.time("a kernel")));
            if !event.has_ended() {
                break;
            }
            (first, self.timing) = (first.or(*place), None);
            self.events.pop_front();
        }
        first
    }
}
