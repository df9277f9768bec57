//! Turns the work of an `Enqueue` into work for the schedule. It believes nothing that the client has checked.

use opencl_sys::*;
use telecl_proto::extent::{Extent, Layout};
use telecl_proto::limits::{CHUNK_BYTES, INLINE_BYTES};
use telecl_proto::mirror::runs;
use telecl_proto::v1::{Copy, Place, Read, Triple, Write, enqueue, place};
use telecl_proto::{ClResult, ensure, packed_launch};

use super::objects::Objects;
use crate::worker::schedule::{Answer, Download, DriverLocation, DriverQueue, Mirror, Start, Upload, Work};

type Location<O> = <<O as Objects>::Queue as DriverQueue>::Location;

pub fn work<O: Objects>(objects: &O, work: enqueue::Work) -> ClResult<Work<O::Queue>> {
    match work {
        enqueue::Work::Marker(marker) => Ok(Work::Marker(marker)),
        enqueue::Work::Finish(_) => Ok(Work::Finish),
        enqueue::Work::Launch(launch) => objects.launch(launch),
        enqueue::Work::PackedLaunch(packed) => objects.launch(packed_launch::unpack(&packed)?),
        enqueue::Work::Read(command) => read(objects, command),
        enqueue::Work::Write(command) => write(objects, command),
        enqueue::Work::Copy(command) => copy(objects, command),
        enqueue::Work::Fill(fill) => {
            ensure(!fill.pattern.is_empty(), CL_INVALID_VALUE)?;
            Ok(Work::Fill { to: locate(objects, fill.to, fill.region, 1)?, pattern: fill.pattern })
        }
        enqueue::Work::Migrate(migrate) => objects.migrate(migrate),
        // The engine enqueues its steps instead.
        enqueue::Work::Replay(_) => Err(CL_INVALID_OPERATION),
    }
}

fn read<O: Objects>(objects: &O, read: Read) -> ClResult<Work<O::Queue>> {
    let from = locate(objects, read.from, read.region, 1)?;
    let mirror = mirror(objects, read.mirror, &from)?;
    Ok(if read.is_digested {
        ensure(from.extent().bytes() <= CHUNK_BYTES && mirror.is_none(), CL_INVALID_VALUE)?;
        Work::Read { from, answer: Answer::Digests }
    } else if from.extent().bytes() <= INLINE_BYTES {
        Work::Read { from, answer: mirror.map_or(Answer::Bytes, Answer::Changes) }
    } else {
        Work::Download(Download::new(from, mirror, start(read.deferred)))
    })
}

fn write<O: Objects>(objects: &O, write: Write) -> ClResult<Work<O::Queue>> {
    let to = locate(objects, write.to, write.region, 1)?;
    let (mirror, size) = (mirror(objects, write.mirror, &to)?, to.extent().bytes());
    if write.sparse { to.check_linear() } else { ensure(mirror.is_none(), CL_INVALID_VALUE) }?;
    let Some(data) = write.data else {
        let start = start(write.deferred);
        let upload = if write.sparse { Upload::sparse(to, mirror, start) } else { Upload::dense(to, start) };
        return Ok(Work::Upload(upload));
    };
    ensure((write.sparse || data.len() == size) && data.len() <= INLINE_BYTES, CL_INVALID_VALUE)?;
    let runs = write.sparse.then(|| runs::decode(&write.runs, 0, size, data.len())).transpose()?;
    Ok(Work::Write { to, data, runs, mirror })
}

fn copy<O: Objects>(objects: &O, copy: Copy) -> ClResult<Work<O::Queue>> {
    // Between an image and a buffer, the region counts the image's pixels on both sides.
    let mut element = 1;
    for place in [&copy.from, &copy.to].into_iter().flatten() {
        if let Some(place::Memory::Image(id)) = place.memory {
            element = objects.pixel_bytes(id)?;
        }
    }
    Ok(Work::Copy {
        from: locate(objects, copy.from, copy.region, element)?,
        to: locate(objects, copy.to, copy.region, element)?,
    })
}

fn start(is_deferred: bool) -> Start {
    if is_deferred { Start::Deferred } else { Start::AtOnce }
}

/// The record of the client's copy of a transfer's bytes, unless `address` is 0.
fn mirror<O: Objects>(objects: &O, address: u64, at: &Location<O>) -> ClResult<Option<Mirror>> {
    (address != 0)
        .then(|| at.check_linear().and_then(|()| objects.mirror(address, at.extent().bytes())))
        .transpose()
}

fn locate<O: Objects>(
    objects: &O,
    place: Option<Place>,
    region: Option<Triple>,
    element: usize,
) -> ClResult<Location<O>> {
    let (place, region) = (place.ok_or(CL_INVALID_VALUE)?, region.ok_or(CL_INVALID_VALUE)?.into());
    let layout =
        Layout::new(Extent::new(region, element)?, place.row_pitch as usize, place.slice_pitch as usize)?;
    objects.locate(place, layout)
}
