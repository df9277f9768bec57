//! Runs each device's arbiter on the workers' reports and the clock, and gives the workers its orders.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use telecl_proto::v1::{Cause, Id};
use tokio::sync::Notify;

use super::arbiter::{Arbiter, Times};
use super::ledger::Claim;
use crate::control::Demand;
use crate::front::process::Worker;
use crate::front::settings::Quota;

pub struct Turns {
    started: Instant,
    /// By the index of the device.
    arbiters: BTreeMap<usize, Arbiter>,
    /// Each session's number for the arbiters, and the worker of each number.
    numbers: HashMap<Id, u64>,
    workers: HashMap<u64, (Arc<Worker>, Vec<usize>)>,
    sessions_seen: u64,
    /// When `tick` is next to be called. `rescheduled` is notified when that has come nearer.
    deadline: Option<Duration>,
    pub rescheduled: Arc<Notify>,
}

impl Turns {
    pub fn new() -> Self {
        let (arbiters, numbers, workers, rescheduled) = Default::default();
        Self {
            started: Instant::now(),
            arbiters,
            numbers,
            workers,
            sessions_seen: 0,
            deadline: None,
            rescheduled,
        }
    }

    /// Lets a session compete for a device.
    pub fn join(&mut self, session: Id, worker: &Arc<Worker>, device: usize, quota: &Quota) {
        self.sessions_seen += 1;
        let number = *self.numbers.entry(session).or_insert(self.sessions_seen);
        let (_, devices) = self.workers.entry(number).or_insert_with(|| (worker.clone(), Vec::new()));
        if !devices.contains(&device) {
            devices.push(device);
            self.change(device, |arbiter, now| arbiter.join(number, claim(number, worker, quota), now));
        }
    }

    /// Applies a new weight and priority.
    pub fn reweigh(&mut self, session: Id, quota: &Quota) {
        let Some(&number) = self.numbers.get(&session) else { return };
        let (worker, devices) = self.workers[&number].clone();
        for device in devices {
            self.change(device, |arbiter, now| arbiter.join(number, claim(number, &worker, quota), now));
        }
    }

    pub fn leave(&mut self, session: Id) {
        let Some(number) = self.numbers.remove(&session) else { return };
        for device in self.workers.remove(&number).into_iter().flat_map(|(_, devices)| devices) {
            self.change(device, |arbiter, now| arbiter.leave(number, now));
        }
    }

    /// Takes a worker's report, and returns what its session has had of that device so far.
    pub fn hear(&mut self, session: Id, device: usize, demand: Option<Demand>, busy: Duration) -> Times {
        let number = self.numbers.get(&session).filter(|number| self.workers[number].1.contains(&device));
        let Some(&number) = number else { return Times::default() };
        self.change(device, |arbiter, now| arbiter.hear(number, demand, busy, now));
        self.arbiters[&device].times(number)
    }

    /// Returns when it is next to be called.
    pub fn tick(&mut self) -> Option<Instant> {
        for device in self.arbiters.keys().copied().collect::<Vec<_>>() {
            self.change(device, Arbiter::tick);
        }
        self.deadline = self.arbiters.values().filter_map(Arbiter::deadline).min();
        self.deadline.map(|deadline| self.started + deadline)
    }

    fn change(&mut self, device: usize, change: impl FnOnce(&mut Arbiter, Duration)) {
        let arbiter = self.arbiters.entry(device).or_default();
        change(arbiter, self.started.elapsed());
        for (number, access) in arbiter.take_orders() {
            let worker = self.workers.get(&number).map(|(worker, _)| worker);
            // A worker that has exited is about to be reaped, and its exit status says more.
            let is_full = |error: std::io::Error| error.kind() == std::io::ErrorKind::WouldBlock;
            if let Some(worker) =
                worker.filter(|worker| worker.set_access(device, access).is_err_and(is_full))
            {
                worker.fail_with(Cause::Crashed, "its worker hung");
            }
        }
        if let Some(deadline) = arbiter.deadline().filter(|&new| self.deadline.is_none_or(|old| new < old)) {
            self.deadline = Some(deadline);
            self.rescheduled.notify_one();
        }
    }
}

fn claim(number: u64, worker: &Worker, quota: &Quota) -> Claim {
    Claim::new(number, &worker.identity.to_string(), quota.weight(), quota.priority())
}
