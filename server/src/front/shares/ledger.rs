//! Who is due next on one device. Priorities share it, identities share their priority's part, and sessions share
//! their identity's. At each level this is stride scheduling: the one that has had least for its weight comes first.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::admin::Priority;

/// The seconds of device time that a party is owed after a rest, however long.
const CREDIT: f64 = 0.1;
/// A new session starts this far behind the others of its identity, so that a stream of new ones starves none of them.
const ENTRY_DEBT: f64 = 0.02;
/// A debt is forgiven as far as it is over so many seconds of device time, and also takes longer than this to pay off.
const SMALL_DEBT: f64 = 2.0;
const LONGEST_DEBT: f64 = 60.0;
/// How much faster than its parties' mean a floor may rise. So a debt outlasts a short pause of those to whom it is
/// owed, and fades during a long one.
const FLOOR_SPEED: f64 = 2.0;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Party {
    Priority(Priority),
    Identity(Arc<str>),
    Session(u64),
}

/// A session's place in the ledger.
#[derive(Clone)]
pub struct Claim {
    pub priority: Priority,
    path: [(Party, f64); 3],
}

impl Claim {
    /// `session` is any number that no other session on the device has.
    pub fn new(session: u64, identity: &str, weight: f64, priority: Priority) -> Self {
        let path = [
            (Party::Priority(priority), 10f64.powi(priority as i32)),
            (Party::Identity(identity.into()), weight),
            (Party::Session(session), 1.0),
        ];
        Self { priority, path }
    }
}

/// The parties that share one part of the device.
#[derive(Default)]
pub struct Ledger {
    accounts: BTreeMap<Party, Account>,
    /// It follows the least `used` of the active parties, and never falls. A party that has rested starts from here.
    floor: f64,
}

#[derive(Default)]
struct Account {
    weight: f64,
    /// Its seconds of device time, divided by its weight.
    used: f64,
    /// How many of its sessions want the device.
    active: usize,
    inner: Ledger,
}

type Path<'a> = &'a [(Party, f64)];

impl Ledger {
    pub fn add(&mut self, claim: &Claim) {
        self.add_at(&claim.path);
    }

    fn add_at(&mut self, path: Path) {
        let [(party, weight), rest @ ..] = path else { return };
        let used =
            if rest.is_empty() && !self.accounts.is_empty() { self.floor + ENTRY_DEBT } else { f64::MIN };
        let account = self.accounts.entry(party.clone()).or_insert(Account {
            used,
            weight: *weight,
            ..Account::default()
        });
        // A debt stays the same in device time.
        let debt = (account.used - self.floor).max(0.0);
        account.used =
            account.used.min(self.floor) + debt * std::mem::replace(&mut account.weight, *weight) / weight;
        account.inner.add_at(rest);
    }

    /// The session must not be active. Its identity's debt stays, or else a new session would be a way out of it.
    pub fn remove(&mut self, Claim { path: [(priority, _), (identity, _), (session, _)], .. }: &Claim) {
        let Some(Account { inner: Self { accounts, floor }, .. }) = self.accounts.get_mut(priority) else {
            return;
        };
        accounts.get_mut(identity).map(|identity| identity.inner.accounts.remove(session));
        accounts.retain(|_, it| !it.inner.accounts.is_empty() || it.used > *floor - CREDIT / it.weight);
    }

    /// Notes that a session has begun or ceased to want the device.
    pub fn set_active(&mut self, claim: &Claim, is_active: bool) {
        self.set_active_at(&claim.path, is_active);
    }

    fn set_active_at(&mut self, path: Path, is_active: bool) {
        let [(party, _), rest @ ..] = path else { return };
        let Some(account) = self.accounts.get_mut(party) else { return };
        if is_active && account.active == 0 {
            account.used = account.used.max(self.floor - CREDIT / account.weight);
        }
        account.active = if is_active { account.active + 1 } else { account.active - 1 };
        account.inner.set_active_at(rest, is_active);
    }

    /// Counts device time against a session, which must be active.
    pub fn charge(&mut self, claim: &Claim, time: Duration) {
        self.charge_at(&claim.path, time.as_secs_f64());
    }

    fn charge_at(&mut self, path: Path, seconds: f64) {
        let [(party, _), rest @ ..] = path else { return };
        let others = self.accounts.iter().filter(|(other, account)| account.active > 0 && *other != party);
        let (least, weights) =
            others.fold((f64::MAX, 0.0), |(least, sum), (_, it)| (least.min(it.used), sum + it.weight));
        let Some(account) = self.accounts.get_mut(party) else { return };
        let most = account.used.max(self.floor + (LONGEST_DEBT / weights).max(SMALL_DEBT / account.weight));
        account.used = most.min(account.used + seconds / account.weight);
        let highest = self.floor + FLOOR_SPEED * seconds / (weights + account.weight);
        self.floor = least.min(account.used).clamp(self.floor, highest);
        account.inner.charge_at(rest, seconds);
    }

    /// The active session that is due next.
    pub fn first(&self) -> Option<u64> {
        let active = self.accounts.iter().filter(|(_, account)| account.active > 0);
        match active.min_by(|a, b| a.1.used.total_cmp(&b.1.used))? {
            (Party::Session(session), _) => Some(*session),
            (_, account) => account.inner.first(),
        }
    }

    /// Whether one session would be due before another.
    pub fn is_before(&self, one: &Claim, other: &Claim) -> bool {
        let mut level = self;
        for ((one, _), (other, _)) in one.path.iter().zip(&other.path) {
            let Some((own, others)) = level.accounts.get(one).zip(level.accounts.get(other)) else { break };
            if one != other {
                return own.used <= others.used;
            }
            level = &own.inner;
        }
        false
    }
}
