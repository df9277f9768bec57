//! The ranges of launches.

use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::{Object, Queue, Shape, Variant};

/// The work-items of a launch. Each array is `None` where the program passed null, and has 0 beyond `dimensions`.
#[derive(Clone, Copy)]
pub struct Range {
    pub dimensions: usize,
    pub offset: Option<[usize; 3]>,
    pub global: Option<[usize; 3]>,
    pub local: Option<[usize; 3]>,
}

impl Range {
    pub const TASK: Self =
        Self { dimensions: 1, offset: None, global: Some([1, 0, 0]), local: Some([1, 0, 0]) };

    /// Checks the limits that the client knows without asking the driver.
    pub fn check(&self, queue: &Queue) -> ClResult {
        let most = usize::MAX >> 64u64.saturating_sub(queue.device.address_bits).min(32);
        let (global, offset) = (self.global.unwrap_or_default(), self.offset.unwrap_or_default());
        ensure(global.iter().all(|&side| side <= most), CL_INVALID_GLOBAL_WORK_SIZE)?;
        ensure(
            global.iter().zip(offset).all(|(side, offset)| offset <= most - side),
            CL_INVALID_GLOBAL_OFFSET,
        )
    }

    pub fn is_empty(&self) -> bool {
        self.global.unwrap_or_default()[..self.dimensions].contains(&0)
    }

    /// Whether its last work-group along some axis is smaller than the others.
    pub fn is_ragged(&self, variant: &Variant) -> bool {
        let local = self.local.or(variant.function.required_group).unwrap_or_default();
        let global = &self.global.unwrap_or_default()[..self.dimensions];
        global.iter().zip(local).any(|(side, group)| group != 0 && side % group != 0)
    }

    pub fn shape(&self, queue: &Queue, variant: &Variant, value_sizes: u64) -> Shape {
        let global = &self.global.unwrap_or_default()[..self.dimensions];
        // Grids have limits of about 2^31 items along the first axis, and of 2^16 groups along the others.
        let magnitude = |axis: usize, ordinary: u32| {
            global.get(axis).map_or(0, |side| side.ilog2().saturating_sub(ordinary))
        };
        Shape {
            device: queue.device.id(),
            dimensions: self.dimensions,
            local: self.local,
            is_ragged: self.is_ragged(variant),
            magnitudes: (!self.is_empty()).then(|| [magnitude(0, 30), magnitude(1, 15), magnitude(2, 15)]),
            value_sizes,
        }
    }
}
