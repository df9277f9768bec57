//! A command's profiling times, as the driver would have given them had it been given the command at once.

use std::time::Duration;

use super::driver::DriverQueue;
use super::queue::CommandQueue;

const QUEUED: usize = 0;
const SUBMIT: usize = 1;
const START: usize = 2;
const END: usize = 3;

#[derive(Default)]
pub struct Profile {
    /// The times so far, in the order of the `CL_PROFILING_COMMAND_*` names.
    times: Vec<u64>,
    /// For a command that was held, when it arrived and how long it then waited to be submitted. The host's
    /// clock measures both, since NVIDIA's driver and PoCL 3.1 do not let the device's clock be read.
    held: Option<(Duration, Duration)>,
    /// When it arrived by the device's own clock, where that can be read.
    arrived_at: Option<u64>,
    /// A time on the device's clock that had already passed when the command arrived.
    earliest: u64,
    /// How long earlier workers had held it when it arrived here.
    held_before: Duration,
}

impl Profile {
    pub fn after(held_before: Duration) -> Self {
        Self { held_before, ..Self::default() }
    }

    /// How long it has been held so far, by all workers. This is known only for a command that is profiled.
    pub fn held_for(&self, queue: &CommandQueue<impl DriverQueue>) -> Duration {
        let here = self.held.map(|(arrived, _)| queue.driver.host_time().saturating_sub(arrived));
        self.held_before.saturating_add(here.unwrap_or_default())
    }

    pub fn note_held(&mut self, queue: &CommandQueue<impl DriverQueue>) {
        self.earliest = queue.last_end.get();
        self.arrived_at = queue.driver.device_time();
        self.held = Some((queue.driver.host_time(), Duration::ZERO));
    }

    /// Call it just before each try at submitting, while the driver has no part of the command.
    pub fn note_submitting(&mut self, queue: &CommandQueue<impl DriverQueue>) {
        if let Some((arrived, delay)) = self.held.as_mut().filter(|_| self.times.is_empty()) {
            *delay = queue.driver.host_time().saturating_sub(*arrived);
        }
    }

    /// A command was queued, submitted and started when its first part was, and ended with its last.
    pub fn add_part(&mut self, part: Vec<u64>) {
        if self.times.is_empty() {
            return self.times = part;
        }
        for (index, (whole, part)) in self.times.iter_mut().zip(part).enumerate() {
            *whole = if index <= START { part.min(*whole) } else { part.max(*whole) };
        }
    }

    /// The times to report, once the command has finished.
    pub fn finish(&mut self, queue: &CommandQueue<impl DriverQueue>) -> Vec<u64> {
        let mut times = std::mem::take(&mut self.times);
        if times.len() <= END {
            return times;
        }
        let delay = self.held.map(|(_, delay)| delay.as_nanos() as u64);
        if times[END] == 0 {
            // The driver's clock is not running, so the queue's moves on only by the time for which commands are held.
            let latest = queue.last_end.get();
            let queued = if delay.is_some() { self.earliest.max(queue.last_queued.get()) } else { latest };
            times.fill(latest.max(queued.saturating_add(delay.unwrap_or(0))));
            times[QUEUED] = queued;
        } else if let Some(delay) = delay {
            // The two clocks drift apart, and that must not put this command before one that came earlier.
            let earliest = self.earliest.max(queue.last_queued.get());
            let estimate = times[QUEUED].saturating_sub(delay).max(earliest);
            let estimate = self.arrived_at.unwrap_or(estimate);
            times[SUBMIT] = times[SUBMIT].min(times[START]);
            times[QUEUED] = estimate.min(times[QUEUED]).min(times[SUBMIT]);
        }
        if queue.is_in_order() {
            queue.last_queued.set(times[QUEUED]);
        }
        queue.last_end.update(|end| end.max(times[END]));
        let shift = queue.driver.clock_shift();
        times.iter_mut().for_each(|time| *time = time.wrapping_add(shift));
        times[QUEUED] = times[QUEUED].saturating_sub(self.held_before.as_nanos() as u64);
        times
    }
}
