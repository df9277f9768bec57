//! The server's settings. A flag overrides the configuration file, which overrides the default.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Deserialize;
use telecl_proto::config;

use crate::front::certificates::CertificateFiles;
use crate::front::listen::Address;
use crate::front::quota::{Quota, Quotas};
use crate::state::StateDir;

const DEFAULT_ADDRESS: &str = "0.0.0.0:7463";

/// A length of time, such as `15s` or `2min`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Time(pub Duration);

impl std::str::FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = humantime::parse_duration(text.trim()).ok().filter(|time| time.as_secs() < 1 << 40);
        time.map(Self).ok_or_else(|| format!("`{text}` is not a time such as 15s, 2min or 30days"))
    }
}

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Each is a flag of `serve` and a key of the file.
#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Serve {
    /// Where to listen: `HOST:PORT` or `unix:PATH`. May be repeated [default: 0.0.0.0:7463]
    #[arg(long, value_name = "ADDR")]
    listen: Vec<Address>,
    /// Serves TCP without TLS or credentials: anyone who can connect can run code here.
    #[arg(long)]
    insecure: bool,
    /// How long an absent client's session is kept [default: 15s]
    #[arg(long, value_name = "TIME")]
    resume_for: Option<Time>,
    /// How long sessions may go on after SIGTERM or `telecld drain` [default: 60s]
    #[arg(long, value_name = "TIME")]
    drain_for: Option<Time>,
    /// The most sessions at once, of all identities together [default: 256]
    #[arg(long, value_name = "COUNT")]
    max_sessions: Option<usize>,
    /// Lets workers do all that this user can.
    #[arg(long)]
    no_sandbox: bool,
    /// A further file or folder that a driver needs to read. May be repeated.
    #[arg(long, value_name = "PATH")]
    sandbox_read: Vec<PathBuf>,
    /// A further environment variable that a driver needs. May be repeated.
    #[arg(long, value_name = "NAME")]
    sandbox_env: Vec<String>,
    /// This server's own certificate chain (PEM), for clients with a `tls://` URL.
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key (PEM).
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The authorities (PEM) whose client certificates are let in.
    #[arg(long, value_name = "FILE")]
    client_ca: Option<PathBuf>,
    #[command(flatten)]
    quota: Quota,
    #[arg(skip)]
    identities: BTreeMap<String, Quota>,
    #[arg(skip)]
    users: BTreeMap<String, Quota>,
    #[arg(skip)]
    state_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Common {
    /// Where the keys and compiler caches are kept [default: ~/.local/state/telecl]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A TOML file with any of the settings of `serve`, and quotas for each identity.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub struct Settings {
    pub listen: Vec<Address>,
    pub insecure: bool,
    pub resume_for: Duration,
    pub drain_for: Duration,
    pub max_sessions: usize,
    pub is_sandboxed: bool,
    pub sandbox_read: Vec<PathBuf>,
    pub sandbox_env: Vec<String>,
    pub certificates: Option<CertificateFiles>,
    pub quotas: Quotas,
    pub state: StateDir,
    pub config: Option<PathBuf>,
}

impl Serve {
    /// Paths in a file are relative to it.
    fn read(path: &Path) -> Result<Self> {
        let mut file: Self = config::read(path)?;
        let single = [&mut file.state_dir, &mut file.tls_cert, &mut file.tls_key, &mut file.client_ca];
        for relative in single.into_iter().flatten().chain(&mut file.sandbox_read) {
            *relative = path.with_file_name("").join(&*relative);
        }
        Ok(file)
    }
}

impl Common {
    /// For the commands that manage a server.
    pub fn state(self) -> Result<StateDir> {
        self.open(self.file()?.state_dir)
    }

    fn file(&self) -> Result<Serve> {
        Ok(self.config.as_deref().map(Serve::read).transpose()?.unwrap_or_default())
    }

    fn open(&self, in_file: Option<PathBuf>) -> Result<StateDir> {
        let folder = (self.state_dir.clone().or(in_file))
            .or_else(|| config::user_folder("XDG_STATE_HOME", ".local/state"));
        StateDir::open(&folder.context("this user has no home folder: give --state-dir")?)
    }
}

impl Settings {
    pub fn resolve(flags: Serve, common: Common) -> Result<Self> {
        let file = common.file()?;
        let insecure = flags.insecure || file.insecure;
        let mut listen = if flags.listen.is_empty() { file.listen } else { flags.listen };
        if listen.is_empty() {
            ensure!(!insecure, "--insecure has no default address: say where with --listen HOST:PORT");
            listen.push(DEFAULT_ADDRESS.parse()?);
        }
        let certificates = match (
            flags.tls_cert.or(file.tls_cert),
            flags.tls_key.or(file.tls_key),
            flags.client_ca.or(file.client_ca),
        ) {
            (None, None, None) => None,
            (Some(chain), Some(key), Some(clients)) if !insecure => {
                Some(CertificateFiles { chain, key, clients })
            }
            _ => anyhow::bail!("tls_cert, tls_key and client_ca go together, and not with insecure"),
        };
        let time = |given: Option<Time>, usual| given.map_or(Duration::from_secs(usual), |time| time.0);
        let resume_for = time(flags.resume_for.or(file.resume_for), 15);
        ensure!(
            resume_for >= Duration::from_secs(2),
            "resume_for must be 2s or more, since a heartbeat comes only every second"
        );
        let absolute = flags
            .sandbox_read
            .iter()
            .chain(&file.sandbox_read)
            .map(|path| path.canonicalize().with_context(|| format!("sandbox_read: {}", path.display())));
        Ok(Self {
            listen,
            insecure,
            resume_for,
            drain_for: time(flags.drain_for.or(file.drain_for), 60),
            max_sessions: flags.max_sessions.or(file.max_sessions).unwrap_or(256),
            is_sandboxed: !(flags.no_sandbox || file.no_sandbox),
            sandbox_read: absolute.collect::<Result<_>>()?,
            sandbox_env: [flags.sandbox_env, file.sandbox_env].concat(),
            certificates,
            quotas: Quotas::new(flags.quota.or(&file.quota), file.identities, file.users)?,
            state: common.open(file.state_dir)?,
            config: common.config,
        })
    }
}
