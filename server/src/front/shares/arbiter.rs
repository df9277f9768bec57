//! The policy for one device: whose turn it is, and how much device time each session has had. It has no sockets and
//! no clock.
//!
//! While the device is contended, one session has the turn, and the others' work is held. There are two exceptions.
//! A session whose bursts are short runs them beside the one that has the turn, unless it has had more than its due.
//! And nobody waits long for work that is in the driver already, since OpenCL cannot stop that.
//!
//! For the same reason, a short pause of a busy session is not lent to one whose work would far outlast it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ledger::{Claim, Ledger};
use crate::control::{Access, DEMAND_INTERVAL, Demand};

/// How long a turn lasts, unless a higher priority is due.
const TURN: Duration = Duration::from_millis(20);
/// The longest that a turn waits for the work of earlier turns to end.
const PATIENCE: Duration = Duration::from_millis(100);
/// A burst of work that ends within this time is a light one.
const LIGHT: Duration = Duration::from_millis(10);
/// A pause is lent only to sessions that need less than this many times as long to leave the device.
const LENDING_RATIO: u32 = 4;
/// A session is expected back within twice its last pause and this, in which a worker reports its brief bursts.
const RETURN_MARGIN: Duration = Duration::from_millis(3);
/// The device is contended while two sessions have each used it within this time.
const RECENT: Duration = Duration::from_secs(1);
/// A worker counts as idle if it has not taken its turn within the first time, or has run without a word for the
/// second. It may have been stopped, or be blocked in the driver.
const ANSWER_TIME: Duration = Duration::from_millis(50);
const SILENCE: Duration = DEMAND_INTERVAL.saturating_mul(3);
/// A worker that reports more new busy time than this at once has been stopped meanwhile.
const MOST_UNSEEN: Duration = Duration::from_secs(1);

/// What a session has had of a device.
#[derive(Clone, Copy, Default)]
pub struct Times {
    /// While several sessions have work in the driver, each is charged an equal part of the time.
    pub used: Duration,
    /// For how long its work has waited for a turn.
    pub held: Duration,
}

struct Member {
    claim: Claim,
    access: Access,
    access_changed: Duration,
    demand: Demand,
    heard: Duration,
    /// When its latest burst began to run.
    started: Duration,
    /// How long it last worked and paused, and how long it last went on after its turn had ended.
    burst: Duration,
    pause: Duration,
    overrun: Duration,
    /// While it pauses, it competes until this time.
    expected_until: Option<Duration>,
    /// Whether it is active in the ledger, and so competes for turns.
    competes: bool,
    last_used: Option<Duration>,
    /// The worker's latest figure for its busy time, and for how long it has counted as running since.
    busy: Duration,
    seen: Duration,
    times: Times,
}

/// Sessions are named by their numbers in the ledger. Times are from any fixed start.
#[derive(Default)]
pub struct Arbiter {
    ledger: Ledger,
    members: BTreeMap<u64, Member>,
    /// The session whose turn it is, and when that turn began. It begins when earlier work has ended.
    holder: Option<(u64, Option<Duration>)>,
    now: Duration,
    orders: Vec<(u64, Access)>,
}

impl Member {
    /// When it is to count as idle, unless its worker reports first.
    fn expiry(&self) -> Option<Duration> {
        match (self.demand, self.access) {
            (Demand::Idle, _) | (Demand::Waiting, Access::Closed) => None,
            (Demand::Waiting, _) => Some(self.heard.max(self.access_changed) + ANSWER_TIME),
            _ => Some(self.heard + SILENCE),
        }
    }

    /// Until when it may go on running beside the session whose turn it is.
    fn guest_until(&self) -> Option<Duration> {
        let is_guest =
            self.demand.is_running() && self.access == Access::Open && self.is_light() && !self.competes;
        is_guest.then_some(self.started + LIGHT)
    }

    fn is_recent(&self, now: Duration) -> bool {
        self.demand != Demand::Idle || self.last_used.is_some_and(|then| now < then + RECENT)
    }

    fn set_competing(&mut self, competes: bool, ledger: &mut Ledger) {
        if std::mem::replace(&mut self.competes, competes) != competes {
            ledger.set_active(&self.claim, competes);
        }
    }

    /// `added` is its busy time since the last report.
    fn note_demand(&mut self, demand: Demand, added: Duration, now: Duration) {
        if self.demand == Demand::Idle {
            self.pause = (now - self.heard).saturating_sub(added);
        }
        match (self.demand.is_running(), demand.is_running()) {
            (false, true) => self.started = now,
            (true, false) => self.burst = now - self.started,
            (false, false) if !added.is_zero() => self.burst = added,
            _ => {}
        }
        if self.demand.is_running() && !demand.is_running() && self.access == Access::Closed {
            self.overrun = now - self.access_changed.max(self.started);
        }
        (self.demand, self.heard, self.expected_until) = (demand, now, None);
    }

    fn is_light(&self) -> bool {
        self.burst < LIGHT
    }

    fn charge(&mut self, time: Duration, ledger: &mut Ledger) {
        let competes = self.competes;
        self.set_competing(true, ledger);
        ledger.charge(&self.claim, time);
        self.set_competing(competes, ledger);
        self.times.used += time;
    }
}

impl Arbiter {
    /// Adds a session, or gives one that is there already a new weight or priority.
    pub fn join(&mut self, session: u64, claim: Claim, now: Duration) {
        self.advance(now);
        if let Some(member) = self.members.get_mut(&session) {
            member.set_competing(false, &mut self.ledger);
            self.ledger.remove(&std::mem::replace(&mut member.claim, claim));
            self.ledger.add(&member.claim);
            return self.decide(None);
        }
        self.ledger.add(&claim);
        let member = Member {
            claim,
            access: Access::Alone,
            access_changed: now,
            demand: Demand::Idle,
            heard: now,
            started: now,
            burst: Duration::ZERO,
            pause: Duration::ZERO,
            overrun: TURN,
            expected_until: None,
            competes: false,
            last_used: None,
            busy: Duration::ZERO,
            seen: Duration::ZERO,
            times: Times::default(),
        };
        self.members.insert(session, member);
        if self.members.len() > 1 {
            self.set_access(session, Access::Open);
        }
    }

    pub fn leave(&mut self, session: u64, now: Duration) {
        self.advance(now);
        if let Some(mut member) = self.members.remove(&session) {
            member.set_competing(false, &mut self.ledger);
            self.ledger.remove(&member.claim);
            self.decide(None);
        }
    }

    /// Takes a worker's busy time, with its demand if it has reported one.
    pub fn hear(&mut self, session: u64, demand: Option<Demand>, busy: Duration, now: Duration) {
        self.advance(now);
        let others =
            self.members.iter().filter(|(other, it)| **other != session && it.demand.is_running()).count();
        let Some(member) = self.members.get_mut(&session) else { return };
        // This is the time of a session that is alone, and that of bursts which were too brief to be reported.
        let added = busy.saturating_sub(member.busy);
        let unseen = added.saturating_sub(std::mem::take(&mut member.seen)).min(MOST_UNSEEN);
        member.busy += added;
        if !added.is_zero() {
            member.last_used = Some(now);
            let time = unseen / (others as u32 + 1);
            // The ledger has been charged for all of a turn.
            if member.competes && member.demand == Demand::Idle {
                member.times.used += time;
            } else {
                member.charge(time, &mut self.ledger);
            }
        }
        let demand = demand.filter(|_| member.access != Access::Alone);
        demand.inspect(|&demand| member.note_demand(demand, added, now));
        let has_rested = demand == Some(Demand::Idle);
        if has_rested && !added.is_zero() {
            self.consider_waiting_for(session);
        }
        self.decide(has_rested.then_some(session));
    }

    /// Lets a session go on competing through its pause, if it is due, mostly works, and would otherwise find the device
    /// taken for much longer.
    fn consider_waiting_for(&mut self, session: u64) {
        let own = &self.members[&session];
        let rivals =
            || self.members.iter().filter(|(other, it)| **other != session && it.competes).map(|(_, it)| it);
        let is_worth_it = own.pause <= own.burst
            && rivals().any(|rival| rival.overrun > LENDING_RATIO * own.pause)
            && rivals().all(|rival| self.ledger.is_before(&own.claim, &rival.claim));
        let until = is_worth_it.then(|| self.now + (2 * own.pause + RETURN_MARGIN).min(PATIENCE));
        self.members.entry(session).and_modify(|member| member.expected_until = until);
    }

    /// Call it at the `deadline`.
    pub fn tick(&mut self, now: Duration) {
        self.advance(now);
        self.decide(None);
    }

    /// When something may next change without a report.
    pub fn deadline(&self) -> Option<Duration> {
        let turn = self.holder.and_then(|(holder, began)| match began {
            Some(began) => Some(began + TURN).filter(|&end| end > self.now),
            None => self.obstructed_until(holder),
        });
        let others = self
            .members
            .values()
            .flat_map(|member| [member.expiry(), member.guest_until(), member.expected_until]);
        others.chain([turn]).flatten().min()
    }

    /// Takes the changes of access that workers have yet to be told.
    pub fn take_orders(&mut self) -> Vec<(u64, Access)> {
        std::mem::take(&mut self.orders)
    }

    pub fn times(&self, session: u64) -> Times {
        self.members.get(&session).map(|member| member.times).unwrap_or_default()
    }

    fn advance(&mut self, now: Duration) {
        let passed = now.saturating_sub(std::mem::replace(&mut self.now, now));
        let running = self.members.values().filter(|member| member.demand.is_running()).count() as u32;
        for (&session, member) in &mut self.members {
            if member.demand.is_running() {
                member.seen += passed;
                member.charge(passed / running, &mut self.ledger);
            } else if member.demand == Demand::Waiting {
                member.times.held += passed;
            } else if member.competes
                && self.holder.is_some_and(|(holder, began)| holder == session && began.is_some())
            {
                self.ledger.charge(&member.claim, passed / (running + 1));
            }
        }
    }

    /// `rested` is a session that has just reported that it is idle.
    fn decide(&mut self, rested: Option<u64>) {
        let now = self.now;
        for member in self.members.values_mut().filter(|member| member.expiry().is_some_and(|end| end <= now))
        {
            member.demand = Demand::Idle;
        }
        self.review_contention();
        for member in self.members.values_mut() {
            member.expected_until.take_if(|end| *end <= now || member.access == Access::Alone);
            let competes = member.demand != Demand::Idle && member.guest_until().is_none_or(|end| end <= now);
            member.set_competing(competes || member.expected_until.is_some(), &mut self.ledger);
        }
        self.pass_turn();
        if let Some(session) =
            rested.filter(|it| self.members[it].access != Access::Alone && !self.members[it].competes)
        {
            self.set_access(
                session,
                if self.may_enter_unasked(session) { Access::Open } else { Access::Closed },
            );
        }
    }

    /// Frees a session that has the device to itself, and ends that freedom once another uses the device.
    fn review_contention(&mut self) {
        let now = self.now;
        let mut recent =
            self.members.iter().filter(|(_, member)| member.is_recent(now)).map(|(&session, _)| session);
        let (Some(first), has_second) = (recent.next(), recent.next().is_some()) else { return };
        let is_free = |(&session, member): (&u64, &mut Member)| {
            // It may have work that it has not reported yet.
            let must_ask = member.access == Access::Alone && (has_second || session != first);
            must_ask.then(|| member.last_used = Some(now)).map(|()| session)
        };
        match self.members.iter_mut().find_map(is_free) {
            Some(session) => self.set_access(session, Access::Open),
            None if !has_second => {
                self.set_access(first, Access::Alone);
                self.members.entry(first).and_modify(|member| {
                    if std::mem::take(&mut member.demand) != Demand::Idle {
                        member.last_used = Some(now);
                    }
                });
            }
            None => {}
        }
    }

    fn pass_turn(&mut self) {
        let Some(due) = self.ledger.first() else { return self.holder = None };
        let goes_on = |&(holder, began): &(u64, Option<Duration>)| {
            let Some(member) = self.members.get(&holder).filter(|member| member.competes) else {
                return false;
            };
            began.is_none_or(|began| self.now < began + TURN)
                && member.claim.priority >= self.members[&due].claim.priority
        };
        let (holder, began) = self.holder.filter(goes_on).unwrap_or((due, None));
        let is_in_the_way = |(&session, member): (&u64, &Member)| {
            (session != holder && member.competes && member.access == Access::Open).then_some(session)
        };
        for session in self.members.iter().filter_map(is_in_the_way).collect::<Vec<_>>() {
            self.set_access(session, Access::Closed);
        }
        let is_clear =
            self.members[&holder].access == Access::Open || self.obstructed_until(holder).is_none();
        self.holder = Some((holder, began.or(is_clear.then_some(self.now))));
        if is_clear {
            self.set_access(holder, Access::Open);
        }
    }

    /// Until when a turn waits for the work of others to end. It does not wait for a lower priority's.
    fn obstructed_until(&self, holder: u64) -> Option<Duration> {
        let priority = self.members.get(&holder)?.claim.priority;
        let is_ending = |member: &Member| member.demand == Demand::Running && member.access == Access::Closed;
        let others = self.members.iter().filter(|(session, _)| **session != holder).map(|(_, member)| member);
        let obstacles = others.filter(|member| is_ending(member) && member.claim.priority >= priority);
        obstacles.map(|member| member.access_changed + PATIENCE).max().filter(|&end| end > self.now)
    }

    /// Whether an idle session may start its next burst without asking for a turn.
    fn may_enter_unasked(&self, session: u64) -> bool {
        let Some((holder, _)) = self.holder else { return true };
        let (own, holder) = (&self.members[&session], &self.members[&holder].claim);
        (own.is_light() || own.claim.priority > holder.priority) && self.ledger.is_before(&own.claim, holder)
    }

    fn set_access(&mut self, session: u64, access: Access) {
        if let Some(member) = self.members.get_mut(&session).filter(|member| member.access != access) {
            (member.access, member.access_changed) = (access, self.now);
            self.orders.push((session, access));
        }
    }
}
