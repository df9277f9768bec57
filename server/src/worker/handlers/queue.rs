//! Command queues, and turning an `Enqueue` into work for the schedule.

use std::rc::Rc;

use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{
    Answers, Command, CreateQueue, Enqueue, Failure, SetDefaultDeviceQueue, enqueue, notice,
};
use telecl_proto::{ClResult, queries};

use super::context::unheard;
use super::{Handlers, Outcome};
use crate::driver::Queue;
use crate::worker::schedule::{HostQueue, Ticket, Work};

impl Handlers {
    pub(super) fn create_queue(&mut self, command: CreateQueue) -> Outcome {
        let id = self.registry.vacant(command.id)?;
        let (context, device) = (self.registry.get(command.context)?, self.registry.get(command.device)?);
        let queue = Queue::new(context, device, command.flags, &command.properties)?;
        let info = unheard(|| Answers::collect(queries::QUEUE, |name| queue.info(name)));
        self.registry.insert(command.id, Rc::new(HostQueue::new(id, queue, command.flags)))?;
        Ok(Some(Value::Answers(info)))
    }

    pub(super) fn set_default_device_queue(&mut self, command: SetDefaultDeviceQueue) -> Outcome {
        self.registry.get::<Rc<HostQueue>>(command.queue)?.driver.make_default().map(|()| None)
    }

    /// Looks through a batch for events that need none of the driver's.
    pub fn preview(&mut self, commands: &[Command]) {
        let bodies = || commands.iter().filter_map(|command| command.body.as_ref());
        self.disowned.clear();
        self.disowned
            .extend(bodies().filter_map(|body| if let Body::Disown(it) = body { it.event } else { None }));
        if self.disowned.is_empty() {
            return;
        }
        let mut queues = FxHashMap::default();
        for body in bodies() {
            let Body::Enqueue(command) = body else { continue };
            for wait in command.wait_for.iter().filter(|&wait| queues.get(wait) != Some(&command.queue)) {
                self.disowned.remove(wait);
            }
            queues.extend(command.event.map(|event| (event, command.queue)));
        }
    }

    /// A client that does not wait for the answer learns of an error from its event and its queue.
    pub(super) fn enqueue(&mut self, command: Enqueue, awaited: bool) -> Outcome {
        let Enqueue { queue, event, quiet, wait_for, work, writes } = command;
        let expects_chunks = matches!(&work, Some(enqueue::Work::Write(write)) if write.data.is_none());
        let is_unseen = event.is_none_or(|event| quiet || self.disowned.contains(&event));
        let result = self.registry.get::<Rc<HostQueue>>(queue).and_then(|queue| {
            let work = self.resolve(work.ok_or(CL_INVALID_OPERATION)?)?;
            work.count_bytes(&queue.driver.device.meter);
            self.schedule.enqueue(queue, work, Ticket { event, quiet, wait_for, writes, is_unseen }, awaited)
        });
        let Err(code) = result else { return Ok(None) };
        if let Some(transfer) = event.filter(|_| expects_chunks) {
            self.bulk.abandon(transfer);
        }
        if awaited {
            return Err(code);
        }
        self.account.count_error();
        self.notices.push(notice::Body::Failure(Failure { queue, code }));
        if let Some(event) = event {
            self.schedule.fail(event, code);
        }
        Ok(None)
    }

    fn resolve(&self, work: enqueue::Work) -> ClResult<Work> {
        match work {
            enqueue::Work::Marker(marker) => Ok(Work::Marker(marker)),
            enqueue::Work::Finish(_) => Ok(Work::Finish),
            enqueue::Work::Launch(launch) => self.launch(launch),
            enqueue::Work::Read(read) => self.read(read),
            enqueue::Work::Write(write) => self.write(write),
            enqueue::Work::Copy(copy) => self.copy(copy),
            enqueue::Work::Fill(fill) => self.fill(fill),
            enqueue::Work::Migrate(migrate) => {
                Ok(Work::Migrate(self.registry.get_all(&migrate.memory)?, migrate.flags))
            }
        }
    }
}
