//! Kernels. They exist only in the client: a launch names a program's function and brings the arguments.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::ClResult;
use telecl_proto::v1::argument::Value;
use telecl_proto::v1::{self, BoundKernel, Id};

use super::handle::object;
use super::{Built, Function, Handle, Memory, Object, Program, Queue, Sampler};
use crate::lock::{Mutex, rank};
use crate::shadow::{Listed, Reach};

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

    /// The kernel as a command carries it, with those arguments that `wanted` picks. The SVM and USM that it can touch
    /// are added to `reach`, and each memory object is given to `uses`.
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
                    addressed.extend(Memory::at_address(context, *address));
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
