//! A connection to a new worker that is being given a snapshot. The session's machine knows nothing of it yet, so if
//! anything goes wrong, it is only dropped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use telecl_proto::batch::Batch;
use telecl_proto::limits::{HEARTBEAT, SILENCE};
use telecl_proto::link::Link;
use telecl_proto::sequence::Sequencer;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{
    CacheListing, Command, ExpectCheckpoints, Goodbye, Id, ListCache, Notice, Obstacle, Restore,
    SnapshotPart, notice, reply,
};

use super::attachment::Attachment;
use super::connect::connect;
use super::lanes;
use super::machine::{Since, Successor};
use super::shell::Shell;
use super::snapshots::{self, Sink, parts_ahead};
use crate::transport::{Connection, Fault, Front, Return, Worker};

const POLL: Duration = Duration::from_millis(50);

/// Why a snapshot has not been restored.
pub struct Setback {
    pub reason: String,
    pub culprit: Culprit,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Culprit {
    /// The session itself, or what was to give the snapshot.
    Source,
    /// The new worker, so another may do better.
    Destination,
    /// The new worker's server has no place or no memory for it now.
    Room,
    /// The peer link or the cache, so a try without them may succeed.
    Shortcut,
    /// The snapshot is damaged.
    Snapshot,
}

/// The command stream to one worker, outside a session.
pub struct Stream {
    connection: Arc<Connection>,
    sequencer: Sequencer,
}

pub struct Restorer {
    attachment: Attachment,
    stream: Stream,
    unanswered: usize,
    /// The notices that are for the session.
    notices: Vec<notice::Body>,
    cached: Option<CacheListing>,
    culprit: Culprit,
    last_heard: Instant,
    last_sent: Instant,
}

impl Stream {
    fn new(connection: Arc<Connection>, sequencer: Sequencer) -> Self {
        Self { connection, sequencer }
    }

    fn link(&self) -> &Link {
        &self.connection.link
    }

    /// Without a command, it sends a heartbeat.
    fn send(&mut self, command: Option<Command>) {
        command.inspect(|command| _ = self.sequencer.push(command));
        self.sequencer.transmit(|frame| self.connection.send(frame));
    }

    /// Sends a command that ends the worker, and waits a moment for that, since a socket that is closed with unread
    /// input drops its output.
    pub fn end_with(mut self, body: Body) {
        self.send(Some(Command { call: 0, body: Some(body) }));
        let started = Instant::now();
        while started.elapsed() < HEARTBEAT && self.link().receive(&mut Vec::new()).is_ok() {
            self.link().wait(true, None, Some(POLL));
        }
        self.link().socket().shut_down();
    }
}

impl Restorer {
    /// Starts a new session on that server, to take the place of the shell's.
    pub fn open(shell: &Shell, front: &Front, returning: Return) -> Result<Self, Setback> {
        let worker = front.open_for(returning).map_err(|error| Setback {
            reason: error.to_string(),
            culprit: if error.fault == Fault::Room { Culprit::Room } else { Culprit::Destination },
        })?;
        Self::connect(shell, front, worker.into())
            .map_err(|reason| Setback { reason, culprit: Culprit::Destination })
    }

    fn connect(shell: &Shell, front: &Front, worker: Arc<Worker>) -> Result<Self, String> {
        if !worker.takes_snapshots {
            return Err(format!("{front}: the server is too old to take over a session"));
        }
        let early = worker.take_early_connection();
        let connection = early.map_or_else(|| connect(&worker, Duration::ZERO, true, || shell.is_open()), Ok);
        let connection = connection.map_err(|reason| format!("{front}: {reason}"))?;
        let mut attachment = Attachment::new(front.to_string(), worker, connection);
        let mut stream =
            Stream::new(attachment.connection.clone().ok_or("it has no connection")?, Sequencer::default());
        if attachment.arena.is_none() {
            stream.sequencer.connect(|frame| stream.connection.send(frame));
        }
        if shell.state.lock().machine.log().is_some() {
            attachment.windows.close();
            stream.send(Some(Command { call: 0, body: Some(Body::ExpectCheckpoints(ExpectCheckpoints {})) }));
        }
        // This tells the worker at once that its session is still to come.
        let empty = Restore { part: Some(SnapshotPart::default()), ..Restore::default() };
        stream.send(Some(Command { call: 1, body: Some(Body::Restore(empty)) }));
        let now = Instant::now();
        Ok(Self {
            attachment,
            stream,
            unanswered: 1,
            notices: Vec::new(),
            cached: None,
            culprit: Culprit::Source,
            last_heard: now,
            last_sent: now,
        })
    }

    pub fn name(&self) -> &str {
        &self.attachment.name
    }

    /// Has `give` send the worker a snapshot, and waits until that has been restored. After a failure, the new session
    /// is ended, so that it holds nothing for the server's `resume_for`.
    pub fn load<T>(
        self,
        shell: &Shell,
        give: impl FnOnce(&mut Relay) -> Result<T, String>,
    ) -> Result<(Self, T), Setback> {
        let mut relay = Relay { shell, restorer: self, peer_link: None };
        match give(&mut relay).and_then(|given| relay.settle().map(|()| given)) {
            Ok(given) => Ok((relay.restorer, given)),
            Err(reason) => {
                relay.restorer.stream.end_with(Body::Goodbye(Goodbye {}));
                Err(Setback { reason, culprit: relay.restorer.culprit })
            }
        }
    }

    /// Takes what the worker has sent, and shows it that the client is there. Call it at least every second or so.
    fn poll(&mut self) -> Result<(), String> {
        if let Err(reason) = self.receive() {
            if self.culprit == Culprit::Source {
                self.culprit = Culprit::Destination;
            }
            return Err(format!("{}: {reason}", self.name()));
        }
        if self.last_sent.elapsed() >= HEARTBEAT / 2 && !self.stream.link().is_write_blocked() {
            self.stream.send(None);
            self.last_sent = Instant::now();
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<(), String> {
        let mut messages = Vec::new();
        let received = self.stream.link().receive(&mut messages);
        for message in messages {
            self.last_heard = Instant::now();
            let (Stream { connection, sequencer }, bytes) = (&mut self.stream, message.len());
            let batch = Batch::<Notice>::decode(message).map_err(|error| error.to_string())?;
            let notices =
                sequencer.take(batch, bytes, |frame| connection.send(frame)).map_err(|it| it.to_string())?;
            notices.into_iter().filter_map(|notice| notice.body).try_for_each(|notice| self.take(notice))?;
        }
        match received {
            Ok(()) if self.last_heard.elapsed() < SILENCE => Ok(()),
            Ok(()) => Err(format!("its worker has been silent for {SILENCE:?}")),
            Err(error) => Err(match self.attachment.worker.ask_fate().ok().and_then(|fate| fate.ended) {
                Some(reason) => format!("the new session has ended: {reason}"),
                None => format!("the connection has dropped ({error})"),
            }),
        }
    }

    fn take(&mut self, notice: notice::Body) -> Result<(), String> {
        match notice {
            notice::Body::Reply(reply) => match reply.value {
                Some(reply::Value::Obstacle(obstacle)) => {
                    self.culprit = match obstacle {
                        Obstacle { is_damaged: true, .. } => Culprit::Snapshot,
                        Obstacle { is_brief: true, .. } => Culprit::Shortcut,
                        Obstacle { lacks_room: true, .. } => Culprit::Room,
                        _ => Culprit::Destination,
                    };
                    let cause = |notice: &_| {
                        if let notice::Body::Refusal(cause) = notice { Some(cause.clone()) } else { None }
                    };
                    let causes = self.notices.iter().filter_map(cause);
                    return Err([obstacle.reason].into_iter().chain(causes).collect::<Vec<_>>().join(": "));
                }
                value => {
                    self.unanswered = self.unanswered.saturating_sub(1);
                    if let Some(reply::Value::CacheListing(listing)) = value {
                        self.cached = Some(listing);
                    }
                }
            },
            notice::Body::Ended(reason) => return Err(reason),
            other => self.notices.push(other),
        }
        Ok(())
    }

    /// Lets the program go on with this worker. Returns the old attachment, and the stream to its worker if that is
    /// open. After an error, the session has ended.
    pub fn switch(self, shell: &Arc<Shell>, since: Since) -> Result<(Attachment, Option<Stream>), String> {
        let Self { attachment, stream: Stream { sequencer, .. }, notices, .. } = self;
        let (medium, &Worker { resume_for, allowance, .. }) = (attachment.medium(), &*attachment.worker);
        let successor = Successor { sequencer, medium, resume_for, allowance, notices };
        let attached = shell.attach(attachment, successor, since).map_err(|error| error.to_string());
        let (mut old, sequencer) = attached.inspect_err(|reason| shell.lose(reason))?;
        if old.unstarted_lanes == 0 {
            lanes::start(shell);
        }
        snapshots::resume(shell);
        let stream = old.connection.take().map(|connection| Stream::new(connection, sequencer));
        Ok((old, stream))
    }
}

/// Gives each part of a snapshot to the new worker.
pub struct Relay<'a> {
    shell: &'a Shell,
    restorer: Restorer,
    peer_link: Option<Id>,
}

impl Relay<'_> {
    /// Asks the session's server for a link to the new one. Without that, the contents pass through the client.
    pub fn link_servers(&mut self) -> Option<Id> {
        let worker = self.shell.worker();
        let linked = worker.link_to(&self.restorer.attachment.worker);
        self.peer_link =
            linked.inspect_err(|error| tracing::info!("the client relays the move: {error}")).ok()?;
        self.peer_link
    }

    /// Asks the new worker what its cache has.
    pub fn list_cache(&mut self) -> Result<Option<CacheListing>, String> {
        self.send(Body::ListCache(ListCache {}))?;
        self.settle().map(|()| self.restorer.cached.take())
    }

    /// Sends a command that restores something. It waits only if earlier ones are still on their way.
    pub fn send(&mut self, body: Body) -> Result<(), String> {
        self.wait_until_below(parts_ahead(self.peer_link))?;
        self.restorer.stream.send(Some(Command { call: 1, body: Some(body) }));
        self.restorer.unanswered += 1;
        Ok(())
    }

    /// Waits until the worker has restored all so far.
    pub fn settle(&mut self) -> Result<(), String> {
        self.wait_until_below(1)
    }

    fn wait_until_below(&mut self, unanswered: usize) -> Result<(), String> {
        while self.restorer.unanswered >= unanswered {
            if !self.shell.is_open() {
                return Err("the session has ended".into());
            }
            self.restorer.stream.link().wait(true, None, Some(POLL));
            self.tick()?;
        }
        Ok(())
    }
}

impl Sink for Relay<'_> {
    fn take(&mut self, part: SnapshotPart, age: Duration) -> Result<(), String> {
        let (age_nanos, peer_link) = (age.as_nanos() as u64, self.peer_link);
        self.send(Body::Restore(Restore { part: Some(part), age_nanos, peer_link }))
    }

    fn tick(&mut self) -> Result<(), String> {
        self.restorer.poll()
    }
}
