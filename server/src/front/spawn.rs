//! Starting the processes that load a driver, with no more of the server's surroundings than they need.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use prost::Message;
use telecl_proto::v1::{Inventory, PlatformDescription};
use tokio::task::spawn_blocking;

use super::environment;
use super::identity::Identity;
use super::settings::Settings;
use crate::cache::{self, Scratch};
use crate::control::{GAP, Order};
use crate::sys::control_socket::Control;
use crate::sys::sandbox::Confinement;

/// A worker's own address space beside its session's memory: compilers, thread stacks and staging.
const OVERHEAD_BYTES: u64 = 3 << 30;
const BYTES_PER_CORE: u64 = 128 << 20;

/// Asks a process of its own what the drivers offer, and what the sandbox lacks.
pub async fn describe(settings: &Settings) -> Result<(Vec<PlatformDescription>, Vec<String>)> {
    let (child, _control, _scratch) = start(settings, "describe", "server", None, Stdio::piped()).await?;
    let output = spawn_blocking(|| child.wait_with_output()).await??;
    let said = String::from_utf8_lossy(&output.stderr);
    let said = said.trim().trim_start_matches("telecld: ");
    ensure!(output.status.code().is_some(), "an OpenCL driver crashed ({}): {said}", output.status);
    ensure!(output.status.success(), "{said}");
    let gaps = said.lines().filter_map(|line| line.strip_prefix(GAP)).map(Into::into).collect();
    Ok((Inventory::decode(output.stdout.as_slice())?.platforms, gaps))
}

/// With `memory`, the operating system keeps it to about that. Twins may double what a session holds.
pub async fn worker(
    settings: &Settings,
    identity: &Identity,
    memory: Option<u64>,
) -> Result<(Child, Control, Option<Scratch>)> {
    let overhead = OVERHEAD_BYTES + BYTES_PER_CORE * telecl_proto::limits::cores() as u64;
    let data_bytes = memory.map(|bytes| bytes.saturating_mul(2).saturating_add(overhead));
    start(settings, "worker", &identity.to_string(), data_bytes, Stdio::null()).await
}

/// Collects a process that has been killed. That usually takes a moment, but a driver can hold it up for long.
pub async fn collect(mut child: Child) -> io::Result<ExitStatus> {
    let started = Instant::now();
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        tokio::time::sleep((started.elapsed() / 8).min(Duration::from_millis(100))).await;
    }
}

/// This very program, even if its file has been replaced, in a process group of its own.
async fn start(
    settings: &Settings,
    role: &str,
    owner: &str,
    data_bytes: Option<u64>,
    stdout: Stdio,
) -> Result<(Child, Control, Option<Scratch>)> {
    let cache = settings.state.folder(&format!("cache/{owner}"))?;
    let scratch = Scratch::new(&settings.state, &cache).ok();
    let home = scratch.as_ref().map_or_else(|| cache.clone(), |scratch| cache::link_in(scratch.path()));
    let places = &settings.options.places;
    let keys = settings.certificates.iter().map(|files| files.key.clone());
    let confinement = Confinement {
        is_sandboxed: !settings.options.no_sandbox,
        cache,
        scratch: scratch.as_ref().map(|scratch| scratch.path().into()),
        readable: settings.options.sandbox_read.clone(),
        secrets: keys
            .chain(places.config.clone())
            .chain(places.authority.clone())
            .chain([settings.state.path("")])
            .collect(),
        data_bytes,
    };
    let (control, theirs) = Control::pair()?;
    control.send(&Order::Confine(confinement))?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("telecld").arg(role).env_clear().envs(environment::passed(&settings.options.sandbox_env));
    command.env(telecl_proto::route::INSIDE_SERVER, "1");
    // ROCm makes its compiled objects and libraries in TEMP or TMP, and reads no TMPDIR.
    command.envs(["HOME", "XDG_CACHE_HOME", "TMPDIR", "TMP", "TEMP"].map(|name| (name, &home)));
    command.env("POCL_CACHE_DIR", home.join(crate::cache::POCL)).env("CUDA_CACHE_PATH", home.join("cuda"));
    command.process_group(0).stdin(theirs).stdout(stdout).stderr(Stdio::piped());
    // This waits until the new process has had a core, which on a busy machine takes long.
    Ok((spawn_blocking(move || command.spawn()).await??, control, scratch))
}
