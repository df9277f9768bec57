//! A connection to a new worker that is being given a snapshot. The session's machine knows nothing of it yet, so if
//! anything goes wrong, it is only dropped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use telecl_proto::batch::Batch;
use telecl_proto::limits::{HEARTBEAT, SILENCE};
use telecl_proto::link::Link;
use telecl_proto::sequence::Sequencer;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Command, Goodbye, Notice, Restore, SnapshotPart, notice, reply};

use super::attachment::Attachment;
use super::connect::connect;
use super::machine::Successor;
use crate::transport::{Connection, Worker};

/// How many parts may be on their way at once.
const PARTS_AHEAD: usize = 4;

const POLL: Duration = Duration::from_millis(50);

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
    last_heard: Instant,
    last_sent: Instant,
}

impl Stream {
    pub fn new(connection: Arc<Connection>, sequencer: Sequencer) -> Self {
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
    /// `name` is the server's, for messages.
    pub fn connect(name: String, worker: Worker, is_wanted: impl Fn() -> bool) -> Result<Self, String> {
        if !worker.takes_snapshots {
            return Err(format!("{name}: the server is too old to take over a session"));
        }
        let worker = Arc::new(worker);
        let early = worker.take_early_connection();
        let connection = early.map_or_else(|| connect(&worker, Duration::ZERO, true, is_wanted), Ok);
        let connection = connection.map_err(|reason| format!("{name}: {reason}"))?;
        let attachment = Attachment::new(name, worker, connection);
        let mut stream =
            Stream::new(attachment.connection.clone().ok_or("it has no connection")?, Sequencer::default());
        if attachment.arena.is_none() {
            stream.sequencer.connect(|frame| stream.connection.send(frame));
        }
        let now = Instant::now();
        Ok(Self { attachment, stream, unanswered: 0, notices: Vec::new(), last_heard: now, last_sent: now })
    }

    pub fn name(&self) -> &str {
        &self.attachment.name
    }

    /// Sends a part of a snapshot that was started `age` ago. It waits only if earlier parts are still on their way.
    pub fn send(
        &mut self,
        part: SnapshotPart,
        age: Duration,
        is_wanted: impl Fn() -> bool,
    ) -> Result<(), String> {
        self.wait_until_below(PARTS_AHEAD, is_wanted)?;
        let body = Some(Body::Restore(Restore { part: Some(part), age_nanos: age.as_nanos() as u64 }));
        self.stream.send(Some(Command { call: 1, body }));
        self.unanswered += 1;
        Ok(())
    }

    /// Waits until the worker has restored all parts so far.
    pub fn settle(&mut self, is_wanted: impl Fn() -> bool) -> Result<(), String> {
        self.wait_until_below(1, is_wanted)
    }

    fn wait_until_below(&mut self, parts: usize, is_wanted: impl Fn() -> bool) -> Result<(), String> {
        while self.unanswered >= parts {
            if !is_wanted() {
                return Err("the session has ended".into());
            }
            self.stream.link().wait(true, None, Some(POLL));
            self.poll()?;
        }
        Ok(())
    }

    /// Takes what the worker has sent, and shows it that the client is there. Call it at least every second or so.
    pub fn poll(&mut self) -> Result<(), String> {
        self.receive().map_err(|reason| format!("{}: {reason}", self.name()))?;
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
            Err(error) => Err(match self.attachment.worker.ask_fate().ok().flatten() {
                Some(reason) => format!("the new session has ended: {reason}"),
                None => format!("the connection has dropped ({error})"),
            }),
        }
    }

    fn take(&mut self, notice: notice::Body) -> Result<(), String> {
        match notice {
            notice::Body::Reply(reply) => match reply.value {
                Some(reply::Value::Obstacle(obstacle)) => {
                    let cause = |notice: &_| {
                        if let notice::Body::Refusal(cause) = notice { Some(cause.clone()) } else { None }
                    };
                    let causes = self.notices.iter().filter_map(cause);
                    return Err([obstacle.reason].into_iter().chain(causes).collect::<Vec<_>>().join(": "));
                }
                _ => self.unanswered = self.unanswered.saturating_sub(1),
            },
            notice::Body::Ended(reason) => return Err(reason),
            other => self.notices.push(other),
        }
        Ok(())
    }

    /// All that the session needs to go on with this worker.
    pub fn finish(self) -> (Attachment, Successor) {
        let Self { attachment, stream: Stream { sequencer, .. }, notices, .. } = self;
        let (medium, Worker { resume_for, allowance, .. }) = (attachment.medium(), &*attachment.worker);
        let successor =
            Successor { sequencer, medium, resume_for: *resume_for, allowance: *allowance, notices };
        (attachment, successor)
    }

    /// Ends the new session, so that it holds nothing for the server's `resume_for`.
    pub fn give_up(self) {
        self.stream.end_with(Body::Goodbye(Goodbye {}));
    }
}
