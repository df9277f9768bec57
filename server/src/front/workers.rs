//! Giving each session that is admitted a worker, and keeping spare ones ready.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use telecl_proto::placement::Refusal;
use telecl_proto::v1::Id;

use super::departures::PATIENCE;
use super::exits::Caller;
use super::identity::{Identity, Pass};
use super::process::Process;
use super::sessions::{Session, Sessions};
use super::site::Site;
use crate::control::{Assignment, Order, Terms, headroom};

/// Loading a GPU's driver takes over 100 ms, so an identity's next worker is started ahead of need.
const SPARES: usize = 8;
const SPARE_LIFETIME: Duration = Duration::from_secs(120);
/// How often a spare one is started while it fails or lacks a device.
const SPARE_ATTEMPTS: usize = 3;

pub struct Workers {
    site: Arc<Site>,
    /// `None` while one is being started.
    spares: Mutex<HashMap<Identity, Option<Arc<Process>>>>,
    /// The identities about whose quotas the log has warned.
    doubted: Mutex<HashSet<Identity>>,
}

/// A client that asks for a session.
pub struct Arrival {
    pub session: Id,
    pub pass: Pass,
    pub caller: Option<Caller>,
    pub source: String,
    pub lease: Option<Id>,
    pub request: Option<Id>,
    pub assignment: Assignment,
}

impl Workers {
    pub fn new(site: Arc<Site>) -> Arc<Self> {
        Arc::new(Self { site, spares: Mutex::default(), doubted: Mutex::default() })
    }

    /// Returns the session's first credit of memory, if it has a quota. It must be run to its end.
    pub async fn start_session(self: Arc<Self>, arrival: Arrival) -> Result<Option<u64>> {
        let (id, identity) = (arrival.session, arrival.pass.identity.clone());
        self.admit(&arrival).await?;
        if let Some(doubt) = self.site.settings.quotas.doubt_about(&identity)
            && self.doubted.lock().insert(identity.clone())
        {
            tracing::warn!("{doubt}");
        }
        let spare = self.spares.lock().extract_if(|who, spare| *who == identity && spare.is_some()).next();
        let process = match spare.and_then(|(_, spare)| spare).filter(|spare| !spare.is_ending()) {
            Some(spare) => Ok(spare),
            None => Process::start(&self.site, &identity).await,
        };
        let assigned = process.and_then(|process| self.assign(process, arrival)).inspect_err(|_| {
            self.site.sessions.lock().board.close(id);
            self.site.note_start(&identity, false);
        });
        tokio::spawn(self.keep_spare(identity));
        assigned.map_err(|error| {
            // The client is given only the outermost message, and is not to learn the server's paths.
            let cause = error.root_cause().to_string();
            error.context(format!("the server cannot start a worker: {cause}"))
        })
    }

    async fn admit(&self, arrival: &Arrival) -> Result<()> {
        let (identity, arrived, mut verdict) = (&arrival.pass.identity, Instant::now(), Ok(()));
        let applicant = || self.site.applicant(identity, arrival.lease);
        let try_to_enter = |sessions: &mut Sessions| {
            if arrival.request.is_some_and(|request| sessions.replace(identity, request, arrival.session)) {
                return Ok(());
            }
            sessions.board.expire(Instant::now());
            sessions.board.open(applicant(), arrival.session)
        };
        let must_wait = |sessions: &mut Sessions| {
            verdict = try_to_enter(sessions);
            match verdict {
                Ok(()) => false,
                // A program that is between two contexts is admitted once its last session has ended.
                Err(Refusal::Draining) if !sessions.board.has_session_of(&applicant()) => false,
                Err(Refusal::OverQuota | Refusal::Draining) => {
                    sessions.of(identity).any(|other| other.may_be_leaving(arrived))
                }
                Err(_) => sessions.live.values().any(|other| other.may_be_leaving(arrived)),
            }
        };
        self.site.await_departures(PATIENCE, must_wait).await;
        let (quota, most) = (applicant().quota, self.site.settings.options.limits().sessions);
        let (reason, error) = match verdict {
            Ok(()) => return Ok(()),
            Err(Refusal::Draining) => (
                "draining",
                anyhow!("the server is draining, and takes no new sessions: try another, or later"),
            ),
            Err(Refusal::ServerFull | Refusal::DeviceFull) => (
                "server_full",
                anyhow!(
                    "the server is full, with {most} sessions: try again later, or set TELECL_DEVICES=1 to wait"
                ),
            ),
            Err(Refusal::OverQuota) => (
                "quota",
                anyhow!(
                    "the quota of {} is {quota} sessions at once: end one, or ask the server's operator",
                    identity.name()
                ),
            ),
        };
        self.site.metrics.count_refusal(reason);
        Err(error)
    }

    fn assign(&self, process: Arc<Process>, arrival: Arrival) -> Result<Option<u64>> {
        let Arrival { session: id, pass, caller, source, request, assignment, .. } = arrival;
        let (identity, mut sessions) = (&pass.identity, self.site.sessions.lock());
        let quota = self.site.settings.quotas.of(identity);
        let credit = quota.memory().map(|memory| headroom(memory).min(sessions.uncredited(identity, memory)));
        let terms = Terms {
            devices: self.site.devices_for(identity).into_iter().map(|id| (id.high, id.low)).collect(),
            memory: quota.memory(),
            credit: credit.unwrap_or(0),
            time_limit: quota.time_limit,
        };
        let Assignment { secret_digest, is_relayed, .. } = assignment;
        process
            .order(&Order::Assign(Assignment { terms, ..assignment }), None)
            .inspect_err(|_| process.end(""))?;
        process.session.get_or_init(|| id);
        self.site.metrics.count_start(identity);
        tracing::info!(session = %id, %identity, %source, worker = process.pid, "session started");
        let (started, uses) = (Instant::now(), HashMap::new());
        let session = Session {
            process,
            pass,
            secret_digest,
            source,
            request,
            started,
            caller,
            is_relayed,
            is_connected: false,
            last_seen: started,
            hung_up: None,
            reported_dead: None,
            uses,
            credit: credit.unwrap_or(0),
        };
        sessions.live.insert(id, session);
        Ok(credit)
    }

    async fn keep_spare(self: Arc<Self>, identity: Identity) {
        // Lets the session that has just opened connect first.
        tokio::time::sleep(Duration::from_millis(50)).await;
        for _ in 0..SPARE_ATTEMPTS {
            let Some(spare) = self.start_spare(&identity).await else { return };
            let (own, expiry) = (Arc::downgrade(&spare), tokio::time::Instant::now() + SPARE_LIFETIME);
            let has_failed = tokio::time::timeout_at(expiry, spare.has_started()).await == Ok(false);
            // Its descriptors must close when its session ends.
            drop(spare);
            if !has_failed {
                tokio::time::sleep_until(expiry).await;
            }
            let is_own = |spare: &Arc<Process>| Arc::as_ptr(spare) == own.as_ptr();
            let unused = self.spares.lock().extract_if(|_, spare| spare.as_ref().is_some_and(is_own)).next();
            let Some((_, Some(spare))) = unused else { return };
            spare.end("");
            if !has_failed {
                return;
            }
        }
    }

    async fn start_spare(&self, identity: &Identity) -> Option<Arc<Process>> {
        let is_wanted = |spares: &HashMap<_, _>| spares.len() < SPARES && !spares.contains_key(identity);
        if self.site.is_draining() || !is_wanted(&self.spares.lock()) {
            return None;
        }
        self.spares.lock().insert(identity.clone(), None);
        let spare = Process::start(&self.site, identity).await.ok();
        match &spare {
            Some(spare) => self.spares.lock().insert(identity.clone(), Some(spare.clone())),
            None => self.spares.lock().remove(identity),
        };
        spare
    }
}
