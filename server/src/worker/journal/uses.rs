//! The objects that an enqueued command names.

use telecl_proto::packed_launch;
use telecl_proto::v1::argument::Value;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::place::Memory;
use telecl_proto::v1::{BoundKernel, Enqueue, Id, Place};

use crate::worker::objects::Registry;

#[derive(Default)]
pub struct Uses {
    /// The objects that it does not write.
    pub others: Vec<Id>,
    pub written: Vec<Id>,
    /// A launch's memory objects, which it may write unless they are read-only for kernels.
    pub arguments: Vec<Id>,
    /// A launch's program.
    pub program: Option<Id>,
    pub has_window: bool,
}

impl Uses {
    pub fn of(command: &Enqueue, registry: &Registry) -> Self {
        let mut uses = Self { others: Vec::from_iter(command.queue), ..Self::default() };
        let (from, to) = match &command.work {
            Some(Work::Read(read)) => (read.from, None),
            Some(Work::Write(write)) => (None, write.to),
            Some(Work::Fill(fill)) => (None, fill.to),
            Some(Work::Copy(copy)) => (copy.from, copy.to),
            Some(Work::Launch(launch)) => return uses.with_kernel(launch.kernel.as_ref()),
            Some(Work::PackedLaunch(packed)) => {
                return uses
                    .with_kernel(packed_launch::unpack(packed).ok().and_then(|it| it.kernel).as_ref());
            }
            Some(Work::Migrate(migrate)) => return Self { written: migrate.memory.clone(), ..uses },
            // The journal is shown each step of a replay.
            Some(Work::Marker(_) | Work::Finish(_) | Work::Replay(_)) | None => (None, None),
        };
        let (from, to) = (uses.object_at(from, registry), uses.object_at(to, registry));
        uses.others.extend(from);
        uses.written.extend(to);
        uses
    }

    pub fn of_writing(to: Option<Place>, registry: &Registry) -> Self {
        let mut uses = Self::default();
        uses.written = Vec::from_iter(uses.object_at(to, registry));
        uses
    }

    fn object_at(&mut self, place: Option<Place>, registry: &Registry) -> Option<Id> {
        match place?.memory? {
            Memory::Buffer(id) | Memory::Image(id) => Some(id),
            Memory::Svm(address) => registry.slab_at(address).ok().map(|slab| slab.id),
            Memory::Window(_) => {
                self.has_window = true;
                None
            }
        }
    }

    /// A kernel's slabs are left out, since the client keeps those until the launch has finished.
    fn with_kernel(mut self, kernel: Option<&BoundKernel>) -> Self {
        let Some(kernel) = kernel else { return self };
        for value in kernel.arguments.iter().filter_map(|argument| argument.value.as_ref()) {
            match value {
                Value::Memory(id) => self.arguments.push(*id),
                Value::Sampler(id) | Value::Queue(id) | Value::Accelerator(id) => self.others.push(*id),
                _ => {}
            }
        }
        self.arguments.extend(&kernel.addressed);
        Self { program: kernel.program, ..self }
    }
}
