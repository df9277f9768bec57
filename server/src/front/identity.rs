//! Who a client is.

use std::fmt;
use std::str::FromStr;

use super::invites;
use crate::state::StateDir;

/// A name that is safe in a log line and as part of a file name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name(String);

impl FromStr for Name {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> anyhow::Result<Self> {
        let legal = name.chars().all(|c| c.is_alphanumeric() || "._-@".contains(c));
        anyhow::ensure!(
            legal && (1..=64).contains(&name.len()),
            "a name has 1 to 64 bytes of letters, digits, '.', '_', '-' and '@'"
        );
        Ok(Self(name.into()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// By an invite or a certificate.
    Named(Name),
    /// The user at the other end of a Unix socket.
    Local(u32),
    /// Any client of an insecure server.
    Anonymous,
}

/// What the log and the cache folders put before a name, and before a user id.
pub const NAMED: &str = "invite-";
pub const LOCAL: &str = "uid-";

/// Distinct for distinct identities, so it also names the identity's cache folder.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => write!(f, "{NAMED}{name}"),
            Self::Local(uid) => write!(f, "{LOCAL}{uid}"),
            Self::Anonymous => f.write_str("anonymous"),
        }
    }
}

impl Identity {
    /// As an operator would write it.
    pub fn name(&self) -> String {
        if let Self::Named(name) = self { name.to_string() } else { self.to_string() }
    }
}

/// This refuses a new session, but is no reason to end one.
pub const UNREADABLE: &str = "the server cannot read its deny list: tell its operator";

/// A proven identity, and the times of the credential that proves it, in seconds since the Unix epoch.
#[derive(Clone)]
pub struct Pass {
    pub identity: Identity,
    pub issued: u64,
    pub expires: u64,
}

impl Pass {
    pub fn unlimited(identity: Identity) -> Self {
        Self { identity, issued: 0, expires: u64::MAX }
    }

    /// What to tell its bearer, if it is no longer good.
    pub fn check(&self, state: &StateDir) -> Result<(), &'static str> {
        let revoked = if let Identity::Named(name) = &self.identity {
            invites::revoked_until(state, name)
        } else {
            Ok(None)
        };
        match revoked {
            Ok(Some(until)) if self.issued <= until => {
                Err("the invite or certificate has been revoked: ask the server's operator for a new one")
            }
            _ if self.expires <= invites::now() => {
                Err("the invite or certificate has expired: ask the server's operator for a new one")
            }
            Ok(_) => Ok(()),
            Err(_) => Err(UNREADABLE),
        }
    }
}
