//! Bringing back a session that its server has parked, there or on another server.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use prost::Message;
use telecl_proto::batch::Batch;
use telecl_proto::parked::{READ_BYTES, Reader};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Chunk, MemoryNeed, ParkedPart, ParkedSession, RestoreParked};

use super::lanes;
use super::machine::{Fatal, Machine, Since};
use super::restorer::{Relay, Restorer};
use super::search::{self, Failure, Situation};
use super::shell::Shell;
use super::snapshots::Sink;
use crate::farm::Home;
use crate::stats;
use crate::transport::{Front, Return, Worker};

/// What the client lacks is usually little, so the first read is short. Each later one is four times as long.
const FIRST_READ_BYTES: usize = 16 << 10;

/// The longest wait for stdout to take the kernels' last output.
const SETTLING_TIME: Duration = Duration::from_secs(60);

const POLL: Duration = Duration::from_millis(500);

/// A parked session's file, as its server gives it.
struct RemoteFile {
    front: Front,
    parked: ParkedSession,
    offset: u64,
    length: usize,
    rest: Bytes,
    /// How long the session had been parked at the latest read, and when that was.
    age: (Duration, Instant),
    needs: Vec<MemoryNeed>,
}

impl RemoteFile {
    fn age(&self) -> Duration {
        self.age.0 + self.age.1.elapsed()
    }
}

impl Read for RemoteFile {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        if self.rest.is_empty() {
            let read =
                self.front.read_parked(&self.parked, self.offset, self.length).map_err(io::Error::other)?;
            self.rest =
                read.data.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "it is no longer parked"))?;
            (self.age, self.needs) = ((Duration::from_nanos(read.age_nanos), Instant::now()), read.needs);
            (self.offset, self.length) =
                (self.offset + self.rest.len() as u64, READ_BYTES.min(4 * self.length));
        }
        let count = to.len().min(self.rest.len());
        self.rest.copy_to_slice(&mut to[..count]);
        Ok(count)
    }
}

/// Waits until the program needs its session, and brings that back. The error says why it cannot be.
pub fn await_use(shell: &Arc<Shell>, home: &Home, gone: &Arc<Worker>) -> Result<(), String> {
    tracing::info!("the session with {} has been parked", shell.name());
    shell.state.lock().parked_by = Some(gone.clone());
    let mut holder = gone.front();
    // The client cannot tell by itself which commands have finished, or are waiting only for a user event.
    let remains = open(&holder, &gone.parked()).and_then(|mut file| take_remains(shell, &mut file));
    let has_work = remains.unwrap_or_else(|_| shell.state.lock().machine.commands.has_any_enqueued());
    while !has_work && shell.update(|machine| machine.is_open() && !machine.needs_worker()) {
        shell.poller.wait(POLL);
    }
    let woken = if shell.is_open() { wake(shell, home, gone, &mut holder) } else { Ok(()) };
    // A program that has closed its session has no more use for it either. If this fails, the file expires.
    if woken.is_ok() {
        let _ = holder.drop_parked(gone.parked());
        shell.state.lock().parked_by = None;
    }
    woken
}

/// `holder` becomes the server that has the session, which may have another address after a restart.
fn wake(shell: &Arc<Shell>, home: &Home, gone: &Worker, holder: &mut Front) -> Result<(), String> {
    let (started, parked) = (Instant::now(), gone.parked());
    let attempt = |front: &Front| {
        let mut file = open(holder, &parked).or_else(|error| match error {
            Failure::Brief(_) => open(front, &parked).map_err(|_| error).inspect(|_| *holder = front.clone()),
            lasting => Err(lasting),
        })?;
        take_remains(shell, &mut file)?;
        let is_holder = front.target == holder.target;
        let returning =
            Return { parked: is_holder.then(|| parked.clone()), needs: file.source().needs.clone() };
        let restorer = Restorer::open(shell, front, returning)?;
        let mut lasting = None;
        let loaded = restorer.load(shell, |relay| {
            if is_holder {
                let age_nanos = file.source().age().as_nanos() as u64;
                return relay
                    .send(Body::RestoreParked(RestoreParked { session: parked.session, age_nanos }))
                    .map(|()| 0);
            }
            forward(&mut file, relay).map_err(|failure| lasting.insert(failure).to_string())
        });
        loaded.map_err(|setback| lasting.unwrap_or(setback.into()))
    };
    let (restorer, bytes) = search::find(shell, home, Situation::Parked, attempt)?;
    let (from, to) = (shell.name(), restorer.name().to_owned());
    restorer.switch(shell, Since::Parking)?;
    home.announce(&shell.worker());
    let line =
        format!("been parked on {from} and come back on {to}, after a pause of {:.1?}", started.elapsed());
    stats::note_handover(bytes, line);
    Ok(())
}

fn failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::InvalidData => Failure::Lasting(error.to_string()),
        _ => Failure::Brief(error.to_string()),
    }
}

fn open(front: &Front, parked: &ParkedSession) -> Result<Reader<RemoteFile>, Failure> {
    let (front, session, age) =
        (front.clone(), parked.session.unwrap_or_default(), (Duration::ZERO, Instant::now()));
    let file = RemoteFile {
        front,
        parked: parked.clone(),
        offset: 0,
        length: FIRST_READ_BYTES,
        rest: Bytes::new(),
        age,
        needs: Vec::new(),
    };
    Reader::new(file, session).map_err(failure)
}

/// Gives the machine what the old worker had left to send. It takes nothing twice. Returns `ParkedPart.has_work`.
fn take_remains(shell: &Arc<Shell>, file: &mut Reader<RemoteFile>) -> Result<bool, Failure> {
    let take = |part: ParkedPart| -> Result<(), Fatal> {
        part.chunks
            .into_iter()
            .try_for_each(|chunk| Ok::<_, Fatal>(lanes::deliver(shell, Chunk::decode(chunk)?)?))?;
        for batch in part.notice_batches {
            let (bytes, batch) = (batch.len(), Batch::decode(batch)?);
            shell.update(|machine| machine.receive(batch, bytes))?;
        }
        part.received.map_or(Ok(()), |received| shell.update(|machine| machine.note_acknowledged(received)))
    };
    let has_work = loop {
        let part: ParkedPart = file.read_message().map_err(failure)?.unwrap_or_default();
        let (is_last, has_work) = (part.received.is_some() || part == ParkedPart::default(), part.has_work);
        take(part).map_err(|error| Failure::Lasting(error.to_string()))?;
        shell.handle_actions();
        if is_last {
            break has_work;
        }
    };
    let started = Instant::now();
    while !shell.update(|machine: &mut Machine<_>| machine.is_settled() || !machine.is_open()) {
        if started.elapsed() > SETTLING_TIME {
            return Err(Failure::Brief("the program does not take its kernels' output".into()));
        }
        std::thread::sleep(POLL / 100);
    }
    Ok(has_work)
}

/// Relays the rest of the file, and returns its size.
fn forward(file: &mut Reader<RemoteFile>, relay: &mut Relay) -> Result<usize, Failure> {
    while let Some(ParkedPart { snapshot, .. }) = file.read_message().map_err(failure)? {
        relay.tick()?;
        relay.take(snapshot.unwrap_or_default(), file.source().age())?;
    }
    Ok(file.source().offset as usize)
}
