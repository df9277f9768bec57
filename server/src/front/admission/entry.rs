//! Entering a new session on the placement board, or saying why there is no room for it.

use std::time::Instant;

use anyhow::anyhow;
use telecl_proto::placement::{Applicant, Refusal};
use telecl_proto::v1::Id;

use crate::front::identity::Identity;
use crate::front::sessions::departures::LONGEST_WAIT;
use crate::front::sessions::{Sessions, Table};

/// Enters `session` on the board. Before it refuses, this waits for any session in the way that may be leaving.
/// `request` is the id by which a repeated call is recognized.
pub async fn enter(
    sessions: &Sessions,
    applicant: impl Fn() -> Applicant<Identity>,
    session: Id,
    request: Option<Id>,
) -> Result<(), Refusal> {
    let (identity, arrived, mut verdict) = (applicant().who, Instant::now(), Ok(()));
    let try_to_enter = |table: &mut Table| {
        if request.is_some_and(|request| table.replace(&identity, request, session)) {
            return Ok(());
        }
        table.board.expire(Instant::now());
        table.board.open(applicant(), session)
    };
    let must_wait = |table: &mut Table| {
        verdict = try_to_enter(table);
        match verdict {
            Ok(()) => false,
            // A draining server admits only a program that is between two contexts, once its last session has ended.
            Err(Refusal::Draining) if !table.board.has_session_of(&applicant()) => false,
            Err(Refusal::OverQuota | Refusal::Draining) => {
                table.of(&identity).any(|other| other.may_be_leaving(arrived))
            }
            Err(_) => table.live.values().any(|other| other.may_be_leaving(arrived)),
        }
    };
    sessions.wait_while(LONGEST_WAIT, must_wait).await;
    verdict
}

/// The label of a refusal in the metrics, and the error for the client.
pub fn explain(
    refusal: Refusal,
    applicant: &Applicant<Identity>,
    max_sessions: usize,
) -> (&'static str, anyhow::Error) {
    match refusal {
        Refusal::Draining => {
            ("draining", anyhow!("the server is draining, and takes no new sessions: try another, or later"))
        }
        Refusal::ServerFull | Refusal::DeviceFull => (
            "server_full",
            anyhow!(
                "the server is full, with {max_sessions} sessions: try again later, or set TELECL_DEVICES=1 to wait"
            ),
        ),
        Refusal::OverQuota => (
            "quota",
            anyhow!(
                "the quota of {} is {} sessions at once: end one, or ask the server's operator",
                applicant.who.name(),
                applicant.quota
            ),
        ),
    }
}
