//! The server's settings. Each is a flag, a variable `TELECLD_KEY` and a key of the file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgMatches, Args, ValueEnum};
use telecl_cli::settings::{File, Sources, misspelt_variables, time};
use telecl_cli::sys::user_folder;
use telecl_proto::invite::HostPort;
use telecl_proto::placement::Limits;
use tracing_subscriber::filter::Targets;

use super::certificates::CertificateFiles;
use super::listen::{Access, Address};
use super::quota::{Quota, Quotas};
use crate::state::StateDir;

pub const PREFIX: &str = "TELECLD";

const DEFAULT_ADDRESS: &str = "0.0.0.0:7463";

/// The packaged service's file, so that the commands find that server by themselves.
const SYSTEM_FILE: &str = "/etc/telecl/telecld.toml";

fn label(text: &str) -> Result<(String, String), String> {
    let is_word = |word: &str| {
        (1..=253).contains(&word.len()) && word.chars().all(|c| c.is_alphanumeric() || "._-/".contains(c))
    };
    let pair = text.split_once('=').filter(|(key, value)| is_word(key) && is_word(value));
    pair.map(|(key, value)| (key.into(), value.into()))
        .ok_or_else(|| format!("`{text}` is not KEY=VALUE, each of letters, digits, '.', '_', '-' and '/'"))
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Options {
    /// Where to listen: `HOST:PORT` or `unix:PATH`. May be repeated [default: 0.0.0.0:7463]
    #[arg(long, value_name = "ADDR")]
    pub listen: Vec<Address>,
    /// Serves TCP without TLS or credentials: anyone who can connect can run code here.
    #[arg(long)]
    pub insecure: bool,
    /// Who may use a Unix socket: the server's user, its group too, or all.
    #[arg(long, value_name = "WHO", default_value = "group")]
    pub socket_access: Access,
    /// How long an absent client's session is kept.
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = time)]
    pub resume_for: Duration,
    /// How long sessions may go on after SIGTERM or `telecld drain`.
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = time)]
    pub drain_for: Duration,
    /// The most sessions at once, of all identities together.
    #[arg(long, value_name = "COUNT", default_value = "256")]
    max_sessions: usize,
    /// The most sessions on one device at once [default: no limit]
    #[arg(long, value_name = "COUNT")]
    max_device_sessions: Option<usize>,
    /// Something that clients can choose this server by, with TELECL_MATCH. May be repeated.
    #[arg(long = "label", alias = "labels", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// Serves /metrics for Prometheus, and /healthz and /readyz, over plain HTTP.
    #[arg(long, value_name = "HOST:PORT")]
    pub metrics_listen: Option<HostPort>,
    /// A log filter, such as `debug` [default: TELECL_LOG, or else info]
    #[arg(long, value_name = "FILTER")]
    pub log: Option<Targets>,
    /// The form of the log's lines.
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// Lets workers do all that this user can.
    #[arg(long)]
    pub no_sandbox: bool,
    /// A further file or folder that a driver needs to read. May be repeated.
    #[arg(long, value_name = "PATH")]
    pub sandbox_read: Vec<PathBuf>,
    /// A further environment variable that a driver needs. May be repeated.
    #[arg(long, value_name = "NAME")]
    pub sandbox_env: Vec<String>,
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
    #[command(flatten)]
    pub places: Places,
}

/// The flags that every command takes.
#[derive(Args)]
pub struct Places {
    /// Where the keys and compiler caches are kept [default: ~/.local/state/telecl]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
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

/// The options, checked against each other.
pub struct Settings {
    pub options: Options,
    pub certificates: Option<CertificateFiles>,
    pub quotas: Quotas,
    pub state: StateDir,
}

impl Options {
    /// From the flags of any command, the variables and the file. The file's quotas come with them.
    pub fn load(flags: &ArgMatches) -> Result<(Self, Quotas)> {
        let mut sources = Sources { flags: Some(flags), prefix: Some(PREFIX), files: Vec::new() };
        let Places { config, state_dir, .. } = sources.resolve()?;
        let usual = Some(Path::new(SYSTEM_FILE)).filter(|path| state_dir.is_none() && path.exists());
        let (config, mut particular) = (config.or(usual.map(Into::into)), [Vec::new(), Vec::new()]);
        if let Some(path) = &config {
            let mut file = File::read(path)?;
            for (key, quotas) in ["identities", "users"].into_iter().zip(&mut particular) {
                for (name, section) in file.take_sections(key, "quota")? {
                    quotas.push((name, Sources { files: vec![section], ..Sources::default() }.resolve()?));
                }
            }
            sources.files.push(file);
        }
        let (mut options, [named, users]) = (sources.resolve::<Self>()?, particular);
        options.places.config = config;
        let quotas = Quotas::new(options.quota.clone(), named, users)?;
        Ok((options, quotas))
    }

    pub fn misspelt_variables() -> Vec<String> {
        let with_clients_prefix = ["STATE_DIR", "AUTHORITY", "DENY_LIST", "LISTEN"]
            .into_iter()
            .filter(|key| std::env::var_os(format!("TELECL_{key}")).is_some())
            .map(|key| format!("TELECL_{key} is not a setting: did you mean {PREFIX}_{key}?"));
        misspelt_variables::<Self>(PREFIX).into_iter().chain(with_clients_prefix).collect()
    }

    pub fn limits(&self) -> Limits {
        Limits {
            sessions: self.max_sessions,
            device_sessions: self.max_device_sessions.unwrap_or(usize::MAX),
        }
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        self.labels.iter().cloned().collect()
    }
}

/// In the state directory: the paths of `authority` and `deny_list` that it was last used with.
const FARM_FILE: &str = "farm.json";

impl Places {
    /// So that the commands use the farm's files even if they are given only the state directory.
    pub fn record(&self, state: &StateDir) -> Result<()> {
        let paths = [&self.authority, &self.deny_list].map(|path| std::path::absolute(path.as_ref()?).ok());
        if paths == Self::recorded(state) {
            return Ok(());
        }
        let written = state.write(FARM_FILE, &serde_json::to_string(&paths)?);
        written.context("later commands will need --authority and --deny-list again")
    }

    /// Fills in those that have not been given.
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

impl Settings {
    pub fn new(mut options: Options, quotas: Quotas) -> Result<Self> {
        if options.listen.is_empty() {
            ensure!(
                !options.insecure,
                "--insecure has no default address: say where with --listen HOST:PORT"
            );
            options.listen.push(DEFAULT_ADDRESS.parse()?);
        }
        let certificates = match (options.tls_cert.take(), options.tls_key.take(), options.client_ca.take()) {
            (None, None, None) => None,
            (Some(chain), Some(key), Some(clients)) if !options.insecure => {
                Some(CertificateFiles { chain, key, clients })
            }
            _ => bail!("tls_cert, tls_key and client_ca go together, and not with insecure"),
        };
        ensure!(
            options.resume_for >= Duration::from_secs(2),
            "resume_for must be 2s or more, since a heartbeat comes only every second"
        );
        ensure!(
            options.max_device_sessions != Some(0),
            "max_device_sessions is 0: leave it out for no limit"
        );
        for path in &mut options.sandbox_read {
            *path = path.canonicalize().with_context(|| format!("sandbox_read: {}", path.display()))?;
        }
        Ok(Self { state: StateDir::open(&options.places.state_dir()?)?, options, certificates, quotas })
    }
}
