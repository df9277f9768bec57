//! Kernels. They exist only in the client: a launch names a program's function and brings the arguments.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use opencl_sys::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use telecl_proto::ClResult;
use telecl_proto::v1::argument::Value;
use telecl_proto::v1::{self, Answer, BoundKernel, Id, KernelDescription};

use super::handle::object;
use super::{Built, Handle, Memory, Object, Program, Queue, Sampler};
use crate::shadow::Allocation;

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
    Svm(Weak<Allocation>, usize),
    Sampler(Weak<Sampler>),
    Queue(Weak<Queue>),
}

pub struct Kernel {
    handle: Handle,
    pub function: Arc<Function>,
    pub built: Arc<Built>,
    pub arguments: Mutex<Vec<Option<Argument>>>,
    /// The allocations that it reaches through stored pointers.
    pub indirect: Mutex<Vec<Weak<Allocation>>>,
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

    /// The kernel for a command, with those arguments that `wanted` picks.
    pub fn bind(&self, wanted: impl Fn(&Argument) -> bool) -> ClResult<BoundKernel> {
        let bind = |argument: &Option<Argument>| {
            Ok(v1::Argument {
                value: argument
                    .as_ref()
                    .filter(|argument| wanted(argument))
                    .map(Argument::value)
                    .transpose()?,
            })
        };
        let arguments = self.arguments.lock().iter().map(bind).collect::<ClResult<_>>()?;
        Ok(BoundKernel {
            program: self.program.id(),
            index: self.function.index,
            arguments,
            indirect: Vec::new(),
        })
    }

    pub fn memory_arguments(&self) -> Vec<Arc<Memory>> {
        let memory = |argument: &Argument| {
            if let Argument::Memory(memory) = argument { memory.upgrade() } else { None }
        };
        self.arguments.lock().iter().flatten().filter_map(memory).collect()
    }

    /// The slabs behind `indirect`. The driver knows only slabs, so a long list becomes a short one.
    pub fn indirect_slabs(&self) -> Vec<u64> {
        let mut indirect = self.indirect.lock();
        let mut slabs: Vec<_> = indirect
            .iter()
            .filter_map(Weak::upgrade)
            .map(|allocation| allocation.slab_address() as u64)
            .collect();
        if slabs.len() < indirect.len() {
            indirect.retain(|allocation| allocation.strong_count() > 0);
        }
        slabs.sort_unstable();
        slabs.dedup();
        slabs
    }
}

impl Argument {
    fn value(&self) -> ClResult<Value> {
        fn id<T: Object>(object: &Weak<T>) -> ClResult<Id> {
            object.upgrade().map(|object| object.handle().id).ok_or(T::INVALID)
        }
        Ok(match self {
            Self::Data(bytes) => Value::Data(bytes.clone()),
            Self::Local(size) => Value::Local(*size as u64),
            Self::Null => Value::Svm(0),
            Self::Memory(memory) => Value::Memory(id(memory)?),
            Self::Svm(allocation, address) if allocation.strong_count() > 0 => Value::Svm(*address as u64),
            Self::Svm(..) => return Err(CL_INVALID_KERNEL_ARGS),
            Self::Sampler(sampler) => Value::Sampler(id(sampler)?),
            Self::Queue(queue) => Value::Queue(id(queue)?),
        })
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        self.program.kernels.fetch_sub(1, SeqCst);
    }
}
