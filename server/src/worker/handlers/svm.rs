//! Slabs of shared virtual memory.

use std::sync::Arc;

use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{self, CreateSlab};

use super::{Handlers, Outcome};
use crate::driver::Slab;
use crate::driver::process::Spacer;

impl Handlers {
    pub(super) fn create_slab(&mut self, command: CreateSlab) -> Outcome {
        // Without address randomisation both processes fill the same range, from the top down. Spacers
        // plug the free ranges there, over a distance that grows fourfold with each collision.
        let distance =
            if command.collisions == 0 { 0 } else { 1usize << (28 + 2 * command.collisions.min(8)) };
        let sizes =
            std::iter::successors(Some(distance), |size| Some(size / 2)).take_while(|&size| size >= 1 << 20);
        let _spacers: Vec<_> = sizes.flat_map(|size| [Spacer::new(size), Spacer::new(size)]).collect();
        let slab = Slab::new(self.registry.get(command.context)?, command.size as usize)?;
        let address = slab.address as u64;
        self.registry.insert(command.id, Arc::new(slab)).map(|()| Some(Value::Slab(v1::Slab { address })))
    }
}
