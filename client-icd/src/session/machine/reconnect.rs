//! When to try to connect the command stream, and when to give up. Times count from the first attempt.

use std::time::Duration;

use telecl_proto::limits::RESUME_GRACE;

/// A port that refuses for this long has no server behind it, unless it is a proxy's.
const REFUSED: Duration = Duration::from_secs(1);

/// The pause between attempts grows to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How long to wait before the next attempt, once attempts have been failing for `failing`.
pub fn pause(failing: Duration) -> Duration {
    (failing / 4).clamp(Duration::from_millis(2), LONGEST_PAUSE)
}

/// An attempt that has failed.
pub struct Failure {
    pub error: String,
    /// Whether nothing seems to listen at the server's address.
    pub is_refused: bool,
    /// Whether the front answered, and still has the session.
    pub is_front_up: bool,
}

pub struct Reconnect {
    /// How long the server keeps a session whose client is absent.
    resume_for: Duration,
    /// How long the server had been silent at the first attempt.
    absent: Duration,
    running: usize,
    next_attempt: Duration,
    refused_since: Option<Duration>,
    latest: Option<Failure>,
}

impl Reconnect {
    pub fn new(resume_for: Duration, absent: Duration) -> Self {
        Self {
            resume_for,
            absent,
            running: 0,
            next_attempt: Duration::ZERO,
            refused_since: None,
            latest: None,
        }
    }

    /// Whether to start an attempt now. One may hang, so another starts beside it after twice the `usual` time of
    /// connecting. The worker keeps only the latest connection, so two must seldom both succeed.
    pub fn poll_attempt(&mut self, now: Duration, usual: Option<Duration>) -> bool {
        let is_due = now >= self.next_attempt;
        if is_due {
            self.running += 1;
            self.next_attempt = usual.map_or(Duration::MAX, |usual| now + LONGEST_PAUSE.max(2 * usual));
        }
        is_due
    }

    /// How long to wait for an attempt's outcome before polling again.
    pub fn timeout(&self, now: Duration) -> Duration {
        self.next_attempt.saturating_sub(now).min(LONGEST_PAUSE / 10)
    }

    /// Fails with the reason if there is no use in going on.
    pub fn note_failure(&mut self, failure: Failure, now: Duration) -> Result<(), String> {
        self.refused_since = self.refused_since.or(Some(now)).filter(|_| failure.is_refused);
        if self.refused_since.is_some_and(|since| now - since > REFUSED) {
            return Err("the server has stopped".into());
        }
        (self.running, self.latest) = (self.running - 1, Some(failure));
        if self.running == 0 {
            self.next_attempt = now + pause(now);
        }
        Ok(())
    }

    /// Fails with the reason once the server must have given the session up.
    pub fn check_deadline(&self, now: Duration) -> Result<(), String> {
        let is_late = self.absent + now > self.resume_for + RESUME_GRACE && now > REFUSED;
        let Some(Failure { error, is_front_up, .. }) = self.latest.as_ref().filter(|_| is_late) else {
            return Ok(());
        };
        let cause =
            if *is_front_up { "its worker has been silent" } else { "the server has been out of reach" };
        Err(format!("{cause} for {:?} ({error})", self.resume_for))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RESUME_FOR: Duration = Duration::from_secs(15);

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    /// Fails each attempt at once, and returns when and why it gave up.
    fn give_up(absent: Duration, is_refused: bool) -> (Duration, String) {
        let mut reconnect = Reconnect::new(RESUME_FOR, absent);
        let mut step = |now| {
            if reconnect.poll_attempt(now, Some(ms(5))) {
                reconnect.note_failure(
                    Failure { error: "no route".into(), is_refused, is_front_up: false },
                    now,
                )?;
            }
            reconnect.check_deadline(now)
        };
        (0..).map(ms).find_map(|now| step(now).err().map(|reason| (now, reason))).unwrap()
    }

    #[test]
    fn an_attempt_that_hangs_does_not_hold_up_the_next() {
        let mut reconnect = Reconnect::new(RESUME_FOR, Duration::ZERO);
        let starts: Vec<_> =
            (0..2000).filter(|&now| reconnect.poll_attempt(ms(now), Some(ms(400)))).collect();
        assert_eq!(starts, [0, 800, 1600]);
    }

    #[test]
    fn attempts_go_on_until_the_server_must_have_given_up() {
        let (when, reason) = give_up(ms(4000), false);
        assert_eq!(when, RESUME_FOR + RESUME_GRACE - ms(3999));
        assert_eq!(reason, "the server has been out of reach for 15s (no route)");
    }

    #[test]
    fn a_port_that_keeps_refusing_ends_them_sooner() {
        let (when, reason) = give_up(Duration::ZERO, true);
        assert!(REFUSED < when && when < REFUSED + LONGEST_PAUSE, "{when:?}");
        assert_eq!(reason, "the server has stopped");
    }

    #[test]
    fn a_program_that_was_stopped_for_long_still_tries() {
        assert!(give_up(100 * RESUME_FOR, false).0 > REFUSED);
    }
}
