//! Computes digests on a GPU, so that only the pieces that have changed need be read from it.
//!
//! Its kernel is built on a thread of its own. Until that is ready, or if the driver cannot run it, all pieces are read.

use std::rc::Rc;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use opencl_sys::CL_INVALID_OPERATION;
use parking_lot::Mutex;
use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::{ClResult, check, ensure};

use crate::driver::{
    Argument, Context, EventArgs, HostMemory, Kernel, Location, Memory, NdRange, Program, Queue, Transfer,
};
use crate::worker::digest::{self, BLOCK_BYTES, Digest, KEY};

/// The most pieces of one launch.
pub const LAUNCH_PIECES: usize = 1024;

const GROUP_SIZE: usize = 64;
const POLL: Duration = Duration::from_millis(1);

pub struct Digester {
    context: Weak<Context>,
    tools: Arc<OnceLock<Mutex<Tools>>>,
}

struct Tools {
    /// One is for buffers and one for slabs, since NVIDIA's driver takes no buffer where it has had a pointer.
    kernels: [Kernel; 2],
    digests: Arc<Memory>,
    _key: Arc<Memory>,
    _program: Program,
}

impl Digester {
    pub fn start(context: &Arc<Context>) -> Self {
        let (tools, own) = (Arc::<OnceLock<_>>::default(), context.for_own_use());
        let ready = tools.clone();
        let prepare = move || match Tools::new(&own) {
            Ok(made) => _ = ready.set(made.into()),
            Err(code) => eprintln!(
                "snapshots read all that may have changed: the device cannot compute digests (error {code})"
            ),
        };
        // Without a thread, it is never ready.
        let _ = std::thread::Builder::new().name("digester".into()).spawn(prepare);
        Self { context: Arc::downgrade(context), tools }
    }

    /// Whether the program still has its context.
    pub fn is_needed(&self) -> bool {
        self.context.strong_count() > 0
    }

    pub fn is_ready(&self) -> bool {
        self.tools.get().is_some()
    }

    /// Starts putting the digests of `count` whole pieces in `to`. The previous launch must have finished.
    pub fn launch(
        &self,
        queue: &Queue,
        memory: &Argument,
        first: usize,
        count: usize,
        to: HostMemory,
    ) -> ClResult<Transfer> {
        self.tools.get().ok_or(CL_INVALID_OPERATION)?.lock().launch(queue, memory, first, count, to)
    }
}

impl Tools {
    /// It tries the kernel on the key itself.
    fn new(context: &Arc<Context>) -> ClResult<Self> {
        let program =
            Program::from_source(context, [digest::SOURCE, include_str!("digest.cl")].concat().as_bytes())?;
        let options = format!("-DGROUP_SIZE={GROUP_SIZE} -DPIECE_BLOCKS={}", CHUNK_BYTES / BLOCK_BYTES);
        program.build(&[], Some(options.as_bytes()))?;
        let buffer = |size| Memory::scratch(context, size);
        let (key, digests) = (buffer(KEY.len())?, buffer(LAUNCH_PIECES * size_of::<Digest>())?);
        let mut kernels = [Kernel::new(&program, b"digest")?, Kernel::new(&program, b"digest")?];
        for kernel in &mut kernels {
            kernel.set_argument(2, &Argument::Memory(key.clone()))?;
            kernel.set_argument(3, &Argument::Memory(digests.clone()))?;
        }
        let mut tools = Self { kernels, digests, _key: key.clone(), _program: program };

        let queue = Queue::new(context.clone(), context.device().clone(), 0, &[])?;
        let (whole, args) =
            (Location::bytes(key.clone(), 0..KEY.len())?, EventArgs { wait_list: &[], with_event: true });
        finish(&queue, Transfer::write(&queue, &whole, HostMemory::Heap(KEY.clone()), args)?)?;
        let to = HostMemory::Heap(vec![0; size_of::<Digest>()]);
        let found = finish(&queue, tools.launch(&queue, &Argument::Memory(key), 0, 1, to)?)?;
        let is_right = digest::decode(&found.bytes().to_vec()) == [digest::digest(&KEY[..CHUNK_BYTES])];
        ensure(is_right, CL_INVALID_OPERATION).map(|()| tools)
    }

    fn launch(
        &mut self,
        queue: &Queue,
        memory: &Argument,
        first: usize,
        count: usize,
        to: HostMemory,
    ) -> ClResult<Transfer> {
        let digests = Location::bytes(self.digests.clone(), 0..count * size_of::<Digest>())?;
        let kernel = &mut self.kernels[usize::from(matches!(memory, Argument::Svm(..)))];
        kernel.set_argument(0, memory)?;
        kernel.set_argument(1, &Argument::Data((first as u32).to_ne_bytes().to_vec().into()))?;
        let range = NdRange::new(1, None, Some([count * GROUP_SIZE, 1, 1]), Some([GROUP_SIZE, 1, 1]))?;
        let launch =
            kernel.launch(queue, &range, EventArgs { wait_list: &[], with_event: true })?.map(Rc::new);
        Transfer::read(queue, &digests, to, EventArgs { wait_list: launch.as_slice(), with_event: true })
    }
}

fn finish(queue: &Queue, mut transfer: Transfer) -> ClResult<HostMemory> {
    queue.flush()?;
    loop {
        match transfer.reclaim() {
            Some(memory) => return check(transfer.event.status()).map(|()| memory),
            None => std::thread::sleep(POLL),
        }
    }
}
