//! Acting on what one worker reports over its control socket.

use std::sync::Arc;
use std::time::{Duration, Instant};

use telecl_cli::text::printable;
use telecl_proto::limits::SILENCE;
use telecl_proto::v1::{Cause, Id};

use super::requests::Petition;
use super::starts::settle_start;
use crate::control::{Move, Report, Request, Status};
use crate::front::devices::{Device, Devices};
use crate::front::metrics::Metrics;
use crate::front::process::{CLOSED, Worker};
use crate::front::sessions::{Sessions, Table, departures};
use crate::front::settings::Live;
use crate::sys::control_socket::AsyncReceiver;

/// How much is kept of the reason that a worker gives for its end.
const REASON_CHARACTERS: usize = 500;

pub struct Reports {
    pub worker: Arc<Worker>,
    pub live: Arc<Live>,
    pub devices: Arc<Devices>,
    pub sessions: Arc<Sessions>,
    pub metrics: Arc<Metrics>,
}

impl Reports {
    /// Returns once the worker has closed its socket or sent nonsense, or has been killed for its silence.
    pub async fn follow(&self, receiver: AsyncReceiver) {
        let (mut heard, mut unanswered) = (Instant::now(), None);
        loop {
            let pause =
                if unanswered.is_some() { departures::RECHECK_INTERVAL } else { Duration::from_secs(1) };
            match tokio::time::timeout(pause, receiver.receive()).await {
                Ok(Ok(report)) => {
                    heard = Instant::now();
                    self.handle(report, &mut unanswered);
                }
                Ok(Err(_)) => return,
                // A spare worker sends no heartbeats.
                Err(_) if self.worker.session().is_none() => heard = Instant::now(),
                Err(_) if heard.elapsed() < SILENCE => {}
                Err(_) => {
                    return self.worker.fail_with(
                        Cause::Crashed,
                        format!("its worker hung, and was silent for {SILENCE:?}"),
                    );
                }
            }
            unanswered.take_if(|(request, asked)| self.try_to_answer(request, *asked));
            // A worker that reports without a pause must not starve the front's other tasks.
            tokio::task::yield_now().await;
        }
    }

    fn handle(&self, report: Report, unanswered: &mut Option<(Request, Instant)>) {
        match (report, self.worker.session()) {
            (Report::Ready(found), _) => self.check_devices(&found),
            (Report::Ending(reason), _) => {
                self.fail(Cause::Final, printable(reason.chars().take(REASON_CHARACTERS).collect::<String>()))
            }
            (Report::Absent(time), _) => {
                self.fail(Cause::Lost, format!("the client was absent for over {time:?}"))
            }
            (Report::Status(status), Some(id)) => self.note_status(id, status),
            (Report::Request(request), Some(_)) => *unanswered = Some((request, Instant::now())),
            (Report::Demand { device, demand, busy }, Some(id)) => {
                self.sessions.lock().turns.hear(id, device, Some(demand), busy);
            }
            (Report::Closed, Some(_)) => self.worker.close(CLOSED),
            (Report::Move(outcome), Some(id)) => self.note_move(id, outcome),
            (_, None) => {}
        }
    }

    fn fail(&self, cause: Cause, reason: String) {
        settle_start(&self.sessions, &self.metrics, &self.worker, false);
        self.worker.fail_with(cause, reason)
    }

    fn note_move(&self, session: Id, outcome: Result<Move, String>) {
        let outcome =
            outcome.map(|done| Move { destination: printable(&done.destination), ..done }).map_err(printable);
        self.metrics.count_move(&self.worker.identity, outcome.as_ref().ok());
        self.worker.note_move(outcome.clone());
        match outcome {
            Ok(done) => self.worker.close(&format!("it has moved {done}")),
            Err(reason) => {
                tracing::warn!(%session, identity = %self.worker.identity, "session not moved: {reason}")
            }
        }
    }

    /// A start has worked if the worker has `found` every device that its identity may use. A spare that lacks one
    /// is of no use.
    fn check_devices(&self, found: &[(u64, u64)]) {
        if self.worker.start_outcome().is_some() {
            return;
        }
        let (quota, mut is_complete) = (self.live.quota_of(&self.worker.identity), true);
        for device in self.devices.allowed_by(&quota) {
            if !found.contains(&(device.id.high, device.id.low)) {
                tracing::warn!(worker = self.worker.pid, "a worker lacks {}", printable(device.to_string()));
                is_complete = false;
            }
        }
        settle_start(&self.sessions, &self.metrics, &self.worker, is_complete);
        if !is_complete && self.worker.session().is_none() {
            self.worker.discard();
        }
    }

    fn note_status(&self, id: Id, mut status: Status) {
        let mut table = self.sessions.lock();
        let Table { live, turns, .. } = &mut *table;
        let Some(session) = live.get_mut(&id) else { return };
        session.note_connection(status.is_connected);
        let devices = std::mem::take(&mut status.devices);
        session.resting_since = status.is_resting.then(|| session.resting_since.unwrap_or_else(Instant::now));
        session.status = status;
        for usage in devices {
            if let Some(device) = self.devices.all().get(usage.device) {
                let added = session.note_usage(device, usage, turns.hear(id, usage.device, None, usage.busy));
                self.metrics.count_use(device, &self.worker.identity, &added);
            }
        }
    }

    /// Returns whether the request has been dealt with. If not, it waits for another session to leave or to be parked.
    fn try_to_answer(&self, request: &Request, asked: Instant) -> bool {
        let Some(id) = self.worker.session() else { return true };
        let Some(answer) = self.decide(id, request, asked.elapsed()) else {
            return false;
        };
        if self.worker.answer(answer).is_err() {
            self.worker.fail_with(Cause::Crashed, "its worker hung");
        }
        true
    }

    fn decide(&self, session: Id, request: &Request, waited: Duration) -> Option<u64> {
        let (table, policy, identity) = (&mut *self.sessions.lock(), &self.live.get(), &self.worker.identity);
        let mut petition = Petition { table, policy, session, identity, waited };
        match *request {
            Request::Credit { needed, wanted } => petition.credit(needed, wanted),
            Request::Room { device, needed } => {
                let is_claimed =
                    |device: &&Device| petition.table.board.devices_of(session).contains(&device.id);
                self.devices
                    .all()
                    .get(device)
                    .filter(is_claimed)
                    .map_or(Some(0), |device| petition.room(device, needed))
            }
            Request::Devices(ref indices) => {
                let allowed = petition.table.live.get(&session).map_or(&[][..], |session| &session.allowed);
                let named = indices.iter().filter_map(|&index| self.devices.all().get(index));
                let devices: Vec<_> = named.filter(|device| allowed.contains(&device.id)).collect();
                if !petition.devices(&devices.iter().map(|device| device.id).collect::<Vec<_>>())? {
                    self.metrics.count_refusal("device_full");
                    return Some(0);
                }
                for device in devices {
                    table.turns.join(session, &self.worker, device.number - 1, policy.quotas.of(identity));
                }
                Some(1)
            }
        }
    }
}
