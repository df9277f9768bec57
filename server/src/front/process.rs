//! One worker process: hearing its reports, answering its requests, and seeing to its end.

use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use telecl_proto::limits::SILENCE;
use telecl_proto::text::printable;
use telecl_proto::v1::Id;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStderr};

use super::identity::Identity;
use super::site::Site;
use super::spawn;
use crate::control::{Control, Order, Report, Request};

const LOG_LINE_BYTES: u64 = 4 << 10;
/// Beyond this many in a second, a worker's lines are dropped.
const LOG_LINES: usize = 200;

pub struct Process {
    pub pid: u32,
    control: Control,
    /// A spare has none yet.
    pub session: OnceLock<Id>,
    /// The first reason that was given for its end.
    reason: OnceLock<String>,
}

impl Process {
    pub async fn start(site: &Arc<Site>, identity: &Identity) -> Result<Arc<Self>> {
        let memory = site.settings.quotas.of(identity).memory().filter(|_| site.runs_native_code(identity));
        let (mut child, control) = spawn::worker(&site.settings, identity, memory).await?;
        let (pid, stderr) = child.id().zip(child.stderr.take()).context("the worker has gone")?;
        // Only its readiness is used, which is the same for any kind of socket.
        let watched = UnixStream::from_std(control.0.try_clone()?.into())?;
        let process = Arc::new(Self { pid, control, session: OnceLock::new(), reason: OnceLock::new() });
        tokio::spawn(process.clone().relay_log(stderr));
        tokio::spawn(process.clone().supervise(site.clone(), child, watched));
        Ok(process)
    }

    /// Kills it, and all that it has started.
    pub fn end(&self, reason: impl Into<String>) {
        // After the first time it may have been collected, and its id given to another process.
        if self.reason.set(reason.into()).is_ok() {
            let _ = Pid::from_raw(self.pid as i32).map(|group| kill_process_group(group, Signal::KILL));
        }
    }

    pub fn is_ending(&self) -> bool {
        self.reason.get().is_some()
    }

    pub fn order(&self, order: &Order, passed: Option<BorrowedFd<'_>>) -> io::Result<()> {
        self.control.send(order, passed)
    }

    async fn supervise(self: Arc<Self>, site: Arc<Site>, mut child: Child, watched: UnixStream) {
        let mut heard = Instant::now();
        loop {
            let report = watched.async_io(Interest::READABLE, || self.control.receive::<Report>());
            match tokio::time::timeout(Duration::from_secs(1), report).await {
                Ok(Ok((report, _))) => {
                    heard = Instant::now();
                    self.hear(&site, report);
                }
                Ok(Err(_)) => break,
                Err(_) if self.session.get().is_none() => heard = Instant::now(),
                Err(_) if heard.elapsed() < SILENCE => {}
                Err(_) => break self.end(format!("its worker hung, and was silent for {SILENCE:?}")),
            }
            // A worker that reports without pause must not have the front to itself.
            tokio::task::yield_now().await;
        }
        let reason = self.reason.get().cloned();
        self.end("");
        let status = child.wait().await;
        let Some(&session) = self.session.get() else { return };
        let reason = reason.or_else(|| status.ok().filter(|status| !status.success()).map(crash));
        let told = reason.clone().unwrap_or_else(|| "it was closed".into());
        let Some(identity) = site.sessions.lock().remove(session, told) else { return };
        match reason {
            Some(reason) => {
                site.metrics.count_failure(&identity);
                tracing::warn!(%session, %identity, "session failed: {reason}")
            }
            None => tracing::info!(%session, %identity, "session ended"),
        }
    }

    fn hear(&self, site: &Site, report: Report) {
        let mut sessions = site.sessions.lock();
        let Some((id, session)) = self.session.get().and_then(|id| Some((*id, sessions.live.get_mut(id)?)))
        else {
            return;
        };
        let answer = match report {
            Report::Status(status) => {
                session.is_connected = status.is_connected;
                for usage in status.devices {
                    if let Some(device) = site.devices.get(usage.device) {
                        let added = session
                            .uses
                            .entry(device.id)
                            .or_default()
                            .update(usage, session.started.elapsed());
                        site.metrics.count_use(device, &session.pass.identity, &added);
                    }
                }
                return;
            }
            Report::Ending(reason) => {
                return self.end(printable(reason.chars().take(500).collect::<String>()));
            }
            Report::Request(Request::Credit { needed, wanted }) => {
                let memory = site.settings.quotas.of(&session.pass.identity).memory().unwrap_or(0);
                sessions.credit(id, memory, needed, wanted)
            }
            Report::Request(Request::Devices(places)) => {
                let allowed = site.devices_for(&session.pass.identity);
                let devices = places.into_iter().filter_map(|place| Some(site.devices.get(place)?.id));
                let devices: Vec<_> = devices.filter(|device| allowed.contains(device)).collect();
                let claimed = sessions.board.claim(id, &devices);
                claimed.inspect_err(|_| site.metrics.count_refusal("device_full")).is_ok().into()
            }
        };
        if self.order(&Order::Answer(answer), None).is_err() {
            self.end("its worker hung");
        }
    }

    /// A compiler's messages quote the client's source, so a worker's lines are logged as text.
    async fn relay_log(self: Arc<Self>, stderr: ChildStderr) {
        let (mut reader, mut line) = (BufReader::new(stderr), Vec::new());
        let (mut since, mut count) = (Instant::now(), 0);
        while (&mut reader)
            .take(LOG_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .await
            .is_ok_and(|bytes| bytes > 0)
        {
            if since.elapsed() > Duration::from_secs(1) {
                (since, count) = (Instant::now(), 0);
            }
            count += 1;
            if count <= LOG_LINES {
                let session = self.session.get().map(tracing::field::display);
                tracing::info!(session, worker = self.pid, "{}", printable(line.trim_ascii_end()));
            }
            line.clear();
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
