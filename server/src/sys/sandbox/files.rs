//! The files that a worker may use, by Landlock: programs, libraries, its driver, its devices and its cache.

use std::os::fd::IntoRawFd;
use std::path::Path;

use anyhow::Result;
use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
    path_beneath_rules,
};
use rustix::fs::{Mode, OFlags};

use super::confinement::Confinement;
use super::driver_files;
use super::paths::{expand, without};

/// The newest version of Landlock that has been tested. An older Linux applies the rules that it knows.
const NEWEST: ABI = ABI::V6;

/// The system's files that a worker may read and run. A `*` at the end stands for the rest of a name.
const READABLE: &str = "
    /usr /lib* /bin /sbin /nix/store /run/opengl-driver /opt/rocm* /opt/amdgpu* /opt/intel /sys
    /etc/ld.so.* /etc/alternatives /etc/OpenCL /etc/localtime /etc/os-release /etc/nvidia /etc/drirc
    /proc/self /proc/cpuinfo /proc/meminfo /proc/stat /proc/version /proc/filesystems /proc/devices
    /proc/modules /proc/driver /proc/sys/vm /proc/sys/kernel/osrelease
";

/// The files that a worker may also write and control. NVIDIA's driver names its threads through /proc/self/task.
const DEVICES: &str = "
    /dev/null /dev/zero /dev/random /dev/urandom /dev/nvidia* /dev/dri /dev/kfd /dev/accel /dev/dxg
    /dev/mali* /proc/self/task
";

/// Applies the rules to this process. Returns a warning if this machine has no Landlock.
pub fn restrict(confinement: &Confinement) -> Result<Option<String>> {
    let secrets: Vec<_> = confinement.secrets.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let system = READABLE.split_whitespace().flat_map(|pattern| expand(pattern.as_ref()));
    let readable = system.chain(driver_files::find()).chain(confinement.readable.iter().cloned());
    let readable =
        readable.filter_map(|path| path.canonicalize().ok()).flat_map(|path| without(path, &secrets));
    let devices = DEVICES.split_whitespace().flat_map(|pattern| expand(pattern.as_ref()));
    let (readable, devices) = (readable.inspect(|path| pin(path)), devices.inspect(|path| pin(path)));
    let writable = confinement.scratch.iter().chain([&confinement.cache]);
    let special = AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::MakeSock | AccessFs::MakeFifo;
    let of_device = AccessFs::ReadFile
        | AccessFs::ReadDir
        | AccessFs::WriteFile
        | AccessFs::Truncate
        | AccessFs::IoctlDev;
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(NEWEST))?
        .handle_access(AccessNet::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(NEWEST)))?
        .add_rules(path_beneath_rules(devices, of_device))?
        .add_rules(path_beneath_rules(writable, AccessFs::from_all(NEWEST) & !special))?
        .restrict_self();
    // Partial enforcement is enough, since the system-call filter covers what an older Landlock lacks.
    let is_enforced = status.is_ok_and(|status| status.ruleset != RulesetStatus::NotEnforced);
    Ok((!is_enforced).then(|| {
        "Landlock is not available, so a client can read and write this user's files, the server's keys among them: \
         use Linux 5.13 or later, with landlock among its security modules".into()
    }))
}

/// Keeps the rule for a path in /proc in force. A rule belongs to an inode, and procfs makes a new inode for a name
/// once Linux has reclaimed its directory entry. A descriptor that is never closed keeps the entry, and so the rule,
/// for the life of the process.
fn pin(path: &Path) {
    if path.starts_with("/proc") {
        // A path that is not there gets no rule either.
        let _ =
            rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map(IntoRawFd::into_raw_fd);
    }
}
