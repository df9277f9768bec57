//! A server's side of placement: who holds which device, who is waiting, and who may come next.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use super::{LEASE_TIME, PAUSE_TIME, STARTING_TIME};
use crate::v1::{DeviceLoad, Id, Take, Wait};

/// The most clients that may have a place in the queue, in all and with one identity. Any others wait without a
/// place.
const WAITING: usize = 4096;
const WAITING_OF_ONE: usize = 512;

/// How long an identity is sent elsewhere after one of its workers has failed to start.
const AVOIDING: Duration = Duration::from_secs(30);

/// The most sessions on the server and on each device. A lease counts as a session.
#[derive(Clone, Copy)]
pub struct Limits {
    pub sessions: usize,
    pub device_sessions: usize,
}

/// A client that asks for a lease or a session.
pub struct Applicant<Who> {
    pub who: Who,
    /// The most sessions that the identity `who` may have.
    pub quota: usize,
    /// The client chooses this id, so it is unique only within one identity.
    pub lease: Option<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Draining,
    ServerFull,
    OverQuota,
    DeviceFull,
}

/// One server's record of its sessions, leases and queue. `Who` is a client's identity.
pub struct Board<Who> {
    limits: Limits,
    pub is_draining: bool,
    sessions: HashMap<Id, Holder<Who>>,
    leases: HashMap<(Who, Id), Lease>,
    waiting: HashMap<(Who, Id), Waiter>,
    avoided_by: HashMap<Who, Instant>,
    /// Programs whose sessions have just ended during a drain, which may be between two contexts.
    returning: HashMap<(Who, Id), Instant>,
}

struct Lease {
    devices: Vec<Id>,
    /// The bytes that are reserved on each of the devices.
    memory: u64,
    until: Instant,
}

/// Memory on one device that is kept for a lease, or for the session that has taken that over.
pub struct Reservation<'a, Who> {
    pub who: &'a Who,
    pub session: Option<Id>,
    pub bytes: u64,
}

struct Holder<Who> {
    who: Who,
    lease: Option<Id>,
    devices: Vec<Id>,
    /// See `Lease::memory`.
    memory: u64,
    /// Whether the session's devices become a lease again when it ends.
    keeps_place: bool,
}

struct Waiter {
    wish: Wait,
    quota: usize,
    until: Instant,
}

/// Counts sessions and leases: on the whole server, of each identity, and on each device.
struct Tally<'a, Who> {
    limits: Limits,
    all: usize,
    of: HashMap<&'a Who, usize>,
    on: HashMap<Id, usize>,
}

impl<'a, Who: Eq + Hash> Tally<'a, Who> {
    fn add(&mut self, who: &'a Who, devices: &[Id]) {
        self.all += 1;
        *self.of.entry(who).or_default() += 1;
        devices.iter().for_each(|&device| *self.on.entry(device).or_default() += 1);
    }

    fn check(&self, who: &Who, quota: usize) -> Result<(), Refusal> {
        if self.all >= self.limits.sessions {
            Err(Refusal::ServerFull)
        } else if self.of.get(who).copied().unwrap_or(0) >= quota {
            Err(Refusal::OverQuota)
        } else {
            Ok(())
        }
    }

    fn has_room(&self, device: Id) -> bool {
        self.on.get(&device).copied().unwrap_or(0) < self.limits.device_sessions
    }
}

impl<Who: Clone + Eq + Hash> Board<Who> {
    pub fn new(limits: Limits) -> Self {
        let (sessions, leases, waiting, avoided_by, returning) = Default::default();
        Self { limits, is_draining: false, sessions, leases, waiting, avoided_by, returning }
    }

    /// Sessions and leases that are over the new limits stay.
    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    /// Forgets the leases and waiters that have not been renewed in time. Call it before any other method.
    pub fn expire(&mut self, now: Instant) {
        self.leases.retain(|_, lease| lease.until > now);
        self.waiting.retain(|_, waiter| waiter.until > now);
        self.avoided_by.retain(|_, until| *until > now);
        self.returning.retain(|_, until| *until > now);
    }

    /// Notes whether a worker has started. A server whose workers fail would look idle and so attract every job, so
    /// after a failure it reports its devices as full for a while. It does so only to that identity, which may have
    /// caused the failure itself through its cache.
    pub fn note_start(&mut self, who: &Who, has_worked: bool, now: Instant) {
        if has_worked {
            self.avoided_by.remove(who);
        } else {
            self.avoided_by.insert(who.clone(), now + AVOIDING);
        }
    }

    /// Counts the sessions, the leases, and the programs that a draining server would still admit.
    pub fn holders(&self) -> usize {
        self.sessions.len() + self.leases.len() + self.returning.len()
    }

    pub fn waiters(&self) -> usize {
        self.waiting.len()
    }

    pub fn has_lease_or_place(&self, key: &(Who, Id)) -> bool {
        self.leases.contains_key(key) || self.waiting.contains_key(key)
    }

    /// Counts the clients in the queue that have waited longer than the applicant.
    pub fn ahead_of(&self, applicant: &Applicant<Who>) -> usize {
        let own = applicant.key().and_then(|key| self.waiting.get(&key));
        self.waiting
            .values()
            .filter(|other| own.is_none_or(|own| other.wish.since_millis < own.wish.since_millis))
            .count()
    }

    pub fn devices_of(&self, session: Id) -> &[Id] {
        self.sessions.get(&session).map_or(&[], |holder| &holder.devices)
    }

    pub fn has_reservation(&self, session: Id) -> bool {
        self.sessions.get(&session).is_some_and(|holder| holder.memory > 0)
    }

    pub fn reservations(&self, device: Id) -> impl Iterator<Item = Reservation<'_, Who>> {
        let of_sessions = self.sessions.iter().map(|(&id, it)| (&it.who, Some(id), it.memory, &it.devices));
        let of_leases = self.leases.iter().map(|((who, _), it)| (who, None, it.memory, &it.devices));
        (of_sessions.chain(of_leases))
            .filter(move |(.., bytes, devices)| *bytes > 0 && devices.contains(&device))
            .map(|(who, session, bytes, _)| Reservation { who, session, bytes })
    }

    /// What an identity has reserved on all devices together, for each of its sessions and leases. A lease has no session.
    pub fn reserved_by(&self, who: &Who) -> impl Iterator<Item = (Option<Id>, u64)> {
        let of_sessions = self.sessions.iter().map(|(&id, it)| (&it.who, Some(id), it.memory, &it.devices));
        let of_leases = self.leases.iter().map(|((who, _), it)| (who, None, it.memory, &it.devices));
        (of_sessions.chain(of_leases))
            .filter(move |(owner, _, bytes, _)| *owner == who && *bytes > 0)
            .map(|(_, session, bytes, devices)| (session, bytes.saturating_mul(devices.len() as u64)))
    }

    /// Whether the applicant would be refused even if a device had room.
    pub fn is_shut_to(&self, applicant: &Applicant<Who>) -> bool {
        self.is_shut(applicant, &self.tally(applicant.key().as_ref()))
    }

    fn is_shut(&self, applicant: &Applicant<Who>, tally: &Tally<Who>) -> bool {
        self.is_draining
            || self.avoided_by.contains_key(&applicant.who)
            || tally.check(&applicant.who, applicant.quota).is_err()
    }

    /// Counts everyone but `own`, as if each client that has waited longer than `own` had taken the devices that it
    /// could.
    fn tally(&self, own: Option<&(Who, Id)>) -> Tally<'_, Who> {
        let mut tally = Tally { limits: self.limits, all: 0, of: HashMap::new(), on: HashMap::new() };
        self.sessions.values().for_each(|holder| tally.add(&holder.who, &holder.devices));
        for (key, Lease { devices, .. }) in self.leases.iter().filter(|(key, _)| Some(*key) != own) {
            tally.add(&key.0, devices);
        }
        // Every server puts two clients in the same order, so they cannot each wait for the other.
        let place = |(key, waiter): (&(Who, Id), &Waiter)| (waiter.wish.since_millis, key.1.high, key.1.low);
        let own = own.and_then(|key| self.waiting.get_key_value(key)).map(place);
        let mut earlier: Vec<_> =
            self.waiting.iter().filter(|&other| own.is_none_or(|own| place(other) < own)).collect();
        earlier.sort_by_key(|&other| place(other));
        for ((who, _), Waiter { wish, quota, .. }) in earlier {
            let free = wish.devices.iter().copied().filter(|&device| tally.has_room(device));
            let free: Vec<_> = free.take(wish.count as usize).collect();
            if !free.is_empty() && tally.check(who, *quota).is_ok() {
                tally.add(who, &free);
            }
        }
        tally
    }

    /// Fills in each device's numbers of sessions, leases and waiting clients.
    pub fn count(&self, loads: &mut [DeviceLoad]) {
        for load in loads {
            let is_on = |devices: &&Vec<Id>| load.device.is_some_and(|device| devices.contains(&device));
            let sessions = self.sessions.values().map(|holder| &holder.devices).filter(is_on).count();
            let leases = self.leases.values().map(|lease| &lease.devices).filter(is_on).count();
            (load.sessions, load.leases) = (sessions as u32, leases as u32);
            let wants = |wish: &&Wait| is_on(&&wish.devices) || is_on(&&wish.short_of_memory);
            load.waiting = self.waiting.values().map(|waiter| &waiter.wish).filter(wants).count() as u32;
            load.max_sessions = u32::try_from(self.limits.device_sessions).ok();
        }
    }

    /// Does what `count` does, and also says which devices are full for this applicant.
    pub fn describe(&self, applicant: &Applicant<Who>, loads: &mut [DeviceLoad]) {
        self.count(loads);
        let tally = self.tally(applicant.key().as_ref());
        let is_shut = self.is_shut(applicant, &tally);
        for load in loads {
            load.is_full = is_shut || !load.device.is_some_and(|device| tally.has_room(device));
            load.is_failing = self.avoided_by.contains_key(&applicant.who);
        }
    }

    /// Makes or renews a lease, if each device that it lacks so far is in `loads`, has room, and is no
    /// busier than the client allows. `loads` are as `describe` left them.
    pub fn take(
        &mut self,
        applicant: &Applicant<Who>,
        wish: &Take,
        loads: &[DeviceLoad],
        now: Instant,
    ) -> bool {
        let Some(key) = applicant.key() else { return false };
        // A renewal that was sent before the session opened may arrive after that.
        if let Some(holder) = self.session_of(applicant) {
            holder.keeps_place |= wish.devices.is_empty();
            return true;
        }
        // A lease that asks for more memory than it has is judged as a new one.
        let held = self
            .leases
            .get(&key)
            .filter(|lease| lease.memory >= wish.memory)
            .map_or(&[][..], |lease| &lease.devices);
        let is_good = |load: &DeviceLoad| {
            !load.is_full
                && load.memory_free >= wish.memory
                && wish.ceiling.is_none_or(|most| load.score() <= most)
        };
        let offered =
            loads.iter().filter_map(|load| load.device.filter(|id| held.contains(id) || is_good(load)));
        let devices: Vec<_> = offered.filter(|device| wish.devices.contains(device)).collect();
        let is_granted = !devices.is_empty() && devices.len() == wish.devices.len();
        if is_granted {
            self.waiting.remove(&key);
            let until = now + if wish.is_for_next_program { STARTING_TIME } else { LEASE_TIME };
            self.leases.insert(key, Lease { devices, memory: wish.memory, until });
        }
        is_granted
    }

    /// Takes or keeps a place in the queue.
    pub fn wait(&mut self, applicant: &Applicant<Who>, wish: Wait, now: Instant) {
        let Some(key) = applicant.key() else { return };
        self.release(applicant);
        wish.replaces.and_then(|lease| self.leases.remove(&(applicant.who.clone(), lease)));
        let own = self.waiting.keys().filter(|(who, _)| *who == applicant.who).count();
        if self.waiting.len() < WAITING && own < WAITING_OF_ONE {
            self.waiting.insert(key, Waiter { wish, quota: applicant.quota, until: now + LEASE_TIME });
        }
    }

    pub fn release(&mut self, applicant: &Applicant<Who>) {
        if let Some(key) = applicant.key() {
            self.leases.remove(&key);
            self.waiting.remove(&key);
        }
        self.session_of(applicant).into_iter().for_each(|holder| holder.keeps_place = false);
    }

    /// Whether the applicant's previous session has yet to end.
    pub fn has_session_of(&mut self, applicant: &Applicant<Who>) -> bool {
        self.session_of(applicant).is_some()
    }

    /// The session that has taken over an applicant's lease.
    fn session_of(&mut self, applicant: &Applicant<Who>) -> Option<&mut Holder<Who>> {
        let is_own =
            |holder: &&mut Holder<Who>| (&holder.who, holder.lease) == (&applicant.who, applicant.lease);
        self.sessions.values_mut().find(is_own).filter(|_| applicant.lease.is_some())
    }

    /// Admits a session. One that has a lease takes over its devices, even while the server drains.
    pub fn open(&mut self, applicant: Applicant<Who>, session: Id) -> Result<(), Refusal> {
        // The program's previous session must end first, so that this one can take over its devices.
        if self.session_of(&applicant).is_some_and(|last| last.keeps_place) {
            return Err(Refusal::DeviceFull);
        }
        let is_returning = applicant.key().and_then(|key| self.returning.remove(&key)).is_some();
        let (devices, memory) = match applicant.key().and_then(|key| self.leases.remove(&key)) {
            Some(lease) => (lease.devices, lease.memory),
            None if self.is_draining && !is_returning => return Err(Refusal::Draining),
            None => self.tally(None).check(&applicant.who, applicant.quota).map(|()| (Vec::new(), 0))?,
        };
        self.sessions.insert(
            session,
            Holder { who: applicant.who, lease: applicant.lease, devices, memory, keeps_place: false },
        );
        Ok(())
    }

    /// Lets a session use these devices too, for the rest of its life. If any of them is full, it gets none.
    pub fn claim(&mut self, session: Id, devices: &[Id]) -> Result<(), Refusal> {
        let new: Vec<_> =
            devices.iter().copied().filter(|id| !self.devices_of(session).contains(id)).collect();
        let tally = self.tally(None);
        let has_room = new.iter().all(|&device| tally.has_room(device));
        let holder = self.sessions.get_mut(&session).filter(|_| has_room).ok_or(Refusal::DeviceFull)?;
        holder.devices.extend(new);
        Ok(())
    }

    /// Gives a session's place to another.
    pub fn hand_over(&mut self, from: Id, to: Id) -> bool {
        self.sessions.remove(&from).map(|holder| self.sessions.insert(to, holder)).is_some()
    }

    /// Closes a session whose program may be about to open another, and keeps its place if it has asked for that.
    pub fn pause(&mut self, session: Id, now: Instant) {
        let Some(Holder { who, lease: Some(lease), devices, memory, keeps_place }) =
            self.sessions.remove(&session)
        else {
            return;
        };
        if keeps_place {
            self.leases.insert((who, lease), Lease { devices, memory, until: now + PAUSE_TIME });
        } else if self.is_draining {
            self.returning.insert((who, lease), now + PAUSE_TIME);
        }
    }

    pub fn close(&mut self, session: Id) {
        self.sessions.remove(&session);
    }
}

impl<Who: Clone> Applicant<Who> {
    fn key(&self) -> Option<(Who, Id)> {
        self.lease.map(|lease| (self.who.clone(), lease))
    }
}
