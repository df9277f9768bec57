//! Drives the simulated worker with batches and chunks made by hand.

use bytes::Bytes;
use opencl_sys::*;
use prost::Message;
use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::link::frame;
use telecl_proto::link::lane::{Encoder, Endpoint};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::*;
use telecl_simulation::device::{self, LAUNCH_BYTES};
use telecl_simulation::worker::Worker;

const SEEDS: u64 = 200;
const SIZE: usize = CHUNK_BYTES + 1000;
const IN_ORDER: Id = id(1);
const OUT_OF_ORDER: Id = id(2);
const BUFFER: Id = id(3);

const fn id(low: u64) -> Id {
    Id { high: 0, low }
}

fn enqueue(queue: Id, event: Option<u64>, waits: &[u64], work: Work) -> Body {
    let wait_for = waits.iter().copied().map(id).collect();
    Body::Enqueue(Enqueue {
        queue: Some(queue),
        event: event.map(id),
        wait_for,
        work: Some(work),
        ..Enqueue::default()
    })
}

struct Run {
    worker: Worker,
    random: fastrand::Rng,
    batches: u64,
    notices: Vec<notice::Body>,
    chunks: Vec<Chunk>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut worker = Worker::new(seed);
        worker.create_queue(IN_ORDER, 0);
        worker.create_queue(OUT_OF_ORDER, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
        worker.create_buffer(BUFFER, SIZE);
        worker.connect();
        Self {
            worker,
            random: fastrand::Rng::with_seed(seed),
            batches: 0,
            notices: Vec::new(),
            chunks: Vec::new(),
        }
    }

    fn send(&mut self, bodies: impl IntoIterator<Item = Body>) {
        self.post(bodies);
        self.settle();
    }

    fn post(&mut self, bodies: impl IntoIterator<Item = Body>) {
        self.batches += 1;
        let commands = bodies.into_iter().map(|body| Command { call: 0, body: Some(body) }).collect();
        let batch = CommandBatch { sequence: self.batches, acknowledged: 0, commands };
        self.worker.receive(batch.encode_to_vec().into()).unwrap();
    }

    fn settle(&mut self) {
        assert!(self.falls_asleep(), "the worker never comes to rest");
    }

    /// Steps the worker, the device and one lane in a random order, each only while it would be awake.
    fn falls_asleep(&mut self) -> bool {
        for _ in 0..10_000 {
            let lane_wake_ups = self.worker.take_lane_wake_ups();
            while lane_wake_ups > 0
                && let Some(chunk) = self.worker.endpoint().next_chunk(&mut Encoder::default())
            {
                self.chunks.push(Chunk::decode(frame::message(&chunk)).unwrap());
            }
            while let Some(batch) = self.worker.poll_transmit() {
                let notices = NoticeBatch::decode(frame::message(&batch)).unwrap().notices;
                self.notices.extend(notices.into_iter().filter_map(|notice| notice.body));
            }
            match (self.worker.is_awake(), self.worker.device().can_step()) {
                (false, false) => return true,
                (true, can_step) if !can_step || self.random.bool() => self.worker.step(),
                _ => self.worker.device().step(&mut self.random),
            };
        }
        false
    }

    /// The event and status of each `Done` so far.
    fn finished(&self) -> Vec<(u64, i32)> {
        let done = |notice: &_| match notice {
            notice::Body::Done(done) => Some((done.event?.low, done.status)),
            _ => None,
        };
        self.notices.iter().filter_map(done).collect()
    }
}

#[test]
fn launches_wait_for_a_user_event_and_then_run_in_the_order_of_their_dependencies() {
    let launch = |tag| device::launch(tag, BUFFER, BUFFER);
    for seed in 0..SEEDS {
        let mut run = Run::new(seed);
        run.send([
            Body::CreateUserEvent(CreateUserEvent { id: Some(id(10)) }),
            enqueue(IN_ORDER, None, &[10], launch(1)),
            enqueue(IN_ORDER, Some(11), &[], launch(2)),
            enqueue(OUT_OF_ORDER, None, &[11], launch(3)),
            enqueue(OUT_OF_ORDER, None, &[], Work::Marker(Marker { after_all: true, barrier: true })),
            enqueue(OUT_OF_ORDER, Some(12), &[], launch(4)),
        ]);
        assert_eq!((run.worker.device().log(), run.finished()), (vec![], vec![]), "seed {seed}");

        run.send([Body::SetUserEvent(SetUserEvent { id: Some(id(10)), status: CL_COMPLETE })]);
        assert_eq!(run.worker.device().log(), [1, 2, 3, 4], "seed {seed}");
        assert_eq!(run.finished(), [(11, CL_COMPLETE), (12, CL_COMPLETE)], "seed {seed}");
        let expected = (1..=4).fold([0; LAUNCH_BYTES], |bytes, tag| device::apply(tag, &bytes, &bytes));
        assert_eq!(run.worker.device().buffer(BUFFER)[..LAUNCH_BYTES], expected, "seed {seed}");
    }
}

#[test]
fn a_read_in_chunks_gets_what_a_deferred_write_in_chunks_has_left() {
    let at = Some(Place { memory: Some(place::Memory::Buffer(BUFFER)), ..Place::default() });
    let region = Some([SIZE, 1, 1].into());
    let data = Bytes::from_iter((0..SIZE).map(|index| (index % 251) as u8));
    for seed in 0..SEEDS {
        let mut run = Run::new(seed);
        run.send([
            enqueue(IN_ORDER, None, &[], device::launch(1, BUFFER, BUFFER)),
            enqueue(
                IN_ORDER,
                Some(10),
                &[],
                Work::Write(Write { to: at, region, deferred: true, ..Write::default() }),
            ),
            enqueue(OUT_OF_ORDER, Some(11), &[10], Work::Read(Read { from: at, region, ..Read::default() })),
        ]);
        assert!(run.notices.contains(&notice::Body::Pull(Pull { event: Some(id(10)) })), "seed {seed}");
        assert_eq!(run.finished(), [], "seed {seed}");

        for (slot, bytes) in [(0, CHUNK_BYTES..SIZE), (1, 0..CHUNK_BYTES)] {
            let (transfer, offset, data) = (Some(id(10)), bytes.start as u64, data.slice(bytes));
            let chunk = Chunk { transfer, offset, data, slot, turn: 1, ..Chunk::default() };
            run.worker.endpoint().deliver(chunk).unwrap();
            run.settle();
        }
        assert_eq!(run.finished(), [(10, CL_COMPLETE), (11, CL_COMPLETE)], "seed {seed}");
        let read: Vec<_> = run.chunks.iter().map(|chunk| &chunk.data[..]).collect();
        assert!(read.concat() == data, "seed {seed}");
    }
}

#[test]
fn a_snapshot_is_put_off_while_a_command_is_stuck_behind_a_failed_one() {
    let launch = |tag| device::launch(tag, BUFFER, BUFFER);
    let set = |event, status| Body::SetUserEvent(SetUserEvent { id: Some(id(event)), status });
    for seed in 0..10 {
        let mut run = Run::new(seed);
        run.post([
            Body::CreateUserEvent(CreateUserEvent { id: Some(id(10)) }),
            Body::CreateUserEvent(CreateUserEvent { id: Some(id(11)) }),
            enqueue(OUT_OF_ORDER, None, &[10], Work::Marker(Marker { after_all: true, barrier: true })),
            enqueue(OUT_OF_ORDER, Some(12), &[11], launch(1)),
            enqueue(IN_ORDER, Some(13), &[12], launch(2)),
            enqueue(IN_ORDER, Some(14), &[], launch(3)),
            set(11, CL_INVALID_VALUE),
            Body::TakeSnapshot(TakeSnapshot::default()),
        ]);
        // The worker goes on looking at the launch that cannot be reported yet.
        run.falls_asleep();
        let is_refusal = |notice: &_| matches!(notice, notice::Body::Reply(Reply { value: Some(_), .. }));
        assert!(run.notices.iter().any(is_refusal), "seed {seed}");
        run.send([set(10, CL_COMPLETE)]);
        assert_eq!((run.worker.device().log(), run.finished().last()), (vec![3], Some(&(14, CL_COMPLETE))));
    }
}
