//! Draining: the server admits nobody new, and stops once its sessions have ended or their time is up.
//!
//! A request to drain comes from `telecld drain` or from a signal.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use telecl_proto::v1::Cause;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::moves;
use crate::front::parking::Parking;
use crate::front::sessions::Sessions;
use crate::sys::signals::{StopSignal, StopSignals};

/// How long the server stays after it has ended sessions, so that their clients can ask why.
const TIME_TO_ASK: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, Default)]
pub struct Drain {
    /// How long sessions may still go on.
    pub allowed: Duration,
    /// Whether they are asked to move.
    pub moves: bool,
    /// Whether those that are left after that time are parked, if parking is on.
    pub parks: bool,
}

/// Turns signals into requests to drain. The first SIGTERM gives the `usual` one. SIGINT, or any second signal, gives
/// sessions no time.
pub fn request_on_signals(requests: mpsc::Sender<Drain>, mut usual: Drain) -> Result<()> {
    let mut signals = StopSignals::register()?;
    tokio::spawn(async move {
        loop {
            if signals.next().await == StopSignal::Interrupt {
                usual = Drain::default();
            }
            if requests.send(std::mem::take(&mut usual)).await.is_err() {
                break;
            }
        }
    });
    Ok(())
}

/// Stops admitting, and returns once every session has ended. Further `requests` may bring the deadline forward.
pub async fn run(
    sessions: &Arc<Sessions>,
    parking: &Arc<Parking>,
    Drain { allowed, mut moves, mut parks }: Drain,
    requests: &mut mpsc::Receiver<Drain>,
) {
    let (mut deadline, mut asked) = (Instant::now() + allowed, HashSet::new());
    sessions.start_draining();
    let count = sessions.lock().live.len();
    tracing::info!("draining: {count} sessions have up to {}", humantime::format_duration(allowed));
    // Leases count too, since a client that has one was promised a session.
    let is_in_use = || {
        let board = &mut sessions.lock().board;
        board.expire(std::time::Instant::now());
        board.holders() > 0
    };
    while is_in_use() && Instant::now() < deadline {
        for &id in sessions.lock().live.keys().filter(|&&id| moves && asked.insert(id)) {
            tokio::spawn(moves::insist(sessions.clone(), id));
        }
        if let Ok(Some(request)) = timeout(Duration::from_millis(20), requests.recv()).await {
            (deadline, moves) = (deadline.min(Instant::now() + request.allowed), moves || request.moves);
            parks &= request.parks;
        }
    }
    let pause = if sessions.lock().live.is_empty() { Duration::from_millis(20) } else { TIME_TO_ASK };
    if parks {
        let is_hurried = async { while requests.recv().await.is_some_and(|request| request.parks) {} };
        tokio::select! {
            () = parking.park_all() => {}
            () = is_hurried => {}
        }
    }
    for session in sessions.lock().live.values() {
        session.worker.fail_with(Cause::Lost, "the server is shutting down");
    }
    sleep(pause).await;
}
