//! Checked regions of the device's memory.

use std::ops::Range;
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::answers::number;
use telecl_proto::extent::{Extent, Layout, Piece, range_within};
use telecl_proto::{ClResult, ensure, mipmap};

use super::kernel::Argument;
use super::memory::Memory;
use super::quirks::Quirks;
use super::slab::Slab;
use super::window::Window;

/// A region of the device's memory that has been checked to lie inside its buffer or slab. An image's
/// bounds are the driver's to check.
pub struct Location {
    pub(super) place: Place,
    pub(super) layout: Layout,
}

pub(super) enum Place {
    Buffer(Arc<Memory>, usize),
    /// The origin has the level too, where the driver looks for that.
    Image(Arc<Memory>, [usize; 4]),
    Svm(Arc<Slab>, usize),
    Window(Arc<Window>, usize),
}

impl Location {
    pub fn buffer(buffer: Arc<Memory>, offset: usize, layout: Layout) -> ClResult<Self> {
        ensure(buffer.kind == CL_MEM_OBJECT_BUFFER, CL_INVALID_MEM_OBJECT)?;
        range_within(offset, layout.span(), buffer.size)?;
        Ok(Self { place: Place::Buffer(buffer, offset), layout })
    }

    /// A plain range of a buffer.
    pub fn bytes(buffer: Arc<Memory>, range: Range<usize>) -> ClResult<Self> {
        Self::buffer(buffer, range.start, Layout::packed(Extent::linear(range.len())?))
    }

    pub fn image(
        image: Arc<Memory>,
        level: u32,
        [x, y, z]: [usize; 3],
        region: [usize; 3],
    ) -> ClResult<Self> {
        let mut origin = [x, y, z, 0];
        origin[mipmap::level_axis(image.kind)] |= level as usize;
        Self::in_image(image, origin, region)
    }

    fn in_image(image: Arc<Memory>, origin: [usize; 4], region: [usize; 3]) -> ClResult<Self> {
        ensure(image.is_image(), CL_INVALID_MEM_OBJECT)?;
        ensure(origin.iter().chain(&region).all(|&at| at <= u32::MAX as usize), CL_INVALID_VALUE)?;
        Ok(Self {
            layout: Layout::packed(Extent::new(region, image.element)?),
            place: Place::Image(image, origin),
        })
    }

    pub fn svm(slab: Arc<Slab>, address: usize, layout: Layout) -> ClResult<Self> {
        slab.pointer(address, layout.span())?;
        Ok(Self { place: Place::Svm(slab, address), layout })
    }

    /// All of a slab.
    pub fn slab(slab: Arc<Slab>) -> ClResult<Self> {
        let (address, layout) = (slab.address, Layout::packed(Extent::linear(slab.size)?));
        Self::svm(slab, address, layout)
    }

    pub fn window(window: Arc<Window>, offset: usize, layout: Layout) -> ClResult<Self> {
        range_within(offset, layout.span(), window.size())?;
        Ok(Self { place: Place::Window(window, offset), layout })
    }

    pub fn extent(&self) -> Extent {
        self.layout.extent()
    }

    /// Whether it is memory that the driver does not keep alive for its commands.
    pub fn uses_svm(&self) -> bool {
        match &self.place {
            Place::Buffer(memory, _) | Place::Image(memory, _) => memory.is_over_svm(),
            Place::Svm(..) | Place::Window(..) => true,
        }
    }

    /// Whether it is a plain range of bytes, as a sparse transfer needs.
    pub fn check_linear(&self) -> ClResult {
        ensure(self.extent().is_linear() && !matches!(self.place, Place::Image(..)), CL_INVALID_VALUE)
    }

    /// The argument by which a kernel can read it, if there is one.
    pub fn readable_argument(&self) -> Option<Argument> {
        match &self.place {
            Place::Buffer(buffer, 0) if number(&buffer.info(CL_MEM_FLAGS).ok()?) & CL_MEM_WRITE_ONLY == 0 => {
                Some(Argument::Memory(buffer.clone()))
            }
            Place::Svm(slab, address) => Some(Argument::Svm(slab.clone(), *address)),
            _ => None,
        }
    }

    /// The part of it that a piece of its extent covers.
    pub fn part(&self, piece: Piece) -> ClResult<Self> {
        let shift = self.layout.offset_of(piece.origin)?;
        let layout = Layout::new(piece.extent, self.layout.row_pitch(), self.layout.slice_pitch())?;
        match &self.place {
            Place::Buffer(buffer, offset) => Self::buffer(buffer.clone(), offset + shift, layout),
            Place::Image(image, origin) => Self::in_image(
                image.clone(),
                std::array::from_fn(|axis| origin[axis] + piece.origin.get(axis).unwrap_or(&0)),
                piece.extent.region(),
            ),
            Place::Svm(slab, address) => Self::svm(slab.clone(), address + shift, layout),
            Place::Window(window, offset) => Self::window(window.clone(), offset + shift, layout),
        }
    }
}

/// A buffer's offset as the origin of a rectangle, and its two pitches.
pub(super) fn rectangle(layout: Layout, offset: usize, quirks: Quirks) -> ([usize; 3], usize, usize) {
    let (row, slice) = (layout.row_pitch(), layout.slice_pitch());
    // With this quirk, one slice is given as rows instead, and one row as bytes. No more than that may be moved
    // to a smaller axis, because the driver keeps each coordinate in 32 bits.
    let spare = usize::from(quirks.rounds_rectangles_up);
    let z = (offset / slice).saturating_sub(spare);
    let y = ((offset - z * slice) / row).saturating_sub(spare);
    ([offset - z * slice - y * row, y, z], row, slice)
}
