//! Carrying out a crossing through the client, with commands that any server takes.
//!
//! The client waits for the events itself. It then reads the bytes from one server and writes them to the other, in
//! several strands that each have one piece at a time. Each step runs on the courier, and waits for nothing.

use std::sync::{Arc, Once};

use opencl_sys::CL_COMPLETE;
use telecl_proto::extent::Layout;
use telecl_proto::limits::{CHUNK_BYTES, INLINE_BYTES};
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Read, Write};
use telecl_proto::{ClResult, blocks, check};

use super::crossing::{Cargo, Crossing};
use super::region::Region;
use crate::host::{HostPtr, HostRegion, Pages};
use crate::lock::Mutex;
use crate::ordering::RemoteQueue;
use crate::session::{Completion, Direction, Payload, when_all_finished};
use crate::{guest, stats};

const STRANDS: usize = 32;

/// `reason` says why the servers do not talk to each other. The user hears it once a relay has succeeded, so not for a
/// server that has been lost.
pub fn start(crossing: Arc<Crossing>, reason: Option<String>) {
    let follows = || crossing.sides().flat_map(|side| &side.follows);
    follows().filter(|it| !it.has_finished()).for_each(|it| it.request_report());
    let all = crossing.waits().chain(follows()).cloned().collect();
    crossing.sides().for_each(|side| side.session.flush());
    let begin = move || {
        let relay = Arc::new(Relay {
            progress: Progress { offset: 0, status: crossing.status() }.into(),
            crossing,
            reason,
        });
        let bytes = relay.crossing.cargo.as_ref().map_or(0, |cargo| cargo.region.extent().bytes());
        for _ in 0..bytes.div_ceil(CHUNK_BYTES).min(STRANDS) {
            let room = Pages::anywhere(bytes.min(CHUNK_BYTES)).map(HostPtr::of_pages);
            relay.attempt(|| Strand { relay: relay.clone(), room: room? }.next_piece());
        }
    };
    when_all_finished(all, Box::new(begin));
}

/// It sets the proxy when its last strand has ended.
struct Relay {
    crossing: Arc<Crossing>,
    reason: Option<String>,
    progress: Mutex<Progress>,
}

struct Progress {
    /// Where the bytes start that no strand has taken.
    offset: usize,
    status: i32,
}

impl Relay {
    /// Runs a step, whose failure fails the crossing.
    fn attempt(&self, step: impl FnOnce() -> ClResult) {
        if let Err(code) = stats::charging(stats::CROSSINGS, step) {
            self.progress.lock().status = code;
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        static TOLD: Once = Once::new();
        let (status, Crossing { proxy, from, to, .. }) = (self.progress.get_mut().status, &*self.crossing);
        let has_served = status == CL_COMPLETE && !self.crossing.sides().any(|side| side.session.is_lost());
        if let Some((from, reason)) = from.as_ref().zip(self.reason.as_ref()).filter(|_| has_served) {
            let (from, to) = (from.session.name(), to.session.name());
            TOLD.call_once(|| {
                guest::warn(format_args!(
                    "the client relays between {from} and {to}, which have no link: {reason}"
                ))
            });
        }
        proxy.set(status);
    }
}

#[derive(Clone)]
struct Strand {
    relay: Arc<Relay>,
    /// Room for one piece.
    room: HostPtr,
}

impl Strand {
    fn next_piece(&self) -> ClResult {
        let Some(Cargo { region, compares, queues, .. }) = &self.relay.crossing.cargo else { return Ok(()) };
        let mut progress = self.relay.progress.lock();
        let piece = region.extent().piece_at(progress.offset).filter(|_| progress.status == CL_COMPLETE);
        let Some(piece) = piece else { return Ok(()) };
        progress.offset += piece.extent.bytes();
        drop(progress);
        let (piece, queues) = (region.part(piece)?, queues.clone());
        let can_compare = *compares
            && piece.extent().bytes() > INLINE_BYTES
            && queues.iter().all(|queue| queue.session.takes_exchanges());
        if can_compare { self.compare(piece, queues) } else { self.copy(piece, queues) }
    }

    /// Copies only from the first block that differs to the last.
    fn compare(&self, piece: Region, queues: [Arc<RemoteQueue>; 2]) -> ClResult {
        let len = blocks::digest_bytes(piece.extent().bytes());
        let digests = [self.room.bytes(len)?, self.room.advance(len)?.bytes(len)?];
        let reads =
            queues.iter().zip(&digests).map(|(queue, to)| read(queue, &piece, to.clone(), true)).collect();
        self.after(reads, move |strand| {
            let changes = blocks::changes(piece.extent(), &digests[0].to_bytes(), &digests[1].to_bytes());
            match changes.first().zip(changes.last()) {
                Some((first, last)) => {
                    strand.copy(piece.part(blocks::part(piece.extent(), first.start..last.end)?)?, queues)
                }
                None => strand.next_piece(),
            }
        });
        Ok(())
    }

    fn copy(&self, piece: Region, [from, to]: [Arc<RemoteQueue>; 2]) -> ClResult {
        let bytes = self.room.region(0, Layout::packed(piece.extent()))?;
        self.after(vec![read(&from, &piece, bytes.clone(), false)], move |strand| {
            strand.after(vec![write(&to, &piece, bytes)], Self::next_piece);
            Ok(())
        });
        Ok(())
    }

    fn after(&self, commands: Vec<Arc<Completion>>, step: impl FnOnce(&Self) -> ClResult + Send + 'static) {
        let strand = self.clone();
        let go_on = |commands: Vec<Arc<Completion>>| {
            move || {
                strand.relay.attempt(|| {
                    commands.iter().try_for_each(|it| check(it.status())).and_then(|()| step(&strand))
                })
            }
        };
        when_all_finished(commands.clone(), Box::new(go_on(commands)));
    }
}

fn read(queue: &RemoteQueue, from: &Region, to: HostRegion, is_digested: bool) -> Arc<Completion> {
    let read = Read {
        from: Some(from.place()),
        region: Some(from.extent().region().into()),
        is_digested,
        ..Read::default()
    };
    let payload = Payload { direction: Direction::Read, region: to, tracking: None, diff: None };
    queue.transfer(Work::Read(read), Some(payload))
}

fn write(queue: &RemoteQueue, to: &Region, from: HostRegion) -> Arc<Completion> {
    let write = Write { to: Some(to.place()), region: Some(to.extent().region().into()), ..Write::default() };
    if to.extent().bytes() <= INLINE_BYTES {
        return queue.transfer(Work::Write(Write { data: Some(from.to_bytes()), ..write }), None);
    }
    let direction = queue.session.write_direction(&from, false);
    let write = Write { deferred: direction == Direction::DeferredWrite, ..write };
    queue.transfer(Work::Write(write), Some(Payload { direction, region: from, tracking: None, diff: None }))
}
