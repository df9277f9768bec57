//! Who a client is.

use std::fmt;
use std::str::FromStr;

/// A name that is safe in a log line and as part of a file name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InviteName(String);

impl FromStr for InviteName {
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

impl fmt::Display for InviteName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    Invited(InviteName),
    /// The user at the other end of a Unix socket.
    Local(u32),
    /// Any client of an insecure server.
    Anonymous,
}

/// Distinct for distinct identities, so it also names the identity's cache folder.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invited(name) => write!(f, "invite-{name}"),
            Self::Local(uid) => write!(f, "uid-{uid}"),
            Self::Anonymous => f.write_str("anonymous"),
        }
    }
}
