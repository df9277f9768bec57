//! Asking sessions to move to another of their clients' servers.

use std::sync::Arc;
use std::time::Duration;

use telecl_proto::v1::Id;

use crate::control::Move;
use crate::front::process::ENDED;
use crate::front::sessions::Sessions;

/// How long a draining server waits before it asks again a session that has stayed. Each wait is twice the last.
const FIRST_RETRY: Duration = Duration::from_secs(2);

/// Returns once the session runs elsewhere, or with the reason why it goes on here.
pub async fn request(sessions: Arc<Sessions>, id: Id) -> Result<Move, String> {
    let worker = match sessions.lock().live.get(&id) {
        None => return Err(ENDED.into()),
        Some(session) if !session.origin.can_move => return Err("its client is too old to move".into()),
        Some(session) if session.is_absent() => return Err("its client is absent".into()),
        Some(session) => session.worker.clone(),
    };
    worker.request_move().await
}

/// Asks until the session has gone, since room may come free elsewhere.
pub async fn insist(sessions: Arc<Sessions>, id: Id) {
    let mut pause = FIRST_RETRY;
    while request(sessions.clone(), id).await.is_err_and(|reason| reason != ENDED) {
        tokio::time::sleep(pause).await;
        pause *= 2;
    }
}
