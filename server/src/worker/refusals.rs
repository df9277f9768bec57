//! Tells the user why the server has refused something, which an OpenCL error code cannot say.
//!
//! A worker serves one session, so any of its threads may leave a line here. The line goes to the client ahead of
//! the next notice, and so ahead of the error that it explains.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use opencl_sys::CL_OUT_OF_HOST_MEMORY;
use parking_lot::Mutex;
use telecl_proto::ClResult;

use crate::cache;

/// A program may probe sizes in a loop, so each cause is told at most once in this time.
const QUIET: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Device,
    Memory,
    Limit(&'static str),
    Disk,
}

struct Told {
    cause: Cause,
    at: Instant,
    unsent: Option<String>,
}

static TOLD: Mutex<Vec<Told>> = Mutex::new(Vec::new());
/// This is checked for each notice, so that only a refusal costs taking the lock.
static HAS_UNSENT: AtomicBool = AtomicBool::new(false);

/// Leaves a line for the client's stderr, and writes it to the server's log.
pub fn tell(cause: Cause, line: impl Display) {
    let mut told = TOLD.lock();
    told.retain(|earlier| earlier.unsent.is_some() || earlier.at.elapsed() < QUIET);
    if told.iter().all(|earlier| earlier.cause != cause) {
        eprintln!("{line}");
        told.push(Told { cause, at: Instant::now(), unsent: Some(line.to_string()) });
        HAS_UNSENT.store(true, SeqCst);
    }
}

/// Refuses a `count` of things that is over their `limit`. `what` is their name in the plural.
pub fn within_limit(count: usize, limit: usize, what: &'static str) -> ClResult {
    if count > limit {
        explain_limit(limit, what);
        return Err(CL_OUT_OF_HOST_MEMORY);
    }
    Ok(())
}

pub fn explain_limit(limit: usize, what: &'static str) {
    tell(Cause::Limit(what), format_args!("a session may have at most {limit} {what}"));
}

pub fn explain_failed_staging(error: &io::Error) {
    let cause = if cache::is_for_lack_of_room(error) { cache::FULL.into() } else { error.to_string() };
    tell(Cause::Disk, format_args!("cannot stage a program's headers: {cause}"));
}

/// Drivers report a cache that they cannot write as any other failed build. The current folder is in the cache.
pub fn explain_failed_build() {
    if cache::is_full(Path::new(".")) {
        tell(Cause::Disk, format_args!("a build has failed, and {}", cache::FULL));
    }
}

pub fn take_unsent() -> Vec<String> {
    if !HAS_UNSENT.load(SeqCst) {
        return Vec::new();
    }
    let mut told = TOLD.lock();
    HAS_UNSENT.store(false, SeqCst);
    told.iter_mut().filter_map(|told| told.unsent.take()).collect()
}
