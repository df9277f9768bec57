//! Kernels. They exist only in the client: a launch names a program's function and brings the arguments.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::ClResult;
use telecl_proto::v1::argument::Value;
use telecl_proto::v1::{self, Answer, BoundKernel, Id, KernelDescription};

use super::handle::object;
use super::{Built, Handle, Memory, Object, Program, Queue, Sampler};
use crate::lock::{Mutex, rank};
use crate::shadow::{Listed, Reach};

/// One function of a built program, shared by all kernel objects made for it.
pub struct Function {
    index: u32,
    pub description: KernelDescription,
    /// Shapes that the driver has accepted, each with the most local memory that it was given.
    pub proven: Mutex<FxHashMap<Shape, u64>>,
    /// By the encoded query.
    pub answers: Mutex<FxHashMap<Vec<u8>, Answer>>,
}

/// All that decides whether the driver accepts a launch, apart from what the client checks itself.
#[derive(PartialEq, Eq, Hash)]
pub struct Shape {
    pub device: Option<Id>,
    pub dimensions: usize,
    pub local: Option<[usize; 3]>,
    /// Whether the work-groups do not divide the global size.
    pub is_ragged: bool,
    /// `None` for an empty range. Else the magnitude of each side, where it is large enough to meet a limit.
    pub magnitudes: Option<[u32; 3]>,
    /// A digest of the sizes of the arguments that are passed by value.
    pub value_sizes: u64,
}

impl Function {
    pub(super) fn new(index: u32, description: KernelDescription) -> Arc<Self> {
        Arc::new(Self { index, description, proven: Mutex::default(), answers: Mutex::default() })
    }
}

/// A kernel does not keep its arguments alive.
#[derive(Clone)]
pub enum Argument {
    Data(Bytes),
    Local(usize),
    Null,
    Memory(Weak<Memory>),
    Svm(usize),
    Usm(usize),
    DeviceAddress(u64),
    Sampler(Weak<Sampler>),
    Queue(Weak<Queue>),
}

/// What a kernel reaches through stored pointers.
#[derive(Clone, Default)]
pub struct Indirect {
    pub svm: Listed,
    pub usm: Listed,
    /// All USM of these kinds.
    pub kinds: u32,
    pub buffers: Vec<Weak<Memory>>,
}

pub struct Kernel {
    handle: Handle,
    pub function: Arc<Function>,
    pub built: Arc<Built>,
    pub arguments: Mutex<Vec<Option<Argument>>, rank::Arguments>,
    pub indirect: Mutex<Indirect, rank::Arguments>,
    pub program: Arc<Program>,
}
object!(Kernel, CL_INVALID_KERNEL);

impl Kernel {
    pub fn new(program: Arc<Program>, built: Arc<Built>, function: Arc<Function>) -> Arc<Self> {
        program.kernels.fetch_add(1, SeqCst);
        let arguments = vec![None; function.description.parameters.len()].into();
        Arc::new(Self {
            handle: Handle::new::<Self>(Id::mint()),
            function,
            built,
            arguments,
            indirect: Mutex::default(),
            program,
        })
    }

    /// The kernel for a command, with those arguments that `wanted` picks. `reach` and `uses` get what it touches.
    pub fn bind(
        &self,
        wanted: impl Fn(&Argument) -> bool,
        reach: &mut Reach,
        mut uses: impl FnMut(Arc<Memory>),
    ) -> ClResult<BoundKernel> {
        let context = &self.program.context;
        let mut bound =
            BoundKernel { program: self.program.id(), index: self.function.index, ..Default::default() };
        let mut points_to = |address: usize| {
            let found = context.shadow.find_for_kernel(address);
            found.map(|allocation| reach.add(allocation.clone(), allocation.range.clone(), true)).count() > 0
        };
        let mut addressed = Vec::new();
        let mut value = |argument: &Argument| {
            ClResult::Ok(match argument {
                Argument::Data(bytes) => Value::Data(bytes.clone()),
                Argument::Local(size) => Value::Local(*size as u64),
                Argument::Null => Value::Svm(0),
                Argument::Memory(memory) => {
                    let memory = alive(memory)?;
                    let id = memory.handle().id;
                    uses(memory);
                    Value::Memory(id)
                }
                Argument::Svm(address) => {
                    telecl_proto::ensure(points_to(*address), CL_INVALID_KERNEL_ARGS)?;
                    Value::Svm(*address as u64)
                }
                Argument::Usm(address) => {
                    points_to(*address);
                    Value::Usm(*address as u64)
                }
                Argument::DeviceAddress(address) => {
                    addressed.extend(context.buffer_at(*address));
                    Value::DeviceAddress(*address)
                }
                Argument::Sampler(sampler) => Value::Sampler(alive(sampler)?.handle().id),
                Argument::Queue(queue) => Value::Queue(alive(queue)?.handle().id),
            })
        };
        let bind = |argument: &Option<Argument>| {
            let argument = argument.as_ref().filter(|argument| wanted(argument));
            ClResult::Ok(v1::Argument { value: argument.map(&mut value).transpose()? })
        };
        bound.arguments = self.arguments.lock().iter().map(bind).collect::<ClResult<_>>()?;

        let indirect = self.indirect.lock();
        [&indirect.svm, &indirect.usm]
            .into_iter()
            .for_each(|listed| reach.add_listed(listed, &mut bound.indirect));
        reach.add_kinds(indirect.kinds);
        bound.indirect_kinds = indirect.kinds;
        addressed.extend(indirect.buffers.iter().filter_map(Weak::upgrade));
        drop(indirect);
        bound.addressed = addressed.iter().map(|buffer| buffer.handle().id).collect();
        addressed.into_iter().for_each(uses);
        Ok(bound)
    }
}

fn alive<T: Object>(object: &Weak<T>) -> ClResult<Arc<T>> {
    object.upgrade().ok_or(T::INVALID)
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.program.kernels.fetch_sub(1, SeqCst);
    }
}
