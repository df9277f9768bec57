//! Starts a server on loopback for a test, and makes commands that use it. The server cannot see its clients'
//! files: see [`View`].

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use crate::{Output, View, built, run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Tls,
    Insecure,
    Unix,
}

/// A running `telecld serve`, which is killed when this value is dropped.
pub struct Server {
    process: Child,
    folder: TempDir,
    state: PathBuf,
    /// The address that the server listens on: `HOST:PORT` or `unix:PATH`.
    pub address: String,
    /// The URL that a client puts in `TELECL_SERVERS`.
    pub url: String,
}

/// A command that sees the machine's own drivers, and none of the user's TeleCL settings.
pub fn direct(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("TELECL_CONFIG", "/dev/null").env_remove("TELECL_SERVERS");
    // No test uses the user's predictions. One that wants any names a folder for them.
    command.env("TELECL_CACHE_DIR", "/dev/null");
    // This variable belongs to the tests, and `telecl` would warn of it as a misspelt setting.
    command.env_remove("TELECL_SOAK");
    command
}

/// A command that sees only the devices of these servers.
pub fn client(urls: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command;
    if let Some(platform) = foreign_client() {
        command = direct(crate::repository().join("tests/clients/run.sh"));
        // The scenarios leave out what a platform lacks, as they do for a driver.
        command.arg(&platform).args(Path::new(&program).file_name()).env("TEST_DRIVER", platform);
    } else {
        command = direct(built("telecl"));
        command.args(["run", "--"]).arg(program);
    }
    command.env("TELECL_SERVERS", urls);
    command
}

/// The platform whose programs take the place of this machine's as clients. See `tests/clients`.
pub fn foreign_client() -> Option<String> {
    std::env::var("TEST_CLIENT").ok()
}

/// The variable that has PoCL list the CPU as so many devices.
pub fn pocl_devices(count: usize) -> (&'static str, String) {
    ("POCL_DEVICES", vec!["pthread"; count].join(" "))
}

pub fn with_devices(count: usize, mut command: Command) -> Command {
    command.envs([pocl_devices(count)]);
    command
}

impl Server {
    pub fn start(transport: Transport) -> Result<Self> {
        Self::start_with(transport, None, direct(built("telecld")))
    }

    /// Starts a server with this text as its configuration file.
    pub fn configured(transport: Transport, config: &str) -> Result<Self> {
        Self::launch("127.0.0.1:0", transport, None, direct(built("telecld")), config)
    }

    /// Like `configured`, but `view` decides which files the server sees.
    pub fn seeing(view: &View, transport: Transport, config: &str) -> Result<Self> {
        Self::launch_seeing(view, "127.0.0.1:0", transport, None, direct(built("telecld")), config)
    }

    /// Starts a server with `command`, which must run `telecld`. This function adds the arguments. Without `state`,
    /// the server gets a new state directory.
    pub fn start_with(transport: Transport, state: Option<&Path>, command: Command) -> Result<Self> {
        Self::start_on("127.0.0.1:0", transport, state, command)
    }

    /// Like `start_with`, but a TCP server listens on this address.
    pub fn start_on(
        address: &str,
        transport: Transport,
        state: Option<&Path>,
        command: Command,
    ) -> Result<Self> {
        Self::launch(address, transport, state, command, "")
    }

    /// Like `start_on`, with `config` as the text of the configuration file.
    pub fn launch(
        address: &str,
        transport: Transport,
        state: Option<&Path>,
        command: Command,
        config: &str,
    ) -> Result<Self> {
        Self::launch_seeing(&View::default(), address, transport, state, command, config)
    }

    /// Like `launch`, but `view` decides which files the server sees. Only the arguments, variables and current
    /// folder of `command` are used.
    pub fn launch_seeing(
        view: &View,
        address: &str,
        transport: Transport,
        state: Option<&Path>,
        mut command: Command,
        config: &str,
    ) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let has_no_socket =
            transport == Transport::Unix && foreign_client().is_some_and(|it| it == "windows");
        let transport = if has_no_socket { Transport::Insecure } else { transport };
        if let Some(state) = state {
            // Only a folder that exists can be shared with the server.
            fs::DirBuilder::new().recursive(true).mode(0o700).create(state)?;
        }
        let state = state.map_or_else(|| Ok(folder.path().join("state")), Path::canonicalize)?;
        let listen = match transport {
            Transport::Unix => format!("unix:{}", folder.path().join("socket").display()),
            _ => address.into(),
        };
        command.args(["serve", "--listen", &listen, "--state-dir"]).arg(&state).env_remove("TELECL_LOG");
        fs::write(folder.path().join("config.toml"), config)?;
        command.arg("--config").arg(folder.path().join("config.toml"));
        command.args((transport == Transport::Insecure).then_some("--insecure"));
        let mut command = view.around(command, config, folder.path())?;
        let process =
            command.stdin(Stdio::null()).stderr(fs::File::create(folder.path().join("log"))?).spawn()?;
        let mut server = Self { process, folder, state, address: String::new(), url: String::new() };
        server.address = server.await_log("listening on ")?;
        server.url = match transport {
            Transport::Tls => server.invite("guest", &[])?,
            Transport::Insecure => format!("tcp://{}", server.address),
            Transport::Unix => server.address.replace("unix:", "unix://"),
        };
        Ok(server)
    }

    pub fn invite(&self, name: &str, options: &[&str]) -> Result<String> {
        let invited = self.manage(&[&["invite", name, "--address", &self.address], options].concat())?;
        Ok(invited.success()?.stdout.trim_end().to_owned())
    }

    /// Runs a subcommand of `telecld`, such as `revoke`, on this server's state directory.
    pub fn manage(&self, arguments: &[&str]) -> Result<Output> {
        run(direct(built("telecld")).args(arguments).arg("--state-dir").arg(&self.state))
    }

    /// Replaces the text of its configuration file.
    pub fn rewrite_config(&self, config: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.folder.path().join("config.toml"), config)?)
    }

    /// Has it apply this text as its configuration file.
    pub fn reload(&self, config: &str) -> Result<Output> {
        self.rewrite_config(config)?;
        self.manage(&["reload"])
    }

    /// Fetches a path from the server's `metrics_listen` address, and returns the whole HTTP response.
    pub fn monitor(&self, path: &str) -> Result<String> {
        let log = self.log();
        let address = log.split_once("metrics on ").and_then(|(_, rest)| rest.lines().next());
        let mut stream = TcpStream::connect(address.context("it serves no metrics")?)?;
        write!(stream, "GET {path} HTTP/1.1\r\nHost: telecl\r\n\r\n")?;
        Ok(std::io::read_to_string(stream)?)
    }

    /// The value of one series, given its name and labels.
    pub fn metric(&self, series: &str) -> Result<f64> {
        let metrics = self.monitor("/metrics")?;
        let value = metrics.lines().find_map(|line| line.strip_prefix(series));
        Ok(value.with_context(|| format!("there is no {series} in:\n{metrics}"))?.trim().parse()?)
    }

    /// What `telecld sessions --json` says.
    pub fn sessions(&self) -> Result<Vec<serde_json::Value>> {
        Ok(serde_json::from_str(&self.manage(&["sessions", "--json"])?.success()?.stdout)?)
    }

    pub fn has_stopped(&mut self) -> bool {
        self.process.try_wait().is_ok_and(|status| status.is_some_and(|status| status.success()))
    }

    /// A command that sees only this server's devices. All such commands share their predictions.
    pub fn client(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = client(&self.url, program);
        command.env("TELECL_CACHE_DIR", self.client_cache());
        command
    }

    pub(crate) fn client_cache(&self) -> PathBuf {
        self.folder.path().join("client-cache")
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn state(&self) -> &Path {
        &self.state
    }

    /// The line of a configuration file that gives another server this one's authority.
    pub fn authority_setting(&self) -> String {
        format!("authority = {:?}\n", self.state.join("authority.pem"))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// The process ids of the workers that have had a session, oldest first.
    pub fn workers(&self) -> Vec<u32> {
        let log = self.log();
        log.lines()
            .filter(|line| line.contains("session started"))
            .filter_map(|line| line.rsplit_once("worker=")?.1.parse().ok())
            .collect()
    }

    /// Waits for a line of the log that has `marker`, and returns what follows the marker.
    pub fn await_log(&mut self, marker: &str) -> Result<String> {
        let started = Instant::now();
        loop {
            let log = self.log();
            if let Some((rest, _)) = log.split_once(marker).and_then(|(_, rest)| rest.split_once(['\n', '"']))
            {
                return Ok(rest.to_owned());
            }
            if self.process.try_wait()?.is_some() {
                bail!("the server has stopped: {}", self.log());
            }
            ensure!(started.elapsed() < Duration::from_secs(60), "the server never logged `{marker}`: {log}");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // It may have been killed already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
