//! The bytes of one crossing, as both servers name them.

use std::ops::Range;

use telecl_proto::ClResult;
use telecl_proto::extent::{Extent, Layout, Piece};
use telecl_proto::v1::place::Memory;
use telecl_proto::v1::{Id, Place};

/// What the ranges of a storage are ranges of.
#[derive(Clone, Copy)]
pub enum Shape {
    Buffer(Id),
    /// It has a single range, which stands for all of its pixels.
    Image(Id, Extent),
    /// The ranges are addresses.
    Svm,
}

#[derive(Clone, Copy)]
pub struct Region {
    shape: Shape,
    /// An offset or an address, or a pixel's coordinates.
    origin: [usize; 3],
    layout: Layout,
}

impl Region {
    pub fn of_range(shape: Shape, range: Range<usize>) -> ClResult<Self> {
        Ok(match shape {
            Shape::Image(_, extent) => Self::new(shape, 0, Layout::packed(extent)),
            _ => Self::new(shape, range.start, Layout::packed(Extent::linear(range.len())?)),
        })
    }

    pub fn new(shape: Shape, start: usize, layout: Layout) -> Self {
        Self { shape, origin: [start, 0, 0], layout }
    }

    pub fn extent(&self) -> Extent {
        self.layout.extent()
    }

    pub fn part(&self, piece: Piece) -> ClResult<Self> {
        let origin = match self.shape {
            Shape::Image(..) => std::array::from_fn(|axis| self.origin[axis] + piece.origin[axis]),
            _ => [self.origin[0] + self.layout.offset_of(piece.origin)?, 0, 0],
        };
        let layout = Layout::new(piece.extent, self.layout.row_pitch(), self.layout.slice_pitch())?;
        Ok(Self { origin, layout, ..*self })
    }

    pub fn place(&self) -> Place {
        let (memory, origin) = match self.shape {
            Shape::Buffer(id) => (Memory::Buffer(id), Some(self.origin.into())),
            Shape::Image(id, _) => (Memory::Image(id), Some(self.origin.into())),
            Shape::Svm => (Memory::Svm(self.origin[0] as u64), None),
        };
        let has_gaps = !self.layout.is_contiguous() && !matches!(self.shape, Shape::Image(..));
        let pitches = has_gaps.then(|| (self.layout.row_pitch() as u64, self.layout.slice_pitch() as u64));
        let (row_pitch, slice_pitch) = pitches.unwrap_or_default();
        Place { memory: Some(memory), origin, row_pitch, slice_pitch, mip_level: 0 }
    }
}
