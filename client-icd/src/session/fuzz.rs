//! A session for the fuzzer: one batch of notices, while transfers of each kind are waiting under small ids.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use opencl_sys::CL_QUEUED;
use prost::Message;
use telecl_proto::link::lane::{Encoder, Endpoint};
use telecl_proto::link::share;
use telecl_proto::route::SECRET_BYTES;
use telecl_proto::shared::Arena;
use telecl_proto::v1::notice::Body;
use telecl_proto::v1::*;

use super::{Aftermath, Completion, Direction, Payload, Pending, Session};
use crate::guest::Presence;
use crate::host::{Pages, Tracking};
use crate::transport::Worker;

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

/// With the worker's end of its command stream.
fn session() -> (Arc<Session>, telecl_proto::link::Link) {
    let ((near, far), patience) = (UnixStream::pair().expect("sockets"), Duration::from_secs(60));
    let far = std::thread::spawn(move || share::accept(far, &Arena::create()?, |_| true, patience));
    let (link, arena) = share::connect(near, &"0".repeat(SECRET_BYTES), patience).expect("shared memory");
    let (worker, connection) = Worker::imagined(link, arena);
    let session = Session::new(String::new(), false, worker.into(), connection, Presence::begin())
        .expect("descriptors");
    (session, far.join().expect("no panic").expect("shared memory"))
}

pub fn notices(input: &[u8]) {
    let Ok(Input { mut notices, chunks }) = Input::decode(input) else { return };
    let (session, _far) = session();
    let kinds = [
        (Direction::Read, 16, false),
        (Direction::Read, 100, true),
        (Direction::Read, SIZE, false),
        (Direction::Read, SIZE, true),
        (Direction::Deferred, SIZE, true),
    ];
    let ids = kinds.map(|(direction, len, is_sparse)| {
        let (pages, completion) =
            (Pages::anywhere(len).expect("memory"), Completion::new(&session, CL_QUEUED, None));
        let digests = telecl_proto::mirror::Digests::new(len, None);
        let tracking = is_sparse.then_some(Tracking { digests, offset: 0, mirror: Some(1), is_stale: false });
        let payload =
            Payload { direction, region: pages.start().bytes(len).expect("it fits"), tracking, sieve: None };
        let pending =
            Pending::of_command(completion.clone(), Id::default(), Some(payload), Aftermath::default());
        session.track(pending).map(|()| completion.id).expect("it is not lost")
    });
    let (twin, call) = (twin(), session.begin_call());
    session.receive_patches(Id::default(), Some(&twin));
    let known = |id: Option<Id>| id.map(|id| ids.get(id.low as usize).copied().unwrap_or(id));
    for body in notices.iter_mut().flat_map(|notice| &mut notice.body) {
        if let Body::Done(Done { event, .. })
        | Body::Running(Running { event })
        | Body::Pull(Pull { event }) = body
        {
            *event = known(*event);
        }
    }
    let batch = NoticeBatch { sequence: 1, acknowledged: 0, notices }.encode_to_vec();
    session.with_inbox(|inbox| session.take_batch(inbox, batch.into()));
    session.resume_progress();
    let _ = chunks
        .into_iter()
        .try_for_each(|chunk| session.deliver(Chunk { transfer: known(chunk.transfer), ..chunk }));
    while session.next_chunk(&mut Encoder::default()).is_some() {}
    let reply = session.ledger.lock().replies.remove(&call.0).flatten();
    match reply.and_then(|reply| reply.value) {
        Some(reply::Value::Answers(info)) => {
            drop((crate::capabilities::platform(info.clone()), crate::capabilities::device(info)))
        }
        Some(reply::Value::Program(state)) => drop(crate::objects::Built::new(state)),
        _ => {}
    }
    session.lose("the input has ended");
    // No command is left that would keep it.
    assert_eq!(Arc::strong_count(&session), 1);
}

fn twin() -> Arc<telecl_proto::mirror::Twin> {
    let pages = Pages::anywhere(SIZE).expect("memory");
    pages.twin(pages.start().address()..pages.start().address() + SIZE).expect("memory")
}

pub fn patch(offset: usize, lines: &[u8]) {
    let twin = twin();
    // What a patch has written is no change of this side's.
    if twin.apply(offset, lines).is_ok() {
        assert!(twin.next_patch(&mut twin.look(0..SIZE), |_, _| ()).is_none());
    }
}

pub use crate::includes::fuzz as includes;
