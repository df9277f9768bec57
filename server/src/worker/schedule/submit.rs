//! The driver's calls for each kind of work. Each function appends the driver's commands to `parts`.

use opencl_sys::CL_INVALID_OPERATION;
use telecl_proto::ClResult;
use telecl_proto::v1::Id;

use super::chunked::{Download, Upload};
use super::driver::{DriverQueue, Timed};
use super::part::{Part, Parts};
use super::queue::CommandQueue;
use super::work::Work;
use crate::driver::{EventArgs, HostMemory};
use crate::worker::bulk::{Bulk, Priority};

/// The most chunks that one read keeps in the driver, so that a read behind a long kernel leaves slots for others.
const READ_AHEAD: usize = 16;

/// Submits work that is not in chunks.
pub fn whole<Q: DriverQueue>(
    work: &Work<Q>,
    queue: &CommandQueue<Q>,
    args: EventArgs<Q::Event>,
    bulk: &Bulk,
    parts: &mut Parts<Q>,
) -> ClResult {
    let driver = &queue.driver;
    let part: Option<Part<Q>> = match work {
        // The queue's latest command has an event, so that event already shows when all have finished.
        Work::Finish if queue.since_event.get() == 0 => None,
        Work::Finish | Work::Marker(_) => driver.marker(args)?.map(Part::of_event),
        Work::Launch(launch) => driver.launch(launch, args)?.map(Part::of_event),
        Work::Copy { from, to } => driver.copy(from, to, args)?.map(Part::of_event),
        Work::Fill { to, pattern } => {
            let filling = driver.fill(to, pattern, args)?;
            parts.extend(filling.writes.into_iter().map(Part::of_write));
            parts.extend(filling.events.into_iter().map(Part::of_event));
            None
        }
        Work::Migrate { what, .. } => driver.migrate(what, args)?.map(Part::of_event),
        Work::Write { to, data, runs, mirror } => {
            let from = HostMemory::Received(data.clone());
            mirror.iter().zip(runs).for_each(|(mirror, runs)| mirror.record(runs, from.bytes()));
            Some(Part::of_write(driver.write(to, runs.as_deref(), from, args)?))
        }
        Work::Read { from, .. } => {
            let bytes = work.inline_bytes();
            Some(Part::of_read(driver.read(from, bulk.room(queue.is_gpu, bytes), args)?, 0..bytes))
        }
        Work::Download(_) | Work::Upload(_) => return Err(CL_INVALID_OPERATION),
    };
    if !matches!(work, Work::Finish) {
        queue.since_event.update(|commands| commands + 1);
    }
    if let (Work::Launch(_), Some(part)) = (work, &part) {
        driver.time(&part.event, Timed::Kernel)?;
    }
    parts.extend(part);
    Ok(())
}

/// Submits a replay's step, if it is a launch that needs slices. Returns whether it is.
pub fn slices<Q: DriverQueue>(
    work: &Work<Q>,
    queue: &CommandQueue<Q>,
    args: EventArgs<Q::Event>,
    parts: &mut Parts<Q>,
) -> ClResult<bool> {
    let Work::Launch(launch) = work else { return Ok(false) };
    let events = queue.driver.launch_in_slices(launch, args)?;
    events.iter().try_for_each(|event| queue.driver.time(event, Timed::Kernel))?;
    queue.since_event.update(|commands| commands + events.len());
    parts.extend(events.iter().cloned().map(Part::of_event));
    Ok(!events.is_empty())
}

/// Submits as many pieces of a read as there are slots for. Returns whether the driver now has them all.
pub fn download<Q: DriverQueue>(
    (download, transfer): (&mut Download<Q::Location>, Id),
    driver: &Q,
    args: EventArgs<Q::Event>,
    (bulk, priority): (&Bulk, Priority),
    parts: &mut Parts<Q>,
) -> ClResult<bool> {
    while let Some((offset, piece)) = download.next_piece(transfer) {
        let Some(slot) = (parts.len() < READ_AHEAD).then(|| bulk.download_slot(priority)).flatten() else {
            return Ok(false);
        };
        let read = download.read(driver, (offset, piece), HostMemory::Staged(slot), args)?;
        parts.push_back(Part::of_read(read, offset..offset + piece.extent.bytes()));
    }
    Ok(true)
}

/// Submits the chunks of a write that have arrived. Returns whether the driver now has them all.
pub fn upload<Q: DriverQueue>(
    (upload, transfer): (&mut Upload<Q::Location>, Id),
    driver: &Q,
    args: EventArgs<Q::Event>,
    bulk: &Bulk,
    parts: &mut Parts<Q>,
) -> ClResult<bool> {
    for chunk in bulk.take_received(transfer) {
        parts.push_back(Part::of_write(upload.write(driver, chunk, args)?));
    }
    Ok(upload.is_submitted())
}
