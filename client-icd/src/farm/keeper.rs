//! Renewing a program's leases until it opens their sessions, or exits.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use telecl_proto::placement::LEASE_TIME;
use telecl_proto::v1::lease_request::Wish;
use telecl_proto::v1::{Id, Take};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::transport::{Front, Lease, Line};

/// How long an exit waits for leases to be given up. They would soon lapse anyway.
const FAREWELL: Duration = Duration::from_millis(250);

static RUNNING: Mutex<Option<Running>> = Mutex::new(None);

struct Running {
    pid: u32,
    /// Dropping it stops the keeper.
    exit: watch::Sender<()>,
    /// It hangs up once the keeper has stopped.
    stopped: mpsc::Receiver<()>,
}

pub struct Keeper {
    id: Id,
    tasks: JoinSet<()>,
    exiting: watch::Receiver<()>,
    _running: mpsc::Sender<()>,
}

impl Keeper {
    pub fn new(id: Id) -> Self {
        let ((exit, exiting), (running, stopped)) = (watch::channel(()), mpsc::channel());
        *RUNNING.lock() = Some(Running { pid: std::process::id(), exit, stopped });
        Self { id, tasks: JoinSet::new(), exiting, _running: running }
    }

    /// Looks after a lease that has been granted, and returns the server with it.
    pub fn hold(&mut self, mut line: Line, devices: Vec<Id>) -> Front {
        let (lease, mut exiting) =
            (Arc::new(Lease { id: self.id, is_used: false.into() }), self.exiting.clone());
        let front = Front { lease: Some(lease.clone()), ..line.front.clone() };
        self.tasks.spawn_local(async move {
            let mut is_exiting = false;
            while !is_exiting {
                is_exiting = tokio::time::timeout(LEASE_TIME / 5, exiting.changed()).await.is_ok();
                if lease.is_used.load(SeqCst) {
                    return;
                }
                let renewal = Wish::Take(Take { devices: devices.clone(), ceiling: None });
                // If the lease is lost, the session is admitted or refused like any other.
                let _ = line.lease(lease.id, (!is_exiting).then_some(renewal)).await;
            }
        });
        front
    }

    pub async fn keep(mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}

/// For a program that is exiting.
pub fn release_leases() {
    // A forked child has no keeper, and the leases are its parent's.
    let running =
        RUNNING.try_lock().and_then(|mut running| running.take_if(|it| it.pid == std::process::id()));
    if let Some(Running { exit, stopped, .. }) = running {
        drop(exit);
        let _ = stopped.recv_timeout(FAREWELL);
    }
}
