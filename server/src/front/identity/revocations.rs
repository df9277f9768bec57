//! The revocations in this server's state directory. Each revoked name has one file there, which holds a time.
//! All credentials of that name that were issued up to that time are refused.

use std::fs;
use std::io::{self, ErrorKind};

use anyhow::{Context, Result};

use super::clock;
use super::name::{Identity, Name};
use crate::state::StateDir;
use crate::sys::files::symlink;

pub(super) const FOLDER: &str = "revoked";

fn file_of(name: &Name) -> String {
    format!("{FOLDER}/{}", Identity::Named(name.clone()))
}

/// The time up to which a name's credentials are revoked, if any are. A damaged file revokes all of them.
pub fn revoked_until(state: &StateDir, name: &Name) -> io::Result<Option<u64>> {
    let (path, parse) = (state.path(&file_of(name)), |text: &str| text.trim().parse().ok());
    if let Some(until) = fs::read_link(&path).ok().and_then(|target| parse(target.to_str()?)) {
        return Ok(Some(until));
    }
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => Ok(Some(parse(&String::from_utf8_lossy(&text?)).unwrap_or(u64::MAX))),
    }
}

/// The time of issue for a new invite. It is now, or else just after the name's revocation, which would
/// otherwise cover an invite that is made within the same second.
pub fn issuing_time(state: &StateDir, name: &Name) -> Result<u64> {
    let first = revoked_until(state, name)?.map_or(Some(0), |until| until.checked_add(1));
    let path = state.path(&file_of(name));
    Ok(first
        .with_context(|| format!("{} is damaged: revoke the name again", path.display()))?
        .max(clock::now()))
}

pub fn revoke_until(state: &StateDir, name: &Name, until: u64) -> Result<()> {
    state.folder(FOLDER)?;
    // A client must not escape revocation by filling the disk. If the file cannot be written, the time is stored
    // as the target of a symbolic link, which needs no data block.
    let draft = state.path(&format!(".{}", uuid::Uuid::new_v4()));
    let link =
        || symlink(until.to_string(), &draft).and_then(|()| fs::rename(&draft, state.path(&file_of(name))));
    state.write(&file_of(name), &format!("{until}\n")).or_else(|error| link().map_err(|_| error))
}
