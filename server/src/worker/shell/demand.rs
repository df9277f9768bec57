//! Decides when the front hears what the session needs of a contended device. A message for each of many short
//! commands would cost more than they do.

use std::time::{Duration, Instant};

use crate::control::{Access, DEMAND_INTERVAL, Demand};

/// A shorter burst of work is not reported by itself. The front hears of such bursts when they add up to `UNREPORTED`.
const BRIEF: Duration = Duration::from_micros(500);
const UNREPORTED: Duration = Duration::from_millis(2);

/// A program that waits for a result and at once goes on would lose its turn in each gap. So if its last gap was
/// short, the session counts as running for up to this long, and for at most a quarter as long as it has worked.
const LINGER: Duration = Duration::from_millis(1);

pub struct DemandReporter {
    /// The last report, with its time and its busy time. It is `None` if the front waits for one.
    reported: Option<(Demand, Instant, Duration)>,
    /// Whether the session has work, and since when that has been so.
    has_work: bool,
    since: Instant,
    last_burst: Duration,
    last_gap: Duration,
}

/// What is to be done about a demand.
#[derive(Debug, PartialEq)]
pub enum Action {
    Report,
    /// Look again after this time at the latest.
    Wait(Duration),
}

impl DemandReporter {
    pub fn new(now: Instant) -> Self {
        Self {
            reported: None,
            has_work: false,
            since: now,
            last_burst: Duration::ZERO,
            last_gap: Duration::MAX,
        }
    }

    /// Has the next review report, since the front has changed the session's access.
    pub fn reset(&mut self) {
        self.reported = None;
    }

    pub fn note_reported(&mut self, demand: Demand, busy: Duration, now: Instant) {
        self.reported = Some((demand, now, busy));
    }

    pub fn review(&mut self, demand: Demand, access: Access, busy: Duration, now: Instant) -> Action {
        if std::mem::replace(&mut self.has_work, demand != Demand::Idle) != self.has_work {
            let lasted = now - std::mem::replace(&mut self.since, now);
            *(if self.has_work { &mut self.last_gap } else { &mut self.last_burst }) = lasted;
        }
        let Some((reported, at, reported_busy)) = self.reported else { return Action::Report };
        let linger = LINGER.min(self.last_burst / 4);
        let due = match (reported, demand) {
            (Demand::Idle, Demand::Idle) if busy < reported_busy + UNREPORTED => {
                return Action::Wait(Duration::MAX);
            }
            (Demand::Idle, Demand::Running) => self.since + BRIEF,
            (Demand::Running, Demand::Idle) if access == Access::Open && self.last_gap < linger => {
                self.since + linger
            }
            (Demand::Waiting, Demand::Waiting) => return Action::Wait(Duration::MAX),
            _ if reported == demand && demand.is_running() => at + DEMAND_INTERVAL,
            _ => now,
        };
        if due <= now { Action::Report } else { Action::Wait(due - now) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The reports of a session that works and rests in turn, for these many microseconds each.
    fn reports(burst: u64, gap: u64, rounds: u64) -> Vec<Demand> {
        let (start, mut busy, mut reports) = (Instant::now(), Duration::ZERO, Vec::new());
        let mut reporter = DemandReporter::new(start);
        reporter.note_reported(Demand::Idle, busy, start);
        for micros in (0..rounds * (burst + gap)).step_by(10) {
            let demand = if micros % (burst + gap) < burst { Demand::Running } else { Demand::Idle };
            let now = start + Duration::from_micros(micros);
            if reporter.review(demand, Access::Open, busy, now) == Action::Report {
                reporter.note_reported(demand, busy, now);
                reports.push(demand);
            }
            busy += Duration::from_micros(if demand.is_running() { 10 } else { 0 });
        }
        reports
    }

    #[test]
    fn brief_bursts_are_reported_together() {
        assert_eq!(reports(20, 30, 1000), [Demand::Idle; 10]);
    }

    #[test]
    fn only_a_gap_that_is_long_for_its_burst_is_reported() {
        assert_eq!(reports(5000, 200, 10), [Demand::Running]);
        assert_eq!(reports(5000, 2000, 10), [Demand::Running, Demand::Idle].repeat(10));
        assert_eq!(reports(1000, 500, 10), [Demand::Running, Demand::Idle].repeat(10));
    }

    #[test]
    fn long_work_is_reported_again_and_again() {
        assert_eq!(reports(1_000_000, 0, 1), [Demand::Running; 10]);
    }
}
