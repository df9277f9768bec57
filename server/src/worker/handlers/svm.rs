//! Slabs of SVM and USM, and the client's changes to them.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::ClResult;
use telecl_proto::extent::{Extent, Layout};
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{self, CreateSlab, Patch, SlabKind, Span};

use super::clearing::zero_bytes;
use super::{Handlers, Outcome};
use crate::driver::process::Spacer;
use crate::driver::{Context, Device, Location, Slab};
use crate::worker::schedule::Mirror;

impl Handlers {
    pub(super) fn create_slab(&mut self, command: CreateSlab) -> Outcome {
        // Without address randomisation both processes fill the same range, from the top down. Spacers
        // plug the free ranges there, over a distance that grows fourfold with each collision.
        let distance =
            if command.collisions == 0 { 0 } else { 1usize << (28 + 2 * command.collisions.min(8)) };
        let sizes =
            std::iter::successors(Some(distance), |size| Some(size / 2)).take_while(|&size| size >= 1 << 20);
        let _spacers: Vec<_> = sizes.flat_map(|size| [Spacer::new(size), Spacer::new(size)]).collect();
        let (id, context) =
            (self.registry.vacant(command.id)?, self.registry.get::<Arc<Context>>(command.context)?);
        let kind = SlabKind::try_from(command.kind).map_err(|_| CL_INVALID_VALUE)?;
        let device = command.device.map(|id| self.registry.get::<Arc<Device>>(Some(id))).transpose()?;
        let (size, charge) = (command.size as usize, self.account.charge(&context, command.size)?);
        let slab = Arc::new(Slab::new(id, Arc::clone(&context), kind, device.as_deref(), size, charge)?);
        if !kind.is_twinned() {
            let all = Layout::packed(Extent::linear(size)?);
            self.clear(&context, || Location::svm(slab.clone(), slab.address, all).map(zero_bytes))?;
        }
        let address = slab.address as u64;
        self.registry.insert(command.id, slab).map(|()| Some(Value::Slab(v1::Slab { address })))
    }

    pub(super) fn patch(&mut self, patch: Patch) -> Outcome {
        let slab: Arc<Slab> = self.registry.get(patch.slab)?;
        slab.meter().count_in(patch.lines.len());
        slab.twin.as_ref().ok_or(CL_INVALID_VALUE)?.apply(patch.offset as usize, &patch.lines).map(|()| None)
    }

    pub(super) fn forget(&mut self, span: Span) -> Outcome {
        self.shadowed(span.address, span.size as usize)?.forget();
        Ok(None)
    }

    /// What the client's copy of a transfer's bytes holds, if `address` names one.
    pub(super) fn mirror(&self, address: u64, at: &Location) -> ClResult<Option<Mirror>> {
        (address != 0)
            .then(|| at.check_linear().and_then(|()| self.shadowed(address, at.extent().bytes())))
            .transpose()
    }

    fn shadowed(&self, address: u64, len: usize) -> ClResult<Mirror> {
        let slab = self.registry.slab_at(address)?;
        Ok(Mirror {
            digests: slab.digests.clone().ok_or(CL_INVALID_VALUE)?,
            range: slab.offsets(address as usize, len)?,
        })
    }
}
