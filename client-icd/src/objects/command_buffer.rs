//! Command buffers, and the handles of their launches.
//!
//! Commands run in the order in which they were recorded. That meets every synchronisation point, since a command can
//! wait only for earlier ones.

use std::sync::{Arc, Weak};

use opencl_sys::*;
use telecl_proto::limits::{RECORDED_BYTES, RECORDED_COMMANDS};
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Id, Marker};
use telecl_proto::{ClResult, ensure};

use super::handle::{self, Handle, object};
use super::kernel::Kernel;
use super::queue::Queue;
use super::range::Range;
use super::recording::{Checked, Recording, Step};
use crate::guest;
use crate::lock::Mutex;
use crate::shadow::Reach;

pub struct CommandBuffer {
    handle: Handle,
    state: Mutex<State>,
    pub queue: Arc<Queue>,
    /// As the program gave them, with the closing 0.
    pub properties: Vec<u64>,
    pub is_mutable: bool,
    pub asserts: u64,
}
object!(CommandBuffer, CL_INVALID_COMMAND_BUFFER_KHR);

#[derive(Default)]
struct State {
    /// Each one's synchronisation point is its place here, counted from 1.
    commands: Vec<Recorded>,
    bytes: usize,
    is_finalized: bool,
    /// It is made when it is needed, and again after an update.
    recording: Option<Arc<Recording>>,
    updates: u64,
}

#[derive(Clone, Default)]
pub struct Recorded {
    /// A barrier has none, and nor has a launch that lacks an argument.
    pub step: Option<Arc<Step>>,
    pub dispatch: Option<Dispatch>,
}

/// A recorded launch.
#[derive(Clone)]
pub struct Dispatch {
    pub command: Arc<MutableCommand>,
    /// A clone of the program's kernel, with this launch's arguments.
    pub kernel: Arc<Kernel>,
    pub range: Range,
}

/// What no update of a launch changes.
pub struct MutableCommand {
    handle: Handle,
    pub buffer: Weak<CommandBuffer>,
    pub kernel: Arc<Kernel>,
    /// As the program gave them, with the closing 0.
    pub properties: Vec<u64>,
    /// The fields that may be updated.
    pub fields: u64,
    /// Its place in the buffer, once it has been added.
    place: std::sync::OnceLock<usize>,
}
object!(MutableCommand, CL_INVALID_MUTABLE_COMMAND_KHR);

impl MutableCommand {
    pub fn new(
        buffer: &Arc<CommandBuffer>,
        kernel: Arc<Kernel>,
        properties: Vec<u64>,
        fields: u64,
    ) -> Arc<Self> {
        let (handle, buffer) = (Handle::new::<Self>(Id::mint()), Arc::downgrade(buffer));
        Arc::new(Self { handle, buffer, kernel, properties, fields, place: Default::default() })
    }

    /// Returns a handle that is good for as long as its buffer exists.
    pub fn lend(self: Arc<Self>) -> ClResult<usize> {
        let address = handle::publish(self);
        handle::release::<Self>(address).map(|()| address)
    }
}

impl Recorded {
    fn bytes(&self) -> usize {
        self.step.as_ref().map_or(0, |step| step.bytes())
    }

    fn lacks_arguments(&self) -> bool {
        self.dispatch.is_some() && self.step.is_none()
    }
}

fn refuse_size<T>() -> ClResult<T> {
    guest::warn(format_args!(
        "a command buffer may have {RECORDED_COMMANDS} commands, of {} MiB in all",
        RECORDED_BYTES >> 20
    ));
    Err(CL_OUT_OF_RESOURCES)
}

impl State {
    fn is_executable(&self) -> bool {
        self.is_finalized && !self.commands.iter().any(Recorded::lacks_arguments)
    }
}

impl CommandBuffer {
    pub fn new(queue: Arc<Queue>, properties: Vec<u64>, is_mutable: bool, asserts: u64) -> Arc<Self> {
        let handle = Handle::new::<Self>(Id::mint());
        Arc::new(Self { handle, state: Mutex::default(), queue, properties, is_mutable, asserts })
    }

    /// `CL_COMMAND_BUFFER_STATE_KHR`.
    pub fn state(&self) -> u32 {
        let state = self.state.lock();
        if !state.is_finalized {
            CL_COMMAND_BUFFER_STATE_RECORDING_KHR
        } else if state.is_executable() {
            CL_COMMAND_BUFFER_STATE_EXECUTABLE_KHR
        } else {
            CL_COMMAND_BUFFER_STATE_FINALIZED_KHR
        }
    }

    pub fn is_finalized(&self) -> bool {
        self.state.lock().is_finalized
    }

    pub fn has_sync_point(&self, point: u32) -> bool {
        (1..=self.state.lock().commands.len()).contains(&(point as usize))
    }

    /// Returns the command's synchronisation point.
    pub fn add(&self, command: Recorded) -> ClResult<u32> {
        let mut state = self.state.lock();
        ensure(!state.is_finalized, CL_INVALID_OPERATION)?;
        let (place, bytes) = (state.commands.len(), state.bytes + command.bytes());
        if place == RECORDED_COMMANDS || bytes > RECORDED_BYTES {
            drop(state);
            return refuse_size();
        }
        command.dispatch.as_ref().inspect(|dispatch| _ = dispatch.command.place.set(place));
        state.bytes = bytes;
        state.commands.push(command);
        Ok(place as u32 + 1)
    }

    pub fn finalize(&self) -> ClResult {
        ensure(!std::mem::replace(&mut self.state.lock().is_finalized, true), CL_INVALID_OPERATION)
    }

    /// One of its launches, as it is now.
    pub fn dispatch(&self, command: &Arc<MutableCommand>) -> ClResult<Dispatch> {
        let found =
            command.place.get().and_then(|&place| self.state.lock().commands.get(place)?.dispatch.clone());
        found.filter(|it| Arc::ptr_eq(&it.command, command)).ok_or(CL_INVALID_MUTABLE_COMMAND_KHR)
    }

    /// Replaces launches, each of which is given once and has come from `dispatch`.
    pub fn update(&self, mut launches: Vec<Recorded>) -> ClResult {
        let place = |launch: &Recorded| launch.dispatch.as_ref()?.command.place.get().copied();
        let places: Vec<_> = launches.iter().map(place).collect::<Option<_>>().ok_or(CL_INVALID_VALUE)?;
        let mut state = self.state.lock();
        let before: usize = places.iter().map(|&place| state.commands[place].bytes()).sum();
        let bytes = state.bytes - before + launches.iter().map(Recorded::bytes).sum::<usize>();
        if bytes > RECORDED_BYTES {
            drop(state);
            return refuse_size();
        }
        for (launch, place) in launches.iter_mut().zip(places) {
            std::mem::swap(launch, &mut state.commands[place]);
        }
        (state.bytes, state.updates) = (bytes, state.updates + 1);
        let outdated = state.recording.take();
        drop((state, outdated));
        Ok(())
    }

    /// Its commands as they are now. It fails unless the buffer is executable.
    pub fn recording(&self) -> ClResult<Arc<Recording>> {
        let state = self.state.lock();
        if let Some(recording) = &state.recording {
            return Ok(recording.clone());
        }
        ensure(state.is_executable(), CL_INVALID_OPERATION)?;
        let (mut steps, updates) =
            (Vec::from_iter(state.commands.iter().filter_map(|it| it.step.clone())), state.updates);
        drop(state);
        if steps.is_empty() {
            let work = Work::Marker(Marker::default());
            steps.push(Arc::new(Step::Device(Checked { work, memory: Vec::new(), reach: Reach::default() })));
        }
        let recording = Arc::new(Recording::new(&self.queue, steps)?);
        let mut state = self.state.lock();
        if state.updates == updates {
            state.recording.get_or_insert_with(|| recording.clone());
        }
        Ok(recording)
    }
}
