//! Searches twinned memory for the bytes that commands have changed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use telecl_proto::mirror::runs::{self, Runs};
use telecl_proto::v1::Patch;

use crate::driver::Slab;
use crate::worker::emulation::Emulation;
use crate::worker::objects::Registry;
use crate::worker::schedule::Written;

/// The ranges of slabs that are still to be searched. Those of emulated slabs are left to the device.
#[derive(Default)]
pub struct Search(VecDeque<(Arc<Slab>, Range<usize>)>);

impl Search {
    pub fn start(&mut self, registry: &Registry, emulation: &Emulation, written: Written) {
        if written.is_empty() {
            return;
        }
        let Written { mut spans, kinds } = written;
        spans.sort_unstable_by_key(|span| span.address);
        let mut spans = spans.into_iter().peekable();
        for slab in registry.slabs().filter(|slab| slab.kind.is_twinned()) {
            let mut ranges = Runs::new();
            if kinds & slab.kind.bit() != 0 {
                ranges.push(0..slab.size);
            }
            while let Some(span) = spans.next_if(|span| (span.address as usize) < slab.address + slab.size) {
                // The span's slab may have been released meanwhile.
                if let Ok(range) = slab.offsets(span.address as usize, span.size as usize) {
                    runs::push(&mut ranges, range);
                }
            }
            for range in ranges {
                match &slab.twin {
                    Some(twin) => self.0.push_back((slab.clone(), twin.look(range))),
                    None => emulation.want(&slab, range),
                }
            }
        }
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_empty()
    }

    /// Searches the first range for one patch. Returns whether that has finished the range.
    pub fn go_on(&mut self, mut found: impl FnMut(Patch)) -> bool {
        let Some((slab, rest)) = self.0.front_mut() else { return true };
        let send = |offset, lines: Vec<u8>| {
            slab.meter().count_out(lines.len());
            found(Patch { slab: Some(slab.id), offset: offset as u64, lines: lines.into() })
        };
        slab.twin.as_ref().and_then(|twin| twin.next_patch(rest, send));
        if rest.start < rest.end {
            return false;
        }
        self.0.pop_front();
        true
    }
}
