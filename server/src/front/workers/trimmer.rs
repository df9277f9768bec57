//! Trims an identity's cache after its sessions. A worker cannot be relied on for that, and does not know what its
//! compiler has written.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Instant;

use crate::cache::trim;

/// After a trim, the thread rests for this many times as long, so that many short sessions cost little.
const REST: u32 = 20;

#[derive(Clone)]
pub struct Trimmer(mpsc::Sender<PathBuf>);

impl Trimmer {
    pub fn start(cache_size: u64) -> io::Result<Self> {
        let (sender, requests) = mpsc::channel::<PathBuf>();
        std::thread::Builder::new().name("trimmer".into()).spawn(move || {
            while let Ok(first) = requests.recv() {
                let started = Instant::now();
                for cache in HashSet::<_>::from_iter(requests.try_iter().chain([first])) {
                    trim(&cache, cache_size);
                }
                std::thread::sleep(started.elapsed() * REST);
            }
        })?;
        Ok(Self(sender))
    }

    pub fn request(&self, cache: PathBuf) {
        // The thread ends only after the last sender.
        let _ = self.0.send(cache);
    }
}
