//! Keeping a command buffer's commands.

use std::rc::Rc;

use opencl_sys::CL_INVALID_VALUE;
use prost::Message;
use telecl_proto::ensure;
use telecl_proto::limits::{RECORDED_BYTES, RECORDED_COMMANDS};
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{CreateRecording, Enqueue};

use super::session_objects::SessionObjects;
use crate::worker::engine::Outcome;
use crate::worker::refusals::within_limit;

pub fn create_recording(objects: &mut SessionObjects, command: CreateRecording) -> Outcome {
    ensure(!command.steps.is_empty(), CL_INVALID_VALUE)?;
    within_limit(command.steps.len(), RECORDED_COMMANDS, "commands in a command buffer")?;
    let can_be_recorded = |work: &Work| {
        matches!(
            work,
            Work::Launch(_) | Work::PackedLaunch(_) | Work::Copy(_) | Work::Fill(_) | Work::Marker(_)
        )
    };
    let step = |Enqueue { work, writes, .. }| {
        Some(Enqueue { work: Some(work.filter(can_be_recorded)?), writes, ..Enqueue::default() })
    };
    let steps: Rc<[Enqueue]> =
        command.steps.into_iter().map(step).collect::<Option<_>>().ok_or(CL_INVALID_VALUE)?;
    within_limit(steps.iter().map(Enqueue::encoded_len).sum(), RECORDED_BYTES, "bytes in a command buffer")?;
    objects.registry.insert(command.id, steps).map(|()| None)
}
