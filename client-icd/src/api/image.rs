//! Images: making, reading, writing, copying and filling them.

use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::extent::{Extent, Layout, range_within};
use telecl_proto::queries::MIPMAPS;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Answers, CreateImage, Fill, Id, ImageFormat, ListImageFormats, Place, reply};
use telecl_proto::{ClResult, ensure, mipmap};

use super::enqueue::copying;
use super::{EnqueueArgs, Enqueued, Info, flags, info, memory, transfer};
use crate::host::HostPtr;
use crate::objects::{Context, Image, LARGE_BYTES, Memory, MemoryKind, Object, Submission};
use crate::session::LOST;

/// The most descriptions that a context remembers the driver's answers for.
const PROVEN_IMAGES: usize = 1024;

/// A `cl_image_desc`.
pub struct Description {
    pub kind: u32,
    pub size: [usize; 3],
    pub array_size: usize,
    pub row_pitch: usize,
    pub slice_pitch: usize,
    pub mip_levels: u32,
    pub parent: Option<Arc<Memory>>,
}

impl Description {
    /// Returns the image's size in pixels along each axis. An array's layers count as its last axis.
    fn sides(&self) -> ClResult<[usize; 3]> {
        let [width, height, depth] = self.size;
        match self.kind {
            CL_MEM_OBJECT_IMAGE1D | CL_MEM_OBJECT_IMAGE1D_BUFFER => Ok([width, 1, 1]),
            CL_MEM_OBJECT_IMAGE1D_ARRAY => Ok([width, self.array_size, 1]),
            CL_MEM_OBJECT_IMAGE2D => Ok([width, height, 1]),
            CL_MEM_OBJECT_IMAGE2D_ARRAY => Ok([width, height, self.array_size]),
            CL_MEM_OBJECT_IMAGE3D => Ok([width, height, depth]),
            _ => Err(CL_INVALID_IMAGE_DESCRIPTOR),
        }
    }
}

/// The queries that give the most pixels along each axis.
fn limits(kind: u32) -> [u32; 3] {
    match kind {
        CL_MEM_OBJECT_IMAGE1D_BUFFER => [CL_DEVICE_IMAGE_MAX_BUFFER_SIZE; 3],
        CL_MEM_OBJECT_IMAGE1D_ARRAY => {
            [CL_DEVICE_IMAGE2D_MAX_WIDTH, CL_DEVICE_IMAGE_MAX_ARRAY_SIZE, CL_DEVICE_IMAGE_MAX_ARRAY_SIZE]
        }
        CL_MEM_OBJECT_IMAGE3D => {
            [CL_DEVICE_IMAGE3D_MAX_WIDTH, CL_DEVICE_IMAGE3D_MAX_HEIGHT, CL_DEVICE_IMAGE3D_MAX_DEPTH]
        }
        _ => [CL_DEVICE_IMAGE2D_MAX_WIDTH, CL_DEVICE_IMAGE2D_MAX_HEIGHT, CL_DEVICE_IMAGE_MAX_ARRAY_SIZE],
    }
}

/// Returns the layout of an image's region in host memory. The layers of a 1D array are a slice pitch apart, and an
/// image without slices ignores the slice pitch.
fn host_layout(kind: u32, extent: Extent, row_pitch: usize, slice_pitch: usize) -> ClResult<Layout> {
    match kind {
        CL_MEM_OBJECT_IMAGE1D_ARRAY if slice_pitch != 0 => {
            ensure(
                row_pitch == 0 || (extent.row_bytes()..=slice_pitch).contains(&row_pitch),
                CL_INVALID_VALUE,
            )?;
            Layout::new(extent, slice_pitch, 0)
        }
        CL_MEM_OBJECT_IMAGE2D_ARRAY | CL_MEM_OBJECT_IMAGE3D => Layout::new(extent, row_pitch, slice_pitch),
        _ => Layout::new(extent, row_pitch, 0),
    }
}

/// Returns the row and slice pitch that a program is told for a level of this kind of image.
pub(super) fn pitches(kind: u32, layout: Layout) -> (usize, usize) {
    let row_pitch = layout.row_pitch();
    match kind {
        CL_MEM_OBJECT_IMAGE1D_ARRAY => (row_pitch, row_pitch),
        CL_MEM_OBJECT_IMAGE2D_ARRAY | CL_MEM_OBJECT_IMAGE3D => (row_pitch, layout.slice_pitch()),
        _ => (row_pitch, 0),
    }
}

pub fn create(
    context: Arc<Context>,
    properties: Vec<u64>,
    given_flags: u64,
    format: ClResult<ImageFormat>,
    description: ClResult<Description>,
    host: Option<HostPtr>,
) -> ClResult<Arc<Memory>> {
    // No extension that defines a property of an image is forwarded.
    ensure(properties.len() <= 1, CL_INVALID_PROPERTY)?;
    let driver_flags = flags::for_driver(&context, given_flags)?;
    let (format, description) = (format?, description?);
    let (sides, Description { kind, size, array_size, row_pitch, slice_pitch, mip_levels, parent }) =
        (description.sides()?, description);
    ensure(context.largest(CL_DEVICE_IMAGE_SUPPORT) != 0, CL_INVALID_OPERATION)?;
    let flags =
        parent.as_ref().map_or(Ok(given_flags), |parent| flags::inherit(given_flags, parent.flags))?;
    flags::check_host_pointer(given_flags, host.is_some())?;
    // NVIDIA's `clCreateImage` does not check the size until the image is used.
    ensure(
        sides.iter().zip(limits(kind)).all(|(&side, limit)| side as u64 <= context.largest(limit)),
        CL_INVALID_IMAGE_SIZE,
    )?;
    ensure(
        host.is_some() || parent.is_some() || (row_pitch, slice_pitch) == (0, 0),
        CL_INVALID_IMAGE_DESCRIPTOR,
    )?;
    ensure(
        parent.as_ref().is_none_or(|parent| Arc::ptr_eq(&parent.context, &context)),
        CL_INVALID_IMAGE_DESCRIPTOR,
    )?;
    let may_have_mipmaps = || host.is_none() && parent.is_none() && format.channel_order != CL_DEPTH;
    ensure(
        (mip_levels == 0 || context.has_extension(MIPMAPS[0]))
            && (mip_levels <= 1 || (may_have_mipmaps() && mip_levels <= mipmap::most_levels(kind, sides)))
            && !parent.iter().any(|parent| parent.image().is_ok_and(|other| !other.mipmaps.is_empty())),
        CL_INVALID_IMAGE_DESCRIPTOR,
    )?;

    let id = Id::mint();
    let command = CreateImage {
        id: None,
        context: context.id(),
        flags: driver_flags | flags & flags::KERNEL_ACCESS,
        format: Some(format),
        image_type: kind,
        size: Some(size.into()),
        array_size: array_size as u64,
        parent: parent.as_ref().and_then(|parent| parent.id()),
        row_pitch: if parent.is_some() { row_pitch as u64 } else { 0 },
        mip_levels,
    };
    let mut answers = make(&context, id, command, parent.as_deref())?;
    // An image that shares another image's storage has that image's row pitch.
    let row_pitch = parent
        .as_ref()
        .and_then(|parent| parent.image().ok())
        .map_or(row_pitch, |other| other.layout.row_pitch());
    let element = answers.number(CL_IMAGE_ELEMENT_SIZE) as usize;
    let layout =
        Extent::new(sides, element).and_then(|extent| host_layout(kind, extent, row_pitch, slice_pitch));
    let Some(given) = layout.ok().filter(|_| row_pitch.is_multiple_of(element)) else {
        context.sole_session().inspect(|session| session.release(id));
        return Err(CL_INVALID_IMAGE_DESCRIPTOR);
    };

    let is_used = flags & CL_MEM_USE_HOST_PTR != 0;
    let layout = if is_used || parent.is_some() { given } else { Layout::packed(given.extent()) };
    let mut bytes = answers.number(CL_MEM_SIZE) as usize;
    // The driver would report the program's own pitches, but it never saw them, so they are filled in here.
    if host.is_some() && (row_pitch, slice_pitch) != (0, 0) {
        let has_slices =
            [CL_MEM_OBJECT_IMAGE1D_ARRAY, CL_MEM_OBJECT_IMAGE2D_ARRAY, CL_MEM_OBJECT_IMAGE3D].contains(&kind);
        let row_pitch = if row_pitch == 0 { given.extent().row_bytes() } else { row_pitch };
        let slice_pitch =
            if kind == CL_MEM_OBJECT_IMAGE1D_ARRAY { given.row_pitch() } else { given.slice_pitch() };
        answers.set(CL_IMAGE_ROW_PITCH, info::value(row_pitch)?);
        answers.set(CL_IMAGE_SLICE_PITCH, info::value(if has_slices { slice_pitch } else { 0 })?);
        bytes = given.slice_pitch().saturating_mul(sides[2]);
    }
    let mipmaps = mipmap::level_sides(kind, sides, mip_levels).skip(1);
    let mipmaps = mipmaps.filter_map(|sides| Extent::new(sides, element).ok()).map(Layout::packed).collect();
    let mut image = Memory::new(
        &context,
        id,
        MemoryKind::Image(Image { kind, format, layout, mipmaps, info: answers }),
        flags,
        bytes,
    );
    image.properties = properties;
    let contents =
        host.as_ref().filter(|_| parent.is_none()).map(|host| host.region(0, given)).transpose()?;
    match parent {
        Some(parent) => image.place_within(parent, 0)?,
        None => image.host = host.filter(|_| is_used),
    }
    if context.is_merged() {
        image.make_later(Body::CreateImage(CreateImage { id: Some(id), ..command }));
    }
    let image = Arc::new(image);
    contents.map_or(Ok(()), |contents| transfer::load(&image, contents)).map(|()| image)
}

/// Has the driver make an image, and waits only if it has not made one like it before. In a merged context that is only
/// for the driver's answers, so no server has the image afterwards.
fn make(
    context: &Arc<Context>,
    id: Id,
    description: CreateImage,
    parent: Option<&Memory>,
) -> ClResult<Answers> {
    let command = Body::CreateImage(CreateImage { id: Some(id), ..description });
    let proven = context.proven_images.lock().get(&description).cloned();
    let reply = match (context.sole_session(), proven) {
        (Some(session), Some(answers)) if !session.has_quota() => {
            return session.post(command).map(|()| answers);
        }
        (Some(session), _) => session.call(command),
        (None, Some(answers)) => return Ok(answers),
        (None, None) => memory::try_out(context, id, &command, parent),
    };
    let Some(reply::Value::Answers(answers)) = reply? else { return Err(LOST) };
    let mut proven = context.proven_images.lock();
    if (answers.number(CL_MEM_SIZE) as usize) < LARGE_BYTES
        && description.parent.is_none()
        && proven.len() < PROVEN_IMAGES
    {
        proven.insert(description, answers.clone());
    }
    Ok(answers)
}

pub fn supported_formats(context: &Context, flags: u64, image_type: u32) -> ClResult<Vec<ImageFormat>> {
    if let Some(formats) = context.image_formats.lock().get(&(flags, image_type)) {
        return Ok(formats.clone());
    }
    let command = ListImageFormats { context: context.id(), flags, image_type };
    let Some(reply::Value::ImageFormats(list)) =
        context.any_site().session.call(Body::ListImageFormats(command))?
    else {
        return Err(LOST);
    };
    context.image_formats.lock().insert((flags, image_type), list.formats.clone());
    Ok(list.formats)
}

pub fn info(memory: &Memory, name: u32) -> Info {
    let image = memory.image()?;
    match name {
        CL_IMAGE_FORMAT => info::list([image.format.channel_order, image.format.channel_type]),
        CL_IMAGE_BUFFER => info::handle_or_null(memory.parent.as_ref().map(|(parent, _)| parent)),
        CL_MEM_SIZE => Err(CL_INVALID_VALUE),
        _ => image.info.get(name),
    }
}

/// A region of an image, as a call's arguments give it. The origin or region is `None` if the program passed null.
pub struct Area {
    pub image: Arc<Memory>,
    pub level: usize,
    pub origin: Option<[usize; 3]>,
    pub region: Option<[usize; 3]>,
}

impl Area {
    /// A mipmapped image's origin also gives the level. `fourth` reads the origin's fourth number, if it is there.
    pub fn new(
        image: Arc<Memory>,
        mut origin: Option<[usize; 3]>,
        fourth: impl FnOnce() -> Option<usize>,
        region: Option<[usize; 3]>,
    ) -> Self {
        let mipmapped = image.image().ok().filter(|image| !image.mipmaps.is_empty());
        let level = mipmapped.zip(origin.as_mut()).and_then(|(image, origin)| {
            origin.get_mut(mipmap::level_axis(image.kind)).map(std::mem::take).or_else(fourth)
        });
        Self { image, level: level.unwrap_or(0), origin, region }
    }

    /// Returns the region's place and extent, if it lies inside an image that the queue can use.
    fn locate(&self, args: &EnqueueArgs) -> ClResult<(Place, Extent)> {
        let whole = self.image.image()?.level(self.level)?.1.extent();
        args.uses(&self.image)?;
        ensure(args.queue.device.number(CL_DEVICE_IMAGE_SUPPORT) != 0, CL_INVALID_OPERATION)?;
        let (origin, region) = self.origin.zip(self.region).ok_or(CL_INVALID_VALUE)?;
        (0..3)
            .try_for_each(|axis| range_within(origin[axis], region[axis], whole.region()[axis]).map(drop))?;
        Ok((
            Place { mip_level: self.level as u32, ..self.image.place(origin) },
            Extent::new(region, whole.element())?,
        ))
    }

    /// Does as `locate` for a transfer or a copy, which cannot part two pixels of packed YUV that share their colour.
    pub(super) fn check(&self, args: &EnqueueArgs) -> ClResult<(Place, Extent)> {
        let located = self.locate(args)?;
        let is_paired = (CL_YUYV_INTEL..=CL_VYUY_INTEL).contains(&self.image.image()?.format.channel_order);
        let is_odd = [self.origin, self.region].iter().flatten().any(|[x, ..]| x % 2 != 0);
        ensure(!(is_paired && is_odd), CL_INVALID_VALUE).map(|()| located)
    }
}

pub fn transfer(
    args: EnqueueArgs,
    command_type: u32,
    area: Area,
    is_blocking: bool,
    pitches: (usize, usize),
    host: Option<HostPtr>,
) -> Enqueued {
    let (place, extent) = area.check(&args)?;
    let layout = host_layout(area.image.image()?.kind, extent, pitches.0, pitches.1)?;
    let host = host.ok_or(CL_INVALID_VALUE)?.region(0, layout)?;
    let is_read = command_type == CL_COMMAND_READ_IMAGE;
    flags::check_host_access(&area.image, is_read)?;
    let submission = transfer::submission(&args, is_read, place, host)?;
    args.submit(command_type, submission.blocking(is_blocking))
}

pub fn copy(args: EnqueueArgs, from: Area, to: Area) -> Enqueued {
    ensure(from.image.image()?.format == to.image.image()?.format, CL_IMAGE_FORMAT_MISMATCH)?;
    let ((source, extent), (target, _)) = (from.check(&args)?, to.check(&args)?);
    let meet = |(a, b): ([usize; 3], [usize; 3])| {
        (0..3).all(|axis| a[axis].abs_diff(b[axis]) < extent.region()[axis])
    };
    ensure(
        !(Arc::ptr_eq(&from.image, &to.image)
            && from.level == to.level
            && from.origin.zip(to.origin).is_some_and(meet)),
        CL_MEM_COPY_OVERLAP,
    )?;
    args.submit(CL_COMMAND_COPY_IMAGE, copying(source, target, extent))
}

/// A copy between an image and a buffer, in the direction that `command_type` says.
pub fn copy_with_buffer(
    args: EnqueueArgs,
    command_type: u32,
    area: Area,
    buffer: Arc<Memory>,
    offset: usize,
) -> Enqueued {
    args.check_buffer(&buffer)?;
    let (in_image, extent) = area.check(&args)?;
    let is_own_storage = area.image.parent.as_ref().is_some_and(|(parent, _)| Arc::ptr_eq(parent, &buffer));
    ensure(
        !(is_own_storage && area.image.image()?.kind == CL_MEM_OBJECT_IMAGE1D_BUFFER),
        CL_INVALID_MEM_OBJECT,
    )?;
    range_within(offset, extent.bytes(), buffer.size)?;
    let in_buffer = buffer.place([offset, 0, 0]);
    let (from, to) = if command_type == CL_COMMAND_COPY_IMAGE_TO_BUFFER {
        (in_image, in_buffer)
    } else {
        (in_buffer, in_image)
    };
    args.submit(command_type, copying(from, to, extent))
}

/// Returns the size of a fill colour, which is one number for a depth image and four for any other.
pub fn colour_size(image: &Memory) -> ClResult<usize> {
    Ok(if image.image()?.format.channel_order == CL_DEPTH { 4 } else { 16 })
}

pub fn fill(args: EnqueueArgs, area: Area, colour: Bytes) -> Enqueued {
    let (place, extent) = area.locate(&args)?;
    let fill = Fill { to: Some(place), region: Some(extent.region().into()), pattern: colour };
    args.submit(CL_COMMAND_FILL_IMAGE, Submission::of(Work::Fill(fill)))
}
