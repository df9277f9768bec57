//! Slabs: allocations of SVM or USM that the client divides by itself.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::extent::range_within;
use telecl_proto::mirror::{Digests, Twin, Watch};
use telecl_proto::v1::{Id, SlabKind};
use telecl_proto::{ClResult, ensure};

use super::api::{create, functions};
use super::context::Context;
use super::device::Device;
use super::position::{self, Bounds, Position};
use super::release::{self, HeldCharge};
use crate::meter::{Charge, Meter};
use crate::sys::mappings::discard_pages;

/// One allocation of the driver's, of which the client uses the aligned part.
pub struct Slab {
    pub id: Id,
    pub kind: SlabKind,
    pub address: usize,
    pub size: usize,
    /// Coarse-grained memory has digests, and memory that the host uses without mapping it has a twin.
    pub digests: Option<Arc<Digests>>,
    pub twin: Option<Arc<Twin>>,
    allocation: Arc<Allocation>,
    _charge: HeldCharge,
}

struct Allocation {
    context: Arc<Context>,
    kind: SlabKind,
    address: usize,
}

type Copier = unsafe extern "C" fn(
    cl_command_queue,
    cl_bool,
    *mut c_void,
    *const c_void,
    usize,
    cl_uint,
    *const cl_event,
    *mut cl_event,
) -> cl_int;

impl Slab {
    pub fn meter(&self) -> &Meter {
        &self.allocation.context.device().meter
    }

    pub fn new(
        id: Id,
        context: Arc<Context>,
        kind: SlabKind,
        device: Option<&Device>,
        (size, position): (usize, Position),
        charge: Charge,
    ) -> ClResult<Self> {
        ensure(size > 0 && size.is_multiple_of(128), CL_INVALID_BUFFER_SIZE)?;
        let limits = context.devices.iter().map(|device| device.info.number(CL_DEVICE_MAX_MEM_ALLOC_SIZE));
        let bounds = Bounds {
            most: limits.min().unwrap_or(0) as usize,
            unit: context.device().quirks.svm_address_unit,
            is_ordinary: context.has_only_cpus(),
        };
        let allocate = |size| Allocation::new(&context, kind, device, size).map(|it| (it.address, it));
        let (address, allocation) = position::allocate(position, size, bounds, allocate)?;
        ensure(address.is_multiple_of(128), CL_OUT_OF_RESOURCES)?;
        let allocation = Arc::new(allocation);
        let memory = address..address + size;
        let is_ordinary = bounds.is_ordinary;
        // SAFETY: a CPU driver's allocation is ordinary memory, and the host may use twinned kinds on any.
        let is_blank = (is_ordinary || kind.is_twinned()) && unsafe { clear(memory.clone(), is_ordinary) };
        let watch = || {
            (is_blank && std::env::var_os("TELECL_SCAN").is_none_or(|value| value != "1"))
                .then(|| Watch::new(memory.clone(), allocation.clone()))
                .flatten()
        };
        let digests = (kind == SlabKind::Coarse).then(|| Digests::new(size, watch()));
        // SAFETY: the memory has just been cleared, and lasts as long as the allocation.
        let twin =
            kind.is_twinned().then(|| unsafe { Twin::new(memory.clone(), allocation.clone(), watch()) });
        let twin = twin.transpose().map_err(|_| CL_OUT_OF_HOST_MEMORY)?;
        Ok(Self { id, kind, address, size, digests, twin, allocation, _charge: charge.into() })
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.allocation.context
    }

    /// Where `len` bytes at `address` lie in it, if they are all inside.
    pub fn offsets(&self, address: usize, len: usize) -> ClResult<Range<usize>> {
        range_within(address.checked_sub(self.address).ok_or(CL_INVALID_VALUE)?, len, self.size)
    }

    /// The driver's function that copies this kind of memory.
    pub(super) fn copier(&self) -> ClResult<Copier> {
        if self.kind.is_unified() {
            return self.context().function(|all| all.copy);
        }
        functions().and_then(|table| table.clEnqueueSVMMemcpy).ok_or(CL_INVALID_OPERATION)
    }

    pub(super) fn pointer(&self, address: usize, len: usize) -> ClResult<*mut c_void> {
        self.offsets(address, len).map(|_| address as *mut c_void)
    }
}

/// Zeroes memory. Returns whether that was done by discarding its pages, which then cost nothing.
///
/// # Safety
/// Nothing else uses the memory, which is private and anonymous if it `is_ordinary`.
unsafe fn clear(memory: Range<usize>, is_ordinary: bool) -> bool {
    let zero = |range: Range<usize>| {
        // SAFETY: the range is part of the memory, which the caller promises that nothing else uses.
        unsafe { (range.start as *mut u8).write_bytes(0, range.len()) }
    };
    // SAFETY: the caller promises that ordinary memory is private and anonymous.
    let discarded = is_ordinary.then(|| unsafe { discard_pages(memory.clone()) }).flatten();
    match &discarded {
        Some(pages) => [memory.start..pages.start, pages.end..memory.end].into_iter().for_each(zero),
        None => zero(memory),
    }
    discarded.is_some()
}

impl Allocation {
    fn new(context: &Arc<Context>, kind: SlabKind, device: Option<&Device>, size: usize) -> ClResult<Self> {
        let (owner, target) = (context.raw(), device.map_or(null_mut(), |device| device.raw));
        // The host uses one part of a slab while a kernel uses another, which memory that migrates as a
        // whole does not allow. So a shared slab is made of host memory on such devices.
        let stays = |device: &Arc<Device>| {
            let capabilities = device.info.number(CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL);
            device.is_cpu() || capabilities & CL_UNIFIED_SHARED_MEMORY_CONCURRENT_ACCESS_INTEL != 0
        };
        let made = create(|code| match kind {
            SlabKind::Coarse | SlabKind::Fine => {
                context.device().needs((2, 0))?;
                let grain = if kind == SlabKind::Fine { CL_MEM_SVM_FINE_GRAIN_BUFFER } else { 0 };
                // SAFETY: the call takes only a live context and numbers.
                Ok(unsafe { cl!(clSVMAlloc(owner, CL_MEM_READ_WRITE | grain, size, 0)) })
            }
            SlabKind::Device => {
                // SAFETY: the call takes only live objects, numbers, and the place for its error code.
                Ok(unsafe { context.function(|all| all.device_alloc)?(owner, target, null(), size, 0, code) })
            }
            SlabKind::Shared if context.devices.iter().all(stays) => {
                // SAFETY: the call takes only live objects, numbers, and the place for its error code.
                Ok(unsafe { context.function(|all| all.shared_alloc)?(owner, target, null(), size, 0, code) })
            }
            SlabKind::Host | SlabKind::Shared => {
                // SAFETY: the call takes only a live context, numbers, and the place for its error code.
                Ok(unsafe { context.function(|all| all.host_alloc)?(owner, null(), size, 0, code) })
            }
        });
        Ok(Self { context: context.clone(), kind, address: made? as usize })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (context, kind, address) = (self.context.clone(), self.kind, self.address);
        release::defer(move || {
            let (owner, pointer) = (context.raw(), address as *mut c_void);
            if kind.is_unified() {
                // SAFETY: the driver gave this pointer, and every command and buffer that uses it keeps the slab.
                let _ = context.function(|all| all.free).map(|free| unsafe { free(owner, pointer) });
            } else if let Some(free) = functions().and_then(|table| table.clSVMFree) {
                // SAFETY: the driver gave this pointer, and every command and buffer that uses it keeps the slab.
                unsafe { free(owner, pointer) };
            }
        });
    }
}
