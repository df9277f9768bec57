//! One thing that a server's commands need from another: some bytes, or the news that events have finished.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use opencl_sys::{CL_COMPLETE, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Id, Offer, Party, Receive};

use super::region::Region;
use crate::ordering::RemoteQueue;
use crate::session::callbacks::Callback;
use crate::session::{Completion, Proxy, Session};

/// One server's side of a crossing.
pub struct Side {
    pub site: usize,
    pub session: Arc<Session>,
    /// Events of that server. See `Party` in the schema.
    pub wait_for: Vec<Arc<Completion>>,
    pub follows: Vec<Arc<Completion>>,
}

pub struct Cargo {
    pub region: Region,
    /// Whether only the blocks that differ are to travel.
    pub compares: bool,
    /// Which of the links between the two servers it takes.
    pub link: usize,
    /// The library's own queues on the device that has the bytes, and on the one that needs them.
    pub queues: [Arc<RemoteQueue>; 2],
}

pub struct Crossing {
    /// It is set once all has arrived.
    pub proxy: Proxy,
    /// Without a source, the proxy stands only for events of its own server.
    pub from: Option<Side>,
    pub to: Side,
    pub cargo: Option<Cargo>,
    /// How often it has been left to the workers.
    pub tries: AtomicUsize,
}

impl Crossing {
    pub fn sides(&self) -> impl Iterator<Item = &Side> {
        self.from.iter().chain([&self.to])
    }

    /// The events whose failure fails it.
    pub fn waits(&self) -> impl Iterator<Item = &Arc<Completion>> {
        self.sides().flat_map(|side| &side.wait_for)
    }

    /// What those events make of it, once they have finished.
    pub fn status(&self) -> i32 {
        if self.waits().any(|wait| wait.has_failed()) {
            CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
        } else {
            CL_COMPLETE
        }
    }

    /// Gives each worker its part. The courier runs `retry` if they give up.
    pub fn leave_to_workers(&self, link: Option<Id>, retry: Callback) {
        if let Some(from) = &self.from {
            let proxy = Some(self.proxy.completion.id);
            from.session.tell(Body::Offer(Offer { proxy, link, party: Some(self.party(from, 0)) }));
            from.session.flush();
        }
        let compares = self.cargo.as_ref().is_some_and(|cargo| cargo.compares);
        // The program has not ordered anything after what bytes wait for, so it cannot tell which finishes first.
        let stands_for = self.waits().filter(|wait| self.cargo.is_none() && !wait.has_finished()).cloned();
        let receive = Receive { proxy: None, link, party: Some(self.party(&self.to, 1)), compares };
        self.proxy.leave_to_worker(receive, stands_for.collect(), retry);
    }

    fn party(&self, side: &Side, index: usize) -> Party {
        let ids =
            |all: &[Arc<Completion>]| all.iter().filter(|it| !it.has_completed()).map(|it| it.id).collect();
        Party {
            wait_for: ids(&side.wait_for),
            follows: ids(&side.follows),
            place: self.cargo.as_ref().map(|cargo| cargo.region.place()),
            region: self.cargo.as_ref().map(|cargo| cargo.region.extent().region().into()),
            queue: self.cargo.as_ref().map(|cargo| cargo.queues[index].id),
        }
    }
}
