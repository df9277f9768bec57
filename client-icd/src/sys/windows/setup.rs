//! The files, users and processes with which `telecl` sets a machine up and starts programs.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::windows::ffi::OsStringExt;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Component, Path, PathBuf, Prefix};
use std::process::{Child, Command};
use std::ptr::null;

use windows_sys::Win32::Storage::FileSystem::GetShortPathNameW;
use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;
use windows_sys::Win32::System::JobObjects::*;
use windows_sys::Win32::System::LibraryLoader::SetDllDirectoryW;

use super::access;
pub use crate::sys::readers::Readers;

/// What to tell a user whose invite others can read.
pub const HOW_TO_HIDE: &str = "`telecl login` saves it for you alone";

/// The configuration file for all users, if there is one that this user can read. Any user may create that path, so
/// another's file is passed over.
pub fn system_config() -> Option<PathBuf> {
    let path = Path::new(&std::env::var_os("ProgramData")?).join(r"telecl\config.toml");
    (File::open(&path).is_ok() && access::has_trusted_owner(&path).ok()?).then_some(path)
}

/// The one name of a file that exists, in a form that other programs take.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    let real = path.canonicalize()?;
    let mut parts = real.components();
    let start = match parts.next() {
        Some(Component::Prefix(prefix)) => match prefix.kind() {
            Prefix::VerbatimDisk(letter) => format!("{}:", char::from(letter)),
            Prefix::VerbatimUNC(host, share) => format!(r"\\{}\{}", host.display(), share.display()),
            _ => return Ok(real),
        },
        _ => return Ok(real),
    };
    Ok(Path::new(&start).join(parts))
}

/// The other name of a file that exists, which is in ASCII. A volume may keep no such names, and the name is then the same.
pub fn short_path(path: &Path) -> io::Result<PathBuf> {
    let mut short = vec![0; 1 << 15];
    // SAFETY: the name ends in a zero, and the buffer has this many units.
    let len =
        unsafe { GetShortPathNameW(access::wide(path).as_ptr(), short.as_mut_ptr(), short.len() as u32) };
    let short = short.get(..len as usize).filter(|_| len > 0).ok_or_else(io::Error::last_os_error)?;
    Ok(OsString::from_wide(short).into())
}

/// Makes a folder that only this user can enter, and any that are missing above it.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() { Ok(()) } else { fs::create_dir_all(path).and_then(|()| access::keep_to_user(path)) }
}

pub fn is_readable_by_others(path: &Path) -> bool {
    access::has_other_users(path).unwrap_or(false)
}

/// Writes a file whole or not at all. If the path is a link, it writes the file that the link leads to. Unless it is for
/// its owner alone, it gets the rights that its folder gives.
pub fn replace_file(path: &Path, bytes: &[u8], readers: Readers) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    // Nobody can open the draft while it still has its folder's rights.
    let create = |name: &Path| File::options().write(true).create_new(true).share_mode(0).open(name);
    let mut draft = tempfile::Builder::new().make_in(path.with_file_name(""), create)?;
    if let Readers::Owner = readers {
        access::keep_to_user(draft.path())?;
    }
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.into_temp_path().persist(path).map_err(|failed| failed.error)
}

/// Has the programs that this process starts look in a folder for their DLLs, before they look in the system's. They then
/// no longer look in the current folder.
pub fn prefer_libraries_in(folder: &Path) -> io::Result<()> {
    // SAFETY: the name ends in a zero.
    let is_set = unsafe { SetDllDirectoryW(access::wide(folder).as_ptr()) } != 0;
    if is_set { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Runs the command's program, and then exits as that has. It returns only if the program cannot be started.
pub fn exec(command: &mut Command) -> io::Error {
    /// The program gets Ctrl-C too, and decides whether to end.
    unsafe extern "system" fn ignore(_: u32) -> i32 {
        1
    }
    // SAFETY: the handler does nothing.
    unsafe { SetConsoleCtrlHandler(Some(ignore), 1) };
    match command.spawn().inspect(end_with_this_process).and_then(|mut child| child.wait()) {
        Ok(status) => std::process::exit(status.code().unwrap_or(1)),
        Err(error) => error,
    }
}

/// Puts a child in a job whose only handle is this process's. The child's own children stay out of it, as they would
/// outlive it on Linux. If any step fails, the child merely runs on.
fn end_with_this_process(child: &Child) {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK;
    let (start, size) = ((&raw const limits).cast(), size_of_val(&limits) as u32);
    // SAFETY: both arguments may be null.
    let job = unsafe { CreateJobObjectW(null(), null()) };
    // SAFETY: the structure is the one for this class.
    unsafe { SetInformationJobObject(job, JobObjectExtendedLimitInformation, start, size) };
    // SAFETY: the call only reads the two handles.
    unsafe { AssignProcessToJobObject(job, child.as_raw_handle()) };
}
