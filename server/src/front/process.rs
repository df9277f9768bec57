//! One worker process: hearing its reports, answering its requests, and seeing to its end.

use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use telecl_cli::text::printable;
use telecl_proto::limits::SILENCE;
use telecl_proto::v1::Id;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::identity::Identity;
use super::site::Site;
use super::{departures, spawn};
use crate::cache;
use crate::control::{Order, Report, Request};
use crate::sys::control_socket::Control;

const LOG_LINE_BYTES: u64 = 4 << 10;
/// Beyond this many in a second, a worker's lines are dropped.
const LOG_LINES: usize = 200;

const CLOSED: &str = "it was closed";

pub struct Process {
    pub pid: u32,
    identity: Identity,
    control: Control,
    /// Set once it is known whether its start has worked.
    has_started: watch::Sender<Option<bool>>,
    /// A spare has none yet.
    pub session: OnceLock<Id>,
    /// The first reason that was given for its end.
    ending: OnceLock<Ending>,
}

struct Ending {
    reason: String,
    is_failure: bool,
    since: Instant,
}

impl Process {
    pub async fn start(site: &Arc<Site>, identity: &Identity) -> Result<Arc<Self>> {
        let memory = site.settings.quotas.of(identity).memory().filter(|_| site.runs_native_code(identity));
        let (mut child, control, scratch) = spawn::worker(&site.settings, identity, memory).await?;
        let pid = child.id();
        let mut register = || {
            let stderr = child.stderr.take().context("the worker has no stderr")?;
            // Only its readiness is used, which is the same for any kind of socket.
            let watched = UnixStream::from_std(control.0.try_clone()?.into())?;
            anyhow::Ok((pipe::Receiver::from_owned_fd(stderr.into())?, watched))
        };
        let (stderr, watched) = match register() {
            Ok(streams) => streams,
            Err(error) => {
                child.kill()?;
                spawn::collect(child).await?;
                return Err(error);
            }
        };
        let (identity, (has_started, session, ending)) = (identity.clone(), Default::default());
        let process = Arc::new(Self { pid, identity, control, has_started, session, ending });
        tokio::spawn(process.clone().relay_log(stderr));
        let supervised = process.clone().supervise(site.clone(), child, watched);
        tokio::spawn(async move {
            supervised.await;
            spawn_blocking(|| drop(scratch));
        });
        Ok(process)
    }

    /// Kills it, and all that it has started.
    pub fn end(&self, reason: impl Into<String>) {
        self.kill(Ending { reason: reason.into(), is_failure: true, since: Instant::now() });
    }

    /// As `end`, for a session that has not failed.
    pub fn close(&self, reason: &str) {
        self.kill(Ending { reason: reason.into(), is_failure: false, since: Instant::now() });
    }

    fn kill(&self, ending: Ending) {
        // After the first time it may have been collected, and its id given to another process.
        if self.ending.set(ending).is_ok() {
            let _ = Pid::from_raw(self.pid as i32).map(|group| kill_process_group(group, Signal::KILL));
        }
    }

    pub fn is_ending(&self) -> bool {
        self.ending.get().is_some()
    }

    pub fn ending_since(&self) -> Option<Instant> {
        self.ending.get().map(|ending| ending.since)
    }

    /// Waits until it has loaded the drivers or has failed, and returns whether it has all of its devices.
    pub async fn has_started(&self) -> bool {
        self.has_started
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .is_ok_and(|outcome| *outcome == Some(true))
    }

    pub fn order(&self, order: &Order, passed: Option<BorrowedFd<'_>>) -> io::Result<()> {
        passed
            .map_or_else(|| self.control.send(order), |socket| self.control.send_with_socket(order, &socket))
    }

    async fn supervise(self: Arc<Self>, site: Arc<Site>, child: Child, watched: UnixStream) {
        let (mut heard, mut unanswered) = (Instant::now(), None);
        loop {
            let report = watched.async_io(Interest::READABLE, || self.control.receive::<Report>());
            let pause = if unanswered.is_some() { departures::TICK } else { Duration::from_secs(1) };
            match tokio::time::timeout(pause, report).await {
                Ok(Ok((report, _))) => {
                    heard = Instant::now();
                    self.hear(&site, report, &mut unanswered);
                }
                Ok(Err(_)) => break,
                Err(_) if self.session.get().is_none() => heard = Instant::now(),
                Err(_) if heard.elapsed() < SILENCE => {}
                Err(_) => break self.end(format!("its worker hung, and was silent for {SILENCE:?}")),
            }
            unanswered.take_if(|(request, asked)| self.answer(&site, request, *asked));
            // A worker that reports without pause must not have the front to itself.
            tokio::task::yield_now().await;
        }
        let ending = self.ending.get();
        self.end("");
        let status = spawn::collect(child).await;
        let crashed = status.ok().filter(|status| !status.success() && ending.is_none()).map(crash);
        crashed.iter().for_each(|_| self.note_start(&site, false));
        self.has_started.send_modify(|outcome| *outcome = outcome.or(Some(false)));
        let Some(&session) = self.session.get() else { return };
        let (mut reason, is_failure) = match (ending, crashed) {
            (Some(ending), _) => (ending.reason.clone(), ending.is_failure),
            (None, Some(crash)) => (crash, true),
            (None, None) => (CLOSED.into(), false),
        };
        // LLVM ends its process when it cannot write a file, and PoCL then lists no device or aborts.
        if is_failure && (ending.is_none() || *self.has_started.borrow() == Some(false)) {
            let folder = site.settings.state.path(&format!("cache/{}", self.identity));
            if spawn_blocking(move || cache::is_full(&folder)).await.unwrap_or(false) {
                reason = format!("{reason}; {}", cache::FULL);
            }
        }
        site.sessions.lock().remove(session, reason.clone());
        site.departures.notify_waiters();
        let identity = &self.identity;
        if is_failure {
            site.metrics.count_failure(identity);
            tracing::warn!(%session, %identity, "session failed: {reason}")
        } else if reason == CLOSED {
            tracing::info!(%session, %identity, "session ended")
        } else {
            tracing::info!(%session, %identity, "session ended: {reason}")
        }
    }

    /// Returns whether the request has been dealt with. If not, it waits for another session to leave.
    fn answer(&self, site: &Site, request: &Request, asked: Instant) -> bool {
        let Some(&id) = self.session.get() else { return true };
        let can_wait = asked.elapsed() < departures::PATIENCE;
        let Some(answer) = site.answer(id, &self.identity, request.clone(), can_wait) else { return false };
        if self.order(&Order::Answer(answer), None).is_err() {
            self.end("its worker hung");
        }
        true
    }

    fn note_start(&self, site: &Site, has_worked: bool) {
        if self.has_started.borrow().is_none() {
            self.has_started.send_replace(Some(has_worked));
            site.note_start(&self.identity, has_worked);
        }
    }

    fn note_devices(&self, site: &Site, found: &[(u64, u64)]) {
        if self.has_started.borrow().is_some() {
            return;
        }
        let allowed = site.devices_for(&self.identity);
        let missing = (site.devices.iter())
            .filter(|device| {
                allowed.contains(&device.id) && !found.contains(&(device.id.high, device.id.low))
            })
            .inspect(|device| {
                tracing::warn!(
                    worker = self.pid,
                    "a worker lacks #{} {}",
                    device.number,
                    printable(&device.name)
                )
            });
        let is_complete = missing.count() == 0;
        self.note_start(site, is_complete);
        if !is_complete && self.session.get().is_none() {
            self.end("");
        }
    }

    fn hear(&self, site: &Site, report: Report, unanswered: &mut Option<(Request, Instant)>) {
        match (report, self.session.get()) {
            (Report::Ready(devices), _) => self.note_devices(site, &devices),
            (Report::Ending(reason), _) => {
                self.note_start(site, false);
                self.end(printable(reason.chars().take(500).collect::<String>()))
            }
            (Report::Status(status), Some(&id)) => site.note_status(id, status),
            (Report::Request(request), Some(_)) => *unanswered = Some((request, Instant::now())),
            (Report::Closed, Some(_)) => self.close(CLOSED),
            (_, None) => {}
        }
    }

    /// A compiler's messages quote the client's source, so a worker's lines are logged as text.
    async fn relay_log(self: Arc<Self>, stderr: pipe::Receiver) {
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
