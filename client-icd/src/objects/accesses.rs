//! What a command of a merged context reads and writes, as ranges of storages.

use std::sync::Arc;

use opencl_sys::{CL_MEM_READ_ONLY, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED};
use telecl_proto::extent::{Extent, Layout};
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Place, Triple, place};

use super::handle::Object;
use super::memory::{Memory, MemoryKind};
use super::submission::{Operation, Purpose, Submission};
use crate::merge::{Access, Storage, Use};

/// `svm` is the context's.
pub(super) fn of(command: &Submission, svm: &Storage) -> Vec<Access> {
    let finder = Finder { memory: &command.memory, svm };
    let in_svm = |range, kind| Access { storage: svm.clone(), range, kind };
    let found = match &command.operation {
        Operation::Read(from, to, _) => vec![finder.at(*from, to.extent(), Use::Read)],
        // A write with tracking leaves out what has not changed.
        Operation::Write(to, from, tracking) => {
            vec![finder.at(*to, from.extent(), if tracking.is_some() { Use::Modify } else { Use::Overwrite })]
        }
        Operation::Device(Work::Copy(copy)) => {
            let extent = finder.extent(copy.region, [copy.from, copy.to]);
            let side = |place: Option<Place>, kind| finder.at(place?, extent?, kind);
            vec![side(copy.from, Use::Read), side(copy.to, Use::Overwrite)]
        }
        Operation::Device(Work::Fill(fill)) => {
            let whole = fill.to.zip(finder.extent(fill.region, [fill.to, None]));
            vec![whole.and_then(|(to, extent)| finder.at(to, extent, Use::Overwrite))]
        }
        Operation::Device(Work::Migrate(migrate)) => {
            let discards = migrate.flags & CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED != 0;
            // The gaps between the rows of an image over a buffer keep their bytes.
            let kind = |it: &Memory| {
                if discards && (it.is_buffer() || it.parent.is_none()) { Use::Overwrite } else { Use::Read }
            };
            command.memory.iter().map(|memory| finder.whole(memory, kind(memory))).collect()
        }
        Operation::Device(Work::Launch(_) | Work::PackedLaunch(_)) => {
            let kind = |is_written| if is_written { Use::Modify } else { Use::Read };
            // Those over SVM are in the reach too.
            let own = command.memory.iter().filter(|memory| memory.allocation.is_none());
            let objects = own.map(|memory| finder.whole(memory, kind(memory.flags & CL_MEM_READ_ONLY == 0)));
            objects
                .chain(
                    command.reach.ranges().map(|(range, is_written)| Some(in_svm(range, kind(is_written)))),
                )
                .collect()
        }
        Operation::Device(_) if command.purpose == Purpose::Prefetch => {
            command.reach.ranges().map(|(range, _)| Some(in_svm(range, Use::Read))).collect()
        }
        Operation::Device(Work::Replay(_)) => {
            return command.steps.as_ref().map(|steps| steps.accesses.clone()).unwrap_or_default();
        }
        Operation::Device(Work::Marker(_) | Work::Finish(_) | Work::Read(_) | Work::Write(_)) => Vec::new(),
    };
    let pad = |access: Access| match access.kind {
        Use::Overwrite if access.storage.is_svm() => {
            Access { range: command.reach.pad(access.range), ..access }
        }
        _ => access,
    };
    // Twinned memory travels in patches, through the client.
    let is_twinned =
        |access: &Access| access.storage.is_svm() && command.reach.is_twinned_at(access.range.start);
    found
        .into_iter()
        .flatten()
        .filter(|access| !access.range.is_empty() && !is_twinned(access))
        .map(pad)
        .collect()
}

struct Finder<'a> {
    /// The command's objects. It may also name one that they are parts of.
    memory: &'a [Arc<Memory>],
    svm: &'a Storage,
}

impl Finder<'_> {
    fn object(&self, place: Place) -> Option<&Memory> {
        let (place::Memory::Buffer(id) | place::Memory::Image(id)) = place.memory? else { return None };
        self.memory.iter().flat_map(|memory| memory.lineage()).find(|memory| memory.handle().id == id)
    }

    /// The region counts pixels if either place is in an image.
    fn extent(&self, region: Option<Triple>, places: [Option<Place>; 2]) -> Option<Extent> {
        let image = places.into_iter().find_map(|place| self.object(place?)?.image().ok());
        Extent::new(region?.into(), image.map_or(1, |image| image.layout.extent().element())).ok()
    }

    /// All of an object. A pipe's contents stay where they are.
    fn whole(&self, object: &Memory, kind: Use) -> Option<Access> {
        let root = object.storage();
        let offset: usize =
            object.lineage().filter_map(|it| it.parent.as_ref()).map(|(_, offset)| offset).sum();
        let (storage, start) = match root.allocation.as_ref().and(root.host.as_ref()) {
            Some(host) => (self.svm, host.address()),
            None => (&root.spread.as_ref()?.copies, 0),
        };
        let range = match &root.kind {
            MemoryKind::Buffer => start + offset..start + root.size.min(offset + object.span()),
            MemoryKind::Image(image) => 0..image.layout.extent().bytes(),
            MemoryKind::Pipe(_) => return None,
        };
        Some(Access { storage: storage.clone(), range, kind })
    }

    /// `kind` is what the command does to each byte of the region.
    fn at(&self, place: Place, extent: Extent, kind: Use) -> Option<Access> {
        let in_part = if kind == Use::Read { kind } else { Use::Modify };
        let (storage, start, may_come_in_rows) = match place.memory? {
            place::Memory::Svm(address) => (self.svm.clone(), address as usize, false),
            _ => {
                let object = self.object(place)?;
                if let Ok(image) = object.image() {
                    let is_all = extent == image.layout.extent() && !object.storage().is_buffer();
                    return self.whole(object, if is_all { kind } else { in_part });
                }
                let Access { storage, range, .. } = self.whole(object, kind)?;
                // Rows that have come alone are not remembered, and a driver reads SVM only in plain ranges.
                let may_come_in_rows = object.flags & CL_MEM_READ_ONLY == 0 && object.allocation.is_none();
                (storage, range.start + place.origin.map_or(0, |it| it.x as usize), may_come_in_rows)
            }
        };
        let layout = Layout::new(extent, place.row_pitch as usize, place.slice_pitch as usize).ok()?;
        let kind = match kind {
            _ if layout.is_contiguous() => kind,
            Use::Read if may_come_in_rows => Use::ReadRows(layout),
            _ => in_part,
        };
        Some(Access { storage, range: start..start + layout.span(), kind })
    }
}
