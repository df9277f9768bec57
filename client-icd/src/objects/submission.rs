//! A command on its way into a queue, and how its bytes are to travel.

use std::sync::Arc;

use bytes::BytesMut;
use opencl_sys::CL_MEM_READ_ONLY;
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::mirror::PageDiff;
use telecl_proto::mirror::runs::{self, Runs};
use telecl_proto::raw::Sink;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Copy, Fill, Place, Read, Write};

use super::memory::Memory;
use crate::host::{HostRegion, Tracking};
use crate::merge::Access;
use crate::session::callbacks::Callback;
use crate::session::{Completion, Direction, Payload, Session};
use crate::shadow::Reach;

/// What a command does. With a `Tracking`, a transfer sends only the pages that have changed.
pub enum Operation {
    /// It uses no memory of the host.
    Device(Work),
    Read(Place, HostRegion, Option<Tracking>),
    Write(Place, HostRegion, Option<Tracking>),
}

/// What a command is for, where that matters to who holds the newest bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Ordinary,
    /// It is a buffer's unmap, so the host goes on holding what it writes.
    Unmap,
    /// It gives the server an object's first contents, which the object's table has counted already.
    FirstContents,
    /// It is a marker that brings the SVM in its reach to its server.
    Prefetch,
}

pub struct Submission {
    pub operation: Operation,
    pub waits: Vec<Arc<Completion>>,
    /// Whether the program gets an event for it.
    pub has_event: bool,
    pub is_blocking: bool,
    /// Whether to wait for the driver to accept it, because the client cannot tell if it will.
    pub needs_reply: bool,
    /// The SVM and USM that it can reach.
    pub reach: Reach,
    /// The objects that it reads or writes.
    pub memory: Vec<Arc<Memory>>,
    pub purpose: Purpose,
    /// The library's own work, done just before the program can see that it has completed.
    pub on_success: Option<Callback>,
    /// Its name in a trace. Without one, it has the name of its OpenCL call.
    pub label: Option<String>,
    /// A replay has these.
    pub steps: Option<Arc<Steps>>,
}

/// What a replay's steps come to.
pub struct Steps {
    /// Their load on the queue's backlog.
    pub load: usize,
    /// In a merged context, what they read and write.
    pub accesses: Vec<Access>,
}

impl Submission {
    pub fn new(operation: Operation) -> Self {
        Self {
            operation,
            waits: Vec::new(),
            has_event: false,
            is_blocking: false,
            needs_reply: false,
            reach: Reach::default(),
            memory: Vec::new(),
            purpose: Purpose::Ordinary,
            on_success: None,
            label: None,
            steps: None,
        }
    }

    pub fn of(work: Work) -> Self {
        Self::new(Operation::Device(work))
    }

    pub fn blocking(self, is_blocking: bool) -> Self {
        Self { is_blocking, ..self }
    }
}

impl Operation {
    /// Has a read into the program's memory that backs one of these objects store only what differs. That
    /// memory is the object itself on many drivers, so it may be write-protected if nothing changes it.
    pub(super) fn protect_backing_memory(&mut self, memory: &[Arc<Memory>]) {
        if let Self::Read(_, region, _) = self
            && memory.iter().any(|memory| memory.is_backed_at(region.addresses().start))
        {
            region.store_only_changes();
        }
    }

    pub fn is_marker(&self) -> bool {
        matches!(self, Self::Device(Work::Marker(_)))
    }

    /// Tells the tables of these objects what the command may write. With `is_kept_on_host`, it writes what the host
    /// goes on holding.
    pub(super) fn note_writes(&self, memory: &[Arc<Memory>], is_kept_on_host: bool) {
        let (to, len) = match self {
            Self::Read(..) | Self::Device(Work::Marker(_) | Work::Finish(_)) => return,
            Self::Write(to, region, _) => (Some(to), Some(region.extent().bytes())),
            Self::Device(Work::Fill(Fill { to, region, .. })) => {
                (to.as_ref(), region.map(|it| it.x as usize))
            }
            Self::Device(Work::Copy(copy)) => (copy.to.as_ref(), None),
            Self::Device(Work::Launch(_) | Work::PackedLaunch(_)) => return note_launch_writes(memory),
            Self::Device(_) => (None, None),
        };
        let is_written = |object: &&Arc<Memory>| to.is_none_or(|to| to.memory == object.place([0; 3]).memory);
        let start = to.filter(|to| to.row_pitch == 0).and_then(|to| to.origin).map(|it| it.x as usize);
        for object in memory.iter().filter(is_written) {
            let range = start.zip(len).map_or(0..object.size, |(start, len)| start..start + len);
            match object.holders(range) {
                (holders, range) if is_kept_on_host => holders.note_host_write(range),
                (holders, range) => holders.note_device_write(range),
            }
        }
    }

    /// The command for the server, and the host memory that it still needs after the call. `must_defer` says that its
    /// bytes must wait for something that the session cannot see.
    pub(super) fn pack(
        mut self,
        session: &Session,
        is_gated: bool,
        must_defer: bool,
    ) -> (Work, Option<Payload>) {
        if let (Self::Read(.., tracking) | Self::Write(.., tracking), true) = (&mut self, session.keeps_log) {
            *tracking = None;
        }
        let mirror = |tracking: &Option<Tracking>| {
            tracking.as_ref().and_then(|known| known.mirror).unwrap_or(0) as u64
        };
        let copy = |from, to, region: &HostRegion| {
            (
                Work::Copy(Copy {
                    from: Some(from),
                    to: Some(to),
                    region: Some(region.extent().region().into()),
                }),
                None,
            )
        };
        match self {
            Self::Device(work) => (work, None),
            Self::Read(from, region, tracking) => {
                if let Some(to) = session.in_window(&region) {
                    return copy(from, to, &region);
                }
                let read = Read {
                    from: Some(from),
                    region: Some(region.extent().region().into()),
                    deferred: (must_defer && region.extent().bytes() > INLINE_BYTES)
                        || session.must_defer_read(&region),
                    mirror: mirror(&tracking),
                    is_digested: false,
                };
                (Work::Read(read), Some(Payload { direction: Direction::Read, region, tracking, diff: None }))
            }
            Self::Write(to, region, tracking) => {
                if let Some(from) = session.in_window(&region) {
                    return copy(from, to, &region);
                }
                let (extent, direction) =
                    (region.extent(), session.write_direction(&region, is_gated || must_defer));
                let deferred = direction == Direction::DeferredWrite;
                let write = Write {
                    to: Some(to),
                    region: Some(extent.region().into()),
                    deferred,
                    sparse: tracking.is_some(),
                    mirror: mirror(&tracking),
                    ..Write::default()
                };
                let diff =
                    tracking.as_ref().filter(|_| !deferred).map(|tracking| tracking.diff(extent.bytes()));
                match &diff {
                    Some(diff) if runs::bytes(diff.dirty()) <= INLINE_BYTES => {
                        (Work::Write(with_changes(write, diff, &region)), None)
                    }
                    None if !deferred && extent.bytes() <= INLINE_BYTES => {
                        (Work::Write(Write { data: Some(region.to_bytes()), ..write }), None)
                    }
                    _ => (Work::Write(write), Some(Payload { direction, region, tracking, diff })),
                }
            }
        }
    }
}

/// A launch may write all of each of its objects, unless that is read-only for kernels.
pub(super) fn note_launch_writes(memory: &[Arc<Memory>]) {
    for object in memory.iter().filter(|object| object.flags & CL_MEM_READ_ONLY == 0) {
        let (holders, range) = object.holders(0..object.size);
        holders.note_device_write(range);
    }
}

/// Puts the changed pages in the command itself.
fn with_changes(write: Write, diff: &PageDiff, region: &HostRegion) -> Write {
    let (mut changes, mut data) = (Runs::new(), BytesMut::new());
    for dirty_run in diff.dirty() {
        let bytes = region.raw_bytes(dirty_run.clone());
        for run in diff.changes_in(dirty_run.start, bytes) {
            changes.push(dirty_run.start + run.start..dirty_run.start + run.end);
            data.append(bytes.slice(run));
        }
    }
    diff.commit();
    Write { runs: runs::encode(&changes), data: Some(data.freeze()), ..write }
}
