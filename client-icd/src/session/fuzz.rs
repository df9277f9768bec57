//! A session for the fuzzer: one batch of notices, and chunks, while transfers of each kind are waiting under small ids.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use prost::Message;
use telecl_proto::batch::Batch;
use telecl_proto::link::lane::{Encoder, Endpoint, Throughput};
use telecl_proto::shared::Arena;
use telecl_proto::v1::notice::Body;
use telecl_proto::v1::*;

use super::chunks::{Chunks, Owner};
use super::machine::{Action, Direction, Machine, Medium, Payload, Tracked, Transfer};
use crate::capabilities::{self, Emulated, Terms};
use crate::host::{HostPtr, Pages, Tracking};

const SIZE: usize = 1 << 19;

const fn id(low: u64) -> Option<Id> {
    Some(Id { high: 0, low })
}

/// A `NoticeBatch`, and chunks.
#[derive(Message)]
struct Input {
    #[prost(message, repeated, tag = "3")]
    notices: Vec<Notice>,
    #[prost(message, repeated, tag = "9")]
    chunks: Vec<Chunk>,
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (data, mut answers) = (Bytes::from_static(&[1; 16]), Answers::default());
    answers.set(opencl_sys::CL_DEVICE_VERSION, &b"OpenCL 3.1 a, b\0"[..]);
    answers.set(opencl_sys::CL_DEVICE_EXTENSIONS_WITH_VERSION, vec![1; 68]);
    let program = ProgramState { kernels: vec![KernelDescription::default()], ..Default::default() };
    let replies = [reply::Value::Answers(answers), reply::Value::Program(program)];
    let bodies = [
        Body::Done(Done { event: id(0), data: data.clone(), times: vec![1; 4], ..Done::default() }),
        Body::Done(Done { event: id(1), data: data.clone(), runs: vec![3, 16], ..Done::default() }),
        Body::Done(Done { event: id(3), chunks: 1, ..Done::default() }),
        Body::Pull(Pull { event: id(4) }),
        Body::Freed(Freed { slots: vec![0] }),
        Body::Patch(Patch { slab: id(0), offset: 64, lines: vec![2, 1, 0, 0, 0, 0, 0, 0, 0, 9].into() }),
    ];
    let chunks = vec![Chunk { transfer: id(3), data, runs: vec![9, 16], turn: 1, ..Chunk::default() }];
    let all = bodies
        .into_iter()
        .chain(replies.map(|value| Body::Reply(Reply { call: 1, code: 0, value: Some(value) })));
    all.map(|body| {
        Input { notices: vec![Notice { body: Some(body) }], chunks: chunks.clone() }.encode_to_vec()
    })
    .collect()
}

struct Fuzzed {
    machine: RefCell<Machine<()>>,
    arena: Arc<Arena>,
}

impl Fuzzed {
    fn handle_actions(&self) {
        while let Ok(Some(action)) = self.machine.borrow_mut().poll_action() {
            match action {
                Action::Finished { command, .. } => command.transfer.iter().for_each(|it| it.revoke()),
                Action::Patch(it) => patch(it.offset as usize, &it.lines),
                _ => {}
            }
        }
    }
}

impl Owner for &Fuzzed {
    type Pending = ();

    fn with_machine<T>(&self, call: impl FnOnce(&mut Machine<()>) -> T) -> T {
        call(&mut self.machine.borrow_mut())
    }

    fn arena(&self) -> Option<&Arena> {
        Some(&self.arena)
    }

    fn throughput(&self) -> Option<&Throughput> {
        None
    }

    fn has_content_cache(&self) -> bool {
        false
    }

    fn note_read_stored(&self) {
        self.handle_actions();
    }
}

pub fn notices(input: &[u8]) {
    let Ok(Input { notices, chunks }) = Input::decode(input) else { return };
    let mut machine = Machine::new(Duration::ZERO, None, Instant::now());
    machine.connect(Medium::SharedMemory, Instant::now());
    let kinds = [
        (Direction::Read, 16, false),
        (Direction::Read, 100, true),
        (Direction::Read, SIZE, false),
        (Direction::Read, SIZE, true),
        (Direction::DeferredWrite, SIZE, true),
    ];
    for (event, (direction, len, is_sparse)) in (0..).flat_map(id).zip(kinds) {
        let region =
            Pages::anywhere(len).and_then(|pages| HostPtr::of_pages(pages).bytes(len)).expect("memory");
        let digests = telecl_proto::mirror::Digests::new(len, None);
        let tracking = is_sparse.then_some(Tracking { digests, offset: 0, mirror: Some(1), is_stale: false });
        let transfer =
            Transfer::new(event, Id::default(), Payload { direction, region, tracking, diff: None });
        assert!(machine.track(event, Tracked { data: (), transfer: Some(transfer), gate: None }).is_none());
    }
    let request = machine.request(command::Body::Release(Release::default())).expect("it is open");
    let message = NoticeBatch { sequence: 1, acknowledged: 0, notices }.encode_to_vec();
    let bytes = message.len();
    let _ = Batch::decode(message.into()).map(|batch| machine.receive(batch, bytes));
    let session = &Fuzzed { machine: machine.into(), arena: Arena::create().expect("shared memory") };
    session.handle_actions();
    let _ = chunks.into_iter().try_for_each(|chunk| Chunks(session).deliver(chunk));
    while Chunks(session).next_chunk(&mut Encoder::default()).is_some() {}
    match session.with_machine(|machine| machine.take_reply(request)).and_then(|reply| reply.value) {
        Some(reply::Value::Answers(info)) => {
            let emulated = vec![Emulated::FineSvm, Emulated::Usm, Emulated::DeviceAddress];
            let terms = Terms { emulated, ..Terms::default() };
            drop((capabilities::platform(info.clone(), &terms), capabilities::device(info, &terms)))
        }
        Some(reply::Value::Program(state)) => drop(crate::objects::Built::new(state, None, None)),
        _ => {}
    }
    session.with_machine(|machine| machine.fail_all());
    session.handle_actions();
    assert!(session.with_machine(|machine| machine.is_over() && !machine.commands.has_any_ungated()));
}

fn twin() -> Arc<telecl_proto::mirror::Twin> {
    let pages = Pages::anywhere(SIZE).expect("memory");
    pages.twins(pages.addresses(), 1).expect("memory").remove(0)
}

pub fn patch(offset: usize, lines: &[u8]) {
    let twin = twin();
    // What a patch has written is no change of this side's.
    if twin.apply(offset, lines).is_ok() {
        assert!(twin.next_patch(&mut twin.look(0..SIZE), |_, _| ()).is_none());
    }
}

pub use crate::includes::fuzz as includes;
