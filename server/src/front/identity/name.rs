//! The names of clients.

use std::fmt;
use std::str::FromStr;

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

/// Who a client is. Quotas, compiler caches and spare workers belong to an identity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    /// The name in an invite or a certificate.
    Named(Name),
    /// The user at the other end of a Unix socket.
    Local(u32),
    /// Any client of an insecure server.
    Anonymous,
}

/// What the log and the cache folders put before a name, and before a user id.
pub const NAMED_PREFIX: &str = "invite-";
pub const LOCAL_PREFIX: &str = "uid-";

/// No two identities have the same text, so the text also names the identity's cache folder.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => write!(f, "{NAMED_PREFIX}{name}"),
            Self::Local(uid) => write!(f, "{LOCAL_PREFIX}{uid}"),
            Self::Anonymous => f.write_str("anonymous"),
        }
    }
}

impl Identity {
    /// The identity as an operator writes it, which has no prefix before a name.
    pub fn name(&self) -> String {
        if let Self::Named(name) = self { name.to_string() } else { self.to_string() }
    }
}
