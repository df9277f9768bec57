//! Starting the processes that load a driver. Each gets only the files and variables of the server that it needs.

use std::io;
use std::path::PathBuf;
use std::process::{Child, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use prost::Message;
use telecl_proto::v1::{Inventory, PlatformDescription};
use tokio::runtime::Runtime;
use tokio::task::spawn_blocking;

use super::environment;
use crate::cache::{self, Scratch};
use crate::control::{GAP, Order};
use crate::front::identity::Identity;
use crate::front::settings::Settings;
use crate::state::StateDir;
use crate::sys::child_process;
use crate::sys::control_socket::Control;
use crate::sys::sandbox::Confinement;

/// The address space that a worker needs beside its session's memory, for compilers, thread stacks and staging.
const OVERHEAD_BYTES: u64 = 3 << 30;
const OVERHEAD_BYTES_PER_CORE: u64 = 128 << 20;

/// The async runtime on which a `Spawner` must be used.
pub fn runtime() -> Result<Runtime> {
    // The runtime's blocking threads start the workers. They must never end, since a worker is killed when the
    // thread that started it ends.
    let for_ever = Duration::from_secs(u32::MAX.into());
    let mut builder = tokio::runtime::Builder::new_current_thread();
    Ok(builder.enable_all().max_blocking_threads(4).thread_keep_alive(for_ever).build()?)
}

/// The settings that decide what a new process may reach.
pub struct Spawner {
    state: StateDir,
    cache_size: u64,
    is_sandboxed: bool,
    readable: Vec<PathBuf>,
    secrets: Vec<PathBuf>,
    /// The setting `sandbox_env`.
    wanted_variables: Vec<String>,
}

/// A process that has just been started.
pub struct Spawned {
    pub child: Child,
    pub control: Control,
    /// The cache folder of its identity.
    pub cache: PathBuf,
    /// Its own folder, which must be kept until the process has gone.
    pub scratch: Option<Scratch>,
}

impl Spawner {
    pub fn new(Settings { options, certificates, state, .. }: &Settings) -> Self {
        let keys = certificates.iter().map(|files| files.key.clone());
        Self {
            state: state.clone(),
            cache_size: options.cache_size,
            is_sandboxed: !options.no_sandbox,
            readable: options.sandbox_read.clone(),
            secrets: keys
                .chain(options.paths.config.clone())
                .chain(options.paths.authority.clone())
                .chain([state.path("")])
                .collect(),
            wanted_variables: options.sandbox_env.clone(),
        }
    }

    /// Has a short-lived process load the drivers. Returns their platforms, and a sentence for each protection that
    /// the sandbox lacks on this machine.
    pub async fn describe(&self) -> Result<(Vec<PlatformDescription>, Vec<String>)> {
        let Spawned { child, control: _control, scratch: _scratch, .. } =
            self.start("describe", "server", None, Stdio::piped()).await?;
        let output = spawn_blocking(|| child.wait_with_output()).await??;
        let said = String::from_utf8_lossy(&output.stderr);
        let said = said.trim().trim_start_matches("telecld: ");
        ensure!(output.status.code().is_some(), "an OpenCL driver crashed ({}): {said}", output.status);
        ensure!(output.status.success(), "{said}");
        let gaps = said.lines().filter_map(|line| line.strip_prefix(GAP)).map(Into::into).collect();
        Ok((Inventory::decode(output.stdout.as_slice())?.platforms, gaps))
    }

    /// Starts a worker. Given a `memory` quota, the operating system limits the worker to twice that and its
    /// overhead. It is twice because the worker may keep a second copy of an SVM allocation, to find changes in it.
    pub async fn worker(&self, identity: &Identity, memory: Option<u64>) -> Result<Spawned> {
        let overhead = OVERHEAD_BYTES + OVERHEAD_BYTES_PER_CORE * telecl_proto::limits::cores() as u64;
        let data_bytes = memory.map(|bytes| bytes.saturating_mul(2).saturating_add(overhead));
        self.start("worker", &identity.to_string(), data_bytes, Stdio::null()).await
    }

    /// Runs `telecld SUBCOMMAND` with the cache folder of `owner`.
    async fn start(
        &self,
        subcommand: &str,
        owner: &str,
        data_bytes: Option<u64>,
        stdout: Stdio,
    ) -> Result<Spawned> {
        let cache = self.state.folder(&cache::folder_of(owner))?;
        let scratch = Scratch::new(&self.state, &cache).ok();
        let home = scratch.as_ref().map_or_else(|| cache.clone(), |scratch| cache::link_in(scratch.path()));
        let confinement = Confinement {
            is_sandboxed: self.is_sandboxed,
            cache: cache.clone(),
            cache_size: self.cache_size,
            scratch: scratch.as_ref().map(|scratch| scratch.path().into()),
            readable: self.readable.clone(),
            secrets: self.secrets.clone(),
            data_bytes,
        };
        let (control, stdin) = Control::pair()?;
        control.send(&Order::Confine(confinement))?;
        let mut command = child_process::own_program();
        command.arg(subcommand).env_clear().envs(environment::passed(&self.wanted_variables));
        command.env(telecl_proto::route::INSIDE_SERVER, "1");
        // ROCm makes its compiled objects and libraries in TEMP or TMP, and does not read TMPDIR.
        command.envs(["HOME", "XDG_CACHE_HOME", "TMPDIR", "TMP", "TEMP"].map(|name| (name, &home)));
        command.env("POCL_CACHE_DIR", home.join(cache::POCL)).env("CUDA_CACHE_PATH", home.join("cuda"));
        command.stdin(stdin).stdout(stdout).stderr(Stdio::piped());
        // Spawning blocks until the new process has been scheduled, which takes long on a busy machine.
        let child = spawn_blocking(move || command.spawn()).await??;
        Ok(Spawned { child, control, cache, scratch })
    }
}

/// Waits for a process that has been killed. That usually takes a moment, but a driver can delay the exit for long.
pub async fn reap(mut child: Child) -> io::Result<ExitStatus> {
    let started = Instant::now();
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        tokio::time::sleep((started.elapsed() / 8).min(Duration::from_millis(100))).await;
    }
}
