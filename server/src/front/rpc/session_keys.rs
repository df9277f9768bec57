//! The secret and the certificate that are made for one session, so that no worker needs a long-term key.

use anyhow::{Result, anyhow};
use telecl_proto::route;
use telecl_proto::v1::Id;

use crate::control::Assignment;

/// Returns the secret for the client, and an assignment in which only the worker's keys are filled in.
pub fn generate(session: Id, is_encrypted: bool) -> Result<(String, Assignment)> {
    let mut secret = [0u8; route::SECRET_BYTES / 2];
    aws_lc_rs::rand::fill(&mut secret).map_err(|_| anyhow!("no random numbers"))?;
    let secret = hex::encode(secret);
    let mut assignment =
        Assignment { secret_digest: route::fingerprint(secret.as_bytes()), ..Default::default() };
    if is_encrypted {
        let made = rcgen::generate_simple_self_signed([route::server_name(session)])?;
        assignment.certificate = made.cert.der().to_vec();
        assignment.key = made.signing_key.serialize_der();
    }
    Ok((secret, assignment))
}
