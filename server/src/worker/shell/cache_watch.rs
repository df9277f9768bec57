//! Notices that the cache folder has been removed, before a compiler does.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::cache::{self, Cache};
use crate::worker::includes;

/// The folders that are made only once, at the start: PoCL's, and the one for staged headers.
const MADE_ONCE: [&str; 2] = [cache::POCL, cache::INCLUDES];

/// A check takes a few system calls, which is too much to pay for each of a stream of small batches.
const INTERVAL: Duration = Duration::from_millis(2);

/// The default watches nothing, for a worker that has no scratch folder.
#[derive(Default)]
pub struct CacheWatch {
    cache: Option<Cache>,
    looked: Option<Instant>,
}

impl CacheWatch {
    /// Call it once the drivers have been loaded.
    pub fn new(scratch: &Path) -> Self {
        Self { cache: Some(Cache::watch(scratch, &MADE_ONCE)), looked: None }
    }

    /// Call it before commands that may run a compiler, as a kernel's first launch does on PoCL.
    pub fn check(&mut self) {
        if self.looked.is_some_and(|then| then.elapsed() < INTERVAL) {
            return;
        }
        self.looked = Some(Instant::now());
        if let Some(cache) = self.cache.as_mut().filter(|cache| !cache.is_intact()) {
            match cache.replace().and_then(|()| includes::enter_folder(cache.path())) {
                Ok(()) => eprintln!("the cache folder was removed: this session goes on with one of its own"),
                Err(error) => eprintln!("the cache folder was removed, and cannot be replaced: {error}"),
            }
        }
    }
}
