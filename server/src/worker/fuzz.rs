//! A worker for the fuzzer: one batch of commands on a session that has an object of each kind, under a
//! small id. The driver's own parsers and compilers are left out, and so is a launch of great size.

use std::cell::{LazyCell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Waker;

use bytes::Bytes;
use opencl_sys::*;
use prost::Message;
use telecl_proto::batch::Batch;
use telecl_proto::limits::SLOTS;
use telecl_proto::link::lane::{Encoder, Endpoint};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::*;

use super::bulk::Bulk;
use super::engine::{Engine, Transport, TransportState};
use super::handlers::SessionObjects;
use super::objects::Registry;
use super::programs::{self, Program, inspect};
use super::quota::Account;
use crate::control::{Bounds, Terms};
use crate::driver::{self, Context, Slab};

const fn id(low: u64) -> Option<Id> {
    Some(Id { high: 0, low })
}

const DEVICE: Option<Id> = id(1);
const CONTEXT: Option<Id> = id(2);
const PROGRAM: Option<Id> = id(3);
const QUEUES: [Option<Id>; 2] = [id(4), id(5)];
const BUFFER: Option<Id> = id(6);
const IMAGE: Option<Id> = id(7);
const SLABS: [Option<Id>; 2] = [id(8), id(9)];
const GATE: Option<Id> = id(10);
const EVENT: Option<Id> = id(11);
/// The ids of what `objects` makes, in its order.
const OBJECTS: [Option<Id>; 7] = [QUEUES[0], QUEUES[1], BUFFER, IMAGE, SLABS[0], SLABS[1], GATE];
/// An address below twice this stands for one in the two slabs.
const SIZE: u64 = 1 << 19;

/// What all inputs share, since it is slow to make or is never freed.
struct Fixture {
    context: Arc<Context>,
    program: Rc<Program>,
    bulk: Arc<Bulk>,
    /// The generation of each slot for uploads, and the slots that are free.
    slots: RefCell<([u64; SLOTS], Vec<u32>)>,
}

thread_local!(static FIXTURE: LazyCell<&'static Fixture> = LazyCell::new(|| Box::leak(Box::new(fixture()))));

fn fixture() -> Fixture {
    let device = driver::platforms().expect("a loader").remove(0).devices.remove(0);
    let context = Arc::new(Context::new(vec![device], &[], None, mpsc::channel().0).expect("a context"));
    let source = b"kernel void k(global int *p, int n, local int *l) {}";
    let driver = Arc::new(driver::Program::from_source(&context, source).expect("a program"));
    driver.build(&[], Some(b"-cl-kernel-arg-info")).expect("a build");
    let functions = inspect(&driver, &context, &mut ProgramState::default());
    assert_eq!(functions.len(), 1);
    Fixture {
        program: Program::new(driver, context.clone(), functions),
        context,
        bulk: Arc::new(Bulk::new(Waker::noop().clone(), |_| {}, None).expect("staging memory")),
        slots: ([0; SLOTS], (0..SLOTS as u32).collect()).into(),
    }
}

struct NoClient;

impl Transport for NoClient {
    fn send(&mut self, _: Bytes) {}

    fn state(&self) -> TransportState {
        TransportState::Disconnected
    }

    fn take_output(&mut self) -> Option<Vec<u8>> {
        None
    }
}

fn objects() -> Vec<Body> {
    let queue = |id, flags| {
        Body::CreateQueue(CreateQueue { id, context: CONTEXT, device: DEVICE, flags, properties: vec![] })
    };
    let slab = |id, kind| {
        Body::CreateSlab(CreateSlab { id, context: CONTEXT, size: SIZE, kind, ..Default::default() })
    };
    let format = Some(ImageFormat { channel_order: CL_RGBA, channel_type: CL_UNORM_INT8 });
    let (image_type, size) = (CL_MEM_OBJECT_IMAGE2D, Some([64, 64, 1].into()));
    vec![
        queue(QUEUES[0], 0),
        queue(QUEUES[1], CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE),
        Body::CreateBuffer(CreateBuffer { id: BUFFER, context: CONTEXT, size: SIZE, ..Default::default() }),
        Body::CreateImage(CreateImage {
            id: IMAGE,
            context: CONTEXT,
            format,
            image_type,
            size,
            ..Default::default()
        }),
        slab(SLABS[0], SlabKind::Coarse.into()),
        slab(SLABS[1], SlabKind::Fine.into()),
        Body::CreateUserEvent(CreateUserEvent { id: GATE }),
    ]
}

/// A batch, with chunks in a field that batches do not have.
#[derive(Message)]
struct Chunks {
    #[prost(message, repeated, tag = "9")]
    chunks: Vec<Chunk>,
}

pub fn seeds() -> Vec<Vec<u8>> {
    let at =
        |memory| Some(Place { memory: Some(memory), origin: Some([4, 0, 0].into()), ..Place::default() });
    let (buffer, svm) = (at(place::Memory::Buffer(BUFFER.unwrap_or_default())), at(place::Memory::Svm(64)));
    let (image, data) = (at(place::Memory::Image(IMAGE.unwrap_or_default())), Bytes::from_static(&[1; 16]));
    let (small, large) = (Some([16, 1, 1].into()), Some([70_000, 1, 1].into()));
    let values =
        [argument::Value::Svm(SIZE + 8), argument::Value::Data(data.slice(..4)), argument::Value::Local(8)];
    let arguments = values.map(|value| Argument { value: Some(value) }).into();
    let kernel = Some(BoundKernel { program: PROGRAM, arguments, indirect: vec![8], ..Default::default() });
    let launch = Launch { kernel: kernel.clone(), dimensions: 1, global: small, ..Default::default() };
    let works = [
        Work::Launch(launch.clone()),
        Work::Read(Read { from: image, region: small, ..Default::default() }),
        Work::Read(Read { from: svm, region: large, mirror: 64, deferred: true, is_digested: false }),
        Work::Read(Read { from: buffer, region: large, is_digested: true, ..Default::default() }),
        Work::Write(Write { to: buffer, region: small, data: Some(data.clone()), ..Default::default() }),
        Work::Write(Write { to: svm, region: large, sparse: true, mirror: 64, ..Default::default() }),
        Work::Copy(Copy { from: image, to: buffer, region: small }),
        Work::Fill(Fill { to: svm, region: small, pattern: data.slice(..4) }),
        Work::Migrate(Migrate { memory: BUFFER.into_iter().collect(), flags: 0 }),
        Work::Marker(Marker { after_all: true, barrier: true }),
    ];
    let steps =
        [0, 6, 7, 9].map(|index| Enqueue { work: Some(works[index].clone()), ..Enqueue::default() }).into();
    let replay =
        Enqueue { queue: QUEUES[0], event: EVENT, work: id(12).map(Work::Replay), ..Enqueue::default() };
    let recorded = vec![Body::CreateRecording(CreateRecording { id: id(12), steps }), Body::Enqueue(replay)];
    let enqueues = works.into_iter().zip(QUEUES.into_iter().cycle()).map(|(work, queue)| {
        let (wait_for, writes) = (GATE.into_iter().collect(), vec![Span { address: SIZE, size: 64 }]);
        Body::Enqueue(Enqueue {
            queue,
            event: EVENT,
            wait_for,
            work: Some(work),
            writes,
            ..Enqueue::default()
        })
    });
    let (wait_for, follows) = (EVENT.into_iter().collect(), GATE.into_iter().collect());
    let party = Some(Party { wait_for, follows, place: buffer, region: large, queue: QUEUES[0] });
    let others = [
        Body::Offer(Offer { proxy: GATE, link: id(12), party: party.clone() }),
        Body::Receive(Receive { proxy: GATE, link: None, party, compares: true }),
        Body::CreateSubBuffer(CreateSubBuffer { id: id(12), parent: BUFFER, flags: 0, origin: 128, size: 8 }),
        Body::Patch(Patch {
            slab: SLABS[1],
            offset: 64,
            lines: [&[2, 3, 0, 0, 0, 0, 0, 0, 0, 5, 6][..]].concat().into(),
        }),
        Body::QueryKernel(QueryKernel {
            kernel,
            device: DEVICE,
            query: Some(query_kernel::Query::WorkGroup(CL_KERNEL_LOCAL_MEM_SIZE)),
        }),
        Body::Forget(Span { address: 64, size: 9000 }),
        Body::Release(Release { id: BUFFER }),
    ];
    let chunk = Chunk { transfer: EVENT, data, runs: vec![5, 16], count: 1, ..Chunk::default() };
    let batch = |bodies: Vec<Body>| {
        let last =
            [Body::SetUserEvent(SetUserEvent { id: GATE, status: 0 }), Body::Fetch(Fetch { event: EVENT })];
        let commands =
            bodies.into_iter().chain(last).map(|body| Command { call: 1, body: Some(body) }).collect();
        [
            CommandBatch { commands, ..Default::default() }.encode_to_vec(),
            Chunks { chunks: vec![chunk.clone()] }.encode_to_vec(),
        ]
        .concat()
    };
    let enqueues: Vec<_> = enqueues.collect();
    let remade = remaking(&enqueues, launch).into_iter().chain([recorded]).map(batch);
    enqueues.into_iter().chain(others).chain(objects()).map(|body| batch(vec![body])).chain(remade).collect()
}

/// Sequences that use an object, release its id, make it again and use that. The first use is either held or not.
fn remaking(enqueues: &[Body], launch: Launch) -> Vec<Vec<Body>> {
    let mut on_buffer = launch;
    if let Some(kernel) = &mut on_buffer.kernel {
        kernel.arguments[0].value = BUFFER.map(argument::Value::Memory);
    }
    let work = Some(Work::Launch(on_buffer));
    let on_buffer = Body::Enqueue(Enqueue { queue: QUEUES[0], work, ..Enqueue::default() });
    let work = Some(Work::PackedLaunch(packed_launch()));
    let packed = Body::Enqueue(Enqueue { queue: QUEUES[0], work, ..Enqueue::default() });
    let mut sequences = Vec::new();
    for used in enqueues.iter().chain([&on_buffer, &packed]) {
        for (id, made) in OBJECTS.into_iter().zip(objects()) {
            let released = [id, EVENT].map(|id| Body::Release(Release { id }));
            sequences.push([vec![used.clone()], released.into(), vec![made, used.clone()]].concat());
        }
    }
    sequences
}

fn packed_launch() -> Bytes {
    use telecl_proto::packed_launch::{Argument, Header};
    let (program, ranges) = (PROGRAM.unwrap_or_default(), [None, Some([16, 0, 0]), None]);
    let mut packed = Vec::new();
    Header { program, index: 0, dimensions: 1, ranges }.pack(&mut packed);
    for argument in
        [Argument::Memory(BUFFER.unwrap_or_default()), Argument::Data(&[1; 4]), Argument::Local(8)]
    {
        argument.pack(&mut packed);
    }
    packed.into()
}

/// Puts small addresses in the slabs, and returns whether the command is one to run.
fn adapt(body: &mut Body, slabs: [u64; 2]) -> bool {
    let shift = |address: &mut u64| {
        if (1..2 * SIZE).contains(address) {
            *address = slabs[(*address / SIZE) as usize] + *address % SIZE;
        }
    };
    let place = |place: &mut Option<Place>| {
        if let Some(Place { memory: Some(place::Memory::Svm(address)), .. }) = place {
            shift(address);
        }
    };
    let bind = |kernel: &mut Option<BoundKernel>| {
        let Some(kernel) = kernel else { return };
        kernel.indirect.iter_mut().for_each(shift);
        for argument in &mut kernel.arguments {
            if let Some(argument::Value::Svm(address)) = &mut argument.value {
                shift(address);
            }
        }
    };
    match body {
        Body::CreateProgram(_)
        | Body::BuildProgram(_)
        | Body::GetBinaries(_)
        | Body::Predicted(_)
        | Body::Recall(_)
        | Body::Compressed(_) => {
            return false;
        }
        // Its thread would wait for a socket that never comes.
        Body::AdoptLink(_) => return false,
        // PoCL 3.1 exits when it is asked for a device-side queue.
        Body::CreateQueue(command) => return command.flags & CL_QUEUE_ON_DEVICE == 0,
        Body::CreateBuffer(command) => shift(&mut command.svm_address),
        Body::Forget(span) => shift(&mut span.address),
        Body::QueryKernel(command) => bind(&mut command.kernel),
        Body::Enqueue(Enqueue { work: Some(work), .. }) => match work {
            Work::Launch(launch) => {
                bind(&mut launch.kernel);
                return is_small(launch);
            }
            Work::PackedLaunch(packed) => {
                return telecl_proto::packed_launch::unpack(packed)
                    .ok()
                    .is_none_or(|launch| is_small(&launch));
            }
            Work::Read(Read { from: at, mirror, .. }) | Work::Write(Write { to: at, mirror, .. }) => {
                place(at);
                shift(mirror);
            }
            Work::Copy(copy) => [&mut copy.from, &mut copy.to].into_iter().for_each(place),
            Work::Fill(fill) => place(&mut fill.to),
            _ => {}
        },
        _ => {}
    }
    true
}

/// A large range only takes time, and PoCL 3.1 aborts on local arrays that do not fit its local memory.
fn is_small(launch: &Launch) -> bool {
    let mut arguments = launch.kernel.iter().flat_map(|kernel| &kernel.arguments);
    launch.global.is_none_or(|Triple { x, y, z }| x.max(y).max(z) <= 32)
        && arguments.all(|argument| !matches!(argument.value, Some(argument::Value::Local(0x4000..))))
}

pub fn commands(input: &[u8]) {
    let (Ok(batch), Ok(Chunks { chunks })) =
        (Batch::<Command>::decode(Bytes::copy_from_slice(input)), Chunks::decode(input))
    else {
        return;
    };
    let Fixture { context, program, bulk, slots } = FIXTURE.with(|fixture| **fixture);
    let mut registry = Registry::default();
    registry.insert(DEVICE, context.device().clone()).expect("it is empty");
    registry
        .insert(CONTEXT, context.clone())
        .and(registry.insert(PROGRAM, program.clone()))
        .expect("the ids differ");
    let terms = Terms {
        bounds: Bounds { memory: Some(32 << 20), ..Bounds::default() },
        credit: 32 << 20,
        ..Terms::default()
    };
    let mut account = Account::new(&terms, Arc::default(), Box::new(|_| 32 << 20));
    account.claim(&context.devices).expect("nothing is refused");
    let session = SessionObjects::new(registry, account, None, None, None, Waker::noop().clone());
    let mut engine = Engine::new(session, bulk.clone(), NoClient);
    objects()
        .into_iter()
        .for_each(|body| engine.handle(Command { call: 0, body: Some(body) }).expect("a valid command"));

    let (generations, free) = &mut *slots.borrow_mut();
    let transfers: Vec<_> = chunks.iter().filter_map(|chunk| chunk.transfer).collect();
    // A chunk that is refused, or that the cache lacks, would leave the shared slots in another state than `free` says.
    let is_staged = |chunk: &Chunk| {
        chunk.transfer.is_some()
            && chunk.in_slot.is_none()
            && telecl_proto::link::lane::expand(&mut chunk.clone()).is_ok()
    };
    for chunk in chunks.into_iter().filter(is_staged) {
        let Some(slot) = free.pop() else { break };
        generations[slot as usize] += 1;
        bulk.deliver(Chunk { slot, turn: generations[slot as usize], content_hash: Bytes::new(), ..chunk })
            .expect("a chunk of the slot's next generation");
    }
    engine.preview(&batch.items);
    for mut command in batch.items {
        // A slab that is made again lies somewhere else.
        let slabs = SLABS
            .map(|id| engine.objects.registry.get::<Arc<Slab>>(id).map_or(0, |slab| slab.address as u64));
        if !command.body.as_mut().is_some_and(|body| adapt(body, slabs)) {
            continue;
        }
        // Not every time, so that a command can be released and replaced before the schedule has moved.
        let advances = command.call % 2 == 1;
        if engine.handle(command).is_err() {
            break;
        }
        if advances {
            engine.schedule.advance();
        }
    }
    loop {
        let mut moved = engine.schedule.advance();
        while let Some(frame) = bulk.next_chunk(&mut Encoder::default()) {
            let sent = Chunk::decode(frame.slice(5..)).expect("a chunk of our own");
            bulk.deliver(Chunk { landed: vec![sent.slot.into(), sent.turn], ..Chunk::default() })
                .expect("a confirmation");
            moved = true;
        }
        if !engine.prepare_to_sleep(Waker::noop()) && !moved {
            break;
        }
        std::thread::yield_now();
    }
    drop(engine);
    transfers.into_iter().for_each(|transfer| drop(bulk.take_received(transfer)));
    free.extend(bulk.take_freed());
}

pub fn ptx(text: &str) {
    programs::ptx::names_if_too_long(&programs::ptx::signatures(text));
}
