//! Random OpenCL programs without races, so that any order that OpenCL allows gives the results of the written one.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use telecl_proto::limits::{CHUNK_BYTES, INLINE_BYTES};

use crate::device::LAUNCH_BYTES;

/// How large the programs are.
#[derive(Clone, Copy)]
pub struct Shape {
    pub commands: usize,
    pub most_queues: usize,
    /// The size of each buffer, and of each area of host memory.
    pub memory_bytes: usize,
    /// Out of 100 transfers, how many are too large for the command stream.
    pub large_percent: u8,
    /// It has no reads, user events or waits, so its writes get as far ahead of the device as the slots allow.
    pub runs_ahead: bool,
}

pub const BUFFERS: usize = 3;
pub const HOST_AREAS: usize = 2;

/// Some bytes of a buffer, or of an area of host memory. The buffers are numbered first.
#[derive(Clone, Debug)]
pub struct Bytes {
    pub memory: usize,
    pub range: Range<usize>,
}

#[derive(Clone, Debug)]
pub enum Operation {
    /// A write, a read or a copy, by which of its ends are buffers.
    Transfer {
        from: Bytes,
        to: Bytes,
    },
    Fill {
        to: Bytes,
        pattern: u8,
    },
    Launch {
        target: usize,
        source: usize,
    },
    Marker {
        is_barrier: bool,
    },
    Finish,
    UserEvent,
}

/// A command or a user event. Its index is its id, and a launch's tag.
#[derive(Debug)]
pub struct Command {
    pub operation: Operation,
    pub queue: usize,
    pub wait_list: Vec<usize>,
    pub has_event: bool,
    pub needs_reply: bool,
    /// It is a user event that will be given an error, or its wait list has a command that fails.
    pub fails: bool,
    /// All that must finish before it runs.
    pub ancestors: BTreeSet<usize>,
    /// The user events that may hold it up.
    gates: BTreeSet<usize>,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Enqueue(usize),
    SetUserEvent(usize),
    Wait(usize),
    Flush,
}

#[derive(Debug)]
pub struct Program {
    pub is_in_order: Vec<bool>,
    pub commands: Vec<Command>,
    pub steps: Vec<Step>,
}

impl Bytes {
    fn overlaps(&self, other: &Self) -> bool {
        self.memory == other.memory
            && self.range.start < other.range.end
            && other.range.start < self.range.end
    }
}

impl Operation {
    /// What it reads, and what it writes.
    fn uses(&self) -> (Option<Bytes>, Option<Bytes>) {
        let start = |memory| Some(Bytes { memory, range: 0..LAUNCH_BYTES });
        match self {
            Self::Transfer { from, to } => (Some(from.clone()), Some(to.clone())),
            Self::Fill { to, .. } => (None, Some(to.clone())),
            Self::Launch { target, source } => (start(*source), start(*target)),
            Self::Marker { .. } | Self::Finish | Self::UserEvent => (None, None),
        }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let ((read, written), (other_read, other_written)) = (self.uses(), other.uses());
        let meet = |a: &Option<Bytes>, b: &Option<Bytes>| a.iter().zip(b).any(|(a, b)| a.overlaps(b));
        meet(&written, &other_written) || meet(&written, &other_read) || meet(&read, &other_written)
    }

    fn random(random: &mut Rng, shape: Shape) -> Self {
        let len = match (random.u8(..100) < shape.large_percent, random.u8(..4)) {
            (true, 0) => random.usize(INLINE_BYTES + 1..=shape.memory_bytes),
            (true, 1) => (CHUNK_BYTES + random.usize(..2)).min(shape.memory_bytes),
            (true, _) => INLINE_BYTES + 1,
            (false, 0) => random.usize(1..=INLINE_BYTES),
            (false, _) => random.usize(1..200),
        };
        let (buffer, other) = (random.usize(..BUFFERS), random.usize(1..BUFFERS));
        let (other, host) = ((buffer + other) % BUFFERS, BUFFERS + random.usize(..HOST_AREAS));
        let (kind, pattern, is_barrier) = (random.u8(..16), random.u8(..), random.bool());
        // Half of them start at 0, where launches work.
        let mut of = |memory| {
            let start = if random.bool() { 0 } else { random.usize(..=shape.memory_bytes - len) };
            Bytes { memory, range: start..start + len }
        };
        match kind {
            0..4 => Self::Transfer { from: of(host), to: of(buffer) },
            4..8 if shape.runs_ahead => Self::Transfer { from: of(host), to: of(buffer) },
            4..8 => Self::Transfer { from: of(buffer), to: of(host) },
            8 => Self::Transfer { from: of(buffer), to: of(other) },
            9 => Self::Fill { to: of(buffer), pattern },
            10 => Self::Marker { is_barrier },
            _ => Self::Launch { target: buffer, source: other },
        }
    }
}

impl Program {
    pub fn random(random: &mut Rng, shape: Shape) -> Self {
        let is_in_order = (0..random.usize(1..=shape.most_queues)).map(|_| random.u8(..3) > 0).collect();
        let mut program = Self { is_in_order, commands: Vec::new(), steps: Vec::new() };
        let (mut unset, waits) = (BTreeSet::new(), random.usize(..4));
        while program.commands.len() < shape.commands {
            let (queue, any) =
                (random.usize(..program.is_in_order.len()), random.choice(0..program.commands.len()));
            match (random.usize(if shape.runs_ahead { 8 } else { 0 }..24), any) {
                (0 | 1, _) => {
                    _ = unset.insert(program.add(Operation::UserEvent, 0, Vec::new(), random.u8(..4) == 0))
                }
                (2, _) => program.steps.extend(unset.pop_first().map(Step::SetUserEvent)),
                (3, _) => program.steps.extend(unset.pop_last().map(Step::SetUserEvent)),
                (4, _) => program.steps.push(Step::Flush),
                (kind, Some(awaited))
                    if kind < 5 + waits && program.commands[awaited].gates.is_disjoint(&unset) =>
                {
                    program.commands[awaited].has_event = true;
                    program.steps.push(Step::Wait(awaited));
                }
                _ => {
                    let gate = random.choice(&unset).copied().filter(|_| random.u8(..4) == 0);
                    let wait_list = gate.into_iter().chain(any.filter(|_| random.u8(..4) == 0)).collect();
                    let index = program.add(Operation::random(random, shape), queue, wait_list, false);
                    let command = &mut program.commands[index];
                    (command.has_event, command.needs_reply) = (random.u8(..4) == 0, random.u8(..16) == 0);
                }
            }
        }
        program.steps.extend(unset.into_iter().map(Step::SetUserEvent));
        for queue in 0..program.is_in_order.len() {
            let finish = program.add(Operation::Finish, queue, Vec::new(), false);
            program.commands[finish].has_event = true;
            program.steps.push(Step::Wait(finish));
        }
        program
    }

    /// Adds to the wait list each earlier command that it would otherwise race with.
    fn add(&mut self, operation: Operation, queue: usize, mut wait_list: Vec<usize>, fails: bool) -> usize {
        let index = self.commands.len();
        // Drivers differ on what a barrier that fails does to the commands behind it.
        wait_list
            .retain(|&wait| !(self.commands[wait].fails && matches!(operation, Operation::Marker { .. })));
        let fails = fails || wait_list.iter().any(|&wait| self.commands[wait].fails);
        let (mut ancestors, mut gates) = (BTreeSet::new(), BTreeSet::new());
        for (earlier, other) in self.commands.iter().enumerate().rev() {
            let is_ordered = self.queue_orders(other, &operation, queue);
            let would_race =
                !fails && !other.fails && !is_ordered && operation.conflicts_with(&other.operation);
            if would_race && !ancestors.contains(&earlier) && !wait_list.contains(&earlier) {
                wait_list.push(earlier);
            }
            let is_awaited = wait_list.contains(&earlier);
            if is_ordered || is_awaited {
                gates.extend(&other.gates);
            }
            // A command that fails need not wait for the rest of its wait list.
            if (is_ordered || (is_awaited && !fails)) && ancestors.insert(earlier) && !other.fails {
                ancestors.extend(&other.ancestors);
            }
        }
        gates.extend(matches!(operation, Operation::UserEvent).then_some(index));
        wait_list.iter().for_each(|&wait| self.commands[wait].has_event = true);
        let (has_event, needs_reply) = (false, false);
        self.commands.push(Command {
            operation,
            queue,
            wait_list,
            has_event,
            needs_reply,
            fails,
            ancestors,
            gates,
        });
        self.steps.push(Step::Enqueue(index));
        index
    }

    /// Whether the rules of its queue put a new command after an earlier one.
    fn queue_orders(&self, earlier: &Command, operation: &Operation, queue: usize) -> bool {
        match (&earlier.operation, operation) {
            (Operation::UserEvent, _) | (_, Operation::UserEvent) => false,
            _ if earlier.queue != queue => false,
            (Operation::Marker { is_barrier: true }, _)
            | (_, Operation::Marker { .. } | Operation::Finish) => true,
            _ => self.is_in_order[queue],
        }
    }
}
