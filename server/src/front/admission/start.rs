//! Starting a session: admitting its client, and assigning it to a worker.

use std::collections::HashSet;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use parking_lot::Mutex;
use telecl_proto::v1::{Id, MemoryNeed};

use super::{entry, room};
use crate::admin::JobLabel;
use crate::control::{Assignment, Terms, headroom};
use crate::front::devices::Devices;
use crate::front::identity::{Identity, Principal};
use crate::front::metrics::Metrics;
use crate::front::process::Worker;
use crate::front::sessions::{Origin, Session, Sessions};
use crate::front::settings::{Live, quota_warnings};
use crate::front::workers::{Spares, record_start};

pub struct Admission {
    pub live: Arc<Live>,
    pub devices: Arc<Devices>,
    pub sessions: Arc<Sessions>,
    pub metrics: Arc<Metrics>,
    pub spares: Arc<Spares>,
    /// See `Terms::is_paced`.
    pub paces: bool,
    pub park_after: Option<Duration>,
    /// The identities about whose quotas the log has already warned.
    pub warned: Mutex<HashSet<Identity>>,
}

/// A session that a client has asked for.
pub struct NewSession {
    pub id: Id,
    pub principal: Principal,
    pub origin: Origin,
    pub lease: Option<Id>,
    /// What its worker is to be told, apart from the `terms`, which admission fills in.
    pub assignment: Assignment,
    /// The file of the parked session that it is to take over.
    pub parked: Option<File>,
    /// See `OpenRequest.needs`.
    pub needs: Vec<MemoryNeed>,
}

impl Admission {
    /// Returns the session's first allowance, if its memory is limited. The future must be run to
    /// its end, or else the session would stay on the board without a worker.
    pub async fn start_session(self: Arc<Self>, new: NewSession) -> Result<Option<u64>> {
        let (id, identity) = (new.id, new.principal.identity.clone());
        let applicant = || self.live.get().quotas.applicant(&identity, new.lease);
        if let Err(refusal) = entry::enter(&self.sessions, applicant, id, new.origin.request).await {
            let (label, error) = entry::explain(refusal, &applicant(), self.live.get().limits.sessions);
            self.metrics.count_refusal(label);
            return Err(error);
        }
        if !room::make_for(
            &mut self.sessions.lock(),
            &self.devices,
            &self.live.get(),
            &identity,
            id,
            &new.needs,
        ) {
            self.sessions.lock().board.close(id);
            self.metrics.count_refusal("memory");
            bail!("the server has no room for the session's memory");
        }
        if let Some(warning) = quota_warnings::for_identity(&self.live.get().quotas, &identity)
            && self.warned.lock().insert(identity.clone())
        {
            tracing::warn!("{warning}");
        }
        let worker = self.spares.take_or_launch(&identity).await;
        let assigned = worker.and_then(|worker| self.assign(worker, new)).inspect_err(|_| {
            self.sessions.lock().board.close(id);
            record_start(&self.sessions, &self.metrics, &identity, false);
        });
        tokio::spawn(self.spares.clone().replenish(identity));
        assigned.map_err(|error| {
            // The client is given only this outermost message, since the others may name the server's paths.
            let cause = error.root_cause().to_string();
            error.context(format!("the server cannot start a worker: {cause}"))
        })
    }

    fn assign(&self, worker: Arc<Worker>, new: NewSession) -> Result<Option<u64>> {
        let NewSession { id, principal, origin, assignment, parked, .. } = new;
        let (identity, mut table) = (&principal.identity, self.sessions.lock());
        let quota = &self.live.quota_of(identity);
        let credit = quota.memory.map(|memory| headroom(memory).min(table.most_credit(identity, id, memory)));
        let terms = Terms {
            devices: self.devices.allowed_by(quota).map(|device| (device.id.high, device.id.low)).collect(),
            bounds: self.live.get().bounds_of(identity),
            credit: credit.unwrap_or(0),
            can_move: origin.can_move,
            is_paced: self.paces,
            park_after: self.park_after.filter(|_| origin.can_move),
        };
        let (secret_digest, allowance, may_park) =
            (assignment.secret_digest, terms.first_allowance(), terms.park_after.is_some());
        worker.assign(id, Assignment { terms, ..assignment }, parked).inspect_err(|_| worker.discard())?;
        self.metrics.count_start(identity);
        let (source, JobLabel { host, program, job }) = (&origin.source, &origin.label);
        tracing::info!(session = %id, %identity, %source, host, program, job, worker = worker.pid, "session started");
        let allowed = self.devices.ids_allowed_by(quota);
        let mut session =
            Session::new(worker, principal, origin, secret_digest, allowed, credit.unwrap_or(0));
        (session.may_park, session.has_reservation) = (may_park, table.board.has_reservation(id));
        table.live.insert(id, session);
        self.sessions.note_started();
        Ok(allowance)
    }
}
