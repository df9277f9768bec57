//! Starting the processes that load a driver, with no more of the server's surroundings than they need.

use std::ffi::OsStr;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use opencl_sys::{CL_DEVICE_TYPE, CL_DEVICE_TYPE_CPU};
use prost::Message;
use telecl_proto::text::printable;
use telecl_proto::v1::{Inventory, PlatformDescription};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::{Duration, Instant};

use super::identity::Identity;
use super::quota::name_of;
use crate::control::{Confinement, Control, Order};
use crate::settings::Settings;

/// How the names of the variables start that loaders and drivers read. Others may hold secrets.
const PASSED_ON: &str = "
    PATH LANG LC_ TZ LD_ MALLOC_ RUST_BACKTRACE TELECL_SCAN OCL_ OPENCL_ CL_ POCL_ HWLOC_ CUDA_ NVIDIA_ __NV
    __GL ROCM_ ROCR_ HSA_ HIP_ AMD_ GPU_ INTEL_ NEO IGC_ ZE_ TBB_ RUSTICL_ MESA_
";

/// A worker's own address space beside its session's memory: compilers, thread stacks and staging.
const OVERHEAD_BYTES: u64 = 3 << 30;
const BYTES_PER_CORE: u64 = 128 << 20;

const LOG_LINE_BYTES: u64 = 4 << 10;
/// Beyond this many in a second, a worker's lines are dropped.
const LOG_LINES: usize = 200;

/// Asks a process of its own what the drivers offer.
pub async fn describe(settings: &Settings) -> Result<Vec<PlatformDescription>> {
    let (child, _control) = start(settings, "describe", "server", None, Stdio::piped())?;
    let output = child.wait_with_output().await?;
    let said = String::from_utf8_lossy(&output.stderr);
    let said = said.trim().trim_start_matches("telecld: ");
    ensure!(output.status.code().is_some(), "an OpenCL driver crashed ({}): {said}", output.status);
    ensure!(output.status.success(), "{said}");
    for gap in said.lines().filter_map(|line| line.strip_prefix(crate::worker::GAP)) {
        tracing::warn!("{}", printable(gap));
    }
    let platforms = Inventory::decode(output.stdout.as_slice())?.platforms;
    for (number, device) in (1..).zip(platforms.iter().flat_map(|platform| &platform.devices)) {
        tracing::info!("serving #{number} {}", printable(name_of(device)));
    }
    Ok(platforms)
}

/// Whether a kernel on any of these devices would be native code in its worker.
pub fn has_cpu(platforms: &[PlatformDescription]) -> bool {
    let mut infos = platforms.iter().flat_map(|platform| &platform.devices).flat_map(|device| &device.info);
    infos.any(|info| info.number(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU != 0)
}

/// With `memory`, the operating system keeps it to about that. Twins may double what a session holds.
pub fn worker(settings: &Settings, identity: &Identity, memory: Option<u64>) -> Result<(Child, Control)> {
    let overhead = OVERHEAD_BYTES + BYTES_PER_CORE * telecl_proto::limits::cores() as u64;
    let data_bytes = memory.map(|bytes| bytes.saturating_mul(2).saturating_add(overhead));
    let (mut child, control) = start(settings, "worker", &identity.to_string(), data_bytes, Stdio::null())?;
    tokio::spawn(relay_log(
        child.id().unwrap_or(0),
        child.stderr.take().context("the worker has no stderr")?,
    ));
    Ok((child, control))
}

/// This very program, even if its file has been replaced, in a process group of its own.
fn start(
    settings: &Settings,
    role: &str,
    owner: &str,
    data_bytes: Option<u64>,
    stdout: Stdio,
) -> Result<(Child, Control)> {
    let cache = settings.state.folder(&format!("cache/{owner}"))?;
    let keys = settings.certificates.iter().map(|files| files.key.clone());
    let confinement = Confinement {
        is_sandboxed: settings.is_sandboxed,
        cache: cache.clone(),
        readable: settings.sandbox_read.clone(),
        secrets: keys.chain(settings.config.clone()).chain([settings.state.path("")]).collect(),
        data_bytes,
    };
    let (control, theirs) = Control::pair()?;
    control.send(&Order::Confine(confinement), None)?;
    let is_passed = |name: &OsStr| {
        PASSED_ON.split_whitespace().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
            || settings.sandbox_env.iter().any(|wanted| name == wanted.as_str())
    };
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("telecld")
        .arg(role)
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| is_passed(name)));
    command.env(telecl_proto::route::INSIDE_SERVER, "1");
    command.envs(["HOME", "XDG_CACHE_HOME", "TMPDIR"].map(|name| (name, &cache)));
    command.env("POCL_CACHE_DIR", cache.join("pocl")).env("CUDA_CACHE_PATH", cache.join("cuda"));
    Ok((command.process_group(0).stdin(theirs).stdout(stdout).stderr(Stdio::piped()).spawn()?, control))
}

/// A compiler's messages quote the client's source, so a worker's lines are logged as text.
async fn relay_log(pid: u32, stderr: ChildStderr) {
    let (mut reader, mut line) = (BufReader::new(stderr), Vec::new());
    let (mut since, mut count) = (Instant::now(), 0);
    while (&mut reader).take(LOG_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|bytes| bytes > 0) {
        if since.elapsed() > Duration::from_secs(1) {
            (since, count) = (Instant::now(), 0);
        }
        count += 1;
        if count <= LOG_LINES {
            tracing::info!(worker = pid, "{}", printable(line.trim_ascii_end()));
        }
        line.clear();
    }
}
