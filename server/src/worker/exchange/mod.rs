//! The worker's part in a context that spans servers: it sends bytes and completions to the client's other workers, and
//! takes theirs. `exchange.proto` describes the messages.
//!
//! Nothing here is kept for a link that has closed. The client hears which proxies are still unset, and starts those again.

mod copies;
mod link;
mod receiver;
mod sender;

use std::sync::Arc;
use std::task::Waker;

use rustc_hash::FxHashMap;
use telecl_proto::ClResult;
use telecl_proto::v1::Id;
use telecl_proto::v1::peer_message::Body;

pub use copies::Memory;
use link::{Arrival, Closed, Link};
use receiver::Receiver;
use sender::Sender;

use super::objects::NativeSchedule;
use super::peer_links::PeerLinks;
use super::schedule::Watch;

/// The most links that a session may have at once. The client relays what would have gone over any others.
const LINKS: usize = 256;

/// The most messages that one step takes from a link.
const STEP_MESSAGES: usize = 256;

/// This worker's side of one exchange.
pub struct Side {
    /// It ends when the side may begin.
    pub watch: Watch,
    /// It is `None` if only a completion travels. An error fails the exchange.
    pub memory: ClResult<Option<Memory>>,
}

/// What begins when a watch ends. Each has its link, if any, and its proxy.
enum Waiter {
    Offer(Id, Id),
    Receipt(Id, Id),
    Proxy(Id),
}

/// All that goes on over one link.
struct Peer {
    /// Once it has closed, only the device's copies are left to finish.
    link: Option<Link>,
    sender: Sender,
    receiver: Receiver,
}

pub struct Exchange {
    sockets: Arc<PeerLinks>,
    /// Each link's reading thread has a clone, and may outlast its link by a moment.
    threads: Arc<()>,
    waker: Waker,
    peers: FxHashMap<Id, Peer>,
    waiters: FxHashMap<Watch, Waiter>,
}

impl Exchange {
    /// `waker` wakes whoever calls `advance`.
    pub fn new(sockets: Arc<PeerLinks>, waker: Waker) -> Self {
        Self {
            sockets,
            threads: Arc::default(),
            waker,
            peers: FxHashMap::default(),
            waiters: FxHashMap::default(),
        }
    }

    pub fn adopt(&mut self, id: Id, schedule: &NativeSchedule) {
        if self.peers.len().max(Arc::strong_count(&self.threads) - 1) < LINKS && !self.peers.contains_key(&id)
        {
            let (sockets, thread) = (self.sockets.clone(), self.threads.clone());
            let link = Link::start(sockets, id, schedule.bulk().clone(), self.waker.clone(), thread).ok();
            self.peers.insert(id, Peer { link, sender: Sender::default(), receiver: Receiver::default() });
        }
    }

    /// Closes the link with this id, if there is one.
    pub fn close(&mut self, id: Id) {
        self.peers.get_mut(&id).into_iter().for_each(|peer| peer.link = None);
    }

    /// Closes all links, and leaves every proxy to the client, so that the session can come to rest.
    pub fn interrupt(&mut self, schedule: &mut NativeSchedule) {
        self.peers.values_mut().for_each(|peer| peer.link = None);
        for (_, waiter) in self.waiters.drain() {
            if let Waiter::Proxy(proxy) = waiter {
                schedule.return_proxy(proxy);
            }
        }
    }

    fn open_peer(&mut self, link: Id) -> Option<&mut Peer> {
        self.peers.get_mut(&link).filter(|peer| peer.link.is_some())
    }

    pub fn offer(&mut self, link: Id, proxy: Id, Side { watch, memory }: Side) {
        if let Some(peer) = self.open_peer(link) {
            peer.sender.add(proxy, memory);
            self.waiters.insert(watch, Waiter::Offer(link, proxy));
        }
    }

    pub fn receive(
        &mut self,
        link: Option<Id>,
        proxy: Id,
        side: Side,
        compares: bool,
        schedule: &mut NativeSchedule,
    ) {
        let Some(link) = link else {
            self.waiters.insert(side.watch, Waiter::Proxy(proxy));
            return;
        };
        let Some(peer) = self.open_peer(link) else { return schedule.return_proxy(proxy) };
        if peer.receiver.add(proxy, side.memory, compares) {
            self.waiters.insert(side.watch, Waiter::Receipt(link, proxy));
        }
    }

    /// Does a bounded amount of work, and returns whether there was any. Call it after each step of the engine.
    pub fn advance(&mut self, schedule: &mut NativeSchedule) -> bool {
        let ended = schedule.take_ended_watches();
        let mut has_moved = !ended.is_empty();
        for (watch, status) in ended {
            match self.waiters.remove(&watch) {
                Some(Waiter::Offer(link, proxy)) => {
                    self.open_peer(link).into_iter().for_each(|peer| peer.sender.begin(proxy, status))
                }
                Some(Waiter::Receipt(link, proxy)) => {
                    self.open_peer(link).into_iter().for_each(|peer| peer.receiver.begin(proxy, status))
                }
                Some(Waiter::Proxy(proxy)) => schedule.settle_proxy(proxy, status),
                None => {}
            }
        }
        self.peers.retain(|_, peer| {
            has_moved |= peer.advance(schedule);
            let is_over = peer.link.is_none() && !peer.is_copying();
            if is_over {
                peer.receiver.unsettled().for_each(|proxy| schedule.return_proxy(proxy));
                has_moved = true;
            }
            !is_over
        });
        has_moved
    }

    /// How many offers and receipts there are.
    pub fn count(&self) -> usize {
        self.peers.values().map(|peer| peer.sender.count() + peer.receiver.count()).sum()
    }

    /// Whether any exchange is unfinished.
    pub fn is_under_way(&self) -> bool {
        !self.waiters.is_empty() || self.count() > 0 || self.peers.values().any(|peer| peer.link.is_none())
    }

    /// Has the driver wake the caller when a copy finishes. Returns whether the caller must also wake by the clock.
    pub fn prepare_to_sleep(&mut self) -> bool {
        let mut needs_clock = false;
        for peer in self.peers.values_mut() {
            needs_clock |=
                peer.sender.prepare_to_sleep(&self.waker) | peer.receiver.prepare_to_sleep(&self.waker);
        }
        needs_clock
    }
}

impl Peer {
    fn is_copying(&self) -> bool {
        self.sender.is_copying() || self.receiver.is_copying()
    }

    fn advance(&mut self, schedule: &mut NativeSchedule) -> bool {
        let has_taken = self.take_messages(schedule).unwrap_or_else(|Closed| {
            self.link = None;
            true
        });
        let link = self.link.as_ref();
        has_taken | self.sender.advance(link, schedule.bulk()) | self.receiver.advance(link, schedule)
    }

    /// Returns whether there were any. A message that makes no sense closes the link.
    fn take_messages(&mut self, schedule: &mut NativeSchedule) -> Result<bool, Closed> {
        let (Some(link), mut count) = (&self.link, 0) else { return Ok(false) };
        while count < STEP_MESSAGES
            && self.receiver.has_room()
            && let Some(Arrival { proxy, body, data }) = link.take()?
        {
            count += 1;
            match body {
                Body::Want(want) => self.sender.take_want(proxy, want)?,
                Body::Delivery(delivery) => self.receiver.write(proxy, delivery, data)?,
                Body::End(status) => self.receiver.end(proxy, status, schedule)?,
            }
        }
        Ok(count > 0)
    }
}
