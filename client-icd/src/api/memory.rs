//! What all memory objects share, and pipes.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{CreatePipe, Id, Migrate, reply};
use telecl_proto::{ClResult, ensure};

use super::enqueue::nothing;
use super::{EnqueueArgs, Enqueued, Info, info};
use crate::objects::{Context, Memory, MemoryKind, Object, Pipe, Submission};
use crate::session::LOST;

pub(super) const MIGRATION_FLAGS: u64 = CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED;

pub fn info(memory: &Memory, name: u32) -> Info {
    match name {
        CL_MEM_TYPE => info::value(match &memory.kind {
            MemoryKind::Buffer => CL_MEM_OBJECT_BUFFER,
            MemoryKind::Image(image) => image.kind,
            MemoryKind::Pipe(_) => CL_MEM_OBJECT_PIPE,
        }),
        CL_MEM_FLAGS => info::value(memory.flags),
        CL_MEM_SIZE => info::value(memory.size),
        CL_MEM_HOST_PTR => info::value(memory.host.as_ref().map_or(0, |host| host.address())),
        CL_MEM_MAP_COUNT => info::value(memory.mappings.lock().count() as u32),
        CL_MEM_REFERENCE_COUNT => info::references(memory),
        CL_MEM_CONTEXT => info::handle(&memory.context),
        CL_MEM_ASSOCIATED_MEMOBJECT => info::handle_or_null(memory.parent.as_ref().map(|(parent, _)| parent)),
        CL_MEM_OFFSET => info::value(memory.root().1),
        CL_MEM_USES_SVM_POINTER => {
            info::boolean(memory.allocation.as_ref().is_some_and(|under| !under.kind().is_unified()))
        }
        CL_MEM_DEVICE_ADDRESS_EXT if memory.addresses.is_empty() => Err(CL_INVALID_OPERATION),
        CL_MEM_DEVICE_ADDRESS_EXT => info::list(memory.addresses.iter().copied()),
        CL_MEM_PROPERTIES => info::list(memory.properties.iter().copied()),
        _ => Err(CL_INVALID_VALUE),
    }
}

pub fn migrate(args: EnqueueArgs, objects: &[Arc<Memory>], flags: u64) -> Enqueued {
    objects.iter().try_for_each(|memory| args.uses(memory))?;
    ensure(flags & !MIGRATION_FLAGS == 0, CL_INVALID_VALUE)?;
    // The host is no nearer to one server than to another.
    if args.context().is_merged() && flags & CL_MIGRATE_MEM_OBJECT_HOST != 0 {
        return args.submit(CL_COMMAND_MIGRATE_MEM_OBJECTS, nothing());
    }
    let migrate = Migrate { memory: objects.iter().filter_map(|memory| memory.id()).collect(), flags };
    args.submit(CL_COMMAND_MIGRATE_MEM_OBJECTS, Submission::of(Work::Migrate(migrate)))
}

/// Has one of a merged context's servers make an object and forget it again, for the driver's answers. A server that has
/// no room is passed over.
pub(super) fn try_out(
    context: &Context,
    id: Id,
    command: &Body,
    parent: Option<&Memory>,
) -> ClResult<Option<reply::Value>> {
    let mut outcome = Err(LOST);
    for site in context.live_sites() {
        let made = parent.map_or(Ok(()), |parent| parent.make_on(site));
        outcome =
            made.and_then(|()| site.session.call(command.clone())).inspect(|_| site.session.release(id));
        if !matches!(outcome, Err(CL_MEM_OBJECT_ALLOCATION_FAILURE | LOST)) {
            break;
        }
    }
    outcome
}

pub fn create_pipe(
    context: Arc<Context>,
    flags: u64,
    packet_size: u32,
    max_packets: u32,
    properties: Vec<u64>,
) -> ClResult<Arc<Memory>> {
    ensure(context.largest(CL_DEVICE_MAX_PIPE_ARGS) > 0, CL_INVALID_OPERATION)?;
    ensure(properties.len() <= 1, CL_INVALID_VALUE)?;
    let id = Id::mint();
    let command =
        Body::CreatePipe(CreatePipe { id: Some(id), context: context.id(), flags, packet_size, max_packets });
    let reply = context
        .sole_session()
        .map_or_else(|| try_out(&context, id, &command, None), |it| it.call(command.clone()));
    let Some(reply::Value::Answers(answers)) = reply? else { return Err(LOST) };
    let kind = MemoryKind::Pipe(Pipe { packet_size, max_packets });
    let mut pipe =
        Memory::new(&context, id, kind, answers.number(CL_MEM_FLAGS), answers.number(CL_MEM_SIZE) as usize);
    pipe.properties = properties;
    if context.is_merged() {
        pipe.make_later(command);
    }
    Ok(Arc::new(pipe))
}

pub fn pipe_info(memory: &Memory, name: u32) -> Info {
    let MemoryKind::Pipe(pipe) = &memory.kind else { return Err(CL_INVALID_MEM_OBJECT) };
    match name {
        CL_PIPE_PACKET_SIZE => info::value(pipe.packet_size),
        CL_PIPE_MAX_PACKETS => info::value(pipe.max_packets),
        CL_PIPE_PROPERTIES => info::list(memory.properties.iter().copied()),
        _ => Err(CL_INVALID_VALUE),
    }
}
