//! Command queues.

use std::rc::Rc;

use telecl_proto::queries;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{Answers, CreateQueue, SetDefaultDeviceQueue};

use super::context::muted;
use super::session_objects::SessionObjects;
use crate::driver::{Queue, pin_pool};
use crate::worker::engine::Outcome;
use crate::worker::objects::{HostQueue, NativeSchedule};

pub fn create_queue(
    objects: &mut SessionObjects,
    schedule: &mut NativeSchedule,
    command: CreateQueue,
) -> Outcome {
    let id = objects.registry.vacant(command.id)?;
    let (context, device) = (objects.registry.get(command.context)?, objects.registry.get(command.device)?);
    let queue = Queue::new(context, device, command.flags, &command.properties)?;
    // The context has no kernel running before it has a queue.
    schedule.bulk().pools().into_iter().for_each(|pool| pin_pool(&queue, pool));
    let info = muted(|| Answers::collect(queries::QUEUE, |name| queue.info(name)));
    let queue = objects.add_queue(schedule, id, queue, command.flags);
    schedule.adopt(&queue);
    objects.registry.insert(command.id, queue)?;
    Ok(Some(Value::Answers(info)))
}

pub fn set_default_device_queue(objects: &mut SessionObjects, command: SetDefaultDeviceQueue) -> Outcome {
    objects.registry.get::<Rc<HostQueue>>(command.queue)?.driver.queue.make_default().map(|()| None)
}
