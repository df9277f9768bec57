//! Trims an identity's cache after its sessions. A worker cannot be relied on for that, and does not know what its
//! compiler has written.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use crate::cache::{Activity, trim};
use crate::front::identity::Identity;
use crate::front::sessions::Sessions;

/// After a trim, the thread rests for this many times as long, so that many short sessions cost little.
const REST: u32 = 20;

#[derive(Clone)]
pub struct Trimmer(mpsc::Sender<(PathBuf, Identity)>);

impl Trimmer {
    pub fn start(cache_size: u64, sessions: Arc<Sessions>) -> io::Result<Self> {
        let (sender, requests) = mpsc::channel::<(PathBuf, Identity)>();
        std::thread::Builder::new().name("trimmer".into()).spawn(move || {
            while let Ok(first) = requests.recv() {
                let started = Instant::now();
                for (cache, identity) in HashMap::<_, _>::from_iter(requests.try_iter().chain([first])) {
                    let is_idle = sessions.lock().of(&identity).next().is_none();
                    trim(&cache, cache_size, if is_idle { Activity::Idle } else { Activity::InUse });
                }
                std::thread::sleep(started.elapsed() * REST);
            }
        })?;
        Ok(Self(sender))
    }

    pub fn request(&self, cache: PathBuf, identity: Identity) {
        // The thread ends only after the last sender.
        let _ = self.0.send((cache, identity));
    }
}
