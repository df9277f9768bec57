//! Renewing a program's leases until it opens their sessions, and giving them up when it exits.

use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use telecl_proto::placement::LEASE_TIME;
use telecl_proto::v1::lease_request::Wish;
use telecl_proto::v1::{Id, Take};
use tokio::task::JoinSet;

use crate::lock::Mutex;
use crate::transport::{Front, FrontConnection, Lease, background};

/// How long an exiting program waits for its leases to be given up. They would soon expire anyway.
const RELEASE_TIME: Duration = Duration::from_millis(250);

/// The servers at which leases are held, each with the id of the process that holds the lease. A forked child must
/// not give up its parent's.
static HELD: Mutex<Vec<(u32, Front)>> = Mutex::new(Vec::new());

/// Starts renewing a lease that `server` has granted, and returns the server with the lease attached.
pub fn hold(server: Front, id: Id, take: Take, is_capped: bool) -> Front {
    let (renewal, is_over) = mpsc::channel();
    let wish = Wish::Take(take.clone());
    let lease = Arc::new(Lease::new(id, take, is_capped, renewal));
    let front = Front { lease: Some(lease), ..server.clone() };
    HELD.lock().push((std::process::id(), front.clone()));
    // If the lease is lost, the session is admitted or refused like any other.
    let _ = background::spawn(false, move || {
        while is_over.recv_timeout(LEASE_TIME / 5) == Err(RecvTimeoutError::Timeout) {
            // Each renewal connects anew, so that no descriptor is open in between.
            let _ = background::block_on(FrontConnection::new(server.clone()).lease(id, Some(wish.clone())));
        }
    });
    front
}

/// Notes that the program has moved to another server, so that its lease is given up there at exit.
pub fn follow(moved: &Front) {
    let is_same = |front: &Front| front.lease.iter().zip(&moved.lease).any(|(a, b)| Arc::ptr_eq(a, b));
    HELD.lock().iter_mut().filter(|(_, front)| is_same(front)).for_each(|(_, front)| *front = moved.clone());
}

/// Gives up the leases of a program that is exiting.
pub fn release_leases() {
    let held = HELD.try_lock().map(|mut held| std::mem::take(&mut *held)).unwrap_or_default();
    let unused = |(pid, front): (u32, Front)| {
        let lease = front.lease.clone().filter(|_| pid == std::process::id())?;
        lease.give_up().then_some((front, lease.id))
    };
    let leases: Vec<_> = held.into_iter().filter_map(unused).collect();
    if leases.is_empty() {
        return;
    }
    let _ = background::run(async move || {
        let mut calls = JoinSet::new();
        for (front, id) in leases {
            calls.spawn_local(async move { FrontConnection::new(front).lease(id, None).await });
        }
        tokio::time::timeout(RELEASE_TIME, calls.join_all()).await
    });
}
