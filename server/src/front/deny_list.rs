//! The file through which a revocation reaches a whole farm. Each line is a name and a time, in seconds
//! since the Unix epoch. A server copies them into its own state, so a file that is cut short undoes nothing.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use telecl_cli::text::printable;

use super::identity::Name;
use super::invites;
use super::site::Site;
use crate::state::StateDir;

const INTERVAL: Duration = Duration::from_millis(500);

pub fn add(path: &Path, name: &Name, until: u64) -> Result<()> {
    let lacks_end = fs::read(path).is_ok_and(|text| text.last().is_some_and(|&byte| byte != b'\n'));
    let line = format!("{}{name} {until}\n", if lacks_end { "\n" } else { "" });
    let file = fs::OpenOptions::new().append(true).create(true).open(path);
    let written = file.and_then(|mut file| file.write_all(line.as_bytes()).and_then(|()| file.sync_all()));
    written.with_context(|| format!("cannot add to {}", path.display()))
}

/// A file that is not there has no names yet. One that cannot be read may have.
pub fn check(path: &Path) -> Result<()> {
    match fs::read(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error)
            .context(format!("the deny list {} must be a file that this user can read", path.display())),
        _ => Ok(()),
    }
}

/// The file is in force once this returns. It has a thread to itself, since its file server may hang.
pub(super) fn follow(site: Arc<Site>) -> Result<()> {
    let Some(path) = site.settings.options.places.deny_list.clone() else { return Ok(()) };
    check(&path)?;
    let mut list = DenyList { path, seen: None };
    list.obey(&site.settings.state);
    let keep = move || loop {
        std::thread::sleep(INTERVAL);
        list.obey(&site.settings.state);
    };
    Ok(std::thread::Builder::new().name("deny-list".into()).spawn(keep).map(drop)?)
}

struct DenyList {
    path: PathBuf,
    /// What came of reading it last time.
    seen: Option<Result<Vec<u8>, ErrorKind>>,
}

impl DenyList {
    /// Takes in what is new in the file.
    fn obey(&mut self, state: &StateDir) {
        let read = fs::read(&self.path).map_err(|error| error.kind());
        if self.seen.as_ref() == Some(&read) {
            return;
        }
        let path = printable(self.path.as_os_str().as_encoded_bytes());
        let text = String::from_utf8_lossy(read.as_deref().unwrap_or_default()).into_owned();
        if let Err(cause) = &read {
            tracing::warn!("cannot read the deny list {path}: {cause}");
        }
        self.seen = Some(read);
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            match parse(line) {
                None => tracing::warn!("{path}: line {number} is not a name and a time, and is passed over"),
                Some((name, until)) if invites::revoked_until(state, &name).ok().flatten() >= Some(until) => {
                }
                Some((name, until)) => match invites::revoke_until(state, &name, until) {
                    Ok(()) => tracing::info!("the deny list revokes {name}"),
                    Err(error) => {
                        tracing::warn!("cannot revoke {name} yet: {error:#}");
                        self.seen = None;
                    }
                },
            }
        }
    }
}

pub fn parse(line: &str) -> Option<(Name, u64)> {
    let (name, time) = line.split_once(char::is_whitespace)?;
    Some((name.parse().ok()?, time.trim().parse().ok()?))
}
