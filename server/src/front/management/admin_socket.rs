//! The running server's side of `telecld sessions`, `top`, `end`, `move`, `revoke`, `drain` and `reload`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use telecl_proto::v1::Id;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::drain::Drain;
use super::reload::Reloader;
use super::{moves, overview};
use crate::admin::{self, Answer, Overview, Request, Summary, TIMEOUT};
use crate::front::devices::Devices;
use crate::front::network::Listener;
use crate::front::sessions::Sessions;
use crate::front::settings::{Address, Live};
use crate::front::watchdog;
use crate::state::StateDir;
use crate::sys::unix_socket::{Access, SocketFolder};

const REQUEST_BYTES: u64 = 4096;

pub struct AdminSocket {
    listener: Listener,
    /// This must be dropped after the listener, which removes its file by a path through the open folder.
    _folder: SocketFolder,
}

/// Carries out the requests that come over the socket.
pub struct Commands {
    pub state: StateDir,
    pub devices: Arc<Devices>,
    pub sessions: Arc<Sessions>,
    pub live: Arc<Live>,
    pub ports: Vec<u16>,
    pub reloader: Arc<Reloader>,
    pub drains: mpsc::Sender<Drain>,
    /// What the settings say of a drain.
    pub usual_drain: Drain,
}

impl AdminSocket {
    pub async fn bind(state: &StateDir) -> Result<Self> {
        let folder = admin::socket_folder(state)?;
        // Connecting removes the sockets that killed servers have left.
        drop(folder.connect_to_all());
        let path = folder.path().join(format!("{}.sock", uuid::Uuid::new_v4().simple()));
        Ok(Self { listener: Listener::bind(&Address::Unix(path), Access::User).await?, _folder: folder })
    }

    pub async fn serve(self, commands: Arc<Commands>) {
        loop {
            let stream = self.listener.next().await.stream;
            tokio::spawn(commands.clone().answer(stream));
        }
    }
}

impl Commands {
    async fn answer(self: Arc<Self>, mut stream: TcpStream) -> Result<()> {
        let mut line = String::new();
        timeout(TIMEOUT, BufReader::new((&mut stream).take(REQUEST_BYTES)).read_line(&mut line)).await??;
        let answer = self.carry_out(serde_json::from_str(&line)?).await?;
        Ok(timeout(TIMEOUT, stream.write_all((answer + "\n").as_bytes())).await??)
    }

    /// Returns the answer, as JSON.
    async fn carry_out(&self, request: Request) -> Result<String> {
        let summaries = self.summaries();
        let answer: Answer = match request {
            Request::Sessions => summaries,
            Request::End(named) => {
                for (_, session) in self.sessions.lock().live.iter().filter(|(id, _)| id.to_string() == named)
                {
                    session.worker.fail("the server's operator ended it");
                }
                self.wait_for_ending(summaries).await
            }
            Request::Recheck => {
                watchdog::check_credentials(&self.sessions, &self.state);
                self.wait_for_ending(summaries).await
            }
            Request::Drain(allowed) => {
                self.drain(allowed, self.usual_drain.moves).await.map(|()| summaries)?
            }
            Request::DrainAndMove(allowed) => self.drain(allowed, true).await.map(|()| summaries)?,
            Request::Move(named) => self.move_away(summaries, named).await,
            Request::Overview => {
                let devices = overview::devices(&mut self.sessions.lock(), &self.devices, &self.live.get());
                let (ports, is_draining) = (self.ports.clone(), self.sessions.is_draining());
                return Ok(serde_json::to_string(&Overview {
                    ports,
                    is_draining,
                    devices,
                    sessions: summaries,
                })?);
            }
            Request::Reload => return Ok(serde_json::to_string(&self.reloader.reload())?),
        };
        Ok(serde_json::to_string(&answer)?)
    }

    async fn drain(&self, allowed: Option<Duration>, moves: bool) -> Result<()> {
        self.sessions.start_draining();
        Ok(self
            .drains
            .send(Drain { allowed: allowed.unwrap_or(self.usual_drain.allowed), moves, parks: true })
            .await?)
    }

    /// Moves the session that is `named`, or else all, and returns their summaries with the outcomes.
    async fn move_away(&self, mut summaries: Vec<Summary>, named: Option<String>) -> Vec<Summary> {
        let is_named = |id: &&Id| named.as_ref().is_none_or(|named| id.to_string() == *named);
        let start = |&id: &Id| (id.to_string(), tokio::spawn(moves::request(self.sessions.clone(), id)));
        let mut moves: HashMap<_, _> = self.sessions.lock().live.keys().filter(is_named).map(start).collect();
        for summary in &mut summaries {
            if let Some(outcome) = moves.remove(&summary.id) {
                summary.moved = outcome.await.ok();
            }
        }
        summaries.retain(|summary| summary.moved.is_some());
        self.sessions
            .wait_while(TIMEOUT / 2, |table| table.live.values().any(|it| it.worker.is_ending()))
            .await;
        summaries
    }

    /// Waits until the sessions that are ending have gone, so that their memory is free when the command returns.
    /// Returns their summaries.
    async fn wait_for_ending(&self, mut summaries: Vec<Summary>) -> Vec<Summary> {
        let ending: Vec<Id> = (self.sessions.lock().live.iter())
            .filter_map(|(&id, session)| session.worker.is_ending().then_some(id))
            .collect();
        summaries.retain(|summary| ending.iter().any(|id| id.to_string() == summary.id));
        let started = Instant::now();
        while ending.iter().any(|id| self.sessions.lock().live.contains_key(id))
            && started.elapsed() < TIMEOUT / 2
        {
            sleep(Duration::from_millis(5)).await;
        }
        summaries
    }

    /// A summary of each live session, with the oldest first.
    fn summaries(&self) -> Vec<Summary> {
        let table = self.sessions.lock();
        let mut sessions: Vec<_> = table.live.iter().collect();
        sessions.sort_by_key(|(_, session)| session.started);
        sessions.into_iter().filter_map(|(&id, _)| table.summary(id, &self.devices)).collect()
    }
}
