//! The worker's main loop: takes commands, moves the schedule on, and reports. It never waits for the device.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use prost::Message;
use telecl_proto::link::{Bell, Link, spin};
use telecl_proto::v1::{CommandBatch, command, notice};

use super::bulk::Bulk;
use super::handlers::Handlers;
use super::printf::Capture;
use super::registry::Registry;
use super::report::Reporter;

/// After any activity, a GPU's events are polled for this long: NVIDIA's callbacks come 50 µs late.
const SPIN_FOR_GPU: Duration = Duration::from_millis(2);
/// A short command on the CPU ends within this time, and a program that has just been answered
/// often sends its next one.
const SPIN: Duration = Duration::from_micros(100);

/// While commands run, the executor also wakes by the clock: to report those that have started, to
/// pass on their output, and because some drivers give a failed command no callback.
const SHORTEST_NAP: Duration = Duration::from_millis(4);
const LONGEST_NAP: Duration = Duration::from_millis(100);

pub struct Executor {
    link: Arc<Link>,
    handlers: Handlers,
    reporter: Reporter,
    bell: &'static Bell,
}

impl Executor {
    pub fn new(
        link: Arc<Link>,
        registry: Registry,
        bulk: Arc<Bulk>,
        printed: Capture,
        bell: &'static Bell,
    ) -> Self {
        Self { link, handlers: Handlers::new(registry, bulk, bell), reporter: Reporter::new(printed), bell }
    }

    /// Returns when the client has gone, or with the reason if it broke the protocol. End the process
    /// without dropping the executor: releasing objects waits for the device.
    pub fn run(&mut self) -> Result<()> {
        let Err(error) = self.serve() else { return Ok(()) };
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::ConnectionAborted)
        {
            return Ok(());
        }
        self.handlers.notices.push(notice::Body::Ended(format!("{error:#}")));
        // The client may not be listening any more.
        let _ = self.handlers.notices.flush(&self.link);
        Err(error)
    }

    fn serve(&mut self) -> Result<()> {
        self.link.attend(true);
        let (mut messages, mut readable, mut active) = (Vec::new(), true, Instant::now());
        loop {
            if readable && self.takes_commands() {
                self.link.receive(&mut messages)?;
            } else if readable {
                self.link.flush()?;
            }
            let mut moved = !messages.is_empty();
            for message in messages.drain(..) {
                if self.take_batch(message)?.is_break() {
                    return Ok(());
                }
            }
            moved |= self.handlers.take_results();
            moved |= self.handlers.schedule.advance();
            let has_more =
                self.reporter.report(&mut self.handlers, &self.link, active.elapsed() >= SHORTEST_NAP)?;
            if moved || has_more {
                active = Instant::now();
            }
            let takes_commands = self.takes_commands();
            let timeout = if has_more {
                Some(Duration::ZERO)
            } else {
                self.plan_sleep(active.elapsed(), takes_commands)
            };
            readable = self.link.wait(takes_commands, Some(self.bell), timeout);
        }
    }

    /// A client is held back while the device is far behind, or while it does not read its notices.
    fn takes_commands(&self) -> bool {
        !self.handlers.schedule.is_full() && !self.link.is_write_blocked()
    }

    fn take_batch(&mut self, message: Bytes) -> Result<ControlFlow<()>> {
        let bytes = message.len();
        let batch = CommandBatch::decode(message).context("the client sent a malformed batch")?;
        if self.handlers.notices.sequencer.receive(batch.sequence, batch.acknowledged, bytes)? {
            self.handlers.preview(&batch.commands);
            for command in batch.commands {
                if let Some(command::Body::Goodbye(_)) = command.body {
                    return Ok(ControlFlow::Break(()));
                }
                self.handlers.handle(command)?;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Arranges to be woken, and returns the longest time to sleep.
    fn plan_sleep(&mut self, idle: Duration, takes_commands: bool) -> Option<Duration> {
        let schedule = &mut self.handlers.schedule;
        let patience = if schedule.awaits_gpu() { SPIN_FOR_GPU } else { SPIN };
        if idle < patience && spin::take_turn() {
            return Some(Duration::ZERO);
        }
        // The door may clear a blocked write just before the wait, which would then wait for nothing.
        (schedule.arm(self.bell) || !takes_commands).then(|| (idle / 4).clamp(SHORTEST_NAP, LONGEST_NAP))
    }
}
