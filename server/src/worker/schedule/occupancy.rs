//! When the driver has work of one queue, which is launches, copies and fills. That gives the session's busy time, and
//! bounds the work that is in the driver while the device is contended.
//!
//! Most launches have no event. Their end is shown by a *mark*: the event of a later command, or else of a marker.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use opencl_sys::CL_COMPLETE;

use super::driver::{DriverEvent, DriverQueue};
use super::share::Share;
use crate::control::Access;
use crate::driver::EventArgs;
use crate::meter::Busy;

/// Work that no event has followed for this long gets a marker. The busy time of a burst can be too long by as much.
pub const MARK_DELAY: Duration = Duration::from_micros(100);

/// On a contended device, a queue has about this much work in the driver.
const AHEAD: Duration = Duration::from_millis(4);
const MOST_DEPTH: usize = 256;
/// A second command keeps the device busy while the end of the first is noticed. Longer ones than this do without.
const LONG_COMMAND: Duration = Duration::from_millis(20);
/// The program waits for the verdict on some launches, so these may go beyond the depth.
const EXTRA_FOR_VERDICTS: usize = 4;

pub struct Occupancy<E> {
    share: Rc<Share>,
    /// How many commands the driver has, and how many of them come after the last mark.
    commands: Cell<usize>,
    unmarked: Cell<usize>,
    /// How many it may have while the device is contended.
    depth: Cell<usize>,
    /// Whether the queue is in the schedule's list of those that it reviews.
    is_listed: Cell<bool>,
    /// It is set while `commands` is not 0.
    run: RefCell<Option<Run>>,
    marks: RefCell<VecDeque<Mark<E>>>,
}

struct Run {
    _busy: Busy,
    /// When it began, or a mark last finished.
    progressed: Duration,
    /// The count of commands at the last review, and since when it has been that while some had no mark.
    quiet: (usize, Duration),
}

struct Mark<E> {
    event: Rc<E>,
    commands: usize,
    has_callback: bool,
}

impl<E: DriverEvent> Occupancy<E> {
    pub fn new(share: Rc<Share>) -> Self {
        let (commands, unmarked, is_listed, run, marks) = Default::default();
        Self { share, commands, unmarked, depth: 2.into(), is_listed, run, marks }
    }

    pub fn is_contended(&self) -> bool {
        self.share.access() != Access::Alone
    }

    /// Whether the driver may be given another command now. If not, the device counts as wanted.
    pub fn admits(&self, needs_verdict: bool) -> bool {
        let commands = self.commands.get();
        let admits = match self.share.access() {
            Access::Alone => return true,
            Access::Open => commands < self.depth.get() + if needs_verdict { EXTRA_FOR_VERDICTS } else { 0 },
            // The kernel that is stuck may be waiting for this one.
            Access::Closed => commands == 0 && self.share.is_stuck(),
        };
        if !admits {
            self.share.note_wanted();
        }
        admits
    }

    /// How many commands may go without an event. The driver then has two groups, and is never left idle.
    pub fn event_interval(&self) -> Option<usize> {
        self.is_contended().then(|| (self.depth.get() / 2).saturating_sub(1))
    }

    pub fn note_work(&self, driver: &impl DriverQueue) {
        if self.commands.replace(self.commands.get() + 1) == 0 {
            let now = driver.host_time();
            self.run.replace(Some(Run { _busy: driver.meter().busy(), progressed: now, quiet: (0, now) }));
        }
        self.unmarked.update(|count| count + 1);
    }

    /// Notes the event of the queue's latest command.
    pub fn note_event(&self, event: &Rc<E>, is_in_order: bool) {
        let (mut commands, mut marks) = (self.unmarked.take(), self.marks.borrow_mut());
        if commands == 0 {
            return;
        }
        // Only the end of all of the work matters then, so a stream of commands costs one poll.
        if is_in_order && !self.is_contended() {
            commands += marks.pop_back().map_or(0, |mark| mark.commands);
        }
        marks.push_back(Mark { event: event.clone(), commands, has_callback: false });
    }

    /// Returns whether the queue must be added to those that are reviewed.
    pub fn enlist(&self) -> bool {
        self.commands.get() > 0 && !self.is_listed.replace(true)
    }

    pub fn lacks_mark(&self) -> bool {
        self.unmarked.get() > 0
    }

    /// Forgets the work that has finished, and marks that which is due for it. Returns whether any has finished, and
    /// whether the queue stays in the list.
    pub fn review(&self, driver: &impl DriverQueue<Event = E>) -> (bool, bool) {
        let (now, mut slot) = (driver.host_time(), self.run.borrow_mut());
        let Some(run) = slot.as_mut() else { return (false, false) };
        let finished = self.take_finished() + self.mark_if_quiet(driver, run, now);
        if finished > 0 {
            self.adapt_depth(
                now.saturating_sub(std::mem::replace(&mut run.progressed, now)) / finished as u32,
            );
            self.commands.update(|count| count - finished);
        }
        self.is_listed.set(self.commands.get() > 0);
        if self.is_listed.get() {
            self.share.note_running(now.saturating_sub(run.progressed));
        } else {
            *slot = None;
        }
        (finished > 0, self.is_listed.get())
    }

    fn take_finished(&self) -> usize {
        let mut marks = self.marks.borrow_mut();
        let finished = marks.iter().take_while(|mark| mark.event.status() <= CL_COMPLETE).count();
        marks.drain(..finished).map(|mark| mark.commands).sum()
    }

    /// Returns how many commands count as finished, since a queue that takes no marker runs nothing either.
    fn mark_if_quiet(&self, driver: &impl DriverQueue<Event = E>, run: &mut Run, now: Duration) -> usize {
        if run.quiet.0 != self.commands.get() || !self.lacks_mark() {
            run.quiet = (self.commands.get(), now);
        }
        // Work that is held may be waiting for the end of this.
        let is_urgent = self.lacks_mark() && self.share.is_wanted() && self.marks.borrow().is_empty();
        if now < run.quiet.1 + MARK_DELAY && !is_urgent {
            return 0;
        }
        let marker = driver.marker(EventArgs { wait_list: &[], with_event: true });
        match driver.flush().and(marker) {
            Ok(Some(event)) => self.note_event(&event.into(), true),
            _ => return self.unmarked.take(),
        }
        0
    }

    fn adapt_depth(&self, command: Duration) {
        if self.is_contended() {
            let fitting = (AHEAD.as_nanos() / command.as_nanos().max(1)) as usize;
            let grown = |depth: usize| fitting.clamp(2, MOST_DEPTH.min(2 * depth));
            self.depth.update(|depth| if command > LONG_COMMAND { 1 } else { grown(depth) });
        }
    }

    pub fn request_callback(&self, waker: &Waker) {
        if let Some(mark) = self.marks.borrow_mut().front_mut().filter(|mark| !mark.has_callback) {
            let waker = waker.clone();
            // If the driver refuses, the executor still finds it finished after its next timed sleep.
            mark.has_callback = mark.event.when_finished(move || waker.wake()).is_ok();
        }
    }
}
