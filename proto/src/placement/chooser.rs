//! A client's side of placement: which servers to ask, and which devices to lease.

use std::collections::BTreeMap;

use crate::v1::{DeviceLoad, Id, Take};

/// How many servers are asked at first. The best of eight is nearly as good as the best of a thousand.
pub const SAMPLE: usize = 8;

/// The most servers that are asked. More are asked only while those so far have too few devices that fit and have
/// room.
pub const MOST_ASKED: usize = 256;

/// After this many refusals in all, the chooser ignores the offers of any server that refuses again.
const REFUSALS: usize = 32;

/// What the caller of a [`Chooser`] is to do next. A server is identified by a number below the farm's size.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Ask these servers for their load, and pass each answer that arrives to [`Chooser::hear`].
    Ask(Vec<usize>),
    /// Ask this server for a lease, and pass its answer to [`Chooser::settle`].
    Take(usize, Take),
    /// All wanted devices have been leased.
    Done,
    /// Too few of the devices that the servers have reported have room.
    Short,
}

pub struct Chooser {
    wanted: usize,
    /// The servers to ask, in random order, which also breaks ties.
    order: Vec<usize>,
    asked: usize,
    /// The devices that fit, by their server's position in `order`.
    heard: BTreeMap<usize, Vec<DeviceLoad>>,
    taken: BTreeMap<usize, Vec<Id>>,
    refusals: usize,
}

impl Chooser {
    /// Makes a chooser that wants `wanted` devices from a farm with this many servers.
    pub fn new(wanted: usize, servers: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut order = random.choose_multiple(0..servers, MOST_ASKED);
        random.shuffle(&mut order);
        Self::among(wanted, order)
    }

    /// Makes a chooser that asks only these servers, in this order.
    pub fn among(wanted: usize, order: Vec<usize>) -> Self {
        Self { wanted, order, asked: 0, heard: BTreeMap::new(), taken: BTreeMap::new(), refusals: 0 }
    }

    pub fn step(&mut self) -> Step {
        let (missing, open) = (self.missing(), self.open());
        if missing == 0 {
            return Step::Done;
        }
        if open.len() < missing {
            let from = self.asked;
            self.asked = (4 * from).max(SAMPLE).max(2 * self.wanted.min(MOST_ASKED)).min(self.order.len());
            return if self.asked > from {
                Step::Ask(self.order[from..self.asked].into())
            } else {
                Step::Short
            };
        }
        let (server, mut devices) = (open[0].1, self.taken.get(&open[0].1).cloned().unwrap_or_default());
        devices.extend(open[..missing].iter().filter(|offer| offer.1 == server).map(|offer| offer.2));
        // The server refuses if its devices have meanwhile become busier than the next best device. So a burst of
        // clients that all saw the same idle device do not all get it. While all loads are rising, a client could be
        // refused for ever, so each refusal raises the ceiling.
        let slack = 10 * (self.refusals as u64).pow(2);
        let ceiling = open.get(missing).map(|offer| offer.0 + slack);
        Step::Take(server, Take { devices, ceiling, ..Take::default() })
    }

    /// Notes the loads of those of a server's devices that fit.
    pub fn hear(&mut self, server: usize, loads: Vec<DeviceLoad>) {
        if let Some(place) = self.order.iter().position(|&other| other == server) {
            self.heard.insert(place, loads);
        }
    }

    /// Notes the devices that a lease now has, or that it was refused. A server that is lost has no `loads`.
    pub fn settle(&mut self, server: usize, granted: Option<Vec<Id>>, loads: Vec<DeviceLoad>) {
        self.refusals += usize::from(granted.is_none());
        // A server that offers room and then refuses it must not be asked for ever.
        let is_stubborn = granted.is_none() && self.refusals > REFUSALS;
        self.taken.extend(granted.map(|devices| (server, devices)));
        self.hear(server, if is_stubborn { Vec::new() } else { loads });
    }

    /// Whether enough devices are known to choose without waiting for more answers.
    pub fn has_enough(&self) -> bool {
        self.open().len() >= self.missing()
    }

    pub fn has_asked_all(&self) -> bool {
        self.asked == self.order.len()
    }

    /// Makes do with fewer devices.
    pub fn want_only(&mut self, wanted: usize) {
        self.wanted = wanted;
    }

    /// Forgets the leases taken so far, and returns their servers.
    pub fn give_up(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.taken).into_keys().collect()
    }

    /// The leased devices, by server.
    pub fn taken(&self) -> &BTreeMap<usize, Vec<Id>> {
        &self.taken
    }

    fn missing(&self) -> usize {
        self.wanted.saturating_sub(self.taken.values().map(Vec::len).sum())
    }

    /// The score, server and id of each device that could still be had, the best first.
    fn open(&self) -> Vec<(u64, usize, Id)> {
        let mut open = Vec::new();
        for (server, loads) in self.heard.iter().map(|(&place, loads)| (self.order[place], loads)) {
            let is_new = |device: &Id| self.taken.get(&server).is_none_or(|taken| !taken.contains(device));
            let offer = |load: &DeviceLoad| Some((load.score(), server, load.device.filter(is_new)?));
            open.extend(loads.iter().filter(|load| !load.is_full).filter_map(offer));
        }
        open.sort_by_key(|offer| offer.0);
        open
    }
}
