//! The client's settings. Each is a flag of `telecl`, a variable `TELECL_KEY` and a key of the
//! configuration file. The doc comments on the fields that clap derives from are the text of `--help`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgMatches, Args, ValueEnum};
use telecl_cli::settings::{Error, File, Sources, misspelt_variables, time};
use telecl_cli::sys::{CACHE_FOLDER, CONFIG_FILES, NULL_DEVICE, cache_folder, config_folder};
use telecl_proto::limits::JOB_TEXT_BYTES;

use crate::capabilities::Emulated;
use crate::condition::Condition;
use crate::sys::files::is_null_device;
use crate::sys::setup::system_config;
use crate::transport::Credentials;

pub const PREFIX: &str = "TELECL";

#[derive(Args, Clone)]
pub struct Settings {
    /// Comma-separated URLs: invites, `tls://HOST:PORT`, `unix:///PATH` or `tcp://HOST:PORT`.
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    pub servers: Vec<String>,
    /// `all`, or a number: that many of the least loaded devices.
    #[arg(long, value_name = "COUNT", default_value = "all", value_parser = count)]
    pub devices: Count,
    /// What a device must be, such as `type=gpu,memory>=8GiB,label.zone=west`.
    #[arg(id = "match", long = "match", value_name = "CONDITIONS", value_delimiter = ',')]
    pub conditions: Vec<Condition>,
    /// The devices of like drivers on all servers form one platform, and a context may hold any of them.
    #[arg(long)]
    pub merge: bool,
    /// Offers these kinds of memory on a device that has coarse-grained SVM and lacks them.
    #[arg(long, value_name = "KINDS", value_delimiter = ',', ignore_case = true)]
    pub emulate: Vec<Emulated>,
    /// How long to wait for a number of devices while all are full, or for a server on which a session can go on.
    #[arg(long, value_name = "TIME", default_value = "2min", value_parser = time)]
    pub wait: Duration,
    /// Never runs without its devices: waits for them, and for servers that do not answer, and then exits with 69.
    #[arg(long)]
    pub require: bool,
    /// Says on stderr where the job runs, and in which session.
    #[arg(long)]
    pub announce: bool,
    /// A tag for this job, which the server shows with its sessions and writes to its log.
    #[arg(long, value_name = "TAG", value_hint = clap::ValueHint::Other, value_parser = tag)]
    pub job: Option<String>,
    /// Takes a checkpoint this often, such as `30s`, so that a session outlives its server [default: never]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub checkpoint: Option<Duration>,
    /// `marked` adds " (TeleCL)" to a platform's name. `driver` leaves it as it is, for programs that compare it.
    #[arg(long, value_name = "STYLE", default_value = "marked", ignore_case = true)]
    pub platform_name: PlatformName,
    /// Every command waits for the server's answer, so that an error comes from its own call.
    #[arg(long)]
    pub sync: bool,
    /// On a `slow` link, bytes are compressed, and those that the server has are left out. `auto` measures the link.
    #[arg(long, value_name = "SPEED", default_value = "auto", ignore_case = true)]
    pub link: Link,
    /// Prints round trips and bytes by call, at exit.
    #[arg(long)]
    pub stats: bool,
    /// Keeps those statistics current in a file, while the program runs. `%p` is the process id.
    #[arg(long, value_name = "FILE")]
    pub stats_file: Option<String>,
    /// Finds changes to SVM and USM by comparing, without the kernel's help.
    #[arg(long)]
    pub scan: bool,
    #[arg(long, value_name = "DIR")]
    #[arg(help = format!("Where to keep what drivers have answered, for later runs. `{NULL_DEVICE}` keeps nothing [default: {CACHE_FOLDER}]"))]
    cache_dir: Option<PathBuf>,
    /// Writes a timeline for Perfetto. `%p` is the process id.
    #[arg(long, value_name = "FILE")]
    pub trace: Option<String>,
    /// A log filter, such as `debug`.
    #[arg(long, value_name = "FILTER")]
    pub log: Option<String>,
    /// For `tls://`: the server's authority (PEM).
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// For `tls://`: this client's certificate chain (PEM).
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// For `tls://`: its private key (PEM).
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    #[command(flatten)]
    pub file: ConfigFile,
}

#[derive(Args, Clone)]
pub struct ConfigFile {
    #[arg(long, value_name = "FILE", help = format!("A TOML file of settings [default: {CONFIG_FILES}]"))]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum PlatformName {
    Marked,
    Driver,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Link {
    Auto,
    Slow,
    Fast,
}

/// How many of the matching devices a program is shown.
#[derive(Clone, Copy)]
pub enum Count {
    All,
    /// This many of the least loaded.
    Best(usize),
}

fn count(text: &str) -> Result<Count, String> {
    match text.parse() {
        Ok(count @ 1..) => Ok(Count::Best(count)),
        _ if text.eq_ignore_ascii_case("all") => Ok(Count::All),
        _ => Err(format!("`{text}` is neither `all` nor a number from 1 up. TELECL_MATCH chooses by name")),
    }
}

fn tag(text: &str) -> Result<String, String> {
    let problem = || format!("a job's tag may have {JOB_TEXT_BYTES} bytes, and this one has {}", text.len());
    (text.len() <= JOB_TEXT_BYTES).then(|| text.into()).ok_or_else(problem)
}

impl ConfigFile {
    pub fn load(flags: Option<&ArgMatches>) -> Result<Self, Error> {
        Sources { flags, prefix: Some(PREFIX), files: Vec::new() }.resolve()
    }

    /// The file that was named, or else the user's own, which may not exist.
    pub fn path(&self) -> Option<PathBuf> {
        self.config.clone().or_else(|| Some(config_folder()?.join("config.toml")))
    }

    /// The files that are read: the one that was named, or else the user's and the system's. The first overrides
    /// the second.
    pub fn paths(&self) -> Vec<PathBuf> {
        let own = self.path().filter(|path| self.config.is_some() || path.exists());
        own.into_iter().chain(self.config.is_none().then(system_config).flatten()).collect()
    }
}

impl Settings {
    pub fn load(flags: Option<&ArgMatches>) -> Result<Self, Error> {
        let files =
            ConfigFile::load(flags)?.paths().iter().map(|path| File::read(path)).collect::<Result<_, _>>()?;
        let mut settings: Self = Sources { flags, prefix: Some(PREFIX), files }.resolve()?;
        // These files are read later, when the program may have changed its working directory.
        for path in
            [&mut settings.cache_dir, &mut settings.tls_ca, &mut settings.tls_cert, &mut settings.tls_key]
        {
            *path = path.take().and_then(|path| std::path::absolute(path).ok());
        }
        Ok(settings)
    }

    /// Whether `require` is set, or itself has a mistake, in settings that cannot be loaded.
    pub fn may_require() -> bool {
        #[derive(Args)]
        struct Requirement {
            #[arg(long)]
            require: bool,
        }
        let paths = ConfigFile::load(None).map(|file| file.paths()).unwrap_or_default();
        let files = paths.iter().filter_map(|path| File::read(path).ok()).collect();
        Sources { flags: None, prefix: Some(PREFIX), files }
            .resolve_some()
            .map_or(true, |it: Requirement| it.require)
    }

    pub fn misspelt_variables() -> Vec<String> {
        misspelt_variables::<Self>(PREFIX)
    }

    pub fn cache_folder(&self) -> Option<PathBuf> {
        let folder = self.cache_dir.clone().or_else(cache_folder);
        folder.filter(|folder| !is_null_device(folder))
    }

    pub fn credentials(&self) -> Credentials {
        Credentials {
            authorities: self.tls_ca.clone(),
            chain: self.tls_cert.clone(),
            key: self.tls_key.clone(),
        }
    }
}
