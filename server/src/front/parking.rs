//! Parking: writing a session's snapshot to disk, and then ending its worker.

use std::io::{BufReader, BufWriter, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use telecl_proto::parked::{Reader, Writer};
use telecl_proto::v1::{Cause, Id};
use tokio::task::spawn_blocking;

use super::devices::{Device, Devices};
use super::metrics::Metrics;
use super::process::Worker;
use super::sessions::Sessions;
use crate::parked::{Description, Parked};
use crate::sys::unix_socket;

const INTERVAL: Duration = Duration::from_millis(100);

/// Expired sessions are removed in one round out of this many.
const ROUNDS_PER_EXPIRY: u64 = 100;

/// The longest that a server which is stopping waits for its sessions to be parked.
const STOPPING_TIME: Duration = Duration::from_secs(120);

/// The size of the folder is looked at again each time that this much has been written.
const CHECKED_BYTES: usize = 16 << 20;

pub struct Parking {
    pub parked: Parked,
    /// Whether `park_after` is set. Sessions that were parked earlier can come back even if it is not.
    pub is_on: bool,
    /// The settings `park_for` and `park_size`.
    pub lifetime: Duration,
    pub most_bytes: u64,
    pub devices: Arc<Devices>,
    pub sessions: Arc<Sessions>,
    pub metrics: Arc<Metrics>,
}

impl Parking {
    /// Parks each session whose worker says that it is due, or whose room another needs.
    pub async fn run(self: Arc<Self>) {
        for round in 0u64.. {
            if round % ROUNDS_PER_EXPIRY == 0 {
                let parked = self.parked.clone();
                for session in spawn_blocking(move || parked.remove_expired()).await.unwrap_or_default() {
                    tracing::info!(%session, "parked session removed: its client has not come back in time");
                }
            }
            self.start_parking(false);
            tokio::time::sleep(if self.is_on { INTERVAL } else { 10 * INTERVAL }).await;
        }
    }

    /// Parks what it can of a server that is about to stop, busy sessions included.
    pub async fn park_all(self: &Arc<Self>) {
        self.start_parking(self.is_on);
        self.sessions
            .wait_while(STOPPING_TIME, |table| table.live.values().any(|session| session.is_parking))
            .await;
    }

    fn start_parking(self: &Arc<Self>, is_forced: bool) {
        for (&id, session) in &mut self.sessions.lock().live {
            let is_unneeded = session.status.is_idle && session.can_be_parked();
            let is_due = is_forced || session.status.has_lapsed || session.is_evicted || is_unneeded;
            if is_due && session.origin.can_move && !session.is_parking && !session.worker.is_ending() {
                session.is_parking = true;
                tokio::spawn(self.clone().park(id, session.worker.clone()));
            }
        }
    }

    async fn park(self: Arc<Self>, id: Id, worker: Arc<Worker>) {
        let (this, theirs) = (self.clone(), worker.clone());
        let stored =
            spawn_blocking(move || this.store(id, &theirs)).await.unwrap_or_else(|error| Err(error.into()));
        self.metrics.count_parking(&worker.identity, stored.is_ok());
        let Err(error) = stored else { return };
        let mut table = self.sessions.lock();
        let Some(session) = table.live.get_mut(&id).filter(|_| !worker.is_ending()) else { return };
        tracing::warn!(session = %id, identity = %worker.identity, "session not parked: {error:#}");
        (session.is_parking, session.is_evicted, session.failed_to_park) =
            (false, false, Some(Instant::now()));
        if session.status.has_lapsed {
            worker.fail_with(Cause::Lost, "the client was absent, and its session could not be parked");
        }
    }

    /// The worker does nothing else until its end of the socket closes, which is so only after a failure.
    fn store(&self, id: Id, worker: &Worker) -> Result<()> {
        let (stream, theirs) = unix_socket::pair()?;
        let draft = self.parked.draft()?;
        worker.park(theirs)?;
        let bytes = self.copy(BufReader::new(&stream), draft.as_file(), id)?;
        let description = self.describe(id).context("it has ended")?;
        self.parked.add(draft, &description)?;
        worker.close_with(Cause::Parked, &format!("it has been parked, with {}", ByteSize(bytes as u64)));
        // An operator may have ended it meanwhile.
        if worker.ending().is_some_and(|ending| ending.cause == Cause::Final) {
            self.parked.remove(&id.to_string());
        }
        Ok(())
    }

    fn copy(&self, from: impl Read, to: impl Write, id: Id) -> Result<usize> {
        const GAVE_UP: &str = "its worker has given up, and has logged why";
        let mut reader = Reader::new(from, Id::default()).ok().context(GAVE_UP)?;
        let (mut writer, mut bytes, mut room) = (Writer::new(BufWriter::new(to), id)?, 0, 0);
        while let Some(record) = reader.read().ok().context(GAVE_UP)? {
            if record.len() > room {
                let left = self.most_bytes.saturating_sub(self.parked.bytes()) as usize;
                ensure!(
                    record.len() <= left,
                    "parked sessions would take more than park_size, {}",
                    ByteSize(self.most_bytes)
                );
                room = left.min(record.len() + CHECKED_BYTES);
            }
            writer.write(&record)?;
            (bytes, room) = (bytes + record.len(), room - record.len());
        }
        Ok(writer.finish().map(|_| bytes)?)
    }

    fn describe(&self, id: Id) -> Option<Description> {
        let (table, parked) = (self.sessions.lock(), SystemTime::now());
        let session = table.live.get(&id)?;
        let held = |device: &Device| ((device.id.high, device.id.low), session.use_of(device).memory());
        Some(Description {
            session: table.summary(id, &self.devices)?,
            secret_digest: session.secret_digest,
            memory: self.devices.all().iter().map(held).filter(|&(_, bytes)| bytes > 0).collect(),
            parked,
            expires: parked + self.lifetime,
        })
    }
}
