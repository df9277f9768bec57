//! The real worker's engine, schedule and staging slots over a fake device. This file stands in for the executor's
//! loop, and keeps track of whether that loop would be awake.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use telecl_proto::content::{self, ContentHash};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Id, Obstacle, Reply, notice, reply};
use telecld::bulk::{Bulk, ContentCache};
use telecld::engine::{Engine, Handled, Quiesced, Quiescing, Step, Transport, TransportState};
use telecld::schedule::{Access, Demand, Rest};

use crate::device::Device;
use crate::driver::{Event, Traits};
use crate::objects::FakeObjects;

/// What the real executor would be doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    /// It has been woken, is polling, or has more to do.
    Awake,
    /// It sleeps, but will wake by the clock.
    Napping,
    /// Only a message, a callback or a lane can wake it.
    Asleep,
}

struct Connection {
    state: TransportState,
    frames: VecDeque<Bytes>,
}

impl Transport for Connection {
    fn send(&mut self, frame: Bytes) {
        if self.state != TransportState::Disconnected {
            self.frames.push_back(frame);
        }
    }

    fn state(&self) -> TransportState {
        self.state
    }

    /// Fake kernels print nothing.
    fn take_output(&mut self) -> Option<Vec<u8>> {
        None
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// A cache that loses a quarter of what it is given, and all else once it has been used.
#[derive(Default)]
struct ForgetfulCache(Mutex<HashMap<ContentHash, Bytes>>);

impl ContentCache for ForgetfulCache {
    fn get(&self, hash: &ContentHash) -> Option<Bytes> {
        self.0.lock().expect("one thread").remove(hash).filter(|data| content::hash(data) == *hash)
    }

    fn put(&self, hash: ContentHash, data: Bytes) {
        self.0.lock().expect("one thread").extend((!hash[0].is_multiple_of(4)).then_some((hash, data)));
    }
}

/// Each buffer's contents, and the commands that were held.
pub(crate) struct Snapshot(Vec<(Id, Vec<u8>)>, Vec<Body>);

pub struct Worker {
    engine: Engine<FakeObjects, Connection>,
    bulk: Arc<Bulk>,
    /// What the executor went on to do after its last step.
    after_step: Activity,
    /// Whether other sessions use its device, so that its work is held at times.
    pub(crate) has_neighbours: bool,
    woken: Arc<Woken>,
    waker: Waker,
    lane_wake_ups: Arc<AtomicUsize>,
    random: fastrand::Rng,
    /// The call that has asked for a snapshot, until the session is at rest.
    quiescing: Option<(u64, Quiescing<Event>)>,
    pub(crate) snapshot: Option<Snapshot>,
}

impl Worker {
    /// A worker whose client has not connected yet. The seed decides whether its device is a GPU, whether kernels have
    /// a time limit, and when the executor polls instead of sleeping.
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let objects = FakeObjects::new(Traits { is_gpu: random.bool(), has_time_limit: random.u8(..4) == 0 });
        let (woken, lane_wake_ups) = (Arc::new(Woken::default()), Arc::new(AtomicUsize::new(0)));
        let (waker, count) = (Waker::from(woken.clone()), lane_wake_ups.clone());
        let wake_lanes = move |lanes| count.store(count.load(Relaxed).saturating_add(lanes), Relaxed);
        let bulk = Bulk::new(waker.clone(), wake_lanes, None).expect("address space for the pools");
        let bulk = Arc::new(bulk.with_cache(ForgetfulCache::default()));
        let connection = Connection { state: TransportState::Disconnected, frames: VecDeque::new() };
        let engine = Engine::new(objects, bulk.clone(), connection);
        Self {
            engine,
            bulk,
            after_step: Activity::Awake,
            woken,
            waker,
            lane_wake_ups,
            random,
            has_neighbours: false,
            quiescing: None,
            snapshot: None,
        }
    }

    /// Call it before any queue is made.
    pub(crate) fn start_pacing(&mut self) {
        self.engine.schedule.start_pacing();
    }

    /// The queues must have been made.
    pub(crate) fn restore(&mut self, Snapshot(contents, held): Snapshot) -> Result<()> {
        contents.into_iter().for_each(|(id, bytes)| self.engine.objects.restore_buffer(id, bytes));
        for body in held {
            ensure!(
                matches!(self.engine.run(u64::MAX, body)?, Handled::Now(Ok(_))),
                "a held command is refused"
            );
        }
        Ok(())
    }

    pub(crate) fn quiescing(&self) -> Option<&Quiescing<Event>> {
        self.quiescing.as_ref().map(|(_, quiescing)| quiescing)
    }

    fn take_snapshot_commands(&mut self) {
        for (call, body) in std::mem::take(&mut self.engine.objects.snapshot_commands) {
            let is_asked = matches!(body, Body::TakeSnapshot(_));
            let replaced =
                std::mem::replace(&mut self.quiescing, is_asked.then_some((call, Quiescing::Draining)));
            replaced.inspect(|&(call, _)| self.refuse(call));
            self.engine.schedule.stop_queues(is_asked);
        }
    }

    fn refuse(&mut self, call: u64) {
        let value = Some(reply::Value::Obstacle(Obstacle::default()));
        self.engine.notify(notice::Body::Reply(Reply { call, code: 0, value }));
    }

    /// Returns whether the snapshot has come nearer.
    fn advance_snapshot(&mut self) -> Result<bool> {
        let Some((call, quiescing)) = &mut self.quiescing else { return Ok(false) };
        let call = *call;
        match quiescing.advance(&mut self.engine, Rest::Gated, false).ok().context("the driver has failed")? {
            Quiesced::NotYet => return Ok(false),
            Quiesced::Nearer => {}
            Quiesced::Stuck => {
                self.quiescing = None;
                self.refuse(call);
                self.engine.schedule.stop_queues(false);
            }
            Quiesced::Wholly(held) => {
                // Markers may be left on the device, but nothing that has an effect.
                let contents = self.engine.objects.contents();
                while self.engine.objects.device.step(&mut self.random) {}
                ensure!(contents == self.engine.objects.contents(), "memory has changed after the snapshot");
                let held = held.context("a session has not stayed at rest")?;
                (self.snapshot, self.quiescing) = (Some(Snapshot(contents, held.commands)), None);
                self.engine.notify(notice::Body::Reply(Reply { call, code: 0, value: None }));
            }
        }
        Ok(true)
    }

    /// `flags` are the queue's `CL_QUEUE_PROPERTIES`.
    pub fn create_queue(&mut self, id: Id, flags: u64) {
        self.engine.objects.create_queue(&mut self.engine.schedule, id, flags);
    }

    /// Every command finds the buffer zeroed. [`Device::buffer`] is sure to do so only once the device is idle.
    pub fn create_buffer(&mut self, id: Id, size: usize) {
        self.engine.objects.create_buffer(&mut self.engine.schedule, id, size).expect("a valid size");
        self.waker.wake_by_ref();
    }

    /// Starts a new command connection, in place of any earlier one.
    pub fn connect(&mut self) {
        self.disconnect();
        let mut stream = self.engine.stream().lock();
        stream.transport.state = TransportState::Open;
        stream.connect();
    }

    /// Loses the command connection, and the frames that have not been polled.
    pub fn disconnect(&mut self) {
        self.engine.stream().lock().transport =
            Connection { state: TransportState::Disconnected, frames: VecDeque::new() };
        self.waker.wake_by_ref();
    }

    /// Whether the real executor would read its connection now.
    pub fn takes_commands(&self) -> bool {
        self.engine.takes_commands()
    }

    /// Takes one message of the command stream, without its frame. It fails if that ends the session.
    pub fn receive(&mut self, message: Bytes) -> Result<()> {
        self.waker.wake_by_ref();
        ensure!(self.engine.receive(message)?.is_continue(), "the client has said goodbye");
        self.take_snapshot_commands();
        Ok(())
    }

    /// Goes once through the executor's loop. Returns whether the schedule has moved or a frame has been sent.
    pub fn step(&mut self) -> bool {
        let (has_napped, frames) = (self.activity() == Activity::Napping, self.queued_frames());
        self.woken.0.store(false, Relaxed);
        self.change_access();
        let step = self.engine.step(has_napped).expect("the client acknowledges its notices");
        let is_nearer = self.advance_snapshot().expect("a snapshot");
        // The real executor polls for a moment after any activity, unless the machine's cores are busy.
        self.after_step = if is_nearer || step == Step::HasMore || (step == Step::Moved && self.random.bool())
        {
            Activity::Awake
        } else if self.engine.prepare_to_sleep(&self.waker)
            || !self.takes_commands()
            || self.quiescing.is_some()
            || self.engine.schedule.devices.demand(0) == Demand::Waiting
        {
            Activity::Napping
        } else {
            Activity::Asleep
        };
        step != Step::Idle || self.queued_frames() > frames
    }

    /// Stands for the front, whose order would wake the executor.
    fn change_access(&mut self) {
        let is_waiting = self.engine.schedule.devices.demand(0) == Demand::Waiting;
        if self.has_neighbours && self.random.u8(..if is_waiting { 2 } else { 8 }) == 0 {
            let choices = [Access::Open, Access::Open, Access::Alone, Access::Closed, Access::Closed];
            self.engine.schedule.set_access(0, choices[self.random.usize(..if is_waiting { 3 } else { 5 })]);
        }
    }

    pub fn activity(&self) -> Activity {
        if self.woken.0.load(Relaxed) { Activity::Awake } else { self.after_step }
    }

    /// Whether the real executor would step again without further help. Stepping only then shows lost wake-ups.
    pub fn is_awake(&self) -> bool {
        self.activity() != Activity::Asleep
    }

    fn queued_frames(&self) -> usize {
        self.engine.stream().lock().transport.frames.len()
    }

    /// The next frame for the command connection.
    pub fn poll_transmit(&mut self) -> Option<Bytes> {
        self.engine.stream().lock().transport.frames.pop_front()
    }

    /// The worker's end of the lanes.
    pub fn endpoint(&self) -> &Bulk {
        &self.bulk
    }

    /// How many lanes the worker has asked to wake since the last call.
    pub fn take_lane_wake_ups(&self) -> usize {
        self.lane_wake_ups.swap(0, Relaxed)
    }

    pub fn device(&self) -> &Device {
        &self.engine.objects.device
    }
}
