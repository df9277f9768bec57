//! The files that a worker may use, by Landlock: programs, libraries, its driver, its devices and its cache.

use std::ffi::OsStr;
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
    path_beneath_rules,
};
use rustix::fs::{Mode, OFlags};

use super::confinement::Confinement;

/// The newest that has been tested. An older kernel applies what it knows.
const NEWEST: ABI = ABI::V6;

/// A `*` at the end stands for the rest of a name.
const READABLE: &str = "
    /usr /lib* /bin /sbin /nix/store /run/opengl-driver /opt/rocm* /opt/amdgpu* /opt/intel /sys
    /etc/ld.so.* /etc/alternatives /etc/OpenCL /etc/localtime /etc/os-release /etc/nvidia /etc/drirc
    /proc/self /proc/cpuinfo /proc/meminfo /proc/stat /proc/version /proc/filesystems /proc/devices
    /proc/modules /proc/driver /proc/sys/vm /proc/sys/kernel/osrelease
";

/// NVIDIA's driver names its threads through the last.
const DEVICES: &str = "
    /dev/null /dev/zero /dev/random /dev/urandom /dev/nvidia* /dev/dri /dev/kfd /dev/accel /dev/dxg
    /dev/mali* /proc/self/task
";

/// What a driver that is installed under a prefix of its own may need there.
const IN_PREFIX: &str = "lib* bin include share etc/OpenCL x86_64-* aarch64-*";

/// Returns what is missing, if Landlock is.
pub fn restrict(confinement: &Confinement) -> Result<Option<String>> {
    let secrets: Vec<_> = confinement.secrets.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let system = READABLE.split_whitespace().flat_map(|pattern| expand(pattern.as_ref()));
    let readable = system.chain(drivers()).chain(confinement.readable.iter().cloned());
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
    // What an older Landlock lacks, the system-call filter covers.
    let is_enforced = status.is_ok_and(|status| status.ruleset != RulesetStatus::NotEnforced);
    Ok((!is_enforced).then(|| {
        "Landlock is not available, so a client can read and write this user's files, the server's keys among them: \
         use Linux 5.13 or later, with landlock among its security modules".into()
    }))
}

/// A rule belongs to an inode, and procfs makes a new inode for a name once the kernel has reclaimed its directory
/// entry. A descriptor that is never closed keeps the entry, and so the rule, for the life of the process.
fn pin(path: &Path) {
    if path.starts_with("/proc") {
        // A path that is not there gets no rule either.
        let _ =
            rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map(IntoRawFd::into_raw_fd);
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn expand(pattern: &Path) -> Vec<PathBuf> {
    let start = pattern.file_name().and_then(OsStr::to_str).and_then(|name| name.strip_suffix('*'));
    let Some((folder, start)) = pattern.parent().zip(start) else { return vec![pattern.into()] };
    let matches = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    entries(folder).filter(matches).collect()
}

/// Landlock can only allow, so a folder that holds a secret is allowed by its other entries.
fn without(path: PathBuf, secrets: &[PathBuf]) -> Vec<PathBuf> {
    if secrets.iter().any(|secret| path.starts_with(secret)) {
        Vec::new()
    } else if secrets.iter().any(|secret| secret.starts_with(&path)) {
        entries(&path).filter(|entry| !entry.is_symlink()).flat_map(|entry| without(entry, secrets)).collect()
    } else {
        vec![path]
    }
}

/// The `.icd` files that the loader will read, and the places of the drivers that they name.
fn drivers() -> Vec<PathBuf> {
    let list =
        |name| env::var_os(name).map(|list| env::split_paths(&list).collect::<Vec<_>>()).unwrap_or_default();
    let vendors =
        [list("OCL_ICD_VENDORS"), list("OPENCL_VENDOR_PATH"), vec!["/etc/OpenCL/vendors".into()]].concat();
    let files: Vec<_> = vendors.iter().flat_map(|place| entries(place).chain([place.clone()])).collect();
    let is_icd = |file: &&PathBuf| file.extension().is_some_and(|ending| ending == "icd");
    let named = files
        .iter()
        .filter(is_icd)
        .filter_map(|file| Some(PathBuf::from(fs::read_to_string(file).ok()?.trim())));
    let libraries =
        named.chain(list("OCL_ICD_FILENAMES")).chain(vendors.iter().filter(|place| place.is_file()).cloned());
    let mut paths = [files.clone(), list("LD_LIBRARY_PATH"), list("LD_PRELOAD")].concat();
    for library in
        libraries.filter(|library| library.is_absolute()).filter_map(|library| library.canonicalize().ok())
    {
        let is_lib = |folder: &&Path| folder.file_name().is_some_and(|name| name == "lib" || name == "lib64");
        if let Some(prefix) = library.ancestors().find(is_lib).and_then(Path::parent) {
            paths.extend(IN_PREFIX.split(' ').flat_map(|pattern| expand(&prefix.join(pattern))));
        }
        paths.push(library);
    }
    paths.retain(|path| path.is_absolute());
    paths
}
