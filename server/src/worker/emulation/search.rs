//! One search for the device's changes: launches that gather the changed pages, and the reads that bring those.

use std::ops::Range;
use std::rc::Rc;

use opencl_sys::CL_OUT_OF_RESOURCES;
use telecl_proto::answers::number;
use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::mirror::PAGE;
use telecl_proto::mirror::patch::{LINE, PatchWriter};
use telecl_proto::v1::Patch;
use telecl_proto::{ClResult, check};

use super::kernels::{CAPACITY, Kernels, RECORD_BYTES};
use super::replica::Replica;
use crate::driver::Transfer;
use crate::worker::digest::BLOCK_BYTES;

/// So many records are read along with their count, which saves most searches a second read.
const FIRST_RECORDS: usize = 4;

/// The most pages of one launch, whose work-items must be fewer than 2^31.
const LAUNCH_PAGES: usize = 1 << 22;

/// Pages of a slab, by their numbers.
pub type Pages = (Rc<Replica>, Range<usize>);

pub struct Search {
    /// A record's tag is an index into these.
    areas: Vec<Pages>,
    /// The records that are being read.
    pub read: Transfer,
    records: Range<usize>,
    /// How many changed pages there are, once the first read has said so.
    count: Option<usize>,
}

impl Search {
    /// `counted` is how many pages all earlier searches have found. They must all have finished.
    pub fn start(kernels: &mut Kernels, areas: Vec<Pages>, counted: u32) -> ClResult<Self> {
        for (tag, (replica, pages)) in (0..).zip(&areas) {
            split(pages, LAUNCH_PAGES).try_for_each(|pages| kernels.gather(replica, pages, tag, counted))?;
        }
        let read = kernels.read_found(0..BLOCK_BYTES + FIRST_RECORDS * RECORD_BYTES)?;
        Ok(Self { areas, read, records: 0..FIRST_RECORDS, count: None })
    }

    /// If its read has finished, passes on the patches that come of it and starts the next. Returns `None` until then,
    /// and afterwards whether the search has finished.
    pub fn go_on(
        &mut self,
        kernels: &Kernels,
        counted: &mut u32,
        found: impl FnMut(Patch),
    ) -> ClResult<Option<bool>> {
        let Some(memory) = self.read.reclaim() else { return Ok(None) };
        check(self.read.event.status())?;
        let mut bytes = memory.bytes();
        let count = *self.count.get_or_insert_with(|| {
            let total = number(&bytes.split_off(BLOCK_BYTES).to_array::<BLOCK_BYTES>()[..4]) as u32;
            total.wrapping_sub(std::mem::replace(counted, total)) as usize
        });
        let (kept, end) = (count.min(CAPACITY), self.records.end);
        let records = bytes.slice(0..(end.min(kept) - self.records.start) * RECORD_BYTES).to_vec();
        if end < kept {
            self.records = end..kept.min(end + CHUNK_BYTES / RECORD_BYTES);
            let [start, end] =
                [self.records.start, self.records.end].map(|index| BLOCK_BYTES + index * RECORD_BYTES);
            self.read = kernels.read_found(start..end)?;
        }
        self.compare(&records, found).map(|()| Some(end >= kept))
    }

    /// Makes patches of the bytes in which these pages differ from their replicas.
    fn compare(&self, records: &[u8], mut found: impl FnMut(Patch)) -> ClResult {
        let parse = |record: &'_ [u8]| (number(&record[..4]) as usize, number(&record[4..8]) as usize);
        let mut records: Vec<_> =
            records.chunks_exact(RECORD_BYTES).map(|it| (parse(it), &it[BLOCK_BYTES..])).collect();
        // A stray kernel of the program's may have written anything there.
        records.sort_unstable_by_key(|&(place, _)| place);
        records.dedup_by_key(|&mut (place, _)| place);
        for of_area in records.chunk_by(|((a, _), _), ((b, _), _)| a == b) {
            let (replica, pages) = self.areas.get(of_area[0].0.0).ok_or(CL_OUT_OF_RESOURCES)?;
            let (mut known, mut patch) = (replica.bytes.borrow_mut(), PatchWriter::new(0));
            for &((_, page), bytes) in of_area {
                telecl_proto::ensure(pages.contains(&page), CL_OUT_OF_RESOURCES)?;
                for (at, line) in (page * PAGE..replica.slab.size).step_by(LINE).zip(bytes.as_chunks().0) {
                    patch.add(at, line, &mut known[at..]);
                }
            }
            if !patch.lines.is_empty() {
                replica.slab.meter().count_out(patch.lines.len());
                found(Patch { slab: Some(replica.slab.id), offset: 0, lines: patch.lines.into() });
            }
        }
        Ok(())
    }

    /// If more pages have changed than it had room for, smaller searches for the rest. Each is likely to have room.
    pub fn leftovers(&self) -> Vec<Vec<Pages>> {
        let Some(missed @ 1..) = self.count.and_then(|count| count.checked_sub(CAPACITY)) else {
            return Vec::new();
        };
        let all: usize = self.areas.iter().map(|(_, pages)| pages.len()).sum();
        let most = CAPACITY.max(all / (2 * missed.div_ceil(CAPACITY)));
        let (mut searches, mut room) = (Vec::<Vec<Pages>>::new(), 0);
        for (replica, pages) in &self.areas {
            for part in split(pages, most) {
                if part.len() > room {
                    searches.push(Vec::new());
                    room = most;
                }
                room -= part.len();
                searches.last_mut().into_iter().for_each(|areas| areas.push((replica.clone(), part.clone())));
            }
        }
        searches
    }
}

fn split(pages: &Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    pages.clone().step_by(most).map(move |start| start..pages.end.min(start + most))
}
