//! Slabs of SVM and USM, and the client's changes to them.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::ClResult;
use telecl_proto::sys::address_bits;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{self, CreateSlab, Patch, SlabKind, Span};

use super::session_objects::SessionObjects;
use super::zeroing::{zero, zero_bytes};
use crate::driver::{Context, Device, LEAST_PLACED_BYTES, Location, Position, Slab, is_movable};
use crate::sys::mappings::Mapping;
use crate::worker::emulation::digest_bytes;
use crate::worker::engine::Outcome;
use crate::worker::objects::NativeSchedule;
use crate::worker::schedule::Mirror;

/// A small slab at a chosen address takes more of a GPU's memory than it has. Small quotas must still work, so that
/// counts only beyond this many such slabs, which is more than a client makes of one class.
const UNCHARGED_PADDINGS: usize = 8;

pub fn create_slab(
    objects: &mut SessionObjects,
    schedule: &mut NativeSchedule,
    command: CreateSlab,
) -> Outcome {
    // Without address randomisation client and worker fill the same addresses, from the top down. Spacers
    // plug the free ranges there, over a distance that grows fourfold with each collision.
    let distance = if command.collisions == 0 { 0 } else { 1usize << (28 + 2 * command.collisions.min(8)) };
    let sizes =
        std::iter::successors(Some(distance), |size| Some(size / 2)).take_while(|&size| size >= 1 << 20);
    let _spacers: Vec<_> = sizes.flat_map(|size| [Mapping::spacer(size), Mapping::spacer(size)]).collect();
    let (id, context) =
        (objects.registry.vacant(command.id)?, objects.registry.get::<Arc<Context>>(command.context)?);
    let kind = SlabKind::try_from(command.kind).map_err(|_| CL_INVALID_VALUE)?;
    let device = command.device.map(|id| objects.registry.get::<Arc<Device>>(Some(id))).transpose()?;
    let (size, position) = (command.size as usize, position(objects, &command));
    let is_small = |slab: &Arc<Slab>| slab.size < LEAST_PLACED_BYTES;
    let pays_for_padding = !matches!(position, Position::Anywhere)
        && !context.has_only_cpus()
        && objects.registry.slabs().filter(is_small).count() >= UNCHARGED_PADDINGS;
    let charged = if pays_for_padding { size.max(LEAST_PLACED_BYTES) } else { size };
    let is_emulated = kind.is_twinned() && !Slab::backing_for(&context, kind).is_twinned();
    let charged = charged.saturating_add(if is_emulated { digest_bytes(size) } else { 0 });
    let charge = objects.account.charge(&context, charged as u64)?;
    let slab =
        Arc::new(Slab::new(id, Arc::clone(&context), kind, device.as_deref(), (size, position), charge)?);
    // `Slab::new` has cleared all other memory.
    if is_emulated {
        objects.emulation.add(slab.clone(), schedule.bulk())?;
    } else if !kind.is_twinned() && !context.has_only_cpus() {
        zero(objects, schedule, &context, || Location::slab(slab.clone()).map(zero_bytes))?;
    }
    let made = v1::Slab { address: slab.address as u64, is_movable: is_movable(slab.address) };
    objects.registry.insert(command.id, slab).map(|()| Some(Value::Slab(made)))
}

fn position(objects: &SessionObjects, command: &CreateSlab) -> Position {
    let own_bits = address_bits();
    let address_bits = if command.address_bits == 0 { own_bits } else { command.address_bits.min(own_bits) };
    match command.address {
        // A driver that is left to itself takes addresses from the top, where such a client has none.
        0 if address_bits < own_bits => Position::Movable { address_bits },
        0 if objects.journal.is_some() && command.collisions < 2 => Position::Movable { address_bits },
        0 => Position::Anywhere,
        address => Position::At(address as usize),
    }
}

pub fn patch(objects: &mut SessionObjects, patch: Patch) -> Outcome {
    let slab: Arc<Slab> = objects.registry.get(patch.slab)?;
    slab.meter().count_in(patch.lines.len());
    match &slab.twin {
        _ if slab.is_emulated() => objects.emulation.apply(&slab, patch.offset as usize, &patch.lines),
        twin => twin.as_ref().ok_or(CL_INVALID_VALUE)?.apply(patch.offset as usize, &patch.lines),
    }
    .map(|()| None)
}

pub fn forget(objects: &mut SessionObjects, span: Span) -> Outcome {
    mirror(objects, span.address, span.size as usize)?.forget();
    Ok(None)
}

/// The record of what the client's copy of these bytes holds.
pub fn mirror(objects: &SessionObjects, address: u64, len: usize) -> ClResult<Mirror> {
    let slab = objects.registry.slab_at(address)?;
    Ok(Mirror {
        digests: slab.digests.clone().ok_or(CL_INVALID_VALUE)?,
        range: slab.offsets(address as usize, len)?,
    })
}
