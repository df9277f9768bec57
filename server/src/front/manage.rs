//! The running server's side of `telecld sessions`, `end`, `revoke` and `drain`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::listen::{Access, Address, Listener};
use super::patrol;
use super::site::Site;
use crate::admin::{Answer, Folder, PATIENCE, Request};

/// Clients need a moment to ask why their sessions were ended.
const FAREWELL: Duration = Duration::from_millis(700);

pub struct Manager {
    listener: Listener,
    /// After the listener, whose path goes through it.
    _folder: Folder,
    site: Arc<Site>,
}

impl Manager {
    pub async fn bind(site: Arc<Site>) -> Result<Self> {
        let folder = Folder::open(&site.settings.state)?;
        drop(folder.connect());
        let path = folder.path().join(format!("{}.sock", uuid::Uuid::new_v4().simple()));
        Ok(Self {
            listener: Listener::bind(&Address::Unix(path), Access::User).await?,
            _folder: folder,
            site,
        })
    }

    /// `drains` gets the time that each request to drain allows.
    pub async fn serve(self, drains: mpsc::Sender<Duration>) {
        loop {
            if let Ok(stream) = UnixStream::from_std(self.listener.next().await.fd.into()) {
                tokio::spawn(timeout(PATIENCE, answer(stream, self.site.clone(), drains.clone())));
            }
        }
    }
}

async fn answer(mut stream: UnixStream, site: Arc<Site>, drains: mpsc::Sender<Duration>) -> Result<()> {
    let mut line = String::new();
    BufReader::new((&mut stream).take(4096)).read_line(&mut line).await?;
    let request = serde_json::from_str(&line)?;
    let mut sessions: Answer = site.sessions.lock().summaries(&site.devices);
    match &request {
        Request::Sessions => {}
        Request::End(id) => {
            let table = site.sessions.lock();
            let named = table.live.iter().filter(|(other, _)| other.to_string() == *id);
            named.for_each(|(_, session)| session.process.end("the server's operator ended it"));
        }
        Request::Recheck => patrol::check_passes(&site),
        Request::Drain(deadline) => {
            site.sessions.lock().board.is_draining = true;
            drains.send(deadline.unwrap_or(site.settings.options.drain_for)).await?;
        }
    }
    if let Request::End(_) | Request::Recheck = request {
        let ending: Vec<_> = site
            .sessions
            .lock()
            .live
            .iter()
            .filter(|(_, session)| session.process.is_ending())
            .map(|(id, _)| *id)
            .collect();
        sessions.retain(|session| ending.iter().any(|id| id.to_string() == session.id));
        // The command returns once their memory is free.
        let started = Instant::now();
        while ending.iter().any(|id| site.sessions.lock().live.contains_key(id))
            && started.elapsed() < PATIENCE / 2
        {
            sleep(Duration::from_millis(5)).await;
        }
    }
    Ok(stream.write_all((serde_json::to_string(&sessions)? + "\n").as_bytes()).await?)
}

/// Stops admitting, and returns once every session has ended. `drains` may bring the deadline forward.
pub async fn drain(site: &Site, allowed: Duration, drains: &mut mpsc::Receiver<Duration>) {
    let mut deadline = Instant::now() + allowed;
    site.sessions.lock().board.is_draining = true;
    tracing::info!(
        "draining: {} sessions have up to {}",
        site.sessions.lock().live.len(),
        humantime::format_duration(allowed)
    );
    // A client that has a lease was promised a session.
    let is_in_use = || {
        let board = &mut site.sessions.lock().board;
        board.expire(std::time::Instant::now());
        board.holders() > 0
    };
    while is_in_use() && Instant::now() < deadline {
        if let Ok(Some(allowed)) = timeout(Duration::from_millis(20), drains.recv()).await {
            deadline = deadline.min(Instant::now() + allowed);
        }
    }
    let left = site
        .sessions
        .lock()
        .live
        .values()
        .map(|session| session.process.end("the server is shutting down"))
        .count();
    sleep(if left > 0 { FAREWELL } else { Duration::from_millis(20) }).await;
}
