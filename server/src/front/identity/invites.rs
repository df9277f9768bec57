//! The record of the invites that were made here. It holds no secret, since an invite's signature is not kept.

use std::fs;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use telecl_proto::v1::Claims;

use super::name::Name;
use super::{clock, revocations};
use crate::state::StateDir;

/// A folder of the state directory, with one file for each invite, named after the invite's serial number.
const INVITES: &str = "invites";

/// One invite. Its times are seconds since the Unix epoch.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub issued: u64,
    pub expires: u64,
}

pub fn record(state: &StateDir, claims: &Claims) -> Result<()> {
    let record = Record { name: claims.name.clone(), issued: claims.issued, expires: claims.expires };
    // The folder for revocations is made now, since the disk may be full by the time that it is needed.
    state.folder(INVITES).and(state.folder(revocations::FOLDER))?;
    state.write(
        &format!("{INVITES}/{}.json", claims.serial.unwrap_or_default()),
        &serde_json::to_string(&record)?,
    )
}

/// All recorded invites, sorted by name and then by time of issue.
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

/// Revokes every credential that has been issued to a name so far. Returns the time up to which they are revoked.
pub fn revoke(state: &StateDir, name: &Name) -> Result<u64> {
    let issued = list(state).unwrap_or_default().into_iter().filter(|record| record.name == name.to_string());
    let until = issued.map(|record| record.issued).fold(clock::now(), u64::max);
    revocations::revoke_until(state, name, until).map(|()| until)
}
