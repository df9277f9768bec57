//! The worker's main loop. It reads commands for the engine, steps it, and sleeps until there is more to do.

use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};
use std::task;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use telecl_proto::link::{Link, Waker, spin};

use super::cache_watch::CacheWatch;
use super::connections::Connections;
use super::contention::Contention;
use super::handover::Handover;
use super::supervisor::{Session, Update};
use super::transport::{LinkTransport, STREAM};
use crate::driver::{Platform, release};
use crate::sys::stdout_capture::Capture;
use crate::worker::engine::{Engine, Step};
use crate::worker::exchange::Exchange;
use crate::worker::handlers::{SessionObjects, release_if_due};
use crate::worker::journal::Journal;
use crate::worker::objects::Registry;
use crate::worker::quota::Holdings;
use crate::worker::schedule::MARK_DELAY;
use crate::worker::snapshot::Progress;

/// After any activity, a GPU's events are polled for this long, because NVIDIA's callbacks come 50 µs late.
const SPIN_FOR_GPU: Duration = Duration::from_millis(2);
/// A short command on the CPU finishes within this time, and a program that has just been answered
/// often sends its next command within it.
const SPIN: Duration = Duration::from_micros(100);

/// While messages keep the executor busy, it steps the engine about this often.
const STEP_INTERVAL: Duration = Duration::from_micros(20);

/// While commands run, the executor sleeps only in naps of this range, or shorter ones for a GPU. It wakes to report commands that have started,
/// to pass on their output, and because some drivers give a failed command no callback.
const SHORTEST_NAP: Duration = Duration::from_millis(4);
const LONGEST_NAP: Duration = Duration::from_millis(100);

/// How often the device is polled for the copies of a snapshot, the exchange or the emulation.
const COPY_NAP: Duration = Duration::from_micros(500);

pub struct Executor {
    engine: Engine<SessionObjects, LinkTransport>,
    connections: Arc<Connections>,
    handover: Handover,
    holdings: Arc<Holdings>,
    updates: mpsc::Receiver<Update>,
    contention: Contention,
    cache: CacheWatch,
    /// The executor sleeps on `waker`. Everybody else wakes it through `wake`.
    waker: &'static Waker,
    wake: task::Waker,
}

impl Executor {
    pub fn new(
        platforms: &[Platform],
        session: Session,
        printed: Capture,
        cache: CacheWatch,
        waker: &'static Waker,
    ) -> Self {
        let Session { connections, bulk, content, account, timer, terms, wake, handover, holdings, updates } =
            session;
        let registry = Registry::new(platforms, &terms.devices);
        let mut objects = SessionObjects::new(
            registry,
            account,
            timer,
            bulk.arena.clone(),
            bulk.cache.clone(),
            wake.clone(),
        );
        objects.journal = terms.can_move.then(Journal::default);
        objects.exchange = Exchange::new(handover.peer_links.clone(), wake.clone());
        let contention = Contention::new(handover.control.clone());
        let handover = Handover::new(handover, bulk.clone(), content);
        let mut engine = Engine::new(objects, bulk, LinkTransport { link: None, printed, is_parking: false });
        if terms.can_move && terms.is_paced {
            engine.schedule.start_pacing();
        }
        STREAM.get_or_init(|| engine.stream().clone());
        Self { engine, connections, handover, holdings, updates, contention, cache, waker, wake }
    }

    /// Returns when the client has said goodbye, or with the reason if it broke the protocol. The caller ends the
    /// process without dropping the executor, because releasing objects waits for the device.
    pub fn run(&mut self) -> Result<()> {
        self.serve().inspect_err(|error| self.engine.end(error))
    }

    fn serve(&mut self) -> Result<()> {
        let (mut messages, mut is_readable, mut active) = (Vec::new(), true, Instant::now());
        loop {
            if is_readable | self.switch_to_latest_link() {
                self.read(&mut messages)?;
            }
            self.take_updates();
            let commands_before = self.engine.commands_taken();
            if self.receive_all(&mut messages)?.is_break()
                || self.handover.take_commands(&mut self.engine)?.is_break()
            {
                return Ok(());
            }
            let has_commands = self.engine.commands_taken() != commands_before;
            let mail = self.engine.objects.take_mail(&mut self.engine.schedule);
            let has_mail = !mail.is_empty();
            mail.into_iter().for_each(|notice| self.engine.notify(notice));

            let has_napped = active.elapsed() >= SHORTEST_NAP;
            let mut step = self.engine.step(has_napped)?;
            let emulated = self.engine.objects.emulation.advance();
            emulated.map_err(|code| anyhow!("its emulated memory cannot be kept in step (error {code})"))?;
            self.engine.objects.free_released_contexts();
            let snapshot = self.handover.advance(&mut self.engine);
            let has_exchanged = self.engine.objects.exchange.advance(&mut self.engine.schedule);
            if self.pursue_releases(active) || snapshot == Progress::Moved || has_exchanged {
                step = Step::HasMore;
            }
            let is_overflowing = has_napped && self.engine.stream().lock().transport.printed.is_overflowing();
            ensure!(!is_overflowing, "its kernels have printed over a GiB that the client has not taken");
            if has_commands || has_mail || step != Step::Idle {
                active = Instant::now();
            }
            let next_report = self.contention.report(&self.engine.schedule, &self.holdings);
            let is_working = self.engine.schedule.is_running()
                || self.engine.schedule.devices.are_occupied()
                || self.engine.schedule.devices.are_wanted()
                || self.engine.objects.is_busy()
                || self.handover.is_under_way()
                || self.engine.commands_taken() == 0;
            self.holdings.note_activity(has_commands, is_working);
            is_readable = self.sleep(step, snapshot, active.elapsed(), next_report);
        }
    }

    fn take_updates(&mut self) {
        for update in self.updates.try_iter() {
            match update {
                Update::Bounds(bounds) => self.engine.objects.account.set_bounds(bounds),
                Update::Access(device, access) => {
                    self.contention.set_access(&mut self.engine.schedule, device, access)
                }
            }
        }
    }

    /// Steps the engine now and then, so that the device can start on the first messages of many, and so that the
    /// client hears of commands that finish meanwhile.
    fn receive_all(&mut self, messages: &mut Vec<Bytes>) -> Result<ControlFlow<()>> {
        let (mut stepped, mut messages) = (None, messages.drain(..));
        while let Some(message) = messages.next() {
            let since = *stepped.get_or_insert_with(Instant::now);
            self.cache.check();
            if self.engine.receive(message)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            if messages.len() > 0 && since.elapsed() >= STEP_INTERVAL {
                self.engine.step(false)?;
                stepped = None;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Runs the releases that have been put off if they are due. Once commands have stopped coming, it also has the
    /// schedule find out when the device is idle. Returns whether the engine must be stepped again.
    fn pursue_releases(&mut self, active: Instant) -> bool {
        let Engine { objects, schedule, .. } = &mut self.engine;
        release::backlog().is_some()
            && (release_if_due(objects, schedule) || (active.elapsed() >= SPIN && schedule.watch_forgotten()))
    }

    /// The link that the engine's notices go to, which is also the one to read.
    fn link(&self) -> Option<Arc<Link>> {
        self.engine.stream().lock().transport.link.clone()
    }

    /// Changes to the client's latest connection, and sends what an earlier one may have lost. Returns whether it did.
    fn switch_to_latest_link(&mut self) -> bool {
        let Some(latest) = self.connections.current() else { return false };
        let mut stream = self.engine.stream().lock();
        if stream.transport.link.as_ref().is_some_and(|own| Arc::ptr_eq(own, &latest)) {
            return false;
        }
        latest.attend(true);
        let is_shared = latest.is_shared();
        stream.transport.link = Some(latest);
        if is_shared {
            stream.resend()
        } else {
            stream.connect()
        }
        true
    }

    fn read(&mut self, messages: &mut Vec<Bytes>) -> Result<()> {
        let Some(link) = self.link() else { return Ok(()) };
        // A client that has hung up may have sent its goodbye last, and has left no more than a socket holds.
        let read = if self.engine.takes_commands() || link.socket().has_hung_up() {
            link.receive(messages)
        } else {
            link.flush()
        };
        match read {
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {
                self.connections.lose(&link);
                self.engine.stream().lock().transport.link = None;
                Ok(())
            }
            read => Ok(read?),
        }
    }

    /// Waits until there may be something to do, and returns whether the link is ready.
    fn sleep(&mut self, step: Step, snapshot: Progress, idle: Duration, longest: Option<Duration>) -> bool {
        let takes_commands = self.engine.takes_commands();
        let (has_gpu, is_emulating) =
            (self.engine.schedule.has_gpu(), self.engine.objects.emulation.is_busy());
        let awaits_gpu = self.engine.schedule.awaits_gpu() || (has_gpu && is_emulating);
        let spin_time = if awaits_gpu { SPIN_FOR_GPU } else { SPIN };
        let timeout = if step == Step::HasMore || (idle < spin_time && spin::yield_core()) {
            Some(Duration::ZERO)
        } else if snapshot == Progress::Waiting {
            Some(COPY_NAP)
        } else if has_gpu && spin::is_warm(idle) {
            // Such naps would take time from a CPU device.
            Some(spin::nap(idle))
        } else {
            // The supervisor may clear a blocked write just before the wait, which would then wait for nothing.
            let needs_clock =
                self.engine.prepare_to_sleep(&self.wake) || !takes_commands || release::backlog().is_some();
            // A GPU's callbacks come late, so its events are also polled.
            let nap = if awaits_gpu { spin::nap(idle) } else { (idle / 4).max(SHORTEST_NAP) };
            needs_clock.then_some(nap.min(LONGEST_NAP))
        };
        let next_mark = self.engine.schedule.devices.lack_marks().then_some(MARK_DELAY);
        let next_look = (self.engine.objects.exchange.prepare_to_sleep() || is_emulating).then_some(COPY_NAP);
        let timeout = [timeout, longest, next_mark, next_look].into_iter().flatten().min();
        let Some(link) = self.link() else {
            self.waker.wait(timeout);
            return false;
        };
        link.wait(takes_commands, Some(self.waker), timeout)
    }
}
