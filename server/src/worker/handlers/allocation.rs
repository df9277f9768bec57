//! Commands that take a device's memory, and when the objects that the program has released give theirs back.
//! `driver/release.rs` says why that is put off.

use std::time::Duration;

use opencl_sys::CL_INVALID_OPERATION;
use telecl_proto::v1::command::Body;

use super::session_objects::SessionObjects;
use super::{context, image, memory, svm};
use crate::driver::release::{self, Backlog};
use crate::worker::engine::Outcome;
use crate::worker::objects::NativeSchedule;

/// Released memory may wait for an idle device up to this size, or this share of a quota. More than that waits only
/// until the next allocation, and for no longer than `PATIENCE`, since other sessions may need it.
const MOST_BYTES: u64 = 256 << 20;
const SHARE_OF_QUOTA: u64 = 16;
const PATIENCE: Duration = Duration::from_secs(1);

const MOST_RELEASES: usize = 1 << 16;

fn is_large(objects: &SessionObjects, backlog: Backlog) -> bool {
    backlog.bytes > objects.account.quota.map_or(MOST_BYTES, |quota| MOST_BYTES.min(quota / SHARE_OF_QUOTA))
}

/// Runs the releases that have been put off, if they are due. Returns whether it did.
pub fn release_if_due(objects: &mut SessionObjects, schedule: &NativeSchedule) -> bool {
    let is_overdue = |backlog: Backlog| {
        backlog.count > MOST_RELEASES || (is_large(objects, backlog) && backlog.age() > PATIENCE)
    };
    let is_due = release::backlog().is_some_and(|backlog| schedule.is_idle() || is_overdue(backlog));
    if is_due {
        objects.release_all();
    }
    is_due
}

/// An earlier context may have been released in this very batch, and each takes much of a GPU's memory.
pub fn free_earlier_contexts(objects: &mut SessionObjects, schedule: &NativeSchedule) {
    objects.free_released_contexts();
    release_if_due(objects, schedule);
}

/// Runs a command that takes memory. If that fails, it is tried again with the memory of released objects.
pub fn allocate(
    objects: &mut SessionObjects,
    schedule: &mut NativeSchedule,
    call: u64,
    body: Body,
) -> Outcome {
    match &body {
        Body::CreateBuffer(command) if call == 0 => objects.account.note_posted(memory::cost(command)),
        Body::CreateContext(_) => free_earlier_contexts(objects, schedule),
        _ => {}
    }
    if let Some(backlog) = release::backlog() {
        if !is_large(objects, backlog) {
            objects.account.explains_refusals = false;
            let outcome = create(objects, schedule, body.clone());
            objects.account.explains_refusals = true;
            if !matches!(outcome, Err(code) if release::could_help(code)) {
                return outcome;
            }
        }
        objects.release_all();
    }
    create(objects, schedule, body)
}

fn create(objects: &mut SessionObjects, schedule: &mut NativeSchedule, body: Body) -> Outcome {
    match body {
        Body::CreateContext(command) => context::create_context(objects, command),
        Body::CreateBuffer(command) => memory::create_buffer(objects, schedule, command),
        Body::CreatePipe(command) => memory::create_pipe(objects, command),
        Body::CreateImage(command) => image::create_image(objects, schedule, command),
        Body::CreateSlab(command) => svm::create_slab(objects, schedule, command),
        _ => Err(CL_INVALID_OPERATION),
    }
}
