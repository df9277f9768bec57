//! What is to come over one link. The receiver asks for the bytes when its memory may be written, and first sends the
//! digests of what it has if it compares.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::task::Waker;

use bytes::Bytes;
use opencl_sys::{CL_COMPLETE, CL_INVALID_VALUE};
use rustc_hash::FxHashMap;
use telecl_proto::v1::peer_message::Body;
use telecl_proto::v1::{Delivery, Id, Want};
use telecl_proto::{ClResult, blocks};

use super::copies::{Copied, Copies, Memory};
use super::link::{Closed, Link};
use crate::driver::HostMemory;
use crate::worker::bulk::Priority;
use crate::worker::objects::NativeSchedule;
use crate::worker::schedule::DriverQueue;

#[derive(Default)]
struct Receipt {
    memory: Option<Memory>,
    status: i32,
    compares: bool,
    /// Where the bytes start that have not been read for their digests.
    offset: usize,
    /// How many of its reads and writes are with the driver.
    copies: usize,
    is_all_wanted: bool,
    has_ended: bool,
}

impl Receipt {
    fn fail(&mut self, code: i32) {
        self.status = if self.status == CL_COMPLETE { code.min(CL_COMPLETE) } else { self.status };
    }

    /// Asks for the next piece, unless all have been asked for. Without digests, it asks for all that is left.
    fn want(&mut self, proxy: Id, digests: Bytes, is_last: bool, link: Option<&Link>) {
        if let Some(link) = link.filter(|_| !self.is_all_wanted) {
            self.is_all_wanted = is_last || digests.is_empty();
            link.send(proxy, Body::Want(Want { digests, is_last: self.is_all_wanted }));
        }
    }
}

#[derive(Default)]
pub struct Receiver {
    receipts: FxHashMap<Id, Receipt>,
    /// Those that may begin, and have yet to ask for anything.
    begun: Vec<Id>,
    /// Those that have pieces to digest.
    digesting: VecDeque<Id>,
    /// Each says whether its piece is the last.
    reads: Copies<bool>,
    writes: Copies<()>,
}

impl Receiver {
    /// Returns `false` if it has that proxy already.
    pub fn add(&mut self, proxy: Id, memory: ClResult<Option<Memory>>, compares: bool) -> bool {
        let Entry::Vacant(place) = self.receipts.entry(proxy) else { return false };
        let receipt = place.insert(Receipt::default());
        receipt.memory = memory.inspect_err(|&code| receipt.fail(code)).unwrap_or_default();
        receipt.compares = compares;
        true
    }

    /// `status` is that of the events that it has waited for.
    pub fn begin(&mut self, proxy: Id, status: i32) {
        let Some(receipt) = self.receipts.get_mut(&proxy) else { return };
        receipt.fail(status);
        if receipt.compares { self.digesting.push_back(proxy) } else { self.begun.push(proxy) }
    }

    /// Whether it takes another delivery.
    pub fn has_room(&self) -> bool {
        self.writes.has_room()
    }

    pub fn write(&mut self, proxy: Id, delivery: Delivery, data: HostMemory) -> Result<(), Closed> {
        let receipt = self.receipts.get_mut(&proxy).ok_or(Closed)?;
        let Some(memory) = receipt.memory.as_ref().filter(|_| receipt.status == CL_COMPLETE) else {
            return Ok(());
        };
        let (start, len) = (delivery.offset as usize, delivery.data_bytes as usize);
        let written = memory.piece_at(delivery.piece as usize).ok_or(CL_INVALID_VALUE).and_then(|piece| {
            let location =
                memory.location.part(piece)?.part(blocks::part(piece.extent, start..start + len)?)?;
            memory.queue.driver.meter().count_in(len);
            self.writes.write(proxy, memory, location, data, ())
        });
        match written {
            Ok(()) => receipt.copies += 1,
            Err(code) => receipt.fail(code),
        }
        Ok(())
    }

    pub fn end(&mut self, proxy: Id, status: i32, schedule: &mut NativeSchedule) -> Result<(), Closed> {
        let receipt = self.receipts.get_mut(&proxy).ok_or(Closed)?;
        receipt.fail(status);
        receipt.has_ended = true;
        self.settle(proxy, schedule);
        Ok(())
    }

    /// Sets the proxy if nothing is left to do.
    fn settle(&mut self, proxy: Id, schedule: &mut NativeSchedule) {
        if self.receipts.get(&proxy).is_some_and(|receipt| receipt.has_ended && receipt.copies == 0)
            && let Some(receipt) = self.receipts.remove(&proxy)
        {
            schedule.settle_proxy(proxy, receipt.status);
        }
    }

    /// Returns whether anything has happened.
    pub fn advance(&mut self, link: Option<&Link>, schedule: &mut NativeSchedule) -> bool {
        let mut has_moved = !self.begun.is_empty();
        for proxy in self.begun.drain(..) {
            self.receipts.entry(proxy).and_modify(|receipt| receipt.want(proxy, Bytes::new(), true, link));
        }
        while let Some(Copied { proxy, memory, .. }) = self.writes.take_finished() {
            self.receipts.entry(proxy).and_modify(|receipt| {
                receipt.copies -= 1;
                receipt.fail(memory.err().unwrap_or(CL_COMPLETE));
            });
            self.settle(proxy, schedule);
            has_moved = true;
        }
        while let Some(Copied { proxy, extent, memory, note: is_last }) = self.reads.take_finished() {
            let digests = memory.map(|memory| blocks::digests(memory.bytes().slice(0..extent.bytes())));
            self.receipts.entry(proxy).and_modify(|receipt| {
                receipt.copies -= 1;
                receipt.want(proxy, digests.unwrap_or_default(), is_last, link);
            });
            self.settle(proxy, schedule);
            has_moved = true;
        }
        has_moved | link.is_some_and(|link| self.start_reads(link, schedule))
    }

    fn start_reads(&mut self, link: &Link, schedule: &NativeSchedule) -> bool {
        let mut has_moved = false;
        while !self.digesting.is_empty()
            && self.reads.has_room()
            && let Some(slot) = schedule.bulk().download_slot(Priority::Due)
            && let Some(proxy) = self.digesting.pop_front()
        {
            has_moved = true;
            let Some(receipt) = self.receipts.get_mut(&proxy) else { continue };
            let next =
                receipt.memory.as_ref().and_then(|memory| Some((memory, memory.piece_at(receipt.offset)?)));
            let read = next.ok_or(CL_INVALID_VALUE).and_then(|(memory, piece)| {
                receipt.offset += piece.extent.bytes();
                let is_last = memory.piece_at(receipt.offset).is_none();
                self.reads.read(proxy, memory, piece, slot, is_last).map(|()| is_last)
            });
            match read {
                Ok(is_last) => {
                    receipt.copies += 1;
                    self.digesting.extend((!is_last).then_some(proxy));
                }
                // All that has not been asked for yet travels whole.
                Err(_) => receipt.want(proxy, Bytes::new(), true, Some(link)),
            }
        }
        has_moved
    }

    /// The proxies that have not been set.
    pub fn unsettled(&self) -> impl Iterator<Item = Id> {
        self.receipts.keys().copied()
    }

    pub fn count(&self) -> usize {
        self.receipts.len()
    }

    pub fn is_copying(&self) -> bool {
        !self.reads.is_empty() || !self.writes.is_empty()
    }

    /// Returns whether it waits for the device, or perhaps for a slot.
    pub fn prepare_to_sleep(&mut self, waker: &Waker) -> bool {
        self.reads.prepare_to_sleep(waker) | self.writes.prepare_to_sleep(waker) || !self.digesting.is_empty()
    }
}
