//! Starting worker processes, and finding the one that owns a session.

use std::collections::HashMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use prost::Message;
use telecl_proto::text::printable;
use telecl_proto::v1::{Id, Inventory, PlatformDescription};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, Command};

use super::identity::Identity;
use crate::control::{Assignment, Control};
use crate::state::StateDir;

const SESSIONS: usize = 256;

/// Loading a GPU's driver takes over 100 ms, so an identity's next worker is started ahead of need.
const SPARES: usize = 8;
const SPARE_LIFETIME: Duration = Duration::from_secs(120);

const LOG_LINE_BYTES: u64 = 4 << 10;

pub struct Workers {
    state: StateDir,
    /// By process id. Dropping a worker closes its control socket, and that ends it.
    running: Mutex<HashMap<u32, Worker>>,
}

struct Worker {
    control: Control,
    identity: Identity,
    /// `None` for a spare.
    session: Option<Id>,
}

impl Workers {
    pub fn new(state: StateDir) -> Self {
        Self { state, running: Mutex::default() }
    }

    /// Asks a process of its own what the drivers offer.
    pub async fn describe(&self) -> Result<Vec<PlatformDescription>> {
        let output = command(&self.state.folder("cache/server")?).arg("describe").output().await?;
        let said = String::from_utf8_lossy(&output.stderr);
        let said = said.trim().trim_start_matches("telecld: ");
        ensure!(output.status.code().is_some(), "an OpenCL driver crashed ({}): {said}", output.status);
        ensure!(output.status.success(), "{said}");
        let platforms = Inventory::decode(output.stdout.as_slice())?.platforms;
        for device in
            platforms.iter().flat_map(|platform| &platform.devices).filter_map(|device| device.info.as_ref())
        {
            tracing::info!("serving {}", printable(device.text(opencl_sys::CL_DEVICE_NAME)));
        }
        Ok(platforms)
    }

    pub fn start_session(
        self: &Arc<Self>,
        session: Id,
        identity: Identity,
        assignment: &Assignment,
    ) -> Result<()> {
        let mut running = self.running.lock();
        let sessions = running.values().filter(|worker| worker.session.is_some()).count();
        ensure!(sessions < SESSIONS, "the server is full, with {SESSIONS} sessions: try again later");
        let spare =
            running.iter().find(|(_, worker)| worker.session.is_none() && worker.identity == identity);
        // A spare may have died unnoticed.
        let pid = match spare.filter(|(_, spare)| spare.control.assign(assignment).is_ok()) {
            Some((&pid, _)) => pid,
            None => {
                let (pid, worker) = self.spawn(&identity).context("the server cannot start a worker")?;
                worker.control.assign(assignment)?;
                running.insert(pid, worker);
                pid
            }
        };
        running.entry(pid).and_modify(|worker| worker.session = Some(session));
        tracing::info!(%session, %identity, worker = pid, "session started");
        tokio::spawn(self.clone().keep_spare(identity));
        Ok(())
    }

    /// Gives a connection to the worker of the session that it names.
    pub fn pass(&self, session: Id, connection: BorrowedFd<'_>) -> io::Result<()> {
        let running = self.running.lock();
        let worker = running.values().find(|worker| worker.session == Some(session));
        worker.ok_or_else(|| io::Error::other("it names no live session"))?.control.pass(connection)
    }

    async fn keep_spare(self: Arc<Self>, identity: Identity) {
        // Lets the session that has just opened connect first.
        tokio::time::sleep(Duration::from_millis(50)).await;
        let pid = {
            let mut running = self.running.lock();
            let spares = || running.values().filter(|worker| worker.session.is_none());
            if spares().count() >= SPARES || spares().any(|spare| spare.identity == identity) {
                return;
            }
            let Ok((pid, worker)) = self.spawn(&identity) else { return };
            running.insert(pid, worker);
            pid
        };
        tokio::time::sleep(SPARE_LIFETIME).await;
        self.running.lock().retain(|&other, worker| other != pid || worker.session.is_some());
    }

    fn spawn(self: &Arc<Self>, identity: &Identity) -> Result<(u32, Worker)> {
        let cache = self.state.folder(&format!("cache/{identity}"))?;
        let (control, theirs) = Control::pair()?;
        let mut child = command(&cache)
            .arg("worker")
            .arg(&cache)
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let pid = child.id().context("the worker has no process id")?;
        tokio::spawn(relay_log(pid, child.stderr.take().context("the worker has no stderr")?));
        let workers = self.clone();
        tokio::spawn(async move {
            let status = child.wait().await;
            let Some(session) = workers.running.lock().remove(&pid).and_then(|worker| worker.session) else {
                return;
            };
            match status {
                Ok(status) if !status.success() => {
                    tracing::warn!(%session, "session failed: its worker ended with {status}")
                }
                _ => tracing::info!(%session, "session ended"),
            }
        });
        Ok((pid, Worker { control, identity: identity.clone(), session: None }))
    }
}

/// This very program, even if its file has been replaced, with the drivers' caches in `cache`.
fn command(cache: &Path) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("telecld").env(telecl_proto::route::INSIDE_SERVER, "1").env_remove("TELECL_SERVERS");
    command
        .env("XDG_CACHE_HOME", cache)
        .env("POCL_CACHE_DIR", cache.join("pocl"))
        .env("CUDA_CACHE_PATH", cache.join("cuda"));
    command
}

/// A compiler's messages quote the client's source, so a worker's lines are logged as text.
async fn relay_log(pid: u32, stderr: ChildStderr) {
    let mut reader = BufReader::new(stderr);
    let mut line = Vec::new();
    while (&mut reader).take(LOG_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|count| count > 0) {
        tracing::info!(worker = pid, "{}", printable(line.trim_ascii_end()));
        line.clear();
    }
}
