//! The deny list: the file through which a revocation reaches a whole farm. Each line is a name and a
//! time, in seconds since the Unix epoch. A server copies the lines into its own `revocations`, so shortening the
//! file does not undo any of them.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use telecl_cli::text::printable;

use super::name::Name;
use super::revocations::{revoke_until, revoked_until};
use crate::state::StateDir;

const INTERVAL: Duration = Duration::from_millis(500);

pub fn add(path: &Path, name: &Name, until: u64) -> Result<()> {
    let lacks_end = fs::read(path).is_ok_and(|text| text.last().is_some_and(|&byte| byte != b'\n'));
    let line = format!("{}{name} {until}\n", if lacks_end { "\n" } else { "" });
    let file = fs::OpenOptions::new().append(true).create(true).open(path);
    let written = file.and_then(|mut file| file.write_all(line.as_bytes()).and_then(|()| file.sync_all()));
    written.with_context(|| format!("cannot add to {}", path.display()))
}

/// Fails if the file exists but cannot be read, since it may then hold revocations. A missing file is an empty list.
pub fn check(path: &Path) -> Result<()> {
    match fs::read(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error)
            .context(format!("the deny list {} must be a file that this user can read", path.display())),
        _ => Ok(()),
    }
}

/// Applies the file now, and again whenever it changes. A thread of its own does the later reading, since the file
/// may be on a file server that hangs.
pub fn follow(path: PathBuf, state: StateDir) -> Result<()> {
    check(&path)?;
    let mut list = DenyList { path, seen: None };
    list.apply(&state);
    let poll = move || loop {
        std::thread::sleep(INTERVAL);
        list.apply(&state);
    };
    Ok(std::thread::Builder::new().name("deny-list".into()).spawn(poll).map(drop)?)
}

struct DenyList {
    path: PathBuf,
    /// The result of the last read, so that an unchanged file or error is not handled again.
    seen: Option<Result<Vec<u8>, ErrorKind>>,
}

impl DenyList {
    /// Copies the file's new revocations into the state directory.
    fn apply(&mut self, state: &StateDir) {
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
                Some((name, until)) if revoked_until(state, &name).ok().flatten() >= Some(until) => {}
                Some((name, until)) => match revoke_until(state, &name, until) {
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
