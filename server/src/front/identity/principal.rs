//! An identity that a client has proved, and whether its proof is still valid.

use super::name::Identity;
use super::{clock, revocations};
use crate::state::StateDir;

/// The one failure of `Principal::check` that refuses a new session, but is no reason to end a running one.
pub const REVOCATIONS_UNREADABLE: &str = "the server cannot read its deny list: tell its operator";

/// A proven identity, and the times of the credential that proves it, in seconds since the Unix epoch.
#[derive(Clone)]
pub struct Principal {
    pub identity: Identity,
    pub issued: u64,
    pub expires: u64,
}

impl Principal {
    /// For a client that needs no credential, and so has none that could expire.
    pub fn without_credential(identity: Identity) -> Self {
        Self { identity, issued: 0, expires: u64::MAX }
    }

    /// Fails with a message for the client if its credential has been revoked or has expired.
    pub fn check(&self, state: &StateDir) -> Result<(), &'static str> {
        let revoked = match &self.identity {
            Identity::Named(name) => revocations::revoked_until(state, name),
            Identity::Local(_) | Identity::Anonymous => Ok(None),
        };
        match revoked {
            Ok(Some(until)) if self.issued <= until => {
                Err("the invite or certificate has been revoked: ask the server's operator for a new one")
            }
            _ if self.expires <= clock::now() => {
                Err("the invite or certificate has expired: ask the server's operator for a new one")
            }
            Ok(_) => Ok(()),
            Err(_) => Err(REVOCATIONS_UNREADABLE),
        }
    }
}
