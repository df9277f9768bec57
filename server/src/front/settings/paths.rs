//! Where a server's state, authority, deny list and configuration are.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use telecl_cli::sys::user_folder;

use crate::state::StateDir;

/// The flags that every command takes.
#[derive(Args)]
pub struct Paths {
    /// Where the keys and compiler caches are kept [default: ~/.local/state/telecl]
    #[arg(long, value_name = "DIR")]
    pub(super) state_dir: Option<PathBuf>,
    /// The farm's `authority.pem`, if it is not in the state directory.
    #[arg(long, value_name = "FILE")]
    pub authority: Option<PathBuf>,
    /// The farm's revocations: `revoke` adds to this file, and a server obeys it as it changes.
    #[arg(long, value_name = "FILE")]
    pub deny_list: Option<PathBuf>,
    /// A TOML file of settings [default: /etc/telecl/telecld.toml, unless --state-dir is given]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

/// A file in the state directory, with the paths of `authority` and `deny_list` that were last used with it.
const FARM_FILE: &str = "farm.json";

impl Paths {
    /// Saves the paths of the farm's files, so that later commands use them even if they are given only the state
    /// directory.
    pub fn record(&self, state: &StateDir) -> Result<()> {
        let paths = [&self.authority, &self.deny_list].map(|path| std::path::absolute(path.as_ref()?).ok());
        if paths == Self::recorded(state) {
            return Ok(());
        }
        let written = state.write(FARM_FILE, &serde_json::to_string(&paths)?);
        written.context("later commands will need --authority and --deny-list again")
    }

    /// Fills in the paths that were not given with those that `record` has saved.
    pub fn recall(&mut self, state: &StateDir) {
        let [authority, deny_list] = Self::recorded(state);
        (self.authority, self.deny_list) =
            (self.authority.take().or(authority), self.deny_list.take().or(deny_list));
    }

    fn recorded(state: &StateDir) -> [Option<PathBuf>; 2] {
        serde_json::from_slice(&std::fs::read(state.path(FARM_FILE)).unwrap_or_default()).unwrap_or_default()
    }

    pub fn state_dir(&self) -> Result<PathBuf> {
        let folder = self.state_dir.clone().or_else(|| user_folder("XDG_STATE_HOME", ".local/state"));
        folder.context("this user has no home folder: give --state-dir")
    }
}
