//! Buffers and sub-buffers: making, reading, writing, copying and filling them.

use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::answers::number;
use telecl_proto::extent::{Extent, Layout, range_within};
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::queries::{DEVICE_ADDRESS, NVIDIA_BUFFERS};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{CreateBuffer, CreateSubBuffer, Fill, Id, Place, reply};
use telecl_proto::{ClResult, ensure};

use super::enqueue::{copying, nothing};
use super::properties::pairs;
use super::{EnqueueArgs, Enqueued, flags, size, transfer};
use crate::host::{HostPtr, HostRegion};
use crate::objects::{Context, Holders, Initially, LARGE_BYTES, Memory, MemoryKind, Object, Submission};
use crate::session::{LOST, Session};

/// `CL_MEM_LOCATION_HOST_NV` and `CL_MEM_PINNED_NV`.
const NVIDIA_FLAGS: u64 = 0b11;

/// The second set of flags is that of `clCreateBufferNV`.
pub fn create(
    context: Arc<Context>,
    properties: Vec<u64>,
    (flags, nvidia_flags): (u64, u64),
    size: usize,
    host: Option<HostPtr>,
) -> ClResult<Arc<Memory>> {
    let with_address = wants_address(&context, &properties)?;
    let driver_flags = flags::for_driver(&context, flags)?;
    let is_known = || nvidia_flags & !NVIDIA_FLAGS == 0 && context.has_extension(NVIDIA_BUFFERS);
    ensure(nvidia_flags == 0 || is_known(), CL_INVALID_VALUE)?;
    size::check(&context, size, context.largest(CL_DEVICE_MAX_MEM_ALLOC_SIZE))?;
    flags::check_host_pointer(flags, host.is_some())?;

    let mut buffer = Memory::new(&context, Id::mint(), MemoryKind::Buffer, flags, size);
    let mut command = CreateBuffer {
        id: buffer.id(),
        context: context.id(),
        flags: driver_flags,
        size: size as u64,
        with_address,
        nvidia_flags,
        ..Default::default()
    };
    let mut contents = host.as_ref().map(|host| host.bytes(size)).transpose()?;
    buffer.properties = properties;
    buffer.host = host.filter(|_| flags & CL_MEM_USE_HOST_PTR != 0);
    if let Some(address) = buffer.host.as_ref().map(HostPtr::address)
        && let Some(allocation) = context.shadow.find(address)
    {
        ensure(size <= allocation.range.end - address, CL_INVALID_BUFFER_SIZE)?;
        buffer.host = allocation.shadow(address).ok().or(buffer.host.take());
        buffer.allocation = Some(allocation);
        (command.svm_address, contents) = (address as u64, None);
    }
    if buffer.allocation.is_none() && !with_address && !context.is_synchronous() {
        let initially = match (&buffer.host, &contents) {
            (Some(_), _) => Initially::OnHost,
            (_, Some(_)) => Initially::OnServer,
            _ => Initially::Nowhere,
        };
        // Programs use such buffers only to pin the memory from which they write to others. On one machine a device may
        // copy straight into a mapping, and the client could not tell when its bytes are final.
        let keeps_on_host = flags & (CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR) != 0
            && initially != Initially::OnServer
            && size > INLINE_BYTES
            && !context.is_local();
        contents.take_if(|_| keeps_on_host);
        buffer.holders = Holders::new(size, initially, keeps_on_host);
    }
    match context.sole_session() {
        Some(session) => make(session, &mut buffer, command, &mut contents)?,
        None => buffer.make_later(Body::CreateBuffer(command)),
    }
    let buffer = Arc::new(buffer);
    contents.map_or(Ok(()), |contents| transfer::load(&buffer, contents))?;
    buffer.register_addresses();
    Ok(buffer)
}

/// Has the server make a buffer. Its `contents` are taken if they can go with that command.
fn make(
    session: &Session,
    buffer: &mut Memory,
    mut command: CreateBuffer,
    contents: &mut Option<HostRegion>,
) -> ClResult {
    let size = buffer.size;
    if size <= INLINE_BYTES
        && !command.with_address
        && contents.as_ref().map_or(Ok(true), |host| transfer::is_on_host(&buffer.context, host))?
    {
        command.contents = contents.take().map(|contents| contents.to_bytes()).unwrap_or_default();
    } else if size > INLINE_BYTES {
        session.start_lanes();
    }
    if command.with_address {
        let Some(reply::Value::Answer(answer)) = session.call(Body::CreateBuffer(command))? else {
            return Err(LOST);
        };
        buffer.addresses = answer.into_result()?.chunks_exact(8).map(number).collect();
        return Ok(());
    }
    // Loading the contents waits for the driver anyway.
    let is_large = size >= LARGE_BYTES && contents.is_none();
    let waits = is_large
        || command.nvidia_flags != 0
        || (buffer.allocation.is_none() && !session.take_allowance(size as u64));
    session.post_or_call(Body::CreateBuffer(command), waits)
}

/// Reads a buffer's properties. The only one that is supported belongs to `cl_ext_buffer_device_address`.
fn wants_address(context: &Context, properties: &[u64]) -> ClResult<bool> {
    pairs(properties, CL_INVALID_PROPERTY).try_fold(false, |_, pair| {
        let (key, value) = pair?;
        ensure(key == CL_MEM_DEVICE_PRIVATE_ADDRESS_EXT && value <= CL_TRUE.into(), CL_INVALID_PROPERTY)?;
        ensure(context.has_extension(DEVICE_ADDRESS), CL_INVALID_OPERATION).map(|()| value != 0)
    })
}

pub fn create_sub_buffer(
    parent: Arc<Memory>,
    flags: u64,
    region: ClResult<(usize, usize)>,
) -> ClResult<Arc<Memory>> {
    ensure(parent.is_buffer() && parent.parent.is_none(), CL_INVALID_MEM_OBJECT)?;
    let (flags, (origin, size), context) =
        (flags::inherit(flags, parent.flags)?, region?, parent.context.clone());
    ensure(size > 0, CL_INVALID_BUFFER_SIZE)?;
    range_within(origin, size, parent.size)?;
    let mut alignments = context
        .devices
        .iter()
        .map(|device| (device.number(CL_DEVICE_MEM_BASE_ADDR_ALIGN) as usize / 8).max(1));
    ensure(alignments.any(|alignment| origin.is_multiple_of(alignment)), CL_MISALIGNED_SUB_BUFFER_OFFSET)?;

    let mut buffer = Memory::new(&context, Id::mint(), MemoryKind::Buffer, flags, size);
    let command = CreateSubBuffer {
        id: buffer.id(),
        parent: parent.id(),
        flags: flags & flags::KERNEL_ACCESS,
        origin: origin as u64,
        size: size as u64,
    };
    buffer.place_within(parent, origin)?;
    match context.sole_session() {
        Some(session) => session.post(Body::CreateSubBuffer(command))?,
        None => buffer.make_later(Body::CreateSubBuffer(command)),
    }
    Ok(Arc::new(buffer))
}

/// Where a region lies in linear memory, as a call's arguments give it.
#[derive(Clone, Copy, Default)]
pub struct Strided {
    pub origin: [usize; 3],
    pub row_pitch: usize,
    pub slice_pitch: usize,
}

impl Strided {
    pub fn at(offset: usize) -> Self {
        Self { origin: [offset, 0, 0], ..Self::default() }
    }

    /// Returns the region's byte offset and layout.
    fn locate(self, extent: Extent) -> ClResult<(usize, Layout)> {
        let layout = Layout::new(extent, self.row_pitch, self.slice_pitch)?;
        ensure(layout.slice_pitch().is_multiple_of(layout.row_pitch()), CL_INVALID_VALUE)?;
        Ok((layout.offset_of(self.origin)?, layout))
    }

    fn locate_in(self, buffer: &Memory, extent: Extent) -> ClResult<(usize, Layout)> {
        let (offset, layout) = self.locate(extent)?;
        range_within(offset, layout.span(), buffer.size)?;
        Ok((offset, layout))
    }
}

fn place(buffer: &Memory, (offset, layout): (usize, Layout)) -> Place {
    let pitches = (!layout.is_contiguous()).then(|| (layout.row_pitch() as u64, layout.slice_pitch() as u64));
    let (row_pitch, slice_pitch) = pitches.unwrap_or_default();
    Place { row_pitch, slice_pitch, ..buffer.place([offset, 0, 0]) }
}

/// A read or a write, of a range or of a rectangle.
pub struct TransferArgs {
    pub command_type: u32,
    pub is_blocking: bool,
    pub region: [usize; 3],
    pub in_buffer: Strided,
    pub in_host: Strided,
    pub host: Option<HostPtr>,
}

pub fn transfer(args: EnqueueArgs, buffer: Arc<Memory>, transfer: TransferArgs) -> Enqueued {
    let TransferArgs { command_type, is_blocking, region, in_buffer, in_host, host } = transfer;
    args.check_buffer(&buffer)?;
    let is_read = [CL_COMMAND_READ_BUFFER, CL_COMMAND_READ_BUFFER_RECT].contains(&command_type);
    flags::check_host_access(&buffer, is_read)?;
    let host = host.ok_or(CL_INVALID_VALUE)?;
    if region == [0, 1, 1] && [CL_COMMAND_READ_BUFFER, CL_COMMAND_WRITE_BUFFER].contains(&command_type) {
        range_within(in_buffer.origin[0], 0, buffer.size)?;
        return args.submit(command_type, nothing().blocking(is_blocking));
    }
    let extent = Extent::new(region, 1)?;
    let place = place(&buffer, in_buffer.locate_in(&buffer, extent)?);
    let (offset, layout) = in_host.locate(extent)?;
    let submission = transfer::submission(&args, is_read, place, host.region(offset, layout)?)?;
    args.submit(command_type, submission.blocking(is_blocking))
}

pub fn copy(
    args: EnqueueArgs,
    command_type: u32,
    from: (Arc<Memory>, Strided),
    to: (Arc<Memory>, Strided),
    region: [usize; 3],
) -> Enqueued {
    args.check_buffer(&from.0)?;
    args.check_buffer(&to.0)?;
    if region == [0, 1, 1] && command_type == CL_COMMAND_COPY_BUFFER {
        [from, to]
            .iter()
            .try_for_each(|(buffer, at)| range_within(at.origin[0], 0, buffer.size).map(drop))?;
        return args.submit(command_type, nothing());
    }
    let extent = Extent::new(region, 1)?;
    let (source, target) = (from.1.locate_in(&from.0, extent)?, to.1.locate_in(&to.0, extent)?);
    let differ =
        source.1.row_pitch() != target.1.row_pitch() && source.1.slice_pitch() != target.1.slice_pitch();
    ensure(!(differ && Arc::ptr_eq(&from.0, &to.0)), CL_INVALID_VALUE)?;
    let ((from_root, from_base), (to_root, to_base)) = (from.0.root(), to.0.root());
    let overlaps = std::ptr::eq(from_root, to_root)
        && source.1.overlaps(from_base + source.0, &target.1, to_base + target.0);
    ensure(!overlaps, CL_MEM_COPY_OVERLAP)?;
    args.submit(command_type, copying(place(&from.0, source), place(&to.0, target), extent))
}

/// Whether a fill may have a pattern of this size.
pub fn is_pattern_size(size: usize) -> bool {
    size.is_power_of_two() && size <= 128
}

pub fn fill(
    args: EnqueueArgs,
    buffer: Arc<Memory>,
    pattern: ClResult<Bytes>,
    offset: usize,
    size: usize,
) -> Enqueued {
    args.check_buffer(&buffer)?;
    let pattern = pattern?;
    range_within(offset, size, buffer.size)?;
    ensure(offset.is_multiple_of(pattern.len()) && size.is_multiple_of(pattern.len()), CL_INVALID_VALUE)?;
    let fill = Fill { to: Some(buffer.place([offset, 0, 0])), region: Some([size, 1, 1].into()), pattern };
    args.submit(CL_COMMAND_FILL_BUFFER, if size == 0 { nothing() } else { Submission::of(Work::Fill(fill)) })
}
