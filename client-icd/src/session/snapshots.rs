//! Having the session's worker take a snapshot, and reading its parts.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use prost::Message;
use telecl_proto::link::lane::Speed;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{CancelSnapshot, Id, Proceed, ReadSnapshot, SnapshotPart, TakeSnapshot};

use super::machine::{Machine, RequestId};
use super::shell::Shell;

/// How often a waiting reader lets its `Sink` do other work, at most.
const TICK: Duration = Duration::from_millis(200);

/// The longest wait for the worker's last notices to take effect, which needs stdout to take the kernels' output.
const SETTLING_TIME: Duration = Duration::from_secs(30);

/// A snapshot that meets a brief obstacle is tried again after each of these times.
const RETRIES: [u64; 6] = [10, 30, 100, 300, 1000, 3000];

/// Where a snapshot's parts go.
pub trait Sink {
    /// `age` is the time since the snapshot was asked for.
    fn take(&mut self, part: SnapshotPart, age: Duration) -> Result<(), String>;

    /// This is called now and then while no part comes.
    fn tick(&mut self) -> Result<(), String> {
        Ok(())
    }
}

pub struct Taken {
    pub bytes: usize,
    /// When the worker had run all that it could.
    pub at_rest: Instant,
}

struct Reader<'a, S> {
    shell: &'a Shell,
    sink: &'a mut S,
    requests: VecDeque<RequestId>,
}

/// How many parts may be on their way at once. The program's notices wait behind those whose contents pass through the
/// client.
pub fn parts_ahead(peer_link: Option<Id>) -> usize {
    if peer_link.is_some() { 16 } else { 4 }
}

/// Takes a snapshot. Unless it is ahead or has failed, this leaves the machine paused and settled.
pub fn take(shell: &Shell, kind: TakeSnapshot, sink: &mut impl Sink) -> Result<Taken, String> {
    let mut reader = Reader { shell, sink, requests: VecDeque::new() };
    let taken = reader.take(kind);
    shell.update(|machine| reader.requests.drain(..).for_each(|request| machine.abandon_reply(request)));
    taken.inspect_err(|_| cancel(shell))
}

/// Lets the program go on with the same worker, which forgets all snapshots so far.
pub fn cancel(shell: &Shell) {
    shell.update(|machine| machine.post_own(Body::CancelSnapshot(CancelSnapshot {})));
    resume(shell);
}

pub fn resume(shell: &Shell) {
    shell.update(|machine| {
        machine.post_own(Body::Proceed(Proceed {}));
        machine.resume();
    });
    shell.waiters.wake();
}

impl<S: Sink> Reader<'_, S> {
    fn take(&mut self, kind: TakeSnapshot) -> Result<Taken, String> {
        let (asked, at_rest) = (self.start(&kind)?, Instant::now());
        if kind.is_ahead {
            resume(self.shell);
        }
        let mut bytes = 0;
        loop {
            while self.requests.len() < parts_ahead(kind.peer_link) {
                self.request(Body::ReadSnapshot(ReadSnapshot {}));
            }
            let part = match self.next_reply()? {
                Some(Value::SnapshotPart(part)) => part,
                Some(Value::Obstacle(obstacle)) => return Err(obstacle.reason),
                _ => return Err("the server has sent no snapshot".into()),
            };
            let is_last = part.is_last;
            bytes += part.encoded_len() + part.peer_bytes as usize;
            self.sink.take(part, asked.elapsed())?;
            if is_last {
                break;
            }
        }
        let (shell, deadline) = (self.shell, Instant::now() + SETTLING_TIME);
        let is_settled = || kind.is_ahead || shell.state.lock().machine.is_settled();
        self.wait(|| is_settled() || Instant::now() > deadline)?;
        is_settled()
            .then_some(Taken { bytes, at_rest })
            .ok_or("the program does not take its kernels' output".into())
    }

    /// Pauses the machine, and waits until the worker is at rest. Returns when that was asked for.
    fn start(&mut self, kind: &TakeSnapshot) -> Result<Instant, String> {
        let (takes_compressed, mut retries) = (self.shell.link_speed() != Speed::Fast, RETRIES.into_iter());
        loop {
            let asked = Instant::now();
            self.shell.update(Machine::pause);
            self.request(Body::TakeSnapshot(TakeSnapshot { takes_compressed, ..kind.clone() }));
            let Some(Value::Obstacle(obstacle)) = self.next_reply()? else { return Ok(asked) };
            let Some(millis) = retries.next().filter(|_| obstacle.is_brief) else {
                return Err(obstacle.reason);
            };
            resume(self.shell);
            std::thread::sleep(Duration::from_millis(millis));
        }
    }

    fn request(&mut self, body: Body) {
        self.requests.push_back(self.shell.update(|machine| machine.request_own(body)));
    }

    fn next_reply(&mut self) -> Result<Option<Value>, String> {
        let (shell, request) = (self.shell, self.requests.pop_front().ok_or("nothing has been asked")?);
        if let Err(reason) = self.wait(|| shell.state.lock().machine.has_reply(&request)) {
            self.requests.push_front(request);
            return Err(reason);
        }
        Ok(shell.update(|machine| machine.take_reply(request)).and_then(|reply| reply.value))
    }

    fn wait(&mut self, is_done: impl Fn() -> bool) -> Result<(), String> {
        while !is_done() {
            if !self.shell.is_attached() {
                return Err("the session has ended".into());
            }
            let started = Instant::now();
            self.shell.wait(|| is_done() || started.elapsed() > TICK || !self.shell.is_attached());
            self.sink.tick()?;
        }
        Ok(())
    }
}
