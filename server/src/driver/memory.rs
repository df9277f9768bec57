//! Buffers, images, pipes and samplers.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::answers::number;
use telecl_proto::extent::range_within;
use telecl_proto::v1::{Answers, CreateBuffer, CreateImage, CreateSampler, ImageFormat};
use telecl_proto::{ClResult, ensure, mipmap, queries};

use super::api::{create, query};
use super::context::Context;
use super::release::HeldCharge;
use super::slab::Slab;
use crate::meter::Charge;

const ACCESS_FLAGS: u64 = CL_MEM_READ_WRITE | CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY;

owned!(Handle, cl_mem, deferred clReleaseMemObject);

pub struct Memory {
    handle: Handle,
    /// A `cl_mem_object_type`.
    pub kind: u32,
    pub size: usize,
    /// The bytes of a pixel, or 1.
    pub element: usize,
    /// The shared virtual memory under it, which must outlive it.
    pub slab: Option<Arc<Slab>>,
    /// Its address on each of its context's devices, if it has fixed addresses.
    pub addresses: Vec<u64>,
    /// Its count against the quota. The objects that lie in it share this, since the driver keeps its memory for them.
    charge: Option<Arc<HeldCharge>>,
}

/// What a new buffer starts with.
pub enum Contents<'a> {
    /// Nothing, or as many bytes as it has.
    Copied(&'a [u8]),
    /// The memory at this address.
    Shared(Arc<Slab>, usize),
}

pub struct ImageShape {
    pub format: ImageFormat,
    pub kind: u32,
    pub size: [usize; 3],
    pub array_size: usize,
    pub row_pitch: usize,
    pub mip_levels: u32,
}

impl ImageShape {
    pub fn of(command: &CreateImage) -> ClResult<Self> {
        Ok(Self {
            format: command.format.ok_or(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)?,
            kind: command.image_type,
            size: command.size.unwrap_or_default().into(),
            array_size: command.array_size as usize,
            row_pitch: command.row_pitch as usize,
            mip_levels: command.mip_levels,
        })
    }

    /// All pixels of each level.
    pub fn levels(&self) -> impl Iterator<Item = [usize; 3]> {
        mipmap::level_sides(self.kind, self.region(), self.mip_levels)
    }

    fn region(&self) -> [usize; 3] {
        let [width, height, depth] = self.size;
        match self.kind {
            CL_MEM_OBJECT_IMAGE3D => [width, height, depth],
            CL_MEM_OBJECT_IMAGE2D_ARRAY => [width, height, self.array_size],
            CL_MEM_OBJECT_IMAGE2D => [width, height, 1],
            CL_MEM_OBJECT_IMAGE1D_ARRAY => [width, self.array_size, 1],
            _ => [width, 1, 1],
        }
    }
}

/// Refuses the flags that would make the driver use a host pointer.
fn without_host_memory(flags: u64) -> ClResult<u64> {
    ensure(
        flags
            & !(ACCESS_FLAGS
                | CL_MEM_ALLOC_HOST_PTR
                | CL_MEM_KERNEL_READ_AND_WRITE
                | CL_MEM_FORCE_HOST_MEMORY_INTEL)
            == 0,
        CL_INVALID_VALUE,
    )?;
    Ok(flags)
}

impl Memory {
    pub(super) fn raw(&self) -> cl_mem {
        self.handle.0
    }

    fn adopt(raw: cl_mem, kind: u32, size: usize, slab: Option<Arc<Slab>>) -> Self {
        Self { handle: Handle(raw), kind, size, element: 1, slab, addresses: Vec::new(), charge: None }
    }

    /// An object that lies in another keeps that one's charge instead.
    pub fn charged(self, charge: Charge) -> Arc<Self> {
        Arc::new(Self { charge: self.charge.or_else(|| Some(Arc::new(charge.into()))), ..self })
    }

    /// Takes only the size and the options from `given`.
    pub fn buffer(context: &Context, given: &CreateBuffer, contents: Contents<'_>) -> ClResult<Self> {
        let (&CreateBuffer { flags, with_address, nvidia_flags, .. }, size) = (given, given.size as usize);
        let (flag, host, slab) = match contents {
            Contents::Copied([]) => (0, null_mut(), None),
            Contents::Copied(bytes) => {
                ensure(bytes.len() == size, CL_INVALID_VALUE)?;
                (CL_MEM_COPY_HOST_PTR, bytes.as_ptr().cast_mut().cast(), None)
            }
            Contents::Shared(slab, address) => {
                (CL_MEM_USE_HOST_PTR, slab.pointer(address, size)?, Some(slab))
            }
        };
        let (owner, flags) = (context.raw(), without_host_memory(flags)? | flag);
        // Where the driver gives no addresses, a buffer over SVM has that of its memory.
        let is_stand_in = with_address && slab.is_some() && !context.has_device_addresses();
        let raw = create(|code| {
            if nvidia_flags != 0 && !with_address {
                let make = context.function(|all| all.create_nvidia_buffer)?;
                // SAFETY: `host` is valid as for the call below.
                return Ok(unsafe { make(owner, flags, nvidia_flags, size, host, code) });
            } else if !with_address || is_stand_in {
                // SAFETY: `host` is null, or `size` bytes that the driver only copies, or in a slab that the buffer keeps.
                return Ok(unsafe { cl!(clCreateBuffer(owner, flags, size, host, code)) });
            }
            context.function(|all| all.set_address).and(context.device().needs((3, 0)))?;
            let properties = [CL_MEM_DEVICE_PRIVATE_ADDRESS_EXT, CL_TRUE.into(), 0];
            // SAFETY: the properties are terminated, and `host` is valid as for the call above.
            Ok(unsafe {
                cl!(clCreateBufferWithProperties(owner, properties.as_ptr(), flags, size, host, code))
            })
        })?;
        let mut buffer = Self::adopt(raw, CL_MEM_OBJECT_BUFFER, size, slab);
        if is_stand_in {
            buffer.addresses = vec![host as u64; context.devices.len()];
        } else if with_address {
            buffer.addresses = buffer.info(CL_MEM_DEVICE_ADDRESS_EXT)?.chunks_exact(8).map(number).collect();
        }
        Ok(buffer)
    }

    /// A buffer for the worker's own use, which no quota counts.
    pub fn scratch(context: &Context, size: usize) -> ClResult<Arc<Self>> {
        Self::buffer(
            context,
            &CreateBuffer { size: size as u64, ..CreateBuffer::default() },
            Contents::Copied(&[]),
        )
        .map(Arc::new)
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
        let mut part = Self::adopt(raw, CL_MEM_OBJECT_BUFFER, size, self.slab.clone());
        if let Some(slab) =
            self.slab.as_ref().filter(|it| it.context().device().quirks.misplaces_sub_buffers_of_svm)
        {
            // The driver has checked the request, and a buffer over the same bytes takes the sub-buffer's place.
            let address = number(&self.info(CL_MEM_HOST_PTR)?) as usize + origin;
            let given = CreateBuffer { flags, size: size as u64, ..CreateBuffer::default() };
            part = Self::buffer(slab.context(), &given, Contents::Shared(slab.clone(), address))?;
        }
        Ok(Self { charge: self.charge.clone(), ..part })
    }

    /// The image, and the driver's answers about it.
    pub fn image(
        context: &Context,
        flags: u64,
        shape: &ImageShape,
        parent: Option<&Self>,
    ) -> ClResult<(Self, Answers)> {
        let flags = without_host_memory(flags)?;
        ensure(
            shape.mip_levels <= mipmap::most_levels(shape.kind, shape.region()),
            CL_INVALID_IMAGE_DESCRIPTOR,
        )?;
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
            num_mip_levels: shape.mip_levels,
            num_samples: 0,
            buffer: parent.map_or(null_mut(), Self::raw),
        };
        let raw = create(|code| {
            // SAFETY: both structures are whole, and no flag asks for host memory.
            Ok(unsafe { cl!(clCreateImage(context.raw(), flags, &format, &description, null_mut(), code)) })
        })?;
        let mut image = Self::adopt(raw, shape.kind, 0, parent.and_then(|parent| parent.slab.clone()));
        image.charge = parent.and_then(|parent| parent.charge.clone());
        let mut info = Answers::collect(queries::IMAGE, |name| {
            // SAFETY: the image is live, and `query` passes a buffer with its size.
            query(|size, value, out| Ok(unsafe { cl!(clGetImageInfo(raw, name, size, value, out)) }))
        });
        let size = image.info(CL_MEM_SIZE)?;
        (image.size, image.element) = (number(&size) as usize, info.number(CL_IMAGE_ELEMENT_SIZE) as usize);
        info.set(CL_MEM_SIZE, size);
        Ok((image, info))
    }

    /// A 1D image of this image's format, for the worker's own use.
    pub(super) fn scratch_row(&self, context: &Context, width: usize) -> ClResult<Self> {
        let format = query(|size, value, out| {
            // SAFETY: the image is live, and `query` passes a buffer with its size.
            Ok(unsafe { cl!(clGetImageInfo(self.raw(), CL_IMAGE_FORMAT, size, value, out)) })
        })?;
        let format = number(&format);
        let shape = ImageShape {
            format: ImageFormat { channel_order: format as u32, channel_type: (format >> 32) as u32 },
            kind: CL_MEM_OBJECT_IMAGE1D,
            size: [width, 0, 0],
            array_size: 0,
            row_pitch: 0,
            mip_levels: 0,
        };
        Self::image(context, 0, &shape, None).map(|(image, _)| image)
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

    pub fn is_over_svm(&self) -> bool {
        self.slab.is_some()
    }

    pub fn is_image(&self) -> bool {
        ![CL_MEM_OBJECT_BUFFER, CL_MEM_OBJECT_PIPE].contains(&self.kind)
    }
}

owned!(Sampler, cl_sampler, deferred clReleaseSampler);

impl Sampler {
    pub fn new(context: &Context, given: &CreateSampler) -> ClResult<Self> {
        let (normalized, addressing, filter) =
            (given.normalized_coords.into(), given.addressing_mode, given.filter_mode);
        let of_mipmaps = [
            (CL_SAMPLER_MIP_FILTER_MODE, given.mip_filter_mode),
            (CL_SAMPLER_LOD_MIN, given.lod_min),
            (CL_SAMPLER_LOD_MAX, given.lod_max),
        ];
        if of_mipmaps.iter().all(|(_, value)| value.is_none()) {
            let make = |code| {
                // SAFETY: the call takes only numbers.
                Ok(unsafe { cl!(clCreateSampler(context.raw(), normalized, addressing, filter, code)) })
            };
            return create(make).map(Self);
        }
        context.device().needs((2, 0))?;
        let core = [
            (CL_SAMPLER_NORMALIZED_COORDS, normalized),
            (CL_SAMPLER_ADDRESSING_MODE, addressing),
            (CL_SAMPLER_FILTER_MODE, filter),
        ];
        let pairs = core.map(|(key, value)| (key, Some(value.into()))).into_iter().chain(of_mipmaps);
        let list: Vec<u64> =
            pairs.filter_map(|(key, value)| Some([key.into(), value?])).flatten().chain([0]).collect();
        // SAFETY: the list is whole pairs and a terminator.
        create(|code| Ok(unsafe { cl!(clCreateSamplerWithProperties(context.raw(), list.as_ptr(), code)) }))
            .map(Self)
    }
}
