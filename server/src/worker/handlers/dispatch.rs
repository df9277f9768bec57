//! Gives the engine the session's objects, and passes each command to its handler.

use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{bail, ensure};
use bytes::Bytes;
use telecl_proto::ClResult;
use telecl_proto::extent::Layout;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Command, Compressed, Enqueue, Id, Launch, Migrate, Patch, Place};

use super::session_objects::SessionObjects;
use super::{
    allocation, context, device, exchange, image, kernel, memory, prediction, program, queue, recall,
    recording, svm,
};
use crate::driver::{Location, Memory};
use crate::worker::engine::{Handled, Objects};
use crate::worker::journal::Draft;
use crate::worker::objects::{HostQueue, NativeQueue, NativeSchedule, Object};
use crate::worker::schedule::{Mirror, Work, Written};

impl Objects for SessionObjects {
    type Queue = NativeQueue;

    fn handle(&mut self, call: u64, body: Body, schedule: &mut NativeSchedule) -> anyhow::Result<Handled> {
        let draft = self.journal.as_ref().and_then(|_| Draft::of(&body));
        let handled = handle(self, schedule, call, body)?;
        match (self.journal.as_mut().zip(draft), &handled) {
            (Some((journal, draft)), Handled::Now(Ok(_))) => journal.record(draft, &self.registry),
            (Some((_, draft)), Handled::Later) => _ = self.drafts.insert(call, draft),
            _ => {}
        }
        Ok(handled)
    }

    fn assemble(&mut self, command: &Compressed) -> anyhow::Result<Body> {
        recall::assemble(self, command)
    }

    fn queue(&self, id: Option<Id>) -> ClResult<Rc<HostQueue>> {
        self.registry.get(id)
    }

    fn locate(&self, place: Place, layout: Layout) -> ClResult<Location> {
        memory::locate(&self.registry, place, layout)
    }

    fn pixel_bytes(&self, image: Id) -> ClResult<usize> {
        Ok(self.registry.get::<Arc<Memory>>(Some(image))?.element)
    }

    fn mirror(&self, address: u64, len: usize) -> ClResult<Mirror> {
        svm::mirror(self, address, len)
    }

    fn launch(&self, launch: Launch) -> ClResult<Work<NativeQueue>> {
        kernel::launch(self, launch)
    }

    fn launch_directly(&self, queue: &NativeQueue, packed: &Bytes) -> bool {
        kernel::launch_directly(&self.registry, &queue.queue, packed).is_ok()
    }

    fn migrate(&self, migrate: Migrate) -> ClResult<Work<NativeQueue>> {
        memory::migrate(&self.registry, migrate)
    }

    fn recording(&self, id: Id) -> ClResult<Rc<[Enqueue]>> {
        self.registry.get(Some(id))
    }

    fn keep_failure(&mut self, id: Option<Id>, code: i32) -> ClResult {
        self.registry.insert(id, Object::Failed(code))
    }

    fn release(&mut self, id: Id) {
        self.journal.iter_mut().for_each(|journal| journal.release(id, &self.registry));
        self.exchange.close(id);
        self.emulation.release(id);
        self.registry.remove(id);
    }

    fn note_writes(&self, command: &Command) {
        self.journal.iter().for_each(|journal| journal.note_writes(command, &self.registry));
    }

    fn keep(&mut self, command: &Enqueue) -> Option<Rc<dyn Any>> {
        Some(Rc::new(self.journal.as_mut()?.keep(command, &self.registry)))
    }

    fn count_error(&self) {
        self.account.count_error();
    }

    fn new_allowance(&mut self) -> Option<u64> {
        self.account.review()
    }

    fn start_search(&mut self, written: Written) {
        self.search.start(&self.registry, &self.emulation, written);
    }

    fn continue_search(&mut self, found: impl FnMut(Patch)) -> bool {
        if self.search.is_finished() { self.emulation.search(found) } else { self.search.go_on(found) }
    }

    fn is_searching(&self) -> bool {
        !self.search.is_finished() || self.emulation.is_searching()
    }

    fn is_search_waiting(&self) -> bool {
        self.search.is_finished() && self.emulation.awaits_device()
    }

    fn is_backed_up(&self) -> bool {
        self.emulation.is_backed_up()
    }
}

fn handle(
    objects: &mut SessionObjects,
    schedule: &mut NativeSchedule,
    call: u64,
    body: Body,
) -> anyhow::Result<Handled> {
    Ok(Handled::Now(match body {
        Body::PartitionDevice(command) => device::partition_device(objects, command),
        Body::ReadTimers(command) => device::read_timers(objects, command),
        Body::CreateContext(command) if call != 0 && schedule.has_gpu() => {
            allocation::free_earlier_contexts(objects, schedule);
            return start(call, || context::start_context(objects, call, command));
        }
        Body::CreateContext(_)
        | Body::CreateBuffer(_)
        | Body::CreatePipe(_)
        | Body::CreateImage(_)
        | Body::CreateSlab(_) => allocation::allocate(objects, schedule, call, body),
        Body::CreateQueue(command) => queue::create_queue(objects, schedule, command),
        Body::SetDefaultDeviceQueue(command) => queue::set_default_device_queue(objects, command),
        Body::CreateSubBuffer(command) => memory::create_sub_buffer(objects, command),
        Body::CreateWindow(command) => memory::create_window(objects, schedule, command),
        Body::ListImageFormats(command) => image::list_image_formats(objects, command),
        Body::CreateSampler(command) => image::create_sampler(objects, command),
        Body::CreateAccelerator(command) => kernel::create_accelerator(objects, command),
        Body::CreateRecording(command) => recording::create_recording(objects, command),
        Body::Patch(command) => svm::patch(objects, command),
        Body::Forget(command) => svm::forget(objects, command),
        Body::QueryKernel(command) => kernel::query_kernel(objects, command),
        Body::SetSpecializationConstant(command) => program::specialize(objects, command),
        Body::Predicted(command) => prediction::run(objects, schedule, command),
        Body::CreateProgram(command) if call == 0 => program::create_program_now(objects, command),
        Body::CreateProgram(command) => {
            return start(call, || program::create_program(objects, call, command));
        }
        Body::BuildProgram(command) => {
            return start(call, || program::build_program(objects, call, command));
        }
        Body::GetBinaries(command) => return start(call, || program::get_binaries(objects, call, command)),
        Body::Recall(command) => return start(call, || recall::recall(objects, call, command)),
        Body::ExpectCheckpoints(_) => {
            objects.zeroes_all = true;
            schedule.start_pacing();
            schedule.start_turns();
            Ok(None)
        }
        Body::AdoptLink(command) => exchange::adopt_link(objects, schedule, command),
        Body::Offer(command) => exchange::offer(objects, schedule, command),
        Body::Receive(command) => exchange::receive(objects, schedule, command),
        Body::OrderKernels(command) => program::order_kernels(objects, command),
        Body::TakeSnapshot(_)
        | Body::ReadSnapshot(_)
        | Body::CancelSnapshot(_)
        | Body::Proceed(_)
        | Body::Restore(_)
        | Body::RestoreParked(_)
        | Body::ListCache(_)
        | Body::WindowsClosed(_)
        | Body::MoveOutcome(_) => {
            ensure!(objects.journal.is_some(), "the client has not said that it can move");
            objects.snapshot_commands.push((call, body));
            return Ok(Handled::Later);
        }
        Body::Enqueue(_)
        | Body::Release(_)
        | Body::Disown(_)
        | Body::Await(_)
        | Body::Fetch(_)
        | Body::CreateUserEvent(_)
        | Body::SetUserEvent(_)
        | Body::Compressed(_)
        | Body::Goodbye(_) => bail!("the engine handles this command itself"),
    }))
}

/// Starts a job that may run a compiler, wait for the disk, or keep the driver for long. The job's thread posts the reply.
fn start(call: u64, job: impl FnOnce() -> ClResult) -> anyhow::Result<Handled> {
    ensure!(call != 0, "the client started a job without asking for its reply");
    Ok(job().map_or_else(|code| Handled::Now(Err(code)), |()| Handled::Later))
}
