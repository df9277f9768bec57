//! The levels of mipmapped images. An array's layers count as its last axis.

use opencl_sys::*;

/// How many axes become smaller from one level to the next. `kind` is a `cl_mem_object_type`.
fn halved_axes(kind: u32) -> usize {
    match kind {
        CL_MEM_OBJECT_IMAGE3D => 3,
        CL_MEM_OBJECT_IMAGE2D | CL_MEM_OBJECT_IMAGE2D_ARRAY => 2,
        _ => 1,
    }
}

/// Which number of an origin gives the level.
pub fn level_axis(kind: u32) -> usize {
    halved_axes(kind)
        + usize::from([CL_MEM_OBJECT_IMAGE1D_ARRAY, CL_MEM_OBJECT_IMAGE2D_ARRAY].contains(&kind))
}

/// How many levels an image with these sides can have, down to one pixel.
pub fn most_levels(kind: u32, sides: [usize; 3]) -> u32 {
    sides[..halved_axes(kind)].iter().max().and_then(|side| side.checked_ilog2()).unwrap_or(0) + 1
}

/// The sides of each level. `levels` is 0 or 1 for an image without mipmaps.
pub fn level_sides(kind: u32, sides: [usize; 3], levels: u32) -> impl Iterator<Item = [usize; 3]> {
    (0..levels.clamp(1, most_levels(kind, sides))).map(move |level| {
        let is_halved = |axis| level > 0 && axis < halved_axes(kind);
        std::array::from_fn(|axis| if is_halved(axis) { (sides[axis] >> level).max(1) } else { sides[axis] })
    })
}
