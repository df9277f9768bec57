//! Buffers, pipes and windows, and the regions of memory that commands name.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::extent::Layout;
use telecl_proto::limits::WINDOW_COUNT;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{
    Answers, CreateBuffer, CreatePipe, CreateSubBuffer, CreateWindow, Id, Migrate, Place, SlabKind, place,
};
use telecl_proto::{ClResult, ensure};

use super::session_objects::SessionObjects;
use super::zeroing::{zero, zero_bytes};
use crate::driver::{Contents, Context, Location, Memory, Position, Slab, Window};
use crate::worker::engine::Outcome;
use crate::worker::objects::{NativeQueue, NativeSchedule, Registry};
use crate::worker::schedule::Work;

/// What a new buffer counts against the quota. One over a slab has been counted with the slab.
pub fn cost(command: &CreateBuffer) -> u64 {
    if command.svm_address == 0 { command.size } else { 0 }
}

pub fn create_buffer(
    objects: &mut SessionObjects,
    schedule: &mut NativeSchedule,
    command: CreateBuffer,
) -> Outcome {
    let (size, is_over_slab) = (command.size as usize, command.svm_address != 0);
    let context: Arc<Context> = objects.registry.get(command.context)?;
    // On NVIDIA's driver, the first use of a buffer that was made with contents waits for running kernels. A write
    // does not wait.
    let is_written = !command.contents.is_empty() && !is_over_slab && !context.has_only_cpus();
    let charge = objects.account.charge(&context, cost(&command))?;
    let contents = match command.svm_address {
        0 if command.with_address && !context.has_device_addresses() => {
            ensure(command.contents.is_empty(), CL_INVALID_VALUE)?;
            own_slab(objects, &context, size)?
        }
        0 if is_written => {
            ensure(command.contents.len() == size, CL_INVALID_VALUE).map(|()| Contents::Copied(&[]))?
        }
        0 => Contents::Copied(&command.contents),
        address => Contents::Shared(objects.registry.slab_at(address)?, address as usize),
    };
    context.device().meter.count_in(command.contents.len());
    let buffer = Memory::buffer(&context, &command, contents)?.charged(charge);
    let all = || Location::bytes(buffer.clone(), 0..size);
    if is_written {
        let write = |to| vec![Work::Write { to, data: command.contents, runs: None, mirror: None }];
        zero(objects, schedule, &context, || all().map(write))?;
    } else if !is_over_slab && command.contents.is_empty() {
        zero(objects, schedule, &context, || all().map(zero_bytes))?;
    }
    let addresses =
        ClResult::Ok(buffer.addresses.iter().flat_map(|address| address.to_le_bytes()).collect::<Vec<_>>());
    let reply = command.with_address.then(|| Value::Answer(addresses.into()));
    objects.registry.insert(command.id, buffer).map(|()| reply)
}

/// SVM for one buffer to lie over, so that it has a fixed address. The buffer's charge covers it.
fn own_slab(
    objects: &mut SessionObjects,
    context: &Arc<Context>,
    size: usize,
) -> ClResult<Contents<'static>> {
    let (size, charge) = (
        size.checked_next_multiple_of(128).ok_or(CL_INVALID_BUFFER_SIZE)?,
        objects.account.charge(context, 0)?,
    );
    let slab =
        Slab::new(Id::mint(), context.clone(), SlabKind::Coarse, None, (size, Position::Anywhere), charge)?;
    let address = slab.address;
    Ok(Contents::Shared(slab.into(), address))
}

pub fn create_sub_buffer(objects: &mut SessionObjects, command: CreateSubBuffer) -> Outcome {
    let parent: Arc<Memory> = objects.registry.get(command.parent)?;
    let buffer = parent.sub_buffer(command.flags, command.origin as usize, command.size as usize)?;
    objects.registry.insert(command.id, Arc::new(buffer)).map(|()| None)
}

pub fn create_pipe(objects: &mut SessionObjects, command: CreatePipe) -> Outcome {
    let context: Arc<Context> = objects.registry.get(command.context)?;
    let charge =
        objects.account.charge(&context, u64::from(command.packet_size) * u64::from(command.max_packets))?;
    let pipe =
        Memory::pipe(&context, command.flags, command.packet_size, command.max_packets)?.charged(charge);
    let info = Answers::collect([CL_MEM_SIZE, CL_MEM_FLAGS], |name| pipe.info(name));
    objects.registry.insert(command.id, pipe).map(|()| Some(Value::Answers(info)))
}

pub fn create_window(
    objects: &mut SessionObjects,
    schedule: &NativeSchedule,
    command: CreateWindow,
) -> Outcome {
    let arena =
        objects.arena.clone().filter(|_| objects.windows_made < WINDOW_COUNT).ok_or(CL_INVALID_OPERATION)?;
    objects.windows_made += 1;
    let range = command.offset as usize..command.offset.saturating_add(command.size) as usize;
    let context: Arc<Context> = objects.registry.get(command.context)?;
    let window = Arc::new(Window::new(arena, range)?);
    if context.device().quirks.pins_after_kernels && !schedule.is_idle() {
        window.pin_later(&context);
    } else {
        window.pin(&context);
    }
    objects.registry.insert(command.id, window).map(|()| None)
}

pub fn migrate(registry: &Registry, migrate: Migrate) -> ClResult<Work<NativeQueue>> {
    let objects: Vec<Arc<Memory>> = registry.get_all(&migrate.memory)?;
    let uses_svm = objects.iter().any(|memory| memory.is_over_svm());
    Ok(Work::Migrate { what: (objects, migrate.flags), uses_svm })
}

pub fn locate(registry: &Registry, place: Place, layout: Layout) -> ClResult<Location> {
    let origin: [usize; 3] = place.origin.unwrap_or_default().into();
    match place.memory.ok_or(CL_INVALID_MEM_OBJECT)? {
        place::Memory::Buffer(id) => Location::buffer(registry.get(Some(id))?, origin[0], layout),
        place::Memory::Image(id) => {
            Location::image(registry.get(Some(id))?, place.mip_level, origin, layout.extent().region())
        }
        place::Memory::Window(id) => Location::window(registry.get(Some(id))?, origin[0], layout),
        place::Memory::Svm(address) => Location::svm(registry.slab_at(address)?, address as usize, layout),
    }
}
