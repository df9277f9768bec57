//! The connections that the front holds at once. When there are too many, the source that has most loses
//! its oldest, so that silent or slow peers cannot keep others out.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::net::{Shutdown, shutdown};

use super::listen::Source;

const PLACES: usize = 512;

#[derive(Default)]
pub struct Lobby(Mutex<Places>);

#[derive(Default)]
struct Places {
    count: u64,
    taken: BTreeMap<u64, (Source, OwnedFd)>,
}

/// A connection's place, until it is dropped.
pub struct Place(Arc<Lobby>, u64);

impl Lobby {
    pub fn enter(self: &Arc<Self>, connection: impl AsFd, source: Source) -> io::Result<Place> {
        let mut places = self.0.lock();
        if places.taken.len() >= PLACES {
            let mut counts = HashMap::<Source, usize>::new();
            places.taken.values().for_each(|(source, _)| *counts.entry(*source).or_default() += 1);
            let oldest =
                places.taken.iter().rev().max_by_key(|(_, (source, _))| counts[source]).map(|(&key, _)| key);
            if let Some((_, socket)) = oldest.and_then(|key| places.taken.remove(&key)) {
                // Fails only if the peer has gone already.
                let _ = shutdown(socket, Shutdown::Both);
            }
        }
        places.count += 1;
        let key = places.count;
        places.taken.insert(key, (source, connection.as_fd().try_clone_to_owned()?));
        Ok(Place(self.clone(), key))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.0.lock().taken.remove(&self.1);
    }
}
