//! The worker's part in moving its session: it passes on the front's order, and serves the client's snapshots.

use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{MoveOutcome, MoveRequest, Obstacle, Reply, notice};

use super::transport::LinkTransport;
use crate::control::{Move, Report};
use crate::sys::control_socket::Control;
use crate::worker::bulk::Bulk;
use crate::worker::engine::Engine;
use crate::worker::handlers::SessionObjects;
use crate::worker::snapshot::{Progress, Snapshots, restore};

/// A message to the front has a limit, so the client's texts are cut to this many characters.
const TEXT_CHARACTERS: usize = 500;

/// What the supervisor passes on of the front's orders.
pub enum Wish {
    Move,
}

/// The ways to and from the front.
pub struct Channels {
    pub control: Arc<Control>,
    pub wishes: mpsc::Receiver<Wish>,
}

pub struct Handover {
    front: Channels,
    snapshots: Snapshots,
}

impl Handover {
    pub fn new(front: Channels, bulk: Arc<Bulk>) -> Self {
        Self { front, snapshots: Snapshots::new(bulk) }
    }

    /// Takes the client's commands about snapshots. It breaks if the session has gone to another worker.
    pub fn take_commands(
        &mut self,
        engine: &mut Engine<SessionObjects, LinkTransport>,
    ) -> Result<ControlFlow<()>> {
        for (call, body) in std::mem::take(&mut engine.objects.snapshot_commands) {
            match body {
                Body::TakeSnapshot(request) => self.snapshots.start(engine, call, request),
                Body::ReadSnapshot(_) => self.snapshots.read(call)?,
                Body::Restore(command) => {
                    let failure = restore(engine, command).err().map(|error| error.to_string());
                    let value = failure.map(|reason| Value::Obstacle(Obstacle { reason, is_brief: false }));
                    engine.notify(notice::Body::Reply(Reply { call, code: 0, value }));
                }
                Body::MoveOutcome(outcome) => {
                    let outcome = convert(outcome);
                    // The front may have gone first.
                    let _ = self.front.control.send(&Report::Move(outcome.clone()));
                    if outcome.is_ok() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                Body::Proceed(_) => engine.schedule.stop_queues(false),
                _ => self.snapshots.cancel(engine),
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Call it after each step of the engine.
    pub fn advance(&mut self, engine: &mut Engine<SessionObjects, LinkTransport>) -> Progress {
        if let Ok(Wish::Move) = self.front.wishes.try_recv() {
            engine.notify(notice::Body::MoveRequest(MoveRequest {}));
            return Progress::Moved;
        }
        self.snapshots.advance(engine)
    }
}

fn convert(MoveOutcome { failure, destination, bytes, pause_micros }: MoveOutcome) -> Result<Move, String> {
    let cut = |text: String| text.chars().take(TEXT_CHARACTERS).collect();
    let done = Move { destination: cut(destination), bytes, pause: Duration::from_micros(pause_micros) };
    failure.map(cut).map_or(Ok(done), Err)
}
