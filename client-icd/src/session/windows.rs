//! Windows: pages that a worker on this machine has too, so that the device copies to and from them directly.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use telecl_proto::limits::{SLAB_ALIGNMENT, WINDOW_COUNT};
use telecl_proto::shared::{Arena, WINDOWS};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{CreateWindow, Id, Place, place};

use super::Session;
use crate::host::{HostRegion, Pages};

/// Below this, a window saves less than it costs to set up.
const SMALLEST: usize = 256 << 10;

pub(super) struct Windows {
    arena: Option<Arc<Arena>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each one's end and id, by its address.
    open: BTreeMap<usize, (usize, Id)>,
    made: usize,
    used_bytes: usize,
}

impl Windows {
    pub fn new(arena: Option<Arc<Arena>>) -> Self {
        Self { arena, state: Mutex::default() }
    }

    pub fn arena(&self) -> Option<&Arena> {
        self.arena.as_deref()
    }
}

impl Session {
    /// Whether the worker is on this machine, and shares memory with it.
    pub fn is_local(&self) -> bool {
        self.windows.arena.is_some()
    }

    /// `None` where private pages will have to do.
    pub fn open_window(self: &Arc<Self>, context: Id, len: usize) -> Option<Arc<Pages>> {
        let arena = self.windows.arena().filter(|_| len >= SMALLEST)?;
        let (id, size, mut state) =
            (Id::mint(), len.next_multiple_of(SLAB_ALIGNMENT), self.windows.state.lock());
        let offset = WINDOWS.start + state.used_bytes;
        if state.made == WINDOW_COUNT || size > WINDOWS.end - offset {
            return None;
        }
        (state.made, state.used_bytes) = (state.made + 1, state.used_bytes + size);
        drop(state);
        let session = self.clone();
        let close = move |address| {
            session.windows.state.lock().open.remove(&address);
            session.release(id);
        };
        let pages = Pages::shared(arena, offset, size, Box::new(close))?;
        let address = pages.start().address();
        self.windows.state.lock().open.insert(address, (address + size, id));
        let command =
            CreateWindow { id: Some(id), context: Some(context), offset: offset as u64, size: size as u64 };
        self.tell(Body::CreateWindow(command));
        Some(pages)
    }

    /// The server's name for a box of host memory, if that is in a window.
    pub fn in_window(&self, region: &HostRegion) -> Option<Place> {
        let (range, layout) = (self.windows.arena.as_ref().map(|_| region.addresses())?, region.layout());
        let state = self.windows.state.lock();
        let (start, &(_, id)) =
            state.open.range(..=range.start).next_back().filter(|(_, (end, _))| range.end <= *end)?;
        Some(Place {
            memory: Some(place::Memory::Window(id)),
            origin: Some([range.start - start, 0, 0].into()),
            row_pitch: layout.row_pitch() as u64,
            slice_pitch: layout.slice_pitch() as u64,
        })
    }
}
