//! `TELECL_STATS_FILE`: a file that holds the statistics so far, for a program that is still running or is killed.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fs, io};

use crate::lock::{Mutex, rank};
use crate::sys::setup::{Readers, replace_file};
use crate::{guest, stats, sys};

const INTERVAL: Duration = Duration::from_millis(500);

static PATH: OnceLock<PathBuf> = OnceLock::new();

/// What the file holds. It is `None` after the last write, so that the exit cuts no later one short.
static WRITTEN: Mutex<Option<String>, rank::Object> = Mutex::new(None);

/// Writes the file for the first time. `%p` in the path stands for the process id.
pub fn start(path: &str) -> io::Result<()> {
    let path = std::path::absolute(path.replace("%p", &std::process::id().to_string()))?;
    // Each write replaces the file, which must not happen to a device, or to what `/dev/stderr` leads to.
    if fs::symlink_metadata(&path).is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    stats::enable();
    update(&path, WRITTEN.lock().insert(String::new()))?;
    PATH.get_or_init(|| path);
    Ok(())
}

/// Writes the file for the last time.
pub fn finish() -> io::Result<()> {
    let Some(path) = PATH.get() else { return Ok(()) };
    let written = WRITTEN.lock().take();
    written.map_or(Ok(()), |mut written| update(path, &mut written))
}

fn update(path: &Path, written: &mut String) -> io::Result<()> {
    if let Some(report) = stats::report().filter(|report| report != written) {
        replace_file(path, report.as_bytes(), Readers::Unchanged)?;
        *written = report;
    }
    Ok(())
}

/// A thread that keeps the file current, until this is dropped. Each session has one, since the library may have no
/// thread between sessions.
pub struct Keeper(Option<(Sender<()>, JoinHandle<()>)>);

impl Keeper {
    /// It starts no thread if there is no file.
    pub fn start() -> Self {
        let start = |path: &'static PathBuf| {
            let (stop, is_stopped) = mpsc::channel();
            let keep = move || {
                sys::thread::isolate_descriptors(false);
                let mut goes_on = true;
                while goes_on {
                    goes_on = is_stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout);
                    // A write that fails is tried again, and the one at exit reports its failure.
                    let _ = WRITTEN.lock().as_mut().map(|written| update(path, written));
                }
            };
            let thread = guest::spawn("stats", keep);
            Some((
                stop,
                thread.inspect_err(|error| guest::warn(format_args!("TELECL_STATS_FILE: {error}"))).ok()?,
            ))
        };
        Self(PATH.get().and_then(start))
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}
