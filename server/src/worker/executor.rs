//! The worker's main loop: takes commands, moves the schedule on, and reports. It never waits for the device.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use parking_lot::Mutex;
use telecl_proto::batch::Batch;
use telecl_proto::limits::MESSAGE_BYTES;
use telecl_proto::link::{Link, Waker, spin};
use telecl_proto::v1::{Command, command, notice};

use super::cache_watch::CacheWatch;
use super::connections::Connections;
use super::door::Setting;
use super::handlers::Handlers;
use super::outlet::Outlet;
use super::printf::Capture;
use super::registry::Registry;
use super::report::Reporter;
use crate::driver::Platform;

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
    connections: Arc<Connections>,
    /// The outlet's link, to be used without its lock. While the client is absent, the device's work goes on.
    link: Option<Arc<Link>>,
    outlet: &'static Mutex<Outlet>,
    handlers: Handlers,
    reporter: Reporter,
    cache: CacheWatch,
    waker: &'static Waker,
}

impl Executor {
    pub fn new(
        platforms: &[Platform],
        setting: Setting,
        printed: Capture,
        cache: CacheWatch,
        waker: &'static Waker,
    ) -> Self {
        let Setting { connections, bulk, account, timer, terms, .. } = setting;
        let handlers = Handlers::new(Registry::new(platforms, &terms.devices), bulk, account, timer, waker);
        Self {
            connections,
            link: None,
            outlet: Outlet::open(printed),
            handlers,
            reporter: Reporter::default(),
            cache,
            waker,
        }
    }

    /// Returns when the client has said goodbye, or with the reason if it broke the protocol. End the
    /// process without dropping the executor: releasing objects waits for the device.
    pub fn run(&mut self) -> Result<()> {
        self.serve().inspect_err(|error| {
            let mut outlet = self.outlet.lock();
            let ended = notice::Body::Ended(format!("{error:#}"));
            self.handlers.notices.drain(..).chain([ended]).for_each(|body| outlet.notices.push(body));
            outlet.flush();
        })
    }

    fn serve(&mut self) -> Result<()> {
        let (mut messages, mut readable, mut active) = (Vec::new(), true, Instant::now());
        loop {
            if readable | self.take_up_link() {
                self.read(&mut messages)?;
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
                self.reporter.report(&mut self.handlers, self.outlet, active.elapsed() >= SHORTEST_NAP);
            self.handlers.free_released_contexts();
            let kept = self.outlet.lock().notices.sequencer.kept_bytes();
            ensure!(kept <= 2 * MESSAGE_BYTES, "the client has left {kept} bytes unacknowledged");
            let is_overflowing =
                active.elapsed() >= SHORTEST_NAP && self.outlet.lock().printed.is_overflowing();
            ensure!(!is_overflowing, "its kernels have printed over a GiB that the client has not taken");
            if moved || has_more {
                active = Instant::now();
            }
            let takes_commands = self.takes_commands();
            let timeout = if has_more || !self.handlers.schedule.is_settled() {
                Some(Duration::ZERO)
            } else {
                self.plan_sleep(active.elapsed(), takes_commands)
            };
            readable = match &self.link {
                Some(link) => link.wait(takes_commands, Some(self.waker), timeout),
                None => {
                    self.waker.wait(timeout);
                    false
                }
            };
        }
    }

    /// Changes to the client's latest connection, and sends what the earlier may have lost. Returns whether it did.
    fn take_up_link(&mut self) -> bool {
        let is_new = |link: &Arc<Link>| self.link.as_ref().is_none_or(|own| !Arc::ptr_eq(own, link));
        let Some(link) = self.connections.current().filter(is_new) else { return false };
        link.attend(true);
        let mut outlet = self.outlet.lock();
        // A failure shows when it is next read.
        let (sequencer, send) = (&mut outlet.notices.sequencer, |frame| _ = link.send(frame));
        match link.is_shared() {
            true => sequencer.kept().for_each(send),
            false => sequencer.connect(send),
        }
        (outlet.link, self.link) = (Some(link.clone()), Some(link));
        true
    }

    fn read(&mut self, messages: &mut Vec<Bytes>) -> Result<()> {
        let Some(link) = &self.link else { return Ok(()) };
        // What a client sent before it hung up may end with its goodbye, and is no more than a socket holds.
        let read = if self.takes_commands() || link.socket().has_hung_up() {
            link.receive(messages)
        } else {
            link.flush()
        };
        match read {
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {
                self.connections.lose(link);
                (self.outlet.lock().link, self.link) = (None, None);
                Ok(())
            }
            read => Ok(read?),
        }
    }

    /// A client is held back while the device is far behind, or while it does not read its notices.
    fn takes_commands(&self) -> bool {
        !self.handlers.schedule.is_full() && !self.link.as_ref().is_some_and(|link| link.is_write_blocked())
    }

    fn take_batch(&mut self, message: Bytes) -> Result<ControlFlow<()>> {
        let bytes = message.len();
        let batch = Batch::<Command>::decode(message)?;
        // A failure shows when the link is next read.
        let repeat = |frame| _ = self.link.as_ref().map(|link| link.send(frame));
        let commands = self.outlet.lock().notices.sequencer.take(batch, bytes, repeat)?;
        self.cache.check();
        self.handlers.preview(&commands);
        for command in commands {
            if let Some(command::Body::Goodbye(_)) = command.body {
                return Ok(ControlFlow::Break(()));
            }
            self.handlers.handle(command)?;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Arranges to be woken, and returns the longest time to sleep.
    fn plan_sleep(&mut self, idle: Duration, takes_commands: bool) -> Option<Duration> {
        let schedule = &mut self.handlers.schedule;
        let patience = if schedule.awaits_gpu() { SPIN_FOR_GPU } else { SPIN };
        if idle < patience && spin::yield_core() {
            return Some(Duration::ZERO);
        }
        // The door may clear a blocked write just before the wait, which would then wait for nothing.
        (schedule.arm(self.waker) || !takes_commands).then(|| (idle / 4).clamp(SHORTEST_NAP, LONGEST_NAP))
    }
}
