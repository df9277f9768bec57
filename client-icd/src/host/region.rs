//! Pointers to host memory, and the regions of it that transfers copy.
//!
//! The program, a worker or a device may write this memory at any time, so the library never makes a Rust reference
//! to it. All access goes through `RawBytesMut`.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use opencl_sys::CL_INVALID_VALUE;
use telecl_proto::ClResult;
use telecl_proto::extent::{Extent, Layout, Piece, range_within};
use telecl_proto::raw::{RawBytes, RawBytesMut, Sink};

use super::pages::Pages;
use crate::sys::memory::{copy_while_mapped, is_mapped, page_size};

/// The start of memory that a transfer may use.
#[derive(Clone)]
pub struct HostPtr {
    address: usize,
    /// How many bytes follow. For a program's pointer this is unknown, and reaches to the end of the address space.
    len: usize,
    /// Keeps the memory mapped, if it is the library's.
    owner: Option<Arc<Pages>>,
}

impl HostPtr {
    /// Returns `None` for a null pointer.
    ///
    /// # Safety
    /// `pointer` is an argument of an OpenCL call. The result is used only to reach the memory that the call's other
    /// arguments describe, and only for as long as the specification makes the program keep that memory.
    pub unsafe fn of_program(pointer: *const c_void) -> Option<Self> {
        let address = pointer as usize;
        // The pointer may be into a mapped buffer. Its pages must outlast this command, even if the program
        // enqueues the unmap before the command has run.
        let owner = Pages::holding(address);
        (address != 0).then_some(Self { address, len: usize::MAX - address, owner })
    }

    /// Returns a pointer to the first byte of the library's own pages, which keeps them mapped.
    pub fn of_pages(pages: Arc<Pages>) -> Self {
        let range = pages.addresses();
        Self { address: range.start, len: range.len(), owner: Some(pages) }
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn advance(&self, offset: usize) -> ClResult<Self> {
        let len = self.len.checked_sub(offset).ok_or(CL_INVALID_VALUE)?;
        Ok(Self { address: self.address + offset, len, owner: self.owner.clone() })
    }

    pub fn region(&self, offset: usize, layout: Layout) -> ClResult<HostRegion> {
        range_within(offset, layout.span(), self.len)?;
        Ok(HostRegion { start: self.advance(offset)?, layout, stores_only_changes: false })
    }

    pub fn bytes(&self, len: usize) -> ClResult<HostRegion> {
        self.region(0, Layout::packed(Extent::linear(len)?))
    }
}

/// A region of host memory in up to three dimensions, whose rows and slices may have gaps between them.
#[derive(Clone)]
pub struct HostRegion {
    start: HostPtr,
    layout: Layout,
    /// Whether `scatter` skips each page that has the right bytes already.
    stores_only_changes: bool,
}

impl HostRegion {
    pub fn extent(&self) -> Extent {
        self.layout.extent()
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn addresses(&self) -> Range<usize> {
        self.start.address..self.start.address + self.layout.span()
    }

    pub fn store_only_changes(&mut self) {
        self.stores_only_changes = true;
    }

    /// All bytes from the region's first to its last, gaps included.
    fn span(&self) -> RawBytesMut<'_> {
        // SAFETY: `HostPtr::region` has checked that the span is within the library's pages, which `start` keeps
        // mapped. For a program's memory, the caller of `HostPtr::of_program` has promised that it is valid.
        unsafe { RawBytesMut::new(self.start.address as _, self.layout.span()) }
    }

    /// Appends a piece's bytes to `out`, without the gaps between its rows.
    pub fn gather(&self, piece: Piece, out: &mut impl Sink) {
        let span = self.span().as_bytes();
        self.layout.runs(piece).for_each(|run| out.append(span.slice(run)));
    }

    /// Returns some bytes of a linear region.
    pub fn raw_bytes(&self, range: Range<usize>) -> RawBytes<'_> {
        assert!(self.extent().is_linear(), "the region is not linear");
        self.span().as_bytes().slice(range)
    }

    /// Whether the process has memory at all of the region's addresses.
    pub fn exists(&self) -> bool {
        is_mapped(self.addresses())
    }

    pub fn to_bytes(&self) -> Bytes {
        let mut bytes = BytesMut::with_capacity(self.extent().bytes());
        self.gather(self.extent().whole(), &mut bytes);
        bytes.freeze()
    }

    /// Copies between two linear regions of the same size.
    pub fn copy_from(&self, other: &Self) {
        self.scatter(self.extent().whole(), other.raw_bytes(0..self.extent().bytes()));
    }

    /// Copies bytes into the rows of a piece. `packed` has the piece's size, and no gaps.
    pub fn scatter(&self, piece: Piece, mut packed: RawBytes<'_>) {
        let span = self.span();
        for run in self.layout.runs(piece) {
            let (target, source) = (span.slice(run.clone()), packed.split_off(run.len()));
            if self.stores_only_changes {
                copy_changed_pages(self.start.address + run.start, target, source);
            } else {
                target.copy_from(source);
            }
        }
    }

    /// Copies the region without its gaps, for a log to keep.
    pub fn copy_for_log(&self) -> ClResult<Self> {
        self.copy_to(Pages::for_log(self.extent().bytes())?)
    }

    /// Copies the region without its gaps, into pages that have room for it.
    pub fn copy_to(&self, pages: Arc<Pages>) -> ClResult<Self> {
        let copy = HostPtr::of_pages(pages).region(0, Layout::packed(self.extent()))?;
        self.gather(self.extent().whole(), &mut copy.span());
        Ok(copy)
    }

    /// Copies the region into new pages. If the program has unmapped a part of it, the copy is zeros from there on.
    pub fn snapshot(&self) -> ClResult<Self> {
        let len = self.layout.span();
        let copy = HostPtr::of_pages(Pages::anywhere(len)?).region(0, self.layout)?;
        // SAFETY: the target is the new pages, which have that length.
        let has_copied = unsafe { copy_while_mapped(self.start.address, copy.start.address, len) };
        if !has_copied && self.exists() {
            copy.span().copy_from(self.span().as_bytes());
        }
        Ok(copy)
    }
}

/// Copies `source` to `target`, which is at `address`, but does not write to a page that already has the right bytes.
fn copy_changed_pages(mut address: usize, mut target: RawBytesMut<'_>, mut source: RawBytes<'_>) {
    let page = page_size();
    while !source.is_empty() {
        let len = source.len().min(page - address % page);
        let (to, from) = (target.split_off(len), source.split_off(len));
        if !to.as_bytes().equals(from) {
            to.copy_from(from);
        }
        address += len;
    }
}
