//! The record of invites, and the deny list. Neither holds a secret: an invite's signature is not kept.

use std::fs;
use std::io::{self, ErrorKind};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use telecl_proto::v1::Claims;

use super::identity::{Identity, Name};
use crate::state::StateDir;

/// One file for each invite, named after its serial number.
const INVITES: &str = "invites";
/// One file for each name, with a time: all credentials of that name issued until then are refused.
const REVOKED: &str = "revoked";

/// Times are seconds since the Unix epoch.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub issued: u64,
    pub expires: u64,
}

pub fn now() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub fn record(state: &StateDir, claims: &Claims) -> Result<()> {
    let record = Record { name: claims.name.clone(), issued: claims.issued, expires: claims.expires };
    state.folder(INVITES).and(state.folder(REVOKED))?;
    state.write(
        &format!("{INVITES}/{}.json", claims.serial.unwrap_or_default()),
        &serde_json::to_string(&record)?,
    )
}

/// By name, and then oldest first.
pub fn list(state: &StateDir) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for entry in fs::read_dir(state.folder(INVITES)?)? {
        let path = entry?.path();
        if path.extension().is_some_and(|ending| ending == "json") {
            let read = || anyhow::Ok(serde_json::from_slice::<Record>(&fs::read(&path)?)?);
            records.push(read().with_context(|| format!("{} is damaged: remove it", path.display()))?);
        }
    }
    records.sort_by(|a, b| (&a.name, a.issued).cmp(&(&b.name, b.issued)));
    Ok(records)
}

fn entry_of(name: &Name) -> String {
    format!("{REVOKED}/{}", Identity::Named(name.clone()))
}

/// An entry that is damaged refuses all of its name's credentials.
pub fn revoked_until(state: &StateDir, name: &Name) -> io::Result<Option<u64>> {
    let (path, parse) = (state.path(&entry_of(name)), |text: &str| text.trim().parse().ok());
    if let Some(until) = fs::read_link(&path).ok().and_then(|target| parse(target.to_str()?)) {
        return Ok(Some(until));
    }
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => Ok(Some(parse(&String::from_utf8_lossy(&text?)).unwrap_or(u64::MAX))),
    }
}

/// When a new invite counts as issued: now, unless the name was revoked within this very second.
pub fn issuing_time(state: &StateDir, name: &Name) -> Result<u64> {
    let first = revoked_until(state, name)?.map_or(Some(0), |until| until.checked_add(1));
    let path = state.path(&entry_of(name));
    Ok(first.with_context(|| format!("{} is damaged: revoke the name again", path.display()))?.max(now()))
}

/// Refuses all that has been issued to a name. Returns the time up to which that holds.
pub fn revoke(state: &StateDir, name: &Name) -> Result<u64> {
    let issued = list(state).unwrap_or_default().into_iter().filter(|record| record.name == name.to_string());
    let until = issued.map(|record| record.issued).fold(now(), u64::max);
    revoke_until(state, name, until).map(|()| until)
}

pub fn revoke_until(state: &StateDir, name: &Name, until: u64) -> Result<()> {
    state.folder(REVOKED)?;
    // A client can fill the disk, and a link takes no room on it.
    let draft = state.path(&format!(".{}", uuid::Uuid::new_v4()));
    let link = || {
        std::os::unix::fs::symlink(until.to_string(), &draft)
            .and_then(|()| fs::rename(&draft, state.path(&entry_of(name))))
    };
    state.write(&entry_of(name), &format!("{until}\n")).or_else(|error| link().map_err(|_| error))
}
