//! Draining: the server admits nobody new, and stops once its sessions have ended or their time is up.
//!
//! A request to drain is the time that sessions may still go on. It comes from `telecld drain` or from a signal.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::front::sessions::Sessions;
use crate::sys::signals::{StopSignal, StopSignals};

/// How long the server stays after it has ended sessions, so that their clients can ask why.
const TIME_TO_ASK: Duration = Duration::from_millis(700);

/// Turns signals into requests to drain. The first SIGTERM gives sessions the `allowed` time. SIGINT, or any second
/// signal, gives them none.
pub fn request_on_signals(requests: mpsc::Sender<Duration>, mut allowed: Duration) -> Result<()> {
    let mut signals = StopSignals::register()?;
    tokio::spawn(async move {
        loop {
            if signals.next().await == StopSignal::Interrupt {
                allowed = Duration::ZERO;
            }
            if requests.send(std::mem::take(&mut allowed)).await.is_err() {
                break;
            }
        }
    });
    Ok(())
}

/// Stops admitting, and returns once every session has ended. Further `requests` may bring the deadline forward.
pub async fn run(sessions: &Sessions, allowed: Duration, requests: &mut mpsc::Receiver<Duration>) {
    let mut deadline = Instant::now() + allowed;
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
        if let Ok(Some(allowed)) = timeout(Duration::from_millis(20), requests.recv()).await {
            deadline = deadline.min(Instant::now() + allowed);
        }
    }
    let mut pause = Duration::from_millis(20);
    for session in sessions.lock().live.values() {
        session.worker.fail("the server is shutting down");
        pause = TIME_TO_ASK;
    }
    sleep(pause).await;
}
