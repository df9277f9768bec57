//! Buffers and pipes, and the commands that move bytes.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::extent::{Extent, Layout};
use telecl_proto::limits::{INLINE_BYTES, WINDOW_COUNT};
use telecl_proto::mirror::runs;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{
    Answers, Copy, CreateBuffer, CreatePipe, CreateSubBuffer, CreateWindow, Fill, Place, Read, Triple, Write,
    place,
};
use telecl_proto::{ClResult, ensure};

use super::clearing::zero_bytes;
use super::{Handlers, Outcome};
use crate::driver::{Contents, Context, Location, Memory, Window};
use crate::worker::schedule::{Download, Upload, Work};

impl Handlers {
    pub(super) fn create_buffer(&mut self, command: CreateBuffer, is_awaited: bool) -> Outcome {
        let (size, is_over_slab) = (command.size as usize, command.svm_address != 0);
        let cost = if is_over_slab { 0 } else { command.size };
        self.account.note_posted(if is_awaited { 0 } else { cost });
        let context: Arc<Context> = self.registry.get(command.context)?;
        let contents = match command.svm_address {
            0 => Contents::Copied(&command.contents),
            address => Contents::Shared(self.registry.slab_at(address)?, address as usize),
        };
        let charge = self.account.charge(&context, cost)?;
        context.device().meter.count_in(command.contents.len());
        let buffer =
            Memory::buffer(&context, command.flags, size, contents, command.with_address)?.charged(charge);
        if !is_over_slab && command.contents.is_empty() {
            self.clear(&context, || Location::bytes(buffer.clone(), 0..size).map(zero_bytes))?;
        }
        let addresses =
            command.with_address.then(|| Value::Answer(buffer.info(CL_MEM_DEVICE_ADDRESS_EXT).into()));
        self.registry.insert(command.id, buffer).map(|()| addresses)
    }

    pub(super) fn create_sub_buffer(&mut self, command: CreateSubBuffer) -> Outcome {
        let parent: Arc<Memory> = self.registry.get(command.parent)?;
        let buffer = parent.sub_buffer(command.flags, command.origin as usize, command.size as usize)?;
        self.registry.insert(command.id, Arc::new(buffer)).map(|()| None)
    }

    pub(super) fn create_pipe(&mut self, command: CreatePipe) -> Outcome {
        let context: Arc<Context> = self.registry.get(command.context)?;
        let charge =
            self.account.charge(&context, u64::from(command.packet_size) * u64::from(command.max_packets))?;
        let pipe =
            Memory::pipe(&context, command.flags, command.packet_size, command.max_packets)?.charged(charge);
        let info = Answers::collect([CL_MEM_SIZE, CL_MEM_FLAGS], |name| pipe.info(name));
        self.registry.insert(command.id, pipe).map(|()| Some(Value::Answers(info)))
    }

    pub(super) fn create_window(&mut self, command: CreateWindow) -> Outcome {
        let arena = self
            .bulk
            .arena
            .clone()
            .filter(|_| self.windows_made < WINDOW_COUNT)
            .ok_or(CL_INVALID_OPERATION)?;
        self.windows_made += 1;
        let range = command.offset as usize..command.offset.saturating_add(command.size) as usize;
        let window = Window::new(arena, &self.registry.get(command.context)?, range)?;
        self.registry.insert(command.id, Arc::new(window)).map(|()| None)
    }

    pub(super) fn read(&self, read: Read) -> ClResult<Work> {
        let from = self.locate(read.from, read.region, 1)?;
        let mirror = self.mirror(read.mirror, &from)?;
        Ok(if from.extent().bytes() <= INLINE_BYTES {
            Work::Read(from, mirror)
        } else {
            Work::Download(Download::new(from, mirror), read.deferred)
        })
    }

    pub(super) fn write(&self, write: Write) -> ClResult<Work> {
        let to = self.locate(write.to, write.region, 1)?;
        let (mirror, size) = (self.mirror(write.mirror, &to)?, to.extent().bytes());
        if write.sparse { to.check_linear() } else { ensure(mirror.is_none(), CL_INVALID_VALUE) }?;
        let Some(data) = write.data else {
            return Ok(Work::Upload(Upload::new(to, write.sparse, mirror), write.deferred));
        };
        ensure((write.sparse || data.len() == size) && data.len() <= INLINE_BYTES, CL_INVALID_VALUE)?;
        let runs = write.sparse.then(|| runs::decode(&write.runs, 0, size, data.len())).transpose()?;
        Ok(Work::Write { to, data, runs, mirror })
    }

    pub(super) fn copy(&self, copy: Copy) -> ClResult<Work> {
        // Between an image and a buffer, the region counts the image's pixels on both sides.
        let mut element = 1;
        for place in [&copy.from, &copy.to].into_iter().flatten() {
            if let Some(place::Memory::Image(id)) = place.memory {
                element = self.registry.get::<Arc<Memory>>(Some(id))?.element;
            }
        }
        Ok(Work::Copy {
            from: self.locate(copy.from, copy.region, element)?,
            to: self.locate(copy.to, copy.region, element)?,
        })
    }

    pub(super) fn fill(&self, fill: Fill) -> ClResult<Work> {
        ensure(!fill.pattern.is_empty(), CL_INVALID_VALUE)?;
        Ok(Work::Fill(self.locate(fill.to, fill.region, 1)?, fill.pattern))
    }

    fn locate(&self, place: Option<Place>, region: Option<Triple>, element: usize) -> ClResult<Location> {
        let (place, region) = (place.ok_or(CL_INVALID_VALUE)?, region.ok_or(CL_INVALID_VALUE)?.into());
        let origin: [usize; 3] = place.origin.unwrap_or_default().into();
        let layout =
            Layout::new(Extent::new(region, element)?, place.row_pitch as usize, place.slice_pitch as usize)?;
        match place.memory.ok_or(CL_INVALID_MEM_OBJECT)? {
            place::Memory::Buffer(id) => Location::buffer(self.registry.get(Some(id))?, origin[0], layout),
            place::Memory::Image(id) => Location::image(self.registry.get(Some(id))?, origin, region),
            place::Memory::Window(id) => Location::window(self.registry.get(Some(id))?, origin[0], layout),
            place::Memory::Svm(address) => {
                Location::svm(self.registry.slab_at(address)?, address as usize, layout)
            }
        }
    }
}
