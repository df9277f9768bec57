//! Warnings about quotas whose names seem to be misspelt, and which would therefore limit nobody.

use telecl_cli::text::slip_for;

use super::quota::Quotas;
use crate::front::identity::{Identity, LOCAL_PREFIX, NAMED_PREFIX, invites};
use crate::state::StateDir;

/// A warning for each quota whose name was not invited here, and looks like a mistake.
pub fn for_uninvited_names(quotas: &Quotas, state: &StateDir) -> Vec<String> {
    let invited = invites::list(state).unwrap_or_default();
    let invited = || invited.iter().map(|record| record.name.as_str());
    let warning = |name: String| {
        let advice = if let Some(meant) = invited().find(|other| normalize(other) == normalize(&name)) {
            format!("did you mean {meant}?")
        } else if let Some(meant) = name.strip_prefix(NAMED_PREFIX) {
            format!("did you mean {meant}? The log puts `{NAMED_PREFIX}` before a name")
        } else if let Ok(uid) = name.trim_start_matches(LOCAL_PREFIX).parse::<u32>() {
            format!("for a user on a Unix socket, write [users.{uid}]")
        } else if name == Identity::Anonymous.name() {
            "the clients of an insecure server have [quota]".into()
        } else {
            format!("did you mean {}?", slip_for(&name, invited())?)
        };
        Some(format!("[identities.{name}] names nobody who was invited here: {advice}"))
    };
    names(quotas).filter(|name| invited().all(|other| other != name)).filter_map(warning).collect()
}

/// A warning if an identity has no quota of its own, but one is written for another spelling of its name.
/// This is checked when the identity connects, since the record of invites does not show one that has a
/// certificate, or an invite that was made after the start or on another server.
pub fn for_identity(quotas: &Quotas, identity: &Identity) -> Option<String> {
    let own = identity.name();
    let written = names(quotas).find(|name| normalize(name) == normalize(&own))?;
    let table = match identity {
        _ if quotas.identities().any(|other| other == identity) => return None,
        Identity::Named(name) => format!("identities.{name}"),
        Identity::Local(uid) => format!("users.{uid}"),
        Identity::Anonymous => "quota".into(),
    };
    Some(format!("[identities.{written}] does not apply to {own}: for that, write [{table}]"))
}

/// The names in the tables `[identities.NAME]`.
fn names(quotas: &Quotas) -> impl Iterator<Item = String> {
    quotas.identities().filter(|identity| matches!(identity, Identity::Named(_))).map(Identity::name)
}

/// Reduces the likely spellings of one name to the same text.
fn normalize(name: &str) -> String {
    name.to_lowercase()
        .trim_start_matches(NAMED_PREFIX)
        .trim_start_matches(LOCAL_PREFIX)
        .replace(['.', '_'], "-")
}
