//! All that has happened since the last checkpoint: the commands that were sent, and between them what the program
//! may have learnt. Running the same commands at the same points of that knowledge gives a new worker the same state.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use opencl_sys::CL_COMPLETE;
use prost::Message;
use rustc_hash::FxHashMap;
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::mirror::changed_lines;
use telecl_proto::packed_launch::PlainCommand;
use telecl_proto::sequence::ITEM_FIELD;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{Command, Id, OrderKernels, Patch, Reply};
use twox_hash::XxHash3_128;

use super::transfer::{Direction, Transfer};

/// Past this size, a checkpoint is taken before its time.
const LARGE_BYTES: usize = 256 << 20;

/// The most memory that a log may take, and the most that its copies of writes may take, which are mostly on disk.
const MOST_BYTES: usize = 1 << 30;
const MOST_COPIED_BYTES: usize = 64 << 30;

/// A step has about this many bytes of commands, so that a replay can wait for room between two.
const STEP_BYTES: usize = 64 << 10;

pub const NOT_KEPT: &str = "there was no room in memory or in TMPDIR for the copy of a write";

#[derive(Clone)]
pub enum Step {
    /// An encoded `CommandBatch`.
    Commands(Bytes),
    Finished(Id, Outcome),
    Replied {
        call: u64,
        code: i32,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub struct Outcome {
    pub status: i32,
    /// That of the bytes that the command has given the program, in a read or in patches.
    pub digest: u64,
}

impl Outcome {
    pub fn of(status: i32, transfer: Option<&Transfer>, patches: &[Patch]) -> Self {
        // The sum does not depend on where one patch ends and the next begins.
        let of_patch = |patch: &Patch| {
            let lines = changed_lines(patch.offset as usize, &patch.lines).map_while(Result::ok);
            let of_line = |(at, mask, bytes): (usize, u64, &[u8])| {
                XxHash3_128::oneshot_with_seed(mask.rotate_left(32) ^ at as u64, bytes) as u64
            };
            lines.map(of_line).fold(0, u64::wrapping_add)
        };
        let digest =
            patches.iter().map(of_patch).chain(transfer.map(Transfer::digest)).fold(0, u64::wrapping_add);
        Self { status, digest: if status == CL_COMPLETE { digest } else { 0 } }
    }
}

/// How much the program has been given of the notices that must not reach it twice, apart from output.
#[derive(Clone, Copy, Default)]
pub struct Given {
    pub failures: usize,
    pub messages: usize,
}

#[derive(Default)]
pub struct Log {
    steps: Vec<Step>,
    /// The commands since the last step.
    open: BytesMut,
    bytes: usize,
    copied_bytes: usize,
    /// The transfers that were unfinished at the checkpoint, in their order.
    pub restored: Vec<Id>,
    /// What stands for each transfer that has finished.
    pub stand_ins: FxHashMap<Id, Arc<Transfer>>,
    /// The address that each `CreateSlab` has got, by its call.
    pub slabs: FxHashMap<u64, u64>,
    /// The program of each unanswered call that may give it kernels.
    programs: FxHashMap<u64, Option<Id>>,
    pub given: Given,
    pub output: Vec<u8>,
    /// Why it cannot be replayed. It then keeps nothing.
    pub spoilt: Option<&'static str>,
}

/// How far a replay of the log has come.
pub struct Replay {
    /// The log's steps that are left. Later ones are of the replay itself.
    pub steps: std::ops::Range<usize>,
    /// The outcomes and replies that have yet to come again.
    pub outcomes: FxHashMap<Id, Outcome>,
    pub replies: FxHashMap<u64, i32>,
    /// The event whose report has last been asked for.
    pub awaited: Option<Id>,
}

/// With a log, a command's patches take effect together with its end, or not at all.
#[derive(Default)]
pub struct Patches {
    /// Those whose command's `Done` has not come yet.
    pub unclaimed: Vec<Patch>,
    pub by_event: FxHashMap<Id, Vec<Patch>>,
}

impl Log {
    pub fn new(restored: Vec<Id>) -> Self {
        Self { restored, ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.saturating_add(self.copied_bytes)
    }

    /// Whether a checkpoint should be taken at once.
    pub fn is_full(&self) -> bool {
        self.bytes() > LARGE_BYTES
    }

    pub fn step(&self, index: usize) -> Option<&Step> {
        self.steps.get(index)
    }

    /// Ends the last step, and gives them all.
    pub fn close(&mut self) -> &[Step] {
        if !self.open.is_empty() {
            self.steps.push(Step::Commands(self.open.split().freeze()));
        }
        &self.steps
    }

    pub fn add_command(&mut self, command: &Command) {
        match &command.body {
            Some(Body::CreateBuffer(buffer)) if buffer.with_address => {
                self.spoil("it has a buffer with a fixed device address")
            }
            Some(Body::CreateProgram(it)) if command.call != 0 => {
                _ = self.programs.insert(command.call, it.id)
            }
            Some(Body::BuildProgram(it)) => _ = self.programs.insert(command.call, it.program),
            _ => {}
        }
        self.append(command.encoded_len(), |out| prost::encoding::message::encode(ITEM_FIELD, command, out));
    }

    /// `bytes` is its encoded size.
    pub fn add_plain_launch(&mut self, command: PlainCommand, bytes: usize) {
        self.append(bytes, |out| command.encode(ITEM_FIELD, out));
    }

    fn append(&mut self, bytes: usize, encode: impl FnOnce(&mut BytesMut)) {
        if !self.has_room_for(bytes) {
            return;
        }
        // Steps are often short, so many share one allocation.
        if self.open.spare_capacity_mut().len() < 2 * bytes {
            self.close();
            self.open = BytesMut::with_capacity(STEP_BYTES.max(bytes));
        }
        encode(&mut self.open);
    }

    pub fn add_finish(&mut self, event: Id, outcome: Outcome, transfer: Option<&Transfer>) {
        let write = transfer.filter(|transfer| transfer.direction != Direction::Read);
        self.copied_bytes = self.copied_bytes.saturating_add(write.map_or(0, |write| write.extent.bytes()));
        // Each copy is a mapping, of which a process may have only so many.
        let mapping_bytes = write.map_or(0, |_| INLINE_BYTES);
        if transfer.is_some_and(|transfer| !transfer.can_be_repeated()) {
            self.spoil(NOT_KEPT);
        }
        if self.has_room_for(size_of::<Step>() + transfer.map_or(0, size_of_val) + mapping_bytes) {
            self.stand_ins.extend(transfer.map(|transfer| (event, transfer.stand_in())));
            self.add_step(Step::Finished(event, outcome));
        }
    }

    pub fn add_reply(&mut self, &Reply { call, code, ref value }: &Reply) {
        let program = self.programs.remove(&call);
        if !self.has_room_for(size_of::<Step>()) {
            return;
        }
        self.add_step(Step::Replied { call, code });
        match (value, program) {
            (Some(Value::Slab(slab)), _) if !slab.is_movable => {
                self.spoil("it has SVM or USM at an address that the driver has chosen")
            }
            (Some(Value::Slab(slab)), _) => _ = self.slabs.insert(call, slab.address),
            // Another run of the driver may list the kernels in another order.
            (Some(Value::Program(state)), Some(program)) if !state.kernels.is_empty() => {
                let names = state.kernels.iter().map(|kernel| kernel.name.clone()).collect();
                self.add_command(&Command {
                    call: 0,
                    body: Some(Body::OrderKernels(OrderKernels { program, names })),
                });
            }
            _ => {}
        }
    }

    pub fn add_output(&mut self, text: &[u8]) {
        if self.has_room_for(text.len()) {
            self.output.extend(text);
        }
    }

    fn add_step(&mut self, step: Step) {
        self.close();
        self.steps.push(step);
    }

    fn has_room_for(&mut self, bytes: usize) -> bool {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > MOST_BYTES || self.copied_bytes > MOST_COPIED_BYTES {
            self.spoil("its log had outgrown its limit since its last checkpoint");
        }
        self.spoilt.is_none()
    }

    fn spoil(&mut self, reason: &'static str) {
        if self.spoilt.is_none() {
            *self = Self { spoilt: Some(reason), bytes: self.bytes(), ..Self::default() };
        }
    }
}
