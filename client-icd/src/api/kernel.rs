//! Kernels: making them, their arguments, and their queries.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use opencl_sys::*;
use prost::Message;
use telecl_proto::answers::version_in;
use telecl_proto::prediction::signature;
use telecl_proto::raw::RawBytes;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::query_kernel::Query;
use telecl_proto::v1::{Parameter, ParameterKind, QueryKernel, SubGroupQuery, reply};
use telecl_proto::{ClResult, ensure, queries};

use super::{Info, info};
use crate::objects::{
    Accelerator, Argument, Device, Kernel, Memory, MemoryKind, Object, Part, Program, Queue, Sampler,
    Variant, handle,
};
use crate::session::LOST;

/// The most answers that are remembered for one function.
const REMEMBERED_ANSWERS: usize = 4096;

/// Each server's functions of a program, if it has built any. Without one, the error is the first server's.
fn functions(program: &Program) -> ClResult<Vec<Vec<Variant>>> {
    ensure(!program.is_building.load(SeqCst), CL_INVALID_PROGRAM_EXECUTABLE)?;
    let of_part = |part: &Part| {
        let built = part.built().ok_or(CL_INVALID_PROGRAM_EXECUTABLE)?;
        let variant = |function| Variant { site: part.site.clone(), built: built.clone(), function };
        Ok(built.functions.clone()?.into_iter().map(variant).collect())
    };
    let mut all: Vec<ClResult<_>> = program.parts.iter().map(of_part).collect();
    if all.iter().any(Result::is_ok) {
        all.retain(Result::is_ok);
    }
    all.into_iter().collect()
}

/// Picks one function from those of each server. They must all have it, with the same parameters.
fn variants(functions: &[Vec<Variant>], name: &[u8]) -> ClResult<Vec<Variant>> {
    let is_named = |variant: &&Variant| variant.function.description.name == name;
    let found: Vec<_> = functions.iter().filter_map(|all| all.iter().find(is_named)).cloned().collect();
    let [first, others @ ..] = &found[..] else { return Err(CL_INVALID_KERNEL_NAME) };
    let is_alike =
        |other: &Variant| signature(&other.function.description) == signature(&first.function.description);
    ensure(found.len() == functions.len() && others.iter().all(is_alike), CL_INVALID_KERNEL_DEFINITION)
        .map(|()| found)
}

pub fn create(program: Arc<Program>, name: Option<&[u8]>) -> ClResult<Arc<Kernel>> {
    let name = name.ok_or(CL_INVALID_VALUE)?;
    let variants = variants(&functions(&program)?, name)?;
    Ok(Kernel::new(program, variants))
}

/// Leaves out the functions that differ between servers, as the specification says for devices.
pub fn create_all(program: &Arc<Program>) -> ClResult<Vec<Arc<Kernel>>> {
    let functions = functions(program)?;
    let variants_of = |first: &Variant| match functions.len() {
        1 => Some(vec![first.clone()]),
        _ => variants(&functions, &first.function.description.name).ok(),
    };
    Ok(functions[0]
        .iter()
        .filter_map(variants_of)
        .map(|variants| Kernel::new(program.clone(), variants))
        .collect())
}

pub fn clone(kernel: &Kernel) -> Arc<Kernel> {
    let copy = Kernel::new(kernel.program.clone(), kernel.variants.clone());
    let arguments = kernel.arguments.lock().clone();
    *copy.arguments.lock() = arguments;
    let indirect = kernel.indirect.lock().clone();
    *copy.indirect.lock() = indirect;
    copy
}

pub(super) fn parameter(kernel: &Kernel, index: u32) -> ClResult<&Parameter> {
    kernel.description().parameters.get(index as usize).ok_or(CL_INVALID_ARG_INDEX)
}

/// `value` is `None` for a null pointer. It is read only once `size` is known to be right.
pub fn set_argument(kernel: &Kernel, index: u32, size: usize, value: Option<RawBytes<'_>>) -> ClResult {
    let (parameter, is_null) = (parameter(kernel, index)?, value.is_none());
    let address = || {
        ensure(size == size_of::<usize>(), CL_INVALID_ARG_SIZE)?;
        Ok::<_, i32>(value.map_or(0, |value| usize::from_ne_bytes(value.to_array())))
    };
    let given = || ensure(!is_null, CL_INVALID_ARG_VALUE);
    let argument = match parameter.kind() {
        ParameterKind::Local => {
            ensure(is_null, CL_INVALID_ARG_VALUE)?;
            let platform = &kernel.program.context.devices[0].platform;
            let may_be_empty = || version_in(&platform.info.text(CL_PLATFORM_VERSION)) >= (3, 1);
            ensure(size > 0 || may_be_empty(), CL_INVALID_ARG_SIZE).map(|()| Argument::Local(size))?
        }
        ParameterKind::Pointer if address()? == 0 => Argument::Null,
        ParameterKind::Pointer => memory(kernel, address()?, parameter)?,
        ParameterKind::Image | ParameterKind::Pipe => {
            given().and_then(|()| memory(kernel, address()?, parameter))?
        }
        ParameterKind::Sampler if index == 0 && kernel.takes_accelerator() => {
            given().and_then(|()| accelerator(kernel, address()?))?
        }
        ParameterKind::Sampler => {
            ensure(!is_null, CL_INVALID_SAMPLER).and_then(|()| sampler(kernel, address()?))?
        }
        ParameterKind::Queue => given().and_then(|()| queue(kernel, address()?))?,
        kind @ (ParameterKind::Value | ParameterKind::Opaque) => {
            let value = value.ok_or(CL_INVALID_ARG_VALUE)?;
            let most = || kernel.program.context.largest(CL_DEVICE_MAX_PARAMETER_SIZE) as usize;
            let fits = if parameter.sizes.is_empty() {
                (1..=1 << 20).contains(&size) || (1..=most()).contains(&size)
            } else {
                parameter.sizes.contains(&(size as u64))
            };
            // A type that the driver does not reveal may be an image, a sampler or a queue, but never a buffer.
            let candidate = address().ok().filter(|_| kind == ParameterKind::Opaque);
            let object = candidate.and_then(|address| {
                sampler(kernel, address)
                    .or_else(|_| queue(kernel, address))
                    .or_else(|_| memory(kernel, address, parameter))
                    .ok()
            });
            match object {
                Some(object) => object,
                None => return ensure(fits, CL_INVALID_ARG_SIZE).map(|()| set_value(kernel, index, value)),
            }
        }
    };
    kernel.arguments.lock()[index as usize] = Some(argument);
    Ok(())
}

/// Uses the room of the argument's earlier value, if that has the same size.
fn set_value(kernel: &Kernel, index: u32, value: RawBytes<'_>) {
    match &mut kernel.arguments.lock()[index as usize] {
        Some(Argument::Data(data)) if data.len() == value.len() => value.copy_to(data),
        argument => *argument = Some(Argument::Data(value.to_vec())),
    }
}

fn memory(kernel: &Kernel, address: usize, parameter: &Parameter) -> ClResult<Argument> {
    let memory = handle::get::<Memory>(address)?;
    let suits = matches!(
        (&memory.kind, parameter.kind()),
        (MemoryKind::Buffer, ParameterKind::Pointer)
            | (MemoryKind::Image(_), ParameterKind::Image | ParameterKind::Opaque)
            | (MemoryKind::Pipe(_), ParameterKind::Pipe | ParameterKind::Pointer | ParameterKind::Opaque)
    );
    ensure(suits && Arc::ptr_eq(&memory.context, &kernel.program.context), CL_INVALID_MEM_OBJECT)?;
    if memory.image().is_ok() {
        let forbidden = match parameter
            .info
            .as_ref()
            .map_or(0, |info| info.number(CL_KERNEL_ARG_ACCESS_QUALIFIER))
            as u32
        {
            CL_KERNEL_ARG_ACCESS_READ_ONLY => CL_MEM_WRITE_ONLY,
            CL_KERNEL_ARG_ACCESS_WRITE_ONLY => CL_MEM_READ_ONLY,
            _ => 0,
        };
        ensure(memory.flags & forbidden == 0, CL_INVALID_ARG_VALUE)?;
    }
    Ok(Argument::Memory(Arc::downgrade(&memory)))
}

fn sampler(kernel: &Kernel, address: usize) -> ClResult<Argument> {
    let sampler = handle::get::<Sampler>(address)?;
    ensure(Arc::ptr_eq(&sampler.context, &kernel.program.context), CL_INVALID_SAMPLER)?;
    Ok(Argument::Sampler(Arc::downgrade(&sampler)))
}

fn accelerator(kernel: &Kernel, address: usize) -> ClResult<Argument> {
    let accelerator = handle::get::<Accelerator>(address)?;
    ensure(Arc::ptr_eq(&accelerator.context, &kernel.program.context), CL_INVALID_ACCELERATOR_INTEL)?;
    Ok(Argument::Accelerator(Arc::downgrade(&accelerator)))
}

fn queue(kernel: &Kernel, address: usize) -> ClResult<Argument> {
    let queue = handle::get::<Queue>(address)
        .ok()
        .filter(|queue| queue.is_on_device() && Arc::ptr_eq(&queue.context, &kernel.program.context));
    Ok(Argument::Queue(Arc::downgrade(&queue.ok_or(CL_INVALID_DEVICE_QUEUE)?)))
}

pub fn info(kernel: &Kernel, name: u32) -> Info {
    match name {
        CL_KERNEL_REFERENCE_COUNT => info::references(kernel),
        CL_KERNEL_CONTEXT => info::handle(&kernel.program.context),
        CL_KERNEL_PROGRAM => info::handle(&kernel.program),
        _ => kernel.description().info.as_ref().ok_or(CL_INVALID_VALUE)?.get(name),
    }
}

pub fn argument_info(kernel: &Kernel, index: u32, name: u32) -> Info {
    parameter(kernel, index)?.info.as_ref().ok_or(CL_KERNEL_ARG_INFO_NOT_AVAILABLE)?.get(name)
}

/// The device that a query is about. It may be left out if the kernel has only one.
fn subject(kernel: &Kernel, device: Option<Arc<Device>>) -> ClResult<Arc<Device>> {
    match (device, &kernel.program.devices[..]) {
        (Some(device), _) if kernel.program.has_device(&device) => Ok(device),
        (None, [only]) => Ok(only.clone()),
        _ => Err(CL_INVALID_DEVICE),
    }
}

pub fn work_group_info(kernel: &Kernel, device: Option<Arc<Device>>, name: u32) -> Info {
    let device = subject(kernel, device)?;
    let has_local =
        || kernel.arguments.lock().iter().flatten().any(|argument| matches!(argument, Argument::Local(_)));
    let Variant { site, built, function } = kernel.variant_for(&device)?;
    let known =
        built.index_of(site, &device).and_then(|index| function.description.work_group_info.get(index));
    match known {
        Some(known)
            if queries::WORK_GROUP.contains(&name) && !(name == CL_KERNEL_LOCAL_MEM_SIZE && has_local()) =>
        {
            known.get(name)
        }
        _ => ask(kernel, &device, Query::WorkGroup(name)),
    }
}

pub fn sub_group_info(
    kernel: &Kernel,
    device: Option<Arc<Device>>,
    name: u32,
    input: Bytes,
    output_size: usize,
) -> Info {
    ask(
        kernel,
        &*subject(kernel, device)?,
        Query::SubGroup(SubGroupQuery { name, input, output_size: output_size as u64 }),
    )
}

/// Asks the driver a query. The answer is remembered for each set of sizes of the local arguments.
pub(super) fn ask(kernel: &Kernel, device: &Device, query: Query) -> Info {
    // Only a suggested local size depends on all of the arguments. The other queries depend on the local ones alone.
    let is_launch = matches!(query, Query::SuggestedLocalSize(_));
    let (mut memory, variant) = (Vec::new(), kernel.variant_for(device)?);
    let bound = kernel.bind(
        variant,
        |argument| is_launch || matches!(argument, Argument::Local(_)),
        &mut Default::default(),
        |object| memory.push(object),
    )?;
    let command = QueryKernel { kernel: Some(bound), device: device.id(), query: Some(query) };
    let key = command.encode_to_vec();
    if let Some(answer) = variant.function.answers.lock().get(&key) {
        return answer.clone().into_result();
    }
    variant.built.await_confirmation()?;
    memory.iter().try_for_each(|object| object.make_on(&variant.site))?;
    let Some(reply::Value::Answer(answer)) = variant.site.session.call(Body::QueryKernel(command))? else {
        return Err(LOST);
    };
    let mut answers = variant.function.answers.lock();
    if answers.len() >= REMEMBERED_ANSWERS {
        answers.clear();
    }
    answers.insert(key, answer.clone());
    answer.into_result()
}
