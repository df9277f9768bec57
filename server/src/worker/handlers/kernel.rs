//! Launches, the kernel queries that depend on arguments, and accelerators.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::packed_launch::{self, Header};
use telecl_proto::v1::query_kernel::Query;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{
    BoundKernel, CreateAccelerator, Launch, Parameter, ParameterKind, QueryKernel, argument,
};
use telecl_proto::{ClResult, ensure};

use super::session_objects::SessionObjects;
use crate::driver::{Accelerator, Argument, Context, Device, Indirect, Memory, NdRange, Queue};
use crate::worker::engine::Outcome;
use crate::worker::objects::{HostQueue, NativeLaunch, NativeQueue, Registry};
use crate::worker::programs::{Binding, Program};
use crate::worker::schedule::Work;

pub fn launch(objects: &SessionObjects, launch: Launch) -> ClResult<Work<NativeQueue>> {
    let binding = bind(objects, launch.kernel)?;
    ensure(binding.is_complete(), CL_INVALID_KERNEL_ARGS)?;
    let global = launch.global.map(Into::into);
    let range =
        NdRange::new(launch.dimensions, launch.offset.map(Into::into), global, launch.local.map(Into::into))?;
    Ok(Work::Launch(NativeLaunch { binding, range }))
}

/// See `Objects::launch_directly`. The error is not for the client.
pub fn launch_directly(registry: &Registry, queue: &Queue, packed: &Bytes) -> ClResult {
    let mut rest = &packed[..];
    let Header { program, index, dimensions, ranges: [offset, global, local] } = Header::take(&mut rest)?;
    let program: &Rc<Program> = registry.peek(Some(program))?;
    let functions = program.functions.borrow();
    let function = functions.get(index as usize).ok_or(CL_INVALID_KERNEL)?;
    let mut kernel = function.plain_kernel(&queue.device)?;
    for (index, parameter) in function.parameters.iter().enumerate() {
        let argument = packed_launch::Argument::take(&mut rest)?;
        let is_unchanged = match argument {
            packed_launch::Argument::Data(data) => kernel.has_value(index, data),
            packed_launch::Argument::Memory(id) => {
                let memory: &Arc<Memory> = registry.peek(Some(id))?;
                // The worker must keep the SVM under it until the launch has finished.
                ensure(!memory.is_over_svm(), CL_INVALID_OPERATION)?;
                kernel.has_memory(index, memory)
            }
            _ => false,
        };
        if !is_unchanged {
            let value = argument.to_value(packed);
            kernel.set_plain(index, &value, &resolve(registry, &program.context, &value, parameter)?)?;
        }
    }
    ensure(rest.is_empty(), CL_INVALID_KERNEL_ARGS)?;
    kernel.launch_without_event(queue, &NdRange::new(dimensions as u32, offset, global, local)?)
}

fn bind(objects: &SessionObjects, kernel: Option<BoundKernel>) -> ClResult<Binding> {
    let (kernel, registry) = (kernel.ok_or(CL_INVALID_KERNEL)?, &objects.registry);
    let program: Rc<Program> = registry.get(kernel.program)?;
    let function = program.functions.borrow().get(kernel.index as usize).cloned().ok_or(CL_INVALID_KERNEL)?;
    ensure(kernel.arguments.len() == function.parameters.len(), CL_INVALID_KERNEL_ARGS)?;
    let resolved =
        |value, parameter| resolve(registry, &program.context, &value, parameter).map(|it| (value, it));
    let arguments = (kernel.arguments.into_iter().zip(&function.parameters))
        .map(|(argument, parameter)| argument.value.map(|value| resolved(value, parameter)).transpose())
        .collect::<ClResult<_>>()?;
    let indirect = Indirect {
        slabs: kernel.indirect.iter().map(|&address| registry.slab_at(address)).collect::<ClResult<_>>()?,
        kinds: kernel.indirect_kinds,
        buffers: registry.get_all(&kernel.addressed)?,
    };
    Ok(Binding { context: program.context.clone(), function, arguments, indirect })
}

pub fn query_kernel(objects: &mut SessionObjects, command: QueryKernel) -> Outcome {
    let device: Arc<Device> = objects.registry.get(command.device)?;
    let kernel = bind(objects, command.kernel)?.to_kernel(&device)?;
    let answer = match command.query.ok_or(CL_INVALID_VALUE)? {
        Query::WorkGroup(name) => kernel.work_group_info(&device, name),
        Query::SubGroup(query) => {
            kernel.sub_group_info(&device, query.name, &query.input, query.output_size as usize)
        }
        Query::SuggestedLocalSize(query) => {
            let queue: Rc<HostQueue> = objects.registry.get(query.queue)?;
            let global = query.global.map(Into::into);
            kernel.suggested_local_size(
                &queue.driver.queue,
                &NdRange::new(query.dimensions, query.offset.map(Into::into), global, None)?,
            )
        }
    };
    Ok(Some(Value::Answer(answer.into())))
}

pub fn create_accelerator(objects: &mut SessionObjects, command: CreateAccelerator) -> Outcome {
    let context: Arc<Context> = objects.registry.get(command.context)?;
    let accelerator = Accelerator::new(&context, command.accelerator_type, &command.descriptor)?;
    objects.registry.insert(command.id, Arc::new(accelerator)).map(|()| None)
}

/// Refuses a value of the wrong kind, which the driver would take for one of its own pointers.
fn resolve(
    registry: &Registry,
    context: &Arc<Context>,
    value: &argument::Value,
    parameter: &Parameter,
) -> ClResult<Argument> {
    use ParameterKind as Kind;
    use argument::Value;
    Ok(match (value, parameter.kind()) {
        (Value::Data(data), Kind::Value | Kind::Opaque) => {
            ensure(
                parameter.sizes.is_empty() || parameter.sizes.contains(&(data.len() as u64)),
                CL_INVALID_ARG_SIZE,
            )?;
            Argument::Data(data.clone())
        }
        (Value::Local(size), Kind::Local) => Argument::Local(*size as usize),
        (Value::Svm(0), Kind::Pointer) => Argument::Null,
        (Value::Svm(address), Kind::Pointer) => Argument::Svm(registry.slab_at(*address)?, *address as usize),
        (Value::Usm(address), Kind::Pointer) => {
            Argument::Usm(context.clone(), registry.slab_at(*address).ok(), *address as usize)
        }
        (Value::DeviceAddress(address), Kind::Pointer) => Argument::DeviceAddress(context.clone(), *address),
        (Value::Memory(id), Kind::Pointer | Kind::Image | Kind::Pipe | Kind::Opaque) => {
            Argument::Memory(registry.get(Some(*id))?)
        }
        (Value::Sampler(id), Kind::Sampler | Kind::Opaque) => Argument::Sampler(registry.get(Some(*id))?),
        (Value::Accelerator(id), Kind::Sampler | Kind::Opaque) => {
            Argument::Accelerator(registry.get(Some(*id))?)
        }
        (Value::Queue(id), Kind::Queue | Kind::Opaque) => {
            Argument::Queue(registry.get::<Rc<HostQueue>>(Some(*id))?.driver.queue.clone())
        }
        _ => return Err(CL_INVALID_ARG_VALUE),
    })
}
