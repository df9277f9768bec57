//! `telecl run`: points the system's loader at TeleCL's library alone, then becomes the program.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use telecl::settings::Settings;

const LIBRARY: &str = "libtelecl.so";

/// Returns only if the program cannot be started, with the status that a shell would give.
pub fn run(program: &OsStr, arguments: &[OsString]) -> Result<ExitCode> {
    if Settings::load()?.servers.is_empty() {
        super::complain(super::NO_SERVERS);
    }
    let vendors = vendors_folder(&library()?)?;
    let error = Command::new(program)
        .args(arguments)
        .env("OCL_ICD_VENDORS", vendors)
        .env_remove("OCL_ICD_FILENAMES")
        .exec();
    super::complain(format_args!("cannot run {}: {error}", program.display()));
    Ok(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }))
}

fn library() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let places = [program.with_file_name(LIBRARY), program.with_file_name("../lib").join(LIBRARY)];
    let found = places.iter().find_map(|place| place.canonicalize().ok());
    found.with_context(|| format!("{LIBRARY} is missing: put it beside {}", program.display()))
}

/// A folder whose one `.icd` file names the library. Both loaders take only a folder. It stays, since
/// nothing is left to remove it, and later runs use it again.
fn vendors_folder(library: &Path) -> Result<PathBuf> {
    let own = format!("telecl-{}", rustix::process::geteuid().as_raw());
    let bases = [
        telecl_proto::config::user_folder("XDG_CACHE_HOME", ".cache"),
        Some(std::env::temp_dir().join(&own)),
        Some(Path::new("/dev/shm").join(own)),
    ];
    let mut attempts = bases
        .into_iter()
        .flatten()
        .map(|base| write_icd(&base, library).with_context(|| format!("cannot write in {}", base.display())));
    let first = attempts.next().context("no folder for the loader's .icd file")?;
    first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))
}

fn write_icd(base: &Path, library: &Path) -> Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(base)?;
    // Whoever can write there chooses the code that the program loads.
    let found = fs::symlink_metadata(base)?;
    ensure!(
        found.is_dir() && found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0,
        "it is not this user's alone"
    );
    let mut hasher = DefaultHasher::new();
    library.hash(&mut hasher);
    let folder = std::path::absolute(base)?.join(format!("vendors-{:016x}", hasher.finish()));
    let (file, line) = (folder.join("telecl.icd"), [library.as_os_str().as_encoded_bytes(), b"\n"].concat());
    if !fs::read(&file).is_ok_and(|text| text == line) {
        fs::create_dir_all(&folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        draft.write_all(&line)?;
        draft.persist(file)?;
    }
    Ok(folder)
}
