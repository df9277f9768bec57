//! The offers on one link. They take turns piece by piece, so a small one does not wait for a large one.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::task::Waker;

use bytes::Bytes;
use opencl_sys::CL_COMPLETE;
use rustc_hash::FxHashMap;
use telecl_proto::extent::Piece;
use telecl_proto::mirror::runs;
use telecl_proto::v1::peer_message::Body;
use telecl_proto::v1::{Id, Want};
use telecl_proto::{ClResult, blocks};

use super::copies::{Copied, Copies, Memory};
use super::link::{Closed, Link};
use crate::worker::bulk::{Bulk, Priority};
use crate::worker::schedule::DriverQueue;

/// The most offers that the other worker may want at once, and the most pieces that it may list for one.
const MOST_WANTED: usize = 1 << 22;

/// It is made by the client's command or by the receiver's first `Want`, whichever comes first.
#[derive(Default)]
struct Offer {
    memory: Option<Memory>,
    status: i32,
    has_begun: bool,
    /// The receiver's digests of the next pieces.
    digests: VecDeque<Bytes>,
    is_all_wanted: bool,
    /// Where the bytes start that the driver has not been asked for.
    offset: usize,
    /// How many of its reads are with the driver.
    reads: usize,
    has_turn: bool,
}

impl Offer {
    fn next_piece(&self) -> Option<Piece> {
        self.memory.as_ref().filter(|_| self.status == CL_COMPLETE)?.piece_at(self.offset)
    }

    fn fail(&mut self, code: i32) {
        self.status = if self.status == CL_COMPLETE { code } else { self.status };
    }
}

#[derive(Default)]
pub struct Sender {
    offers: FxHashMap<Id, Offer>,
    /// The offers that have a piece to read, or have only their end to send.
    readable: VecDeque<Id>,
    ended: Vec<Id>,
    /// Each with its piece's offset, and the receiver's digests of that if it compares.
    reads: Copies<(usize, Bytes)>,
}

impl Sender {
    pub fn add(&mut self, proxy: Id, memory: ClResult<Option<Memory>>) {
        let offer = self.offers.entry(proxy).or_default();
        offer.memory = memory.inspect_err(|&code| offer.fail(code)).unwrap_or_default();
    }

    /// `status` is that of the events that the offer has waited for.
    pub fn begin(&mut self, proxy: Id, status: i32) {
        self.offers.entry(proxy).and_modify(|offer| {
            offer.has_begun = true;
            offer.fail(status);
        });
        self.review(proxy);
    }

    pub fn take_want(&mut self, proxy: Id, Want { digests, is_last }: Want) -> Result<(), Closed> {
        let count = self.offers.len();
        let offer = self.offers.entry(proxy).or_default();
        if offer.is_all_wanted || count.max(offer.digests.len()) > MOST_WANTED {
            return Err(Closed);
        }
        offer.digests.push_back(digests);
        offer.is_all_wanted = is_last;
        self.review(proxy);
        Ok(())
    }

    /// Gives an offer a turn if it can go on.
    fn review(&mut self, proxy: Id) {
        let Some(offer) = self.offers.get_mut(&proxy).filter(|it| it.has_begun && !it.has_turn) else {
            return;
        };
        if offer.next_piece().is_some() {
            offer.has_turn = offer.is_all_wanted || !offer.digests.is_empty();
            self.readable.extend(offer.has_turn.then_some(proxy));
        } else {
            offer.has_turn = offer.is_all_wanted && offer.reads == 0;
            self.ended.extend(offer.has_turn.then_some(proxy));
        }
    }

    /// Returns whether anything has happened.
    pub fn advance(&mut self, link: Option<&Link>, bulk: &Bulk) -> bool {
        let mut has_moved = false;
        while let Some(read) = self.reads.take_finished() {
            self.deliver(read, link);
            has_moved = true;
        }
        let Some(link) = link else { return has_moved };
        while !self.readable.is_empty()
            && self.reads.has_room()
            && link.has_room()
            && let Some(slot) = bulk.download_slot(Priority::Due)
            && let Some(proxy) = self.readable.pop_front()
            && let Some(offer) = self.offers.get_mut(&proxy)
        {
            offer.has_turn = false;
            if let Some((piece, memory)) = offer.next_piece().zip(offer.memory.as_ref()) {
                let note = (offer.offset, offer.digests.pop_front().unwrap_or_default());
                offer.offset += piece.extent.bytes();
                match self.reads.read(proxy, memory, piece, slot, note) {
                    Ok(()) => offer.reads += 1,
                    Err(code) => offer.fail(code),
                }
            }
            self.review(proxy);
            has_moved = true;
        }
        for proxy in self.ended.drain(..) {
            if let Entry::Occupied(offer) = self.offers.entry(proxy) {
                link.send(proxy, Body::End(offer.remove().status));
            }
            has_moved = true;
        }
        has_moved
    }

    fn deliver(
        &mut self,
        Copied { proxy, extent, memory, note }: Copied<(usize, Bytes)>,
        link: Option<&Link>,
    ) {
        let (Some((offer, link)), (offset, theirs)) = (self.offers.get_mut(&proxy).zip(link), note) else {
            return;
        };
        offer.reads -= 1;
        match memory {
            Ok(memory) => {
                let bytes = memory.bytes().slice(0..extent.bytes());
                let ours = if theirs.is_empty() { Bytes::new() } else { blocks::digests(bytes) };
                let changes = blocks::changes(extent, &ours, &theirs);
                offer
                    .memory
                    .iter()
                    .for_each(|from| from.queue.driver.meter().count_out(runs::bytes(&changes)));
                link.deliver(proxy, offset, &changes, memory);
            }
            Err(code) => offer.fail(code),
        }
        self.review(proxy);
    }

    pub fn count(&self) -> usize {
        self.offers.len()
    }

    pub fn is_copying(&self) -> bool {
        !self.reads.is_empty()
    }

    /// Returns whether it waits for the device, or perhaps for a slot.
    pub fn prepare_to_sleep(&mut self, waker: &Waker) -> bool {
        self.reads.prepare_to_sleep(waker) || !self.readable.is_empty()
    }
}
