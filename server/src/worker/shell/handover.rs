//! The worker's part in moving and parking its session: it carries out the front's orders, and serves the client's snapshots.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read};
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{CacheListing, CloseWindows, MoveOutcome, MoveRequest, Obstacle, notice};

use super::transport::LinkTransport;
use crate::cache::ContentStore;
use crate::control::{Move, Report};
use crate::sys::control_socket::Control;
use crate::worker::bulk::Bulk;
use crate::worker::engine::Engine;
use crate::worker::handlers::SessionObjects;
use crate::worker::peer_links::PeerLinks;
use crate::worker::snapshot::{Progress, Refused, Snapshots, complete, obstacle, park, restore, wake};

/// A message to the front has a limit, so the client's texts are cut to this many characters.
const TEXT_CHARACTERS: usize = 500;

/// How long parking waits for a client on this machine to close its windows.
const CLOSING_TIME: Duration = Duration::from_secs(5);

/// What the supervisor passes on of the front's orders.
pub enum Wish {
    Move,
    /// The session is to be written here.
    Park(File),
}

/// The ways to and from the front.
pub struct Channels {
    pub control: Arc<Control>,
    pub wishes: mpsc::Receiver<Wish>,
    /// The file of the parked session that this worker is to bring back.
    pub parked: Option<File>,
    pub peer_links: Arc<PeerLinks>,
}

pub struct Handover {
    front: Channels,
    bulk: Arc<Bulk>,
    cache: Arc<ContentStore>,
    snapshots: Snapshots,
    /// Whether the client has yet to say what has come of a move.
    is_moving: bool,
    /// Whether a snapshot is being restored, so that the session is not the program's yet.
    is_restoring: bool,
    /// Where the session is to be parked, and since when the client has had to close its windows, if it has yet to.
    parking: Option<(File, Option<Instant>)>,
}

impl Handover {
    pub fn new(front: Channels, bulk: Arc<Bulk>, cache: Arc<ContentStore>) -> Self {
        Self {
            snapshots: Snapshots::new(bulk.clone(), front.peer_links.clone()),
            front,
            bulk,
            cache,
            is_moving: false,
            is_restoring: false,
            parking: None,
        }
    }

    /// Whether the session is on its way here or away, and so is not idle.
    pub fn is_under_way(&self) -> bool {
        self.is_moving || self.is_restoring
    }

    /// Takes the client's commands about snapshots. It breaks if the session has gone to another worker.
    pub fn take_commands(
        &mut self,
        engine: &mut Engine<SessionObjects, LinkTransport>,
    ) -> Result<ControlFlow<()>> {
        for (call, body) in std::mem::take(&mut engine.objects.snapshot_commands) {
            self.is_restoring |= matches!(body, Body::Restore(_) | Body::RestoreParked(_));
            match body {
                Body::TakeSnapshot(request) => {
                    engine.objects.exchange.interrupt(&mut engine.schedule);
                    self.snapshots.start(engine, call, request)
                }
                Body::ReadSnapshot(_) => self.snapshots.read(call)?,
                Body::ListCache(_) => {
                    engine.reply(call, Some(Value::CacheListing(CacheListing { keys: self.cache.keys() })))
                }
                Body::Restore(mut command) => {
                    let restored = complete(&mut command, &self.front.peer_links, &self.cache)
                        .and_then(|()| restore(engine, command).map_err(explain));
                    engine.reply(call, restored.err().map(Value::Obstacle));
                }
                Body::RestoreParked(command) => {
                    let file = self.front.parked.take().context("no parked session has been named");
                    let restored = file.and_then(|file| wake(engine, BufReader::new(file), command));
                    engine.reply(call, restored.err().map(explain).map(Value::Obstacle));
                }
                Body::WindowsClosed(_) => self.parking.iter_mut().for_each(|(_, asked)| *asked = None),
                Body::MoveOutcome(outcome) => {
                    self.is_moving = false;
                    self.front.peer_links.close();
                    let outcome = convert(outcome);
                    // The front may have gone first.
                    let _ = self.front.control.send(&Report::Move(outcome.clone()));
                    if outcome.is_ok() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                Body::Proceed(_) => {
                    if std::mem::take(&mut self.is_restoring) {
                        self.front.peer_links.close();
                    }
                    engine.schedule.stop_queues(false);
                }
                _ => self.snapshots.cancel(engine),
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Call it after each step of the engine.
    pub fn advance(&mut self, engine: &mut Engine<SessionObjects, LinkTransport>) -> Progress {
        if let Some((out, _)) = self.parking.take_if(|(_, asked)| asked.is_none()) {
            self.park(engine, &out);
            return Progress::Moved;
        }
        if self
            .parking
            .take_if(|(_, asked)| asked.is_some_and(|asked| asked.elapsed() > CLOSING_TIME))
            .is_some()
        {
            eprintln!("the session cannot be parked: its program shares memory with it, and is stopped");
        }
        match self.front.wishes.try_recv() {
            Ok(Wish::Move) => {
                self.is_moving = true;
                engine.notify(notice::Body::MoveRequest(MoveRequest {}));
            }
            Ok(Wish::Park(_)) if self.is_restoring => {
                eprintln!("the session cannot be parked: it has not arrived yet")
            }
            Ok(Wish::Park(out)) => {
                let has_windows = self.bulk.is_shared.load(SeqCst);
                if has_windows {
                    engine.notify(notice::Body::CloseWindows(CloseWindows {}));
                }
                self.parking = Some((out, has_windows.then(Instant::now)));
            }
            Err(_) if self.parking.is_some() => {
                let has_moved = self.snapshots.advance(engine) == Progress::Moved;
                return if has_moved { Progress::Moved } else { Progress::Waiting };
            }
            Err(_) => return self.snapshots.advance(engine),
        }
        Progress::Moved
    }

    /// Returns only if the session is to go on here. Otherwise the front ends the process.
    fn park(&mut self, engine: &mut Engine<SessionObjects, LinkTransport>, mut out: &File) {
        self.snapshots.cancel(engine);
        engine.schedule.stop_queues(true);
        engine.stream().lock().transport.is_parking = true;
        match park(engine, &self.bulk, BufWriter::new(out)) {
            Ok(()) => _ = out.read(&mut [0]),
            Err(error) => eprintln!("the session cannot be parked: {error:#}"),
        }
        engine.stream().lock().transport.is_parking = false;
        engine.schedule.stop_queues(false);
        self.bulk.repeat_unconfirmed();
    }
}

fn explain(error: anyhow::Error) -> Obstacle {
    let is_damaged =
        error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::InvalidData);
    let lacks_room = error.downcast_ref().is_some_and(Refused::lacks_room);
    Obstacle { is_damaged, lacks_room, ..obstacle(error.to_string()) }
}

fn convert(
    MoveOutcome { failure, destination, bytes, pause_micros, is_direct }: MoveOutcome,
) -> Result<Move, String> {
    let cut = |text: String| text.chars().take(TEXT_CHARACTERS).collect();
    let done =
        Move { destination: cut(destination), bytes, pause: Duration::from_micros(pause_micros), is_direct };
    failure.map(cut).map_or(Ok(done), Err)
}
