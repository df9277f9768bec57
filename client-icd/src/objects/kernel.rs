//! Kernels. They exist only in the client: a launch names a program's function and brings the arguments.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::ClResult;
use telecl_proto::packed_launch::{self, Header};
use telecl_proto::queries::ACCELERATOR;
use telecl_proto::v1::argument::Value;
use telecl_proto::v1::{self, BoundKernel, Id, KernelDescription, ParameterKind};

use super::handle::object;
use super::{
    Accelerator, Built, Device, Function, Handle, Memory, Object, Origin, Program, Queue, Sampler, Site,
};
use crate::lock::{Mutex, rank};
use crate::shadow::{Listed, Reach};

/// A kernel does not keep its arguments alive.
#[derive(Clone)]
pub enum Argument {
    Data(Vec<u8>),
    Local(usize),
    Null,
    Memory(Weak<Memory>),
    Svm(usize),
    Usm(usize),
    DeviceAddress(u64),
    Sampler(Weak<Sampler>),
    Queue(Weak<Queue>),
    Accelerator(Weak<Accelerator>),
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

/// What a launch's shape takes from its arguments.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    /// How much local memory they ask for.
    pub local_bytes: u64,
    /// A digest of the sizes of those that are passed by value.
    pub values: u64,
}

impl Argument {
    /// Its packed form, if it has one. `id` is that of its memory object.
    fn packed(&self, id: Id) -> Option<packed_launch::Argument<'_>> {
        Some(match self {
            Self::Data(data) => packed_launch::Argument::Data(data),
            Self::Local(size) => packed_launch::Argument::Local(*size as u64),
            Self::Null => packed_launch::Argument::Null,
            Self::Memory(_) => packed_launch::Argument::Memory(id),
            _ => return None,
        })
    }
}

impl Indirect {
    fn is_empty(&self) -> bool {
        self.svm.is_empty() && self.usm.is_empty() && self.kinds == 0 && self.buffers.is_empty()
    }
}

impl Sizes {
    /// Fails unless every argument is set.
    pub fn of(kernel: &BoundKernel) -> ClResult<Self> {
        let mut sizes = Self::default();
        for argument in &kernel.arguments {
            match argument.value.as_ref().ok_or(CL_INVALID_KERNEL_ARGS)? {
                Value::Local(size) => sizes.add_local(*size),
                Value::Data(data) => sizes.add_value(data.len()),
                _ => {}
            }
        }
        Ok(sizes)
    }

    fn add_local(&mut self, bytes: u64) {
        self.local_bytes = self.local_bytes.saturating_add(bytes);
    }

    fn add_value(&mut self, bytes: usize) {
        self.values = self.values.wrapping_mul(8191).wrapping_add(bytes as u64);
    }
}

/// A kernel's function as one server has built it.
#[derive(Clone)]
pub struct Variant {
    pub site: Arc<Site>,
    pub built: Arc<Built>,
    pub function: Arc<Function>,
}

pub struct Kernel {
    handle: Handle,
    /// There is at least one, and all have the same parameters.
    pub variants: Vec<Variant>,
    pub arguments: Mutex<Vec<Option<Argument>>, rank::Arguments>,
    pub indirect: Mutex<Indirect, rank::Arguments>,
    pub program: Arc<Program>,
}
object!(Kernel, CL_INVALID_KERNEL);

impl Kernel {
    pub fn new(program: Arc<Program>, variants: Vec<Variant>) -> Arc<Self> {
        program.kernels.fetch_add(1, SeqCst);
        let arguments = vec![None; variants[0].function.description.parameters.len()].into();
        Arc::new(Self {
            handle: Handle::new::<Self>(Id::mint()),
            variants,
            arguments,
            indirect: Mutex::default(),
            program,
        })
    }

    pub fn description(&self) -> &KernelDescription {
        &self.variants[0].function.description
    }

    /// Whether it is a built-in kernel whose first argument is an accelerator, which the driver describes as a sampler.
    pub fn takes_accelerator(&self) -> bool {
        matches!(self.program.origin, Origin::BuiltInKernels)
            && self.description().parameters.first().is_some_and(|it| it.kind() == ParameterKind::Sampler)
            && self.program.context.has_extension(ACCELERATOR)
    }

    pub fn variant_for(&self, device: &Device) -> ClResult<&Variant> {
        self.variants.iter().find(|variant| variant.site.hosts(device)).ok_or(CL_INVALID_PROGRAM_EXECUTABLE)
    }

    /// A launch in its packed form, if the kernel's arguments are all set and of the kinds that can be packed. Their
    /// memory objects are added to `memory`, even in vain.
    pub fn pack(&self, header: &Header, memory: &mut Vec<Arc<Memory>>) -> Option<(Vec<u8>, Sizes)> {
        if !self.indirect.lock().is_empty() {
            return None;
        }
        let arguments = self.arguments.lock();
        // This is room for most launches.
        let (mut packed, mut sizes) = (Vec::with_capacity(256), Sizes::default());
        header.pack(&mut packed);
        for argument in arguments.iter() {
            let (argument, mut id) = (argument.as_ref()?, Id::default());
            match argument {
                Argument::Data(data) => sizes.add_value(data.len()),
                Argument::Local(size) => sizes.add_local(*size as u64),
                Argument::Memory(object) => {
                    memory.push(object.upgrade()?);
                    id = memory.last().filter(|object| object.allocation.is_none())?.handle().id;
                }
                _ => {}
            }
            argument.packed(id)?.pack(&mut packed);
        }
        Some((packed, sizes))
    }

    /// The kernel as a command carries it, with those arguments that `wanted` picks. The SVM and USM that it can touch
    /// are added to `reach`, and each memory object is given to `uses`.
    pub fn bind(
        &self,
        variant: &Variant,
        wanted: impl Fn(&Argument) -> bool,
        reach: &mut Reach,
        mut uses: impl FnMut(Arc<Memory>),
    ) -> ClResult<BoundKernel> {
        let context = &self.program.context;
        let mut bound =
            BoundKernel { program: self.program.id(), index: variant.function.index, ..Default::default() };
        let mut points_to = |address: usize| {
            let found = context.shadow.find_for_kernel(address);
            found
                .map(|allocation| {
                    reach.add(allocation.clone(), allocation.range.clone(), !allocation.is_read_only)
                })
                .count()
                > 0
        };
        let mut addressed = Vec::new();
        let mut value = |argument: &Argument| {
            ClResult::Ok(match argument {
                Argument::Data(bytes) => Value::Data(Bytes::copy_from_slice(bytes)),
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
                Argument::Accelerator(accelerator) => Value::Accelerator(alive(accelerator)?.handle().id),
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
