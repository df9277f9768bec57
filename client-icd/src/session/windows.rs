//! Windows: pages that a worker on this machine has too, so that the device copies to and from them directly.

use std::collections::BTreeMap;
use std::ops::Range;

use telecl_proto::limits::{SLAB_ALIGNMENT, WINDOW_COUNT};
use telecl_proto::shared::WINDOWS;
use telecl_proto::v1::{Id, Place, place};

use crate::host::HostRegion;

/// Below this size, a window saves less than it costs to set up.
const SMALLEST: usize = 256 << 10;

#[derive(Default)]
pub struct Windows {
    /// Each open window's end and id, by its address.
    open: BTreeMap<usize, (usize, Id)>,
    made: usize,
    used_bytes: usize,
    /// While this is above 0, no new command uses a window, since no other worker has their memory.
    closures: usize,
    /// Whether the worker waits to hear that they are closed and all back.
    pub is_closing_awaited: bool,
    /// How many commands that name a window are on their way to the machine.
    lent: usize,
}

impl Windows {
    /// The part of the shared file for a new window of at least `len` bytes, if it is worth one and there is room.
    /// Call `give_back` once it has been created.
    pub fn reserve(&mut self, len: usize) -> Option<Range<usize>> {
        let (offset, size) = (WINDOWS.start + self.used_bytes, len.next_multiple_of(SLAB_ALIGNMENT));
        if self.closures > 0 || len < SMALLEST || self.made == WINDOW_COUNT || size > WINDOWS.end - offset {
            return None;
        }
        (self.made, self.used_bytes) = (self.made + 1, self.used_bytes + size);
        self.lent += 1;
        Some(offset..offset + size)
    }

    pub fn insert(&mut self, addresses: Range<usize>, id: Id) {
        self.open.insert(addresses.start, (addresses.end, id));
    }

    pub fn remove(&mut self, address: usize) {
        self.open.remove(&address);
    }

    /// The server's name for a region of host memory, if that is in a window. Call `give_back` once the command that
    /// uses it has been posted.
    pub fn lend(&mut self, region: &HostRegion) -> Option<Place> {
        let (range, layout) = (region.addresses(), region.layout());
        let (start, &(_, id)) = self
            .open
            .range(..=range.start)
            .next_back()
            .filter(|(_, (end, _))| range.end <= *end && self.closures == 0)?;
        self.lent += 1;
        Some(Place {
            memory: Some(place::Memory::Window(id)),
            origin: Some([range.start - start, 0, 0].into()),
            row_pitch: layout.row_pitch() as u64,
            slice_pitch: layout.slice_pitch() as u64,
            mip_level: 0,
        })
    }

    pub fn close(&mut self) {
        self.closures += 1;
    }

    /// Undoes one `close`.
    pub fn reopen(&mut self) {
        self.closures = self.closures.saturating_sub(1);
    }

    pub fn give_back(&mut self) {
        self.lent = self.lent.saturating_sub(1);
    }

    /// Whether the machine has every command that names a window.
    pub fn are_all_back(&self) -> bool {
        self.lent == 0
    }
}
