//! The driver's calls for each kind of work, and what becomes of the bytes that they read.

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::ClResult;

use super::{Part, Task};
use crate::driver::Host;
use crate::worker::schedule::flow::READ_AHEAD;
use crate::worker::schedule::{HostQueue, Shared, Work};

/// An event costs NVIDIA's driver a third of a launch, so commands that nobody waits for get one only
/// this often: enough to tell how far behind the device is.
const FENCE_INTERVAL: usize = 512;

impl Task {
    pub(super) fn submit_single(&mut self, queue: &HostQueue, shared: &mut Shared) -> ClResult {
        let is_launch = matches!(self.work, Work::Launch(..));
        let is_followed = self.event.is_some()
            || self.dependencies.wait_list().next().is_some()
            || !self.written.is_empty()
            || self.work.uses_svm();
        let can_borrow = self.is_unseen
            && queue.flags & CL_QUEUE_PROFILING_ENABLE == 0
            && matches!(self.work, Work::Launch(..) | Work::Copy { .. } | Work::Fill(..));
        let with_event = (is_followed && !can_borrow)
            || self.is_depended_on
            || (is_launch && shared.timer.is_some())
            || !queue.is_in_order()
            || queue.unfenced.get() >= FENCE_INTERVAL
            || matches!(self.work, Work::Read(..) | Work::Write { .. });
        let (driver, order) = (&queue.driver, self.order(queue, with_event));
        let bytes = self.work.inline_bytes();
        let part = match &self.work {
            Work::Finish if queue.unfenced.get() == 0 => None,
            Work::Finish | Work::Marker(_) => driver.marker(&order)?.map(Part::plain),
            Work::Launch(call, range) => call.launch(driver, range, &order)?.map(Part::plain),
            Work::Copy { from, to } => driver.copy(from, to, &order)?.map(Part::plain),
            Work::Fill(to, pattern) => {
                let filling = driver.fill(to, pattern, &order)?;
                self.parts.extend(filling.writes.into_iter().map(|write| Part::moving(write, 0, 0)));
                self.parts.extend(filling.events.into_iter().map(Part::plain));
                None
            }
            Work::Migrate(objects, flags) => driver.migrate(objects, *flags, &order)?.map(Part::plain),
            Work::Write { to, data, runs: None, .. } => {
                Some(Part::moving(driver.write(to, Host::Received(data.clone()), &order)?, 0, bytes))
            }
            Work::Write { to, data, runs: Some(runs), mirror } => {
                mirror.iter().for_each(|mirror| mirror.record(runs, data));
                Some(Part::moving(
                    driver.write_runs(to, runs, Host::Received(data.clone()), &order)?,
                    0,
                    bytes,
                ))
            }
            Work::Read(from, _) => {
                // Pinned memory is faster for a GPU, but small reads must leave slots for large ones.
                let slot = queue.is_gpu.then(|| shared.bulk.download_slot(false)).flatten();
                let host = slot.map_or_else(|| Host::Heap(vec![0; bytes]), Host::Staged);
                Some(Part::moving(driver.read(from, host, &order)?, 0, bytes))
            }
            Work::Download(..) | Work::Upload(..) => return Err(CL_INVALID_OPERATION),
        };
        if !matches!(self.work, Work::Finish) {
            queue.unfenced.update(|commands| commands + 1);
        }
        if let Some((timer, part)) = shared.timer.as_ref().zip(part.as_ref()).filter(|_| is_launch) {
            timer.follow(queue.id, part.event.probe()?, true);
        }
        self.parts.extend(part);
        self.needs_cover = is_followed && !with_event;
        Ok(())
    }

    /// Returns whether all of it is now submitted.
    pub(super) fn submit_download(
        &mut self,
        queue: &HostQueue,
        is_due: bool,
        shared: &mut Shared,
    ) -> ClResult<bool> {
        let order = self.order(queue, true);
        let (Work::Download(download, _), Some(event)) = (&mut self.work, self.event) else {
            return Err(CL_INVALID_OPERATION);
        };
        while let Some((offset, piece)) = download.next_piece(event) {
            let Some(slot) =
                (self.parts.len() < READ_AHEAD).then(|| shared.bulk.download_slot(is_due)).flatten()
            else {
                return Ok(false);
            };
            let transfer = download.read(&queue.driver, (offset, piece), Host::Staged(slot), &order)?;
            self.parts.push_back(Part::moving(transfer, offset, piece.extent.bytes()));
            self.has_begun = true;
        }
        // With nothing to read, it still needs its profiling times.
        if !self.has_begun && queue.flags & CL_QUEUE_PROFILING_ENABLE != 0 {
            self.parts.extend(queue.driver.marker(&order)?.map(Part::plain));
        }
        Ok(true)
    }

    /// Returns whether all of it is now submitted.
    pub(super) fn submit_upload(&mut self, queue: &HostQueue, shared: &mut Shared) -> ClResult<bool> {
        let order = self.order(queue, true);
        let (Work::Upload(upload, _), Some(event)) = (&mut self.work, self.event) else {
            return Err(CL_INVALID_OPERATION);
        };
        for chunk in shared.bulk.take_arrived(event) {
            self.parts.push_back(Part::moving(upload.write(&queue.driver, chunk, &order)?, 0, 0));
        }
        Ok(upload.is_submitted())
    }

    pub(super) fn deliver(&mut self, offset: usize, len: usize, host: Host, shared: &mut Shared) {
        match &self.work {
            _ if self.done.status < 0 => {}
            Work::Read(..) => self.done.data = Bytes::copy_from_slice(&host[..len]),
            Work::Download(download, _) => download.send(&shared.bulk, offset, len, host),
            _ => {}
        }
    }
}
