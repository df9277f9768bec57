//! The options of `telecld serve`, and reading them from flags, variables and the configuration file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgMatches, Args, ValueEnum};
use telecl_cli::settings::{File, Sources, misspelt_variables, time};
use telecl_proto::invite::HostPort;
use telecl_proto::placement::Limits;
use tracing_subscriber::filter::Targets;

use super::address::Address;
use super::part::Part;
use super::paths::Paths;
use super::quota::{Quota, Quotas, size};
use crate::sys::files::SERVICE_CONFIG;
use crate::sys::unix_socket::Access;

pub const PREFIX: &str = "TELECLD";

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
    /// Has every drain first move what it can to the clients' other servers.
    #[arg(long)]
    pub move_on_drain: bool,
    /// Where other servers reach this one, to move a session here [default: where its client has reached it]
    #[arg(long, value_name = "HOST:PORT")]
    pub peer_address: Option<HostPort>,
    /// Moves a session to disk once it has been idle for this long, or its client has been absent for `resume_for`. A
    /// drain then parks the sessions that outlast it [default: never]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub park_after: Option<Duration>,
    /// How long a parked session is kept.
    #[arg(long, value_name = "TIME", default_value = "7days", value_parser = time)]
    pub park_for: Duration,
    /// The most disk for all parked sessions together.
    #[arg(long, value_name = "SIZE", default_value = "64GiB", value_parser = size)]
    pub park_size: u64,
    /// The most sessions at once, of all identities together.
    #[arg(long, value_name = "COUNT", default_value = "256")]
    max_sessions: usize,
    /// The most sessions on one device at once [default: no limit]
    #[arg(long, value_name = "COUNT")]
    max_device_sessions: Option<usize>,
    /// The most of each device's memory for all sessions together, such as `75%` or `16GiB` [default: all]
    #[arg(long, value_name = "PART")]
    pub(super) device_memory: Option<Part>,
    /// The most disk for one identity's caches of uploads and compiled kernels.
    #[arg(long, value_name = "SIZE", default_value = "8GiB", value_parser = size)]
    pub cache_size: u64,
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
    pub(super) tls_cert: Option<PathBuf>,
    /// Its private key (PEM).
    #[arg(long, value_name = "FILE")]
    pub(super) tls_key: Option<PathBuf>,
    /// The authorities (PEM) whose client certificates are let in.
    #[arg(long, value_name = "FILE")]
    pub(super) client_ca: Option<PathBuf>,
    #[command(flatten)]
    quota: Quota,
    #[command(flatten)]
    pub paths: Paths,
    /// How each setting was given, by its key.
    #[arg(skip)]
    pub texts: BTreeMap<String, Vec<OsString>>,
}

impl Options {
    /// Reads the options from the flags of any command, the variables and the file. Also returns the quotas, since
    /// the file may have one for each identity.
    pub fn load(flags: &ArgMatches) -> Result<(Self, Quotas)> {
        let mut sources = Sources { flags: Some(flags), prefix: Some(PREFIX), files: Vec::new() };
        let Paths { config, state_dir, .. } = sources.resolve()?;
        // By default the packaged service's file is read, so that the commands find that server by themselves.
        let usual = Some(Path::new(SERVICE_CONFIG)).filter(|path| state_dir.is_none() && path.exists());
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
        (options.paths.config, options.texts) = (config, sources.texts::<Self>()?);
        let quotas = Quotas::new(options.quota.clone(), named, users)?;
        Ok((options, quotas))
    }

    /// Fails for a value that is well formed, but of no use.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.resume_for >= Duration::from_secs(2),
            "resume_for must be 2s or more, since a heartbeat comes only every second"
        );
        ensure!(
            self.park_after.is_none_or(|after| after >= Duration::from_millis(100)),
            "park_after must be 100ms or more: leave it out to park nothing"
        );
        ensure!(self.max_device_sessions != Some(0), "max_device_sessions is 0: leave it out for no limit");
        Ok(())
    }

    /// A warning for each environment variable that looks as if it was meant as a setting.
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
