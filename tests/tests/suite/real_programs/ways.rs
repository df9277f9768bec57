//! Running one job on the driver and through TeleCL, with proof that its kernels ran on the server.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use telecl_tests::{Farm, Output, Server, client, direct, run_within};
use tempfile::TempDir;

/// A driver with an empty cache compiles some of these programs' kernels for minutes.
const PATIENCE: Duration = Duration::from_secs(900);

/// One way of reaching the device: directly, or through a server. Each way has its own home folder, so that the two
/// share no program's cache.
pub struct Way<'a> {
    /// The client's servers, or `None` for the driver itself.
    urls: Option<&'a str>,
    home: TempDir,
    trace: Option<PathBuf>,
}

impl<'a> Way<'a> {
    pub fn new(urls: Option<&'a str>) -> Result<Self> {
        Ok(Self { urls, home: tempfile::tempdir()?, trace: None })
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match self.urls {
            Some(urls) => client(urls, program),
            None => direct(program),
        };
        command.current_dir(self.home()).env("HOME", self.home()).env("PYTHONDONTWRITEBYTECODE", "1");
        for variable in ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"] {
            command.env_remove(variable);
        }
        command.env("TELECL_STATS", "1").envs(self.trace.iter().map(|path| ("TELECL_TRACE", path)));
        command
    }

    /// The program must succeed, and must have launched kernels if it goes through TeleCL.
    pub fn run(&self, command: &mut Command) -> Result<Output> {
        let output = run_within(command, PATIENCE)?.success()?;
        ensure!(
            self.urls.is_none() || output.stderr.contains("telecl: clEnqueueNDRangeKernel "),
            "it launched no kernel through TeleCL\n--- stdout\n{}--- stderr\n{}",
            output.stdout,
            output.stderr
        );
        Ok(output)
    }

    /// Runs `job` with a trace. Each of `kernels` must begin the name of a kernel that the server's device ran.
    fn traced<T>(&mut self, kernels: &[&str], job: impl Fn(&Way) -> Result<T>) -> Result<T> {
        let path = self.home().join("trace.json");
        self.trace = Some(path.clone());
        let result = job(self);
        self.trace = None;
        let result = result?;
        let ran = commands_on_the_device(&path)?;
        for kernel in kernels {
            ensure!(ran.iter().any(|name| name.starts_with(kernel)), "the device ran no {kernel}: {ran:?}");
        }
        Ok(result)
    }
}

fn commands_on_the_device(trace: &Path) -> Result<BTreeSet<String>> {
    let events: Vec<Value> = serde_json::from_slice(&std::fs::read(trace)?).context("the trace")?;
    let group = events.iter().find(|event| event["args"]["name"] == "device").context("no device's group")?;
    let commands = events.iter().filter(|event| event["pid"] == group["pid"] && event["ph"] == "X");
    Ok(commands.filter_map(|event| event["name"].as_str().map(str::to_owned)).collect())
}

/// Runs `job` once on the driver and `runs` times through the server, and compares each result with the driver's.
///
/// The first run through TeleCL builds from source, and later ones load the binaries that the program has saved.
/// Only the last has a trace, which shows that `kernels` ran, since tracing changes how commands are sent.
pub fn both_ways<T>(
    server: &Server,
    runs: usize,
    kernels: &[&str],
    job: impl Fn(&Way) -> Result<T>,
    agree: impl Fn(&T, &T) -> Result<()>,
) -> Result<()> {
    let expected = job(&Way::new(None)?).context("on the driver")?;
    let mut remote = Way::new(Some(&server.url))?;
    for run in 1..=runs {
        let result = if run < runs { job(&remote) } else { remote.traced(kernels, &job) };
        result
            .and_then(|result| agree(&expected, &result))
            .with_context(|| format!("in run {run} of {runs} through TeleCL"))?;
    }
    Ok(())
}

/// Runs `job` on the driver, and again while its session is moved to and fro, and compares the results.
pub fn while_moving<T>(
    farm: &Farm,
    job: impl Fn(&Way) -> Result<T>,
    agree: impl Fn(&T, &T) -> Result<()>,
) -> Result<()> {
    let (expected, urls) = (job(&Way::new(None)?).context("on the driver")?, farm.urls());
    let move_it = |server: &Server, _: &mut _| {
        let has_memory = server.sessions()?.iter().any(|session| session["memory_bytes"].as_u64() > Some(0));
        Ok(has_memory && server.manage(&["move", "--all"])?.stdout.contains("has moved"))
    };
    let (found, moves) = farm.keep_disturbing(1, 300, move_it, || job(&Way::new(Some(&urls))?))?;
    println!("{moves} moves");
    ensure!(moves >= 3, "it has moved only {moves} times while it had memory");
    agree(&expected, &found?)
}
