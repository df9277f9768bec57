//! Worker processes: giving each its session, hearing its reports, and seeing to its end.

use std::collections::HashMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use telecl_proto::limits::SILENCE;
use telecl_proto::text::printable;
use telecl_proto::v1::{Id, PlatformDescription};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::process::Child;

use super::identity::{Identity, Pass};
use super::sessions::{Session, Sessions};
use super::spawn;
use crate::control::{Assignment, Control, Order, Report, Terms};
use crate::settings::Settings;
use crate::worker::headroom;

/// Loading a GPU's driver takes over 100 ms, so an identity's next worker is started ahead of need.
const SPARES: usize = 8;
const SPARE_LIFETIME: Duration = Duration::from_secs(120);

pub struct Process {
    pub pid: u32,
    control: Control,
    session: OnceLock<Id>,
    /// The first reason that was given for its end.
    reason: OnceLock<String>,
}

impl Process {
    /// Kills it, and all that it has started.
    pub fn end(&self, reason: impl Into<String>) {
        self.reason.get_or_init(|| reason.into());
        // It may have ended already.
        let _ = Pid::from_raw(self.pid as i32).map(|group| kill_process_group(group, Signal::KILL));
    }

    pub fn is_ending(&self) -> bool {
        self.reason.get().is_some()
    }

    fn order(&self, order: &Order, passed: Option<BorrowedFd<'_>>) -> io::Result<()> {
        self.control.send(order, passed)
    }
}

pub struct Workers {
    pub settings: Settings,
    platforms: Vec<PlatformDescription>,
    pub sessions: Mutex<Sessions>,
    spares: Mutex<HashMap<Identity, Arc<Process>>>,
}

impl Workers {
    pub fn new(settings: Settings, platforms: Vec<PlatformDescription>) -> Arc<Self> {
        Arc::new(Self { settings, platforms, sessions: Mutex::default(), spares: Mutex::default() })
    }

    pub fn platforms_for(&self, identity: &Identity) -> Vec<PlatformDescription> {
        self.settings.quotas.of(identity).view(&self.platforms)
    }

    /// An identity's memory quota, if its kernels could get round the worker's own count.
    pub fn enforced_memory(&self, identity: &Identity) -> Option<u64> {
        self.settings.quotas.of(identity).memory().filter(|_| spawn::has_cpu(&self.platforms_for(identity)))
    }

    /// Returns the session's first lease of memory, if it has a quota.
    pub fn start_session(
        self: &Arc<Self>,
        id: Id,
        pass: Pass,
        source: String,
        mut assignment: Assignment,
    ) -> Result<Option<u64>> {
        let (identity, mut sessions) = (pass.identity.clone(), self.sessions.lock());
        let quota = self.settings.quotas.of(&identity);
        sessions.check_room(&identity, quota, self.settings.max_sessions)?;
        let lease = quota.memory().map(|memory| headroom(memory).min(sessions.unleased(&identity, memory)));
        let devices = self.platforms_for(&identity).into_iter().flat_map(|platform| platform.devices);
        assignment.terms = Terms {
            devices: devices.filter_map(|device| device.id).map(|id| (id.high, id.low)).collect(),
            memory: quota.memory(),
            lease: lease.unwrap_or(0),
            time_limit: quota.time_limit.map(|time| time.0),
        };
        let (secret_digest, order) = (assignment.secret_digest, Order::Assign(assignment));
        // A spare may have died unnoticed.
        let spare = self.spares.lock().remove(&identity).filter(|spare| spare.order(&order, None).is_ok());
        let fresh =
            || self.spawn(&identity).and_then(|process| Ok(process.order(&order, None).map(|()| process)?));
        let process = spare.map_or_else(fresh, Ok).context("the server cannot start a worker")?;
        process.session.get_or_init(|| id);
        tracing::info!(session = %id, %identity, worker = process.pid, "session started");
        let (started, status) = (Instant::now(), Default::default());
        sessions.live.insert(
            id,
            Session { process, pass, secret_digest, source, started, status, lease: lease.unwrap_or(0) },
        );
        tokio::spawn(self.clone().keep_spare(identity));
        Ok(lease)
    }

    /// Gives a connection to the worker of the session that it names.
    pub fn pass(&self, session: Id, connection: BorrowedFd<'_>) -> io::Result<()> {
        let sessions = self.sessions.lock();
        let session =
            sessions.live.get(&session).ok_or_else(|| io::Error::other("it names no live session"))?;
        session.process.order(&Order::Connect, Some(connection))
    }

    pub fn end_spares(&self) {
        self.spares.lock().drain().for_each(|(_, spare)| spare.end(""));
    }

    async fn keep_spare(self: Arc<Self>, identity: Identity) {
        // Lets the session that has just opened connect first.
        tokio::time::sleep(Duration::from_millis(50)).await;
        let is_wanted = |spares: &HashMap<_, _>| spares.len() < SPARES && !spares.contains_key(&identity);
        if self.sessions.lock().is_draining || !is_wanted(&self.spares.lock()) {
            return;
        }
        let Ok(spare) = self.spawn(&identity) else { return };
        let pid = spare.pid;
        self.spares.lock().insert(identity, spare);
        tokio::time::sleep(SPARE_LIFETIME).await;
        self.spares.lock().extract_if(|_, spare| spare.pid == pid).for_each(|(_, spare)| spare.end(""));
    }

    fn spawn(self: &Arc<Self>, identity: &Identity) -> Result<Arc<Process>> {
        let (child, control) = spawn::worker(&self.settings, identity, self.enforced_memory(identity))?;
        let pid = child.id().context("the worker has no process id")?;
        // Only its readiness is used, which is the same for any kind of socket.
        let watched = UnixStream::from_std(control.0.try_clone()?.into())?;
        let process = Arc::new(Process { pid, control, session: OnceLock::new(), reason: OnceLock::new() });
        tokio::spawn(self.clone().supervise(process.clone(), child, watched));
        Ok(process)
    }

    async fn supervise(self: Arc<Self>, process: Arc<Process>, mut child: Child, watched: UnixStream) {
        let mut heard = Instant::now();
        loop {
            let report = watched.async_io(Interest::READABLE, || process.control.receive::<Report>());
            match tokio::time::timeout(Duration::from_secs(1), report).await {
                Ok(Ok((report, _))) => {
                    heard = Instant::now();
                    self.hear(&process, report);
                }
                Ok(Err(_)) => break,
                Err(_) if process.session.get().is_none() => heard = Instant::now(),
                Err(_) if heard.elapsed() < SILENCE => {}
                Err(_) => break process.end(format!("its worker hung, and was silent for {SILENCE:?}")),
            }
            // A worker that reports without pause must not have the front to itself.
            tokio::task::yield_now().await;
        }
        let reason = process.reason.get().cloned();
        // Until it is collected, no other process can have its id.
        process.end("");
        self.spares.lock().retain(|_, spare| spare.pid != process.pid);
        let status = child.wait().await;
        let Some(&session) = process.session.get() else { return };
        let reason = reason.or_else(|| status.ok().filter(|status| !status.success()).map(crash));
        match &reason {
            Some(reason) => tracing::warn!(%session, "session failed: {reason}"),
            None => tracing::info!(%session, "session ended"),
        }
        self.sessions.lock().remove(session, reason.unwrap_or_else(|| "it was closed".into()));
    }

    fn hear(&self, process: &Process, report: Report) {
        let mut sessions = self.sessions.lock();
        let Some((id, session)) =
            process.session.get().and_then(|id| Some((*id, sessions.live.get_mut(id)?)))
        else {
            return;
        };
        match report {
            Report::Status(status) => session.status = status,
            Report::Ending(reason) => process.end(printable(reason.chars().take(500).collect::<String>())),
            Report::Lease { needed, wanted } => {
                let memory = self.settings.quotas.of(&session.pass.identity).memory().unwrap_or(0);
                if process.order(&Order::Lease(sessions.lease(id, memory, needed, wanted)), None).is_err() {
                    process.end("its worker hung");
                }
            }
        }
    }
}

fn crash(status: ExitStatus) -> String {
    let hint = match status.signal() {
        Some(libc::SIGSEGV | libc::SIGBUS) => ", which a kernel that goes out of bounds can cause",
        _ => "",
    };
    format!("its worker crashed, with {status}{hint}")
}
