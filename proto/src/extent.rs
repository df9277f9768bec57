//! Regions of memory in up to three dimensions: their checked sizes, their layout in memory with pitches, and their
//! division into chunks.

use std::ops::Range;

use opencl_sys::CL_INVALID_VALUE;

use crate::limits::CHUNK_BYTES;
use crate::v1::Triple;
use crate::{ClResult, ensure};

impl From<[usize; 3]> for Triple {
    fn from([x, y, z]: [usize; 3]) -> Self {
        Self { x: x as u64, y: y as u64, z: z as u64 }
    }
}

impl From<Triple> for [usize; 3] {
    fn from(triple: Triple) -> Self {
        [triple.x as usize, triple.y as usize, triple.z as usize]
    }
}

/// `offset..offset + len`, if it lies within `size`.
pub fn range_within(offset: usize, len: usize, size: usize) -> ClResult<Range<usize>> {
    offset.checked_add(len).filter(|&end| end <= size).map(|end| offset..end).ok_or(CL_INVALID_VALUE)
}

/// The size of a region, in elements. It is not empty, and its size in bytes fits a `usize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    region: [usize; 3],
    element: usize,
}

/// The part of a region that one chunk carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The piece's position, in elements from the corner of the whole region.
    pub origin: [usize; 3],
    pub extent: Extent,
}

impl Extent {
    pub fn new(region: [usize; 3], element: usize) -> ClResult<Self> {
        let bytes = region.iter().try_fold(element, |bytes, &side| bytes.checked_mul(side));
        ensure(element <= CHUNK_BYTES && bytes.is_some_and(|bytes| bytes > 0), CL_INVALID_VALUE)?;
        Ok(Self { region, element })
    }

    pub fn linear(bytes: usize) -> ClResult<Self> {
        Self::new([bytes, 1, 1], 1)
    }

    pub fn region(&self) -> [usize; 3] {
        self.region
    }

    pub fn element(&self) -> usize {
        self.element
    }

    pub fn row_bytes(&self) -> usize {
        self.region[0] * self.element
    }

    pub fn bytes(&self) -> usize {
        self.row_bytes() * self.region[1] * self.region[2]
    }

    pub fn whole(self) -> Piece {
        Piece { origin: [0; 3], extent: self }
    }

    pub fn is_linear(&self) -> bool {
        self.element == 1 && self.region[1..] == [1, 1]
    }

    /// Returns any range of bytes of a linear region as a piece.
    pub fn slice(&self, bytes: Range<usize>) -> ClResult<Piece> {
        ensure(self.is_linear() && bytes.end <= self.bytes(), CL_INVALID_VALUE)?;
        Ok(Piece { origin: [bytes.start, 0, 0], extent: Self::linear(bytes.len())? })
    }

    /// The piece that starts `offset` bytes into the packed region, or `None` if no piece starts there.
    pub fn piece_at(&self, offset: usize) -> Option<Piece> {
        if offset >= self.bytes() || !offset.is_multiple_of(self.element) {
            return None;
        }
        let [width, height, _] = self.region;
        let index = offset / self.element;
        let origin = [index % width, index / width % height, index / width / height];
        // Cut along the outermost axis whose steps fit a chunk.
        let steps = [self.element, self.row_bytes(), self.row_bytes() * height];
        let axis = steps.iter().rposition(|&step| step <= CHUNK_BYTES)?;
        let count = CHUNK_BYTES / steps[axis];
        if origin[..axis].iter().any(|&at| at != 0) || !origin[axis].is_multiple_of(count) {
            return None;
        }
        let mut region = [1; 3];
        region[..axis].copy_from_slice(&self.region[..axis]);
        region[axis] = count.min(self.region[axis] - origin[axis]);
        Some(Piece { origin, extent: Self { region, element: self.element } })
    }
}

/// A region laid out in memory, with rows and slices that do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    extent: Extent,
    row_pitch: usize,
    slice_pitch: usize,
    span: usize,
}

impl Layout {
    /// A pitch of 0 means packed.
    pub fn new(extent: Extent, row_pitch: usize, slice_pitch: usize) -> ClResult<Self> {
        let [_, height, depth] = extent.region;
        let row_pitch = if row_pitch == 0 { extent.row_bytes() } else { row_pitch };
        let rows = row_pitch.checked_mul(height).ok_or(CL_INVALID_VALUE)?;
        let slice_pitch = if slice_pitch == 0 { rows } else { slice_pitch };
        ensure(row_pitch >= extent.row_bytes() && slice_pitch >= rows, CL_INVALID_VALUE)?;
        let span = slice_pitch
            .checked_mul(depth - 1)
            .and_then(|slices| slices.checked_add(rows - row_pitch + extent.row_bytes()))
            .ok_or(CL_INVALID_VALUE)?;
        Ok(Self { extent, row_pitch, slice_pitch, span })
    }

    pub fn packed(extent: Extent) -> Self {
        let row_pitch = extent.row_bytes();
        Self { extent, row_pitch, slice_pitch: row_pitch * extent.region[1], span: extent.bytes() }
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    pub fn row_pitch(&self) -> usize {
        self.row_pitch
    }

    pub fn slice_pitch(&self) -> usize {
        self.slice_pitch
    }

    /// The bytes from the region's first to its last, gaps included.
    pub fn span(&self) -> usize {
        self.span
    }

    pub fn is_contiguous(&self) -> bool {
        self.span == self.extent.bytes()
    }

    /// The byte offset of the element at `origin`.
    pub fn offset_of(&self, [x, y, z]: [usize; 3]) -> ClResult<usize> {
        let parts = [(x, self.extent.element), (y, self.row_pitch), (z, self.slice_pitch)];
        parts
            .iter()
            .try_fold(0usize, |sum, &(at, pitch)| sum.checked_add(at.checked_mul(pitch)?))
            .ok_or(CL_INVALID_VALUE)
    }

    /// The runs of memory that hold a piece of this region, in packed order.
    pub fn runs(&self, piece: Piece) -> impl Iterator<Item = Range<usize>> {
        let Self { row_pitch, slice_pitch, .. } = *self;
        let [x, y, z] = piece.origin;
        let start = x * self.extent.element + y * row_pitch + z * slice_pitch;
        let (len, [_, rows, slices]) = if self.is_contiguous() {
            (piece.extent.bytes(), [1; 3])
        } else {
            (piece.extent.row_bytes(), piece.extent.region)
        };
        (0..slices)
            .flat_map(move |slice| (0..rows).map(move |row| start + slice * slice_pitch + row * row_pitch))
            .map(move |at| at..at + len)
    }

    /// Whether this region at `offset` shares a byte with `other` at `other_offset`.
    pub fn overlaps(&self, offset: usize, other: &Self, other_offset: usize) -> bool {
        if offset + self.span <= other_offset || other_offset + other.span <= offset {
            return false;
        }
        let mut others = other.runs(other.extent.whole()).peekable();
        self.runs(self.extent.whole()).any(|run| {
            while others.next_if(|next| other_offset + next.end <= offset + run.start).is_some() {}
            others.peek().is_some_and(|next| other_offset + next.start < offset + run.end)
        })
    }
}
