//! Where in the address space a slab lies. Pointers that are stored in it cannot be relocated, so a session can move
//! only if another worker can put the slab at the same address.
//!
//! No driver takes an address. But drivers take a large allocation from `mmap`, which gives the highest free range, so
//! the worker fills all that is free above the address while it allocates.

use std::ops::Range;

use opencl_sys::CL_OUT_OF_RESOURCES;
use telecl_proto::limits::SLAB_ALIGNMENT;
use telecl_proto::v1::Id;
use telecl_proto::{ClResult, ensure};

use super::release;
use crate::sys::mappings::fill_above;

/// Addresses that a process does not use by itself, if it has at least `WIDE_BITS`. Linux on x86-64 puts a program and
/// its heap below them and its other mappings above. On Arm it puts all above, as Windows does its libraries.
const WIDE: Range<usize> = 0x6600_0000_0000..0x6e00_0000_0000;
const WIDE_BITS: u32 = 47;

/// Such addresses for a process that has fewer bits. The smallest kernels for Arm give 39.
const NARROW: Range<usize> = 0x10_0000_0000..0x50_0000_0000;

/// A new slab's address is a random multiple of this, and so many are tried.
const SPACING: usize = 1 << 30;
const TRIES: usize = 3;

/// Drivers take a smaller allocation from a pool or a heap.
pub const LEAST_PLACED_BYTES: usize = 32 << 20;

/// A driver rounds an allocation's address and size in its own way, so these many spare bytes are tried in turn.
const PADDINGS: [usize; 3] = [2 * SLAB_ALIGNMENT, 8 << 20, 128 << 20];

/// How much may be taken from a driver's heap to use it up: of a device's own memory, and of ordinary memory, whose
/// pages cost nothing until they are used.
const DEVICE_HEAP_BYTES: usize = 256 << 20;
const ORDINARY_HEAP_BYTES: usize = 16 << 30;

#[derive(Clone, Copy)]
pub enum Position {
    /// Wherever the driver puts it.
    Anywhere,
    /// At an address that is free in other processes whose addresses have so many bits, if the driver can be brought to
    /// use it.
    Movable {
        address_bits: u32,
    },
    At(usize),
}

/// What is known of a driver's allocations.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    /// The largest size.
    pub most: usize,
    /// See `Quirks::svm_address_unit`.
    pub unit: Option<usize>,
    /// Whether they are ordinary memory, as on a CPU.
    pub is_ordinary: bool,
}

impl Bounds {
    /// The size to ask for, and where the driver's mapping must end for that to hold `size` bytes at `address`.
    fn attempt(self, address: usize, size: usize, padding: usize) -> (usize, usize) {
        if let Some(unit) = self.unit {
            return (size.max(LEAST_PLACED_BYTES), address + size.next_multiple_of(unit));
        }
        let padded = LEAST_PLACED_BYTES.max(size + padding);
        (padded, (address + size + (padded - size) / 2) / SLAB_ALIGNMENT * SLAB_ALIGNMENT)
    }
}

/// Whether another worker could put a slab at this address.
pub fn is_movable(address: usize) -> bool {
    is_unused(address) && address.is_multiple_of(SPACING)
}

fn is_unused(address: usize) -> bool {
    WIDE.contains(&address) || NARROW.contains(&address)
}

/// Returns the address of `size` bytes, and the allocation that holds them. `allocate` gives one of a size,
/// with its address.
pub(super) fn allocate<T>(
    position: Position,
    size: usize,
    bounds: Bounds,
    allocate: impl Fn(usize) -> ClResult<(usize, T)>,
) -> ClResult<(usize, T)> {
    match position {
        Position::Anywhere => aligned(size, bounds.most, allocate),
        Position::Movable { address_bits } => {
            let unused = if address_bits < WIDE_BITS { NARROW } else { WIDE };
            // Another thread's mapping may get in the way of one try.
            let choose = |_| unused.start + Id::random().low as usize % unused.len() / SPACING * SPACING;
            let mut placed =
                (0..TRIES).map(choose).map(|address| at(address, size, bounds, &allocate, &PADDINGS[..2]));
            placed.find(Result::is_ok).unwrap_or_else(|| aligned(size, bounds.most, &allocate))
        }
        Position::At(address) => {
            // A slab that has been released may still be in the way.
            release::run_all();
            at(address, size, bounds, &allocate, &PADDINGS)
        }
    }
}

fn at<T>(
    address: usize,
    size: usize,
    bounds: Bounds,
    allocate: &impl Fn(usize) -> ClResult<(usize, T)>,
    paddings: &[usize],
) -> ClResult<(usize, T)> {
    ensure(is_movable(address) && size <= bounds.most.min(WIDE.len()), CL_OUT_OF_RESOURCES)?;
    for (padded, ceiling) in paddings.iter().map(|&padding| bounds.attempt(address, size, padding)) {
        ensure(padded <= bounds.most, CL_OUT_OF_RESOURCES)?;
        let _fillers = fill_above(ceiling, padded).map_err(|_| CL_OUT_OF_RESOURCES)?;
        // A heap that has room gives that first, so what it gives is kept until it has no more.
        let mut from_heap = Vec::new();
        while from_heap.len() * padded
            < if bounds.is_ordinary { ORDINARY_HEAP_BYTES } else { DEVICE_HEAP_BYTES }
        {
            let (start, allocation) = allocate(padded)?;
            if start <= address && address + size <= start.saturating_add(padded) {
                return Ok((address, allocation));
            } else if is_unused(start) {
                break;
            }
            from_heap.push(allocation);
        }
        drop(from_heap);
        release::run_all();
    }
    Err(CL_OUT_OF_RESOURCES)
}

/// Drivers refuse large alignments. One that gives whole pages anyway need not be asked for more than `size`.
fn aligned<T>(
    size: usize,
    most: usize,
    allocate: impl Fn(usize) -> ClResult<(usize, T)>,
) -> ClResult<(usize, T)> {
    let ((address, allocation), padded) = (allocate(size)?, size.saturating_add(SLAB_ALIGNMENT));
    if address.is_multiple_of(SLAB_ALIGNMENT) || padded > most {
        return Ok((address, allocation));
    }
    drop(allocation);
    // The device may have no room for it until the first allocation has been freed.
    let (address, allocation) = allocate(padded).or_else(|_| {
        release::run_all();
        allocate(padded)
    })?;
    Ok((address.next_multiple_of(SLAB_ALIGNMENT), allocation))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::mappings::Mapping;

    #[test]
    fn a_slab_is_placed_by_a_driver_that_reserves_whole_units() {
        const UNIT: usize = 32 << 20;
        let reserve = |size: usize| {
            let range = Mapping::spacer(size.next_multiple_of(UNIT) + UNIT - SLAB_ALIGNMENT).unwrap();
            Ok((range.address().next_multiple_of(UNIT), range))
        };
        for (size, address_bits) in [(2 << 20, 47), (UNIT, 39), (UNIT + 4096, 48), (1 << 30, 42)] {
            let bounds = Bounds { most: 1 << 30, unit: Some(UNIT), is_ordinary: false };
            let (address, _) = allocate(Position::Movable { address_bits }, size, bounds, reserve).unwrap();
            assert!(is_movable(address) && address >> address_bits == 0, "{size} bytes are at {address:x}");
        }
    }
}
