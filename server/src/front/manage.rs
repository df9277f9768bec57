//! The running server's side of `telecld sessions`, `end`, `revoke` and `drain`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::listen::{Address, Listener};
use super::patrol;
use super::workers::Workers;
use crate::admin::{Answer, Folder, PATIENCE, Request};

/// Clients need a moment to ask why their sessions were ended.
const FAREWELL: Duration = Duration::from_millis(700);

pub struct Manager {
    listener: Listener,
    /// After the listener, whose path goes through it.
    _folder: Folder,
    workers: Arc<Workers>,
}

impl Manager {
    pub async fn bind(workers: Arc<Workers>) -> Result<Self> {
        let folder = Folder::open(&workers.settings.state)?;
        drop(folder.connect());
        let path = folder.path().join(format!("{}.sock", uuid::Uuid::new_v4().simple()));
        Ok(Self { listener: Listener::bind(&Address::Unix(path)).await?, _folder: folder, workers })
    }

    /// `drains` gets the time that each request to drain allows.
    pub async fn serve(self, drains: mpsc::Sender<Duration>) {
        loop {
            let accepted =
                self.listener.accept().await.and_then(|accepted| UnixStream::from_std(accepted.fd.into()));
            match accepted {
                Ok(stream) => drop(tokio::spawn(timeout(
                    PATIENCE,
                    answer(stream, self.workers.clone(), drains.clone()),
                ))),
                Err(_) => sleep(Duration::from_millis(20)).await,
            }
        }
    }
}

async fn answer(mut stream: UnixStream, workers: Arc<Workers>, drains: mpsc::Sender<Duration>) -> Result<()> {
    let mut line = String::new();
    BufReader::new((&mut stream).take(4096)).read_line(&mut line).await?;
    let request = serde_json::from_str(&line)?;
    let mut sessions: Answer = workers.sessions.lock().summaries();
    match &request {
        Request::Sessions => {}
        Request::End(id) => {
            let table = workers.sessions.lock();
            let named = table.live.iter().filter(|(other, _)| other.to_string() == *id);
            named.for_each(|(_, session)| session.process.end("the server's operator ended it"));
        }
        Request::Recheck => patrol::check_passes(&workers),
        Request::Drain(deadline) => {
            workers.sessions.lock().is_draining = true;
            drains.send(deadline.unwrap_or(workers.settings.drain_for)).await?;
        }
    }
    if let Request::End(_) | Request::Recheck = request {
        let ending: Vec<_> = workers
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
        while ending.iter().any(|id| workers.sessions.lock().live.contains_key(id))
            && started.elapsed() < PATIENCE / 2
        {
            sleep(Duration::from_millis(5)).await;
        }
    }
    Ok(stream.write_all((serde_json::to_string(&sessions)? + "\n").as_bytes()).await?)
}

/// Stops admitting, and returns once every session has ended. `drains` may bring the deadline forward.
pub async fn drain(workers: &Workers, allowed: Duration, drains: &mut mpsc::Receiver<Duration>) {
    let mut deadline = Instant::now() + allowed;
    workers.sessions.lock().is_draining = true;
    workers.end_spares();
    tracing::info!("draining: {} sessions have up to {allowed:?}", workers.sessions.lock().live.len());
    while !workers.sessions.lock().live.is_empty() && Instant::now() < deadline {
        if let Ok(Some(allowed)) = timeout(Duration::from_millis(20), drains.recv()).await {
            deadline = deadline.min(Instant::now() + allowed);
        }
    }
    let left = workers
        .sessions
        .lock()
        .live
        .values()
        .map(|session| session.process.end("the server is shutting down"))
        .count();
    sleep(if left > 0 { FAREWELL } else { Duration::from_millis(20) }).await;
}
