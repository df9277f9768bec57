//! Buffers, images, pipes, samplers and slabs of shared virtual memory.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::answers::number;
use telecl_proto::extent::range_within;
use telecl_proto::limits::SLAB_ALIGNMENT;
use telecl_proto::v1::{Answers, ImageFormat};
use telecl_proto::{ClResult, ensure, queries};

use super::api::{create, query};
use super::context::Context;

const ACCESS_FLAGS: u64 = CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY;

owned!(Handle, cl_mem, clReleaseMemObject);

pub struct Memory {
    handle: Handle,
    /// A `cl_mem_object_type`.
    pub kind: u32,
    pub size: usize,
    /// The bytes of a pixel, or 1.
    pub element: usize,
    /// The shared virtual memory under it, which must outlive it.
    pub slab: Option<Arc<Slab>>,
}

pub struct ImageShape {
    pub format: ImageFormat,
    pub kind: u32,
    pub size: [usize; 3],
    pub array_size: usize,
    pub row_pitch: usize,
}

/// Refuses the flags that would make the driver use a host pointer.
fn without_host_memory(flags: u64) -> ClResult<u64> {
    ensure(
        flags & !(ACCESS_FLAGS | CL_MEM_ALLOC_HOST_PTR | CL_MEM_KERNEL_READ_AND_WRITE) == 0,
        CL_INVALID_VALUE,
    )?;
    Ok(flags)
}

impl Memory {
    pub(super) fn raw(&self) -> cl_mem {
        self.handle.0
    }

    fn adopt(raw: cl_mem, kind: u32, size: usize, slab: Option<Arc<Slab>>) -> Self {
        Self { handle: Handle(raw), kind, size, element: 1, slab }
    }

    /// `contents` is empty or has the buffer's size.
    pub fn buffer(context: &Context, flags: u64, size: usize, contents: &[u8]) -> ClResult<Self> {
        let (mut flags, mut host) = (without_host_memory(flags)?, null_mut());
        if !contents.is_empty() {
            ensure(contents.len() == size, CL_INVALID_VALUE)?;
            (flags, host) = (flags | CL_MEM_COPY_HOST_PTR, contents.as_ptr().cast_mut().cast());
        }
        // SAFETY: `host` is null, or `size` bytes that the driver only copies.
        let raw = create(|code| Ok(unsafe { cl!(clCreateBuffer(context.raw(), flags, size, host, code)) }))?;
        Ok(Self::adopt(raw, CL_MEM_OBJECT_BUFFER, size, None))
    }

    pub fn buffer_over(slab: Arc<Slab>, flags: u64, address: usize, size: usize) -> ClResult<Self> {
        let flags = without_host_memory(flags)? | CL_MEM_USE_HOST_PTR;
        let host = slab.pointer(address, size)?;
        // SAFETY: the range is inside the slab, which the buffer keeps.
        let raw =
            create(|code| Ok(unsafe { cl!(clCreateBuffer(slab.context.raw(), flags, size, host, code)) }))?;
        Ok(Self::adopt(raw, CL_MEM_OBJECT_BUFFER, size, Some(slab)))
    }

    pub fn sub_buffer(&self, flags: u64, origin: usize, size: usize) -> ClResult<Self> {
        ensure(self.kind == CL_MEM_OBJECT_BUFFER, CL_INVALID_MEM_OBJECT)?;
        range_within(origin, size, self.size)?;
        let (flags, region) = (without_host_memory(flags)?, cl_buffer_region { origin, size });
        let region = (&raw const region).cast();
        let raw = create(|code| {
            // SAFETY: `region` is what this type of sub-buffer takes.
            Ok(unsafe {
                cl!(clCreateSubBuffer(self.raw(), flags, CL_BUFFER_CREATE_TYPE_REGION, region, code))
            })
        })?;
        Ok(Self::adopt(raw, CL_MEM_OBJECT_BUFFER, size, self.slab.clone()))
    }

    /// The image, and the driver's answers about it.
    pub fn image(
        context: &Context,
        flags: u64,
        shape: &ImageShape,
        parent: Option<&Self>,
    ) -> ClResult<(Self, Answers)> {
        let flags = without_host_memory(flags)?;
        let format = cl_image_format {
            image_channel_order: shape.format.channel_order,
            image_channel_data_type: shape.format.channel_type,
        };
        let description = cl_image_desc {
            image_type: shape.kind,
            image_width: shape.size[0],
            image_height: shape.size[1],
            image_depth: shape.size[2],
            image_array_size: shape.array_size,
            image_row_pitch: shape.row_pitch,
            image_slice_pitch: 0,
            num_mip_levels: 0,
            num_samples: 0,
            buffer: parent.map_or(null_mut(), Self::raw),
        };
        let raw = create(|code| {
            // SAFETY: both structures are whole, and no flag asks for host memory.
            Ok(unsafe { cl!(clCreateImage(context.raw(), flags, &format, &description, null_mut(), code)) })
        })?;
        let mut image = Self::adopt(raw, shape.kind, 0, parent.and_then(|parent| parent.slab.clone()));
        let mut info = Answers::collect(queries::IMAGE, |name| {
            // SAFETY: the image is live, and `query` passes a buffer with its size.
            query(|size, value, out| Ok(unsafe { cl!(clGetImageInfo(raw, name, size, value, out)) }))
        });
        let size = image.info(CL_MEM_SIZE)?;
        (image.size, image.element) = (number(&size) as usize, info.number(CL_IMAGE_ELEMENT_SIZE) as usize);
        info.set(CL_MEM_SIZE, size);
        Ok((image, info))
    }

    pub fn pipe(context: &Context, flags: u64, packet_size: u32, packets: u32) -> ClResult<Self> {
        context.device().needs((2, 0))?;
        let raw = create(|code| {
            // SAFETY: the call takes no pointer but the optional properties.
            Ok(unsafe { cl!(clCreatePipe(context.raw(), flags, packet_size, packets, null(), code)) })
        })?;
        Ok(Self::adopt(raw, CL_MEM_OBJECT_PIPE, 0, None))
    }

    pub fn info(&self, name: u32) -> ClResult<Vec<u8>> {
        // SAFETY: the object is live, and `query` passes a buffer with its size.
        query(|size, value, out| Ok(unsafe { cl!(clGetMemObjectInfo(self.raw(), name, size, value, out)) }))
    }

    pub fn is_image(&self) -> bool {
        ![CL_MEM_OBJECT_BUFFER, CL_MEM_OBJECT_PIPE].contains(&self.kind)
    }
}

owned!(Sampler, cl_sampler, clReleaseSampler);

impl Sampler {
    pub fn new(context: &Context, normalized: bool, addressing: u32, filter: u32) -> ClResult<Self> {
        create(|code| {
            // SAFETY: the call takes only numbers.
            Ok(unsafe { cl!(clCreateSampler(context.raw(), normalized.into(), addressing, filter, code)) })
        })
        .map(Self)
    }
}

/// One allocation of the driver's, of which the client uses the aligned part.
pub struct Slab {
    context: Arc<Context>,
    allocation: usize,
    pub address: usize,
    size: usize,
}

impl Slab {
    pub fn new(context: Arc<Context>, size: usize) -> ClResult<Self> {
        context.device().needs((2, 0))?;
        // Drivers refuse large alignments. One that gives whole pages anyway need not be asked for more.
        for slack in [0, SLAB_ALIGNMENT] {
            let padded = size.checked_add(slack).ok_or(CL_INVALID_BUFFER_SIZE)?;
            // SAFETY: the call takes only numbers.
            let allocation = unsafe { cl!(clSVMAlloc(context.raw(), CL_MEM_READ_WRITE, padded, 0)) } as usize;
            ensure(allocation != 0, CL_MEM_OBJECT_ALLOCATION_FAILURE)?;
            let slab = Self {
                context: context.clone(),
                allocation,
                address: allocation.next_multiple_of(SLAB_ALIGNMENT),
                size,
            };
            if slab.address - allocation <= slack {
                return Ok(slab);
            }
        }
        Err(CL_MEM_OBJECT_ALLOCATION_FAILURE)
    }

    /// A pointer to `len` bytes at `address`, if they are all inside.
    pub(super) fn pointer(&self, address: usize, len: usize) -> ClResult<*mut c_void> {
        range_within(address.checked_sub(self.address).ok_or(CL_INVALID_VALUE)?, len, self.size)?;
        Ok(address as *mut c_void)
    }

    pub fn contains(&self, address: usize, len: usize) -> bool {
        self.pointer(address, len).is_ok()
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        if let Some(free) = super::api::functions().and_then(|table| table.clSVMFree) {
            // SAFETY: the driver gave this pointer, and every command and buffer that uses it keeps the slab.
            unsafe { free(self.context.raw(), self.allocation as *mut c_void) };
        }
    }
}
