//! The server's settings. A flag overrides the configuration file, which overrides the default.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use serde::Deserialize;
use telecl_proto::config;

use crate::front::listen::Address;
use crate::state::StateDir;

const DEFAULT_ADDRESS: &str = "0.0.0.0:7463";

#[derive(Args, Default)]
pub struct Serve {
    /// Where to listen: `HOST:PORT` or `unix:PATH`. May be repeated [default: 0.0.0.0:7463]
    #[arg(long, value_name = "ADDR")]
    listen: Vec<Address>,
    /// Serves TCP without TLS or credentials: anyone who can connect can run code here.
    #[arg(long)]
    insecure: bool,
}

#[derive(Args)]
pub struct Common {
    /// Where the keys and compiler caches are kept [default: ~/.local/state/telecl]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A TOML file with any of `listen`, `insecure` and `state_dir`.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    listen: Vec<Address>,
    insecure: bool,
    state_dir: Option<PathBuf>,
}

pub struct Settings {
    pub listen: Vec<Address>,
    pub insecure: bool,
    pub state: StateDir,
}

impl Settings {
    pub fn resolve(serve: Serve, common: Common) -> Result<Self> {
        let mut file = File::default();
        if let Some(path) = &common.config {
            file = config::read(path)?;
            file.state_dir = file.state_dir.map(|dir| path.with_file_name("").join(dir));
        }
        let insecure = serve.insecure || file.insecure;
        let mut listen = if serve.listen.is_empty() { file.listen } else { serve.listen };
        if listen.is_empty() {
            anyhow::ensure!(
                !insecure,
                "--insecure has no default address: say where with --listen HOST:PORT"
            );
            listen.push(DEFAULT_ADDRESS.parse()?);
        }
        let state_dir = (common.state_dir.or(file.state_dir))
            .or_else(|| config::user_folder("XDG_STATE_HOME", ".local/state"))
            .context("this user has no home folder: give --state-dir")?;
        Ok(Self { listen, insecure, state: StateDir::open(&state_dir)? })
    }
}
