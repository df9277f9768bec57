//! Keeps a queue's backlog out of the driver, so that a snapshot need not wait for all of it.
//!
//! A driver cannot be asked to give a command back. So it gets only a few at first, and more while they prove short.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::rules::GPU_DEPTH;

/// How many commands the driver may have when the queue has been idle, and how many at least.
const FIRST_DEPTH: usize = 8;
const LEAST_DEPTH: usize = 4;

/// A queue that has fallen idle this many times in a row after only short commands, as in a simulation's steps, starts
/// with more. The events that a small depth needs would slow it.
const STEADY_BURSTS: usize = 256;
const STEADY_DEPTH: usize = 64;

/// The depth doubles when a group, which is half as many commands, has taken less than the first, and halves when it has
/// taken more than the second. Single commands would mislead, since a driver may show the ends of several at once.
const SHORT: Duration = Duration::from_millis(5);
const LONG: Duration = Duration::from_millis(50);

pub struct Pace {
    depth: Cell<usize>,
    /// Since when the driver has been working on the oldest group that it has, and how many of that have finished.
    since: Cell<Duration>,
    finished: Cell<usize>,
    /// How many bursts in a row have been short, and whether a command of the present one has finished.
    short_bursts: Cell<usize>,
    has_had_any: Cell<bool>,
    /// All queues of a session share this. While it is set, the driver gets no further command.
    is_stopped: Rc<Cell<bool>>,
}

impl Pace {
    pub fn new(is_stopped: Rc<Cell<bool>>) -> Self {
        let (since, finished, short_bursts, has_had_any) = Default::default();
        Self { depth: FIRST_DEPTH.into(), since, finished, short_bursts, has_had_any, is_stopped }
    }

    pub fn is_deep(&self, in_driver: usize) -> bool {
        self.is_stopped.get() || in_driver >= self.depth.get()
    }

    /// How many commands may go without an event. The driver then has two groups, and is never left idle.
    pub fn event_interval(&self) -> usize {
        self.depth.get() / 2 - 1
    }

    /// Notes that the driver, which had no commands, has been given some.
    pub fn note_started(&self, now: Duration) {
        self.since.set(now);
        self.finished.set(0);
    }

    /// Notes that so many more commands have finished.
    pub fn note_finished(&self, commands: usize, now: Duration) {
        let taken = now.saturating_sub(self.since.get());
        self.has_had_any.set(true);
        if taken > LONG {
            self.short_bursts.set(0);
        }
        self.finished.update(|count| count + commands);
        if self.finished.get() < self.depth.get() / 2 {
            return;
        }
        self.note_started(now);
        self.depth.update(|depth| match taken {
            _ if taken < SHORT => (2 * depth).min(GPU_DEPTH),
            _ if taken > LONG => (depth / 2).max(LEAST_DEPTH),
            _ => depth,
        });
    }

    /// Notes that the queue is empty. Its next commands may be of quite another length.
    pub fn note_idle(&self) {
        self.short_bursts.update(|count| count + usize::from(self.has_had_any.take()));
        self.depth.set(if self.short_bursts.get() > STEADY_BURSTS { STEADY_DEPTH } else { FIRST_DEPTH });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_depth_follows_the_length_of_the_commands() {
        let (pace, mut now) = (Pace::new(Rc::default()), Duration::ZERO);
        let mut depth_after = |millis| {
            for _ in 0..10 {
                now += Duration::from_millis(millis);
                pace.note_finished(pace.depth.get() / 2, now);
            }
            (1..).find(|&in_driver| pace.is_deep(in_driver))
        };
        assert_eq!([20, 1, 100].map(&mut depth_after), [FIRST_DEPTH, GPU_DEPTH, LEAST_DEPTH].map(Some));
    }

    #[test]
    fn only_many_short_bursts_earn_a_deep_start() {
        let (pace, mut now) = (Pace::new(Rc::default()), Duration::ZERO);
        let mut depth_after = |(bursts, groups, millis)| {
            for _ in 0..bursts {
                for _ in 0..groups {
                    now += Duration::from_millis(millis);
                    pace.note_finished(pace.depth.get() / 2, now);
                }
                pace.note_idle();
            }
            pace.depth.get()
        };
        let depths = [(1, 1000, 1), (1000, 0, 0), (STEADY_BURSTS, 1, 1), (1, 1, 100)].map(&mut depth_after);
        assert_eq!(depths, [FIRST_DEPTH, FIRST_DEPTH, STEADY_DEPTH, FIRST_DEPTH]);
    }

    #[test]
    fn long_commands_whose_ends_are_seen_together_are_not_taken_for_short_ones() {
        let (pace, mut now) = (Pace::new(Rc::default()), Duration::ZERO);
        for _ in 0..20 {
            let given = pace.depth.get();
            assert!(given <= 2 * FIRST_DEPTH, "the driver is given {given} commands");
            pace.note_started(now);
            now += Duration::from_millis(200) * given as u32;
            (0..given).for_each(|_| pace.note_finished(1, now));
        }
    }
}
