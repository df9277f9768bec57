//! Slabs: allocations of SVM or USM that the client divides by itself.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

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
    /// What it is to the driver. Where that lacks the client's kind, SVM stands in for it.
    pub backing: SlabKind,
    pub address: usize,
    pub size: usize,
    /// Coarse-grained memory has digests, and memory that the worker may use without mapping it has a twin.
    pub digests: Option<Arc<Digests>>,
    pub twin: Option<Arc<Twin>>,
    /// See [`Slab::as_buffer`]. It is released before the memory under it.
    buffer: OnceLock<Buffer>,
    allocation: Arc<Allocation>,
    _charge: HeldCharge,
}

owned!(Buffer, cl_mem, deferred clReleaseMemObject);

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
        let backing = Self::backing_for(&context, kind);
        let allocate = |size| Allocation::new(&context, backing, device, size).map(|it| (it.address, it));
        let (address, allocation) = position::allocate(position, size, bounds, allocate)?;
        ensure(address.is_multiple_of(128), CL_OUT_OF_RESOURCES)?;
        let allocation = Arc::new(allocation);
        let memory = address..address + size;
        let is_ordinary = bounds.is_ordinary;
        // SAFETY: a CPU driver's allocation is ordinary memory, and the host may use twinned kinds on any.
        let is_blank = (is_ordinary || backing.is_twinned()) && unsafe { clear(memory.clone(), is_ordinary) };
        let watch = || {
            (is_blank && std::env::var_os("TELECL_SCAN").is_none_or(|value| value != "1"))
                .then(|| Watch::new(memory.clone(), allocation.clone()))
                .flatten()
        };
        let digests = (kind == SlabKind::Coarse).then(|| Digests::new(size, watch()));
        // SAFETY: the memory has just been cleared, and lasts as long as the allocation.
        let twin =
            backing.is_twinned().then(|| unsafe { Twin::new(memory.clone(), allocation.clone(), watch()) });
        let twin = twin.transpose().map_err(|_| CL_OUT_OF_HOST_MEMORY)?;
        if kind.is_unified() && !backing.is_unified() {
            context.stand_ins.lock().insert(address, kind.bit());
        }
        let (buffer, _charge) = (OnceLock::new(), charge.into());
        Ok(Self { id, kind, backing, address, size, digests, twin, buffer, allocation, _charge })
    }

    /// The kind that the driver is asked for.
    pub fn backing_for(context: &Context, kind: SlabKind) -> SlabKind {
        let has_fine = |it: &Arc<Device>| {
            it.info.number(CL_DEVICE_SVM_CAPABILITIES) & CL_DEVICE_SVM_FINE_GRAIN_BUFFER != 0
        };
        match kind {
            _ if kind.is_unified() && context.has_unified_memory() => kind,
            _ if kind.is_twinned() && context.devices.iter().all(has_fine) => SlabKind::Fine,
            _ => SlabKind::Coarse,
        }
    }

    /// Whether the client uses it without mapping it, although the driver's memory is coarse-grained.
    pub fn is_emulated(&self) -> bool {
        self.kind.is_twinned() && !self.backing.is_twinned()
    }

    /// Whether its addresses are good host pointers to the program, but not to the driver.
    pub(super) fn needs_buffer(&self) -> bool {
        self.kind != SlabKind::Coarse && self.backing == SlabKind::Coarse && !self.context().has_only_cpus()
    }

    /// A buffer that lies over all of it.
    pub(super) fn as_buffer(&self) -> ClResult<cl_mem> {
        if let Some(buffer) = self.buffer.get() {
            return Ok(buffer.0);
        }
        let (owner, memory) = (self.context().raw(), self.address as *mut c_void);
        let raw = create(|code| {
            // SAFETY: the memory has this size, and is freed only after the buffer has been released.
            Ok(unsafe { cl!(clCreateBuffer(owner, CL_MEM_USE_HOST_PTR, self.size, memory, code)) })
        })?;
        let made = Buffer(raw);
        Ok(self.buffer.get_or_init(|| made).0)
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
        if self.backing.is_unified() {
            return self.context().function(|all| all.copy);
        }
        functions().and_then(|table| table.clEnqueueSVMMemcpy).ok_or(CL_INVALID_OPERATION)
    }

    pub(super) fn pointer(&self, address: usize, len: usize) -> ClResult<*mut c_void> {
        self.offsets(address, len).map(|_| address as *mut c_void)
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        self.context().stand_ins.lock().remove(&self.address);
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
