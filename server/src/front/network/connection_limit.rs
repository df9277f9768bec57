//! The limit on the connections that the front holds at once. At the limit, the source that has the most loses its
//! oldest one, so that silent or slow peers cannot keep others out.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::listener::Source;
use crate::sys::disconnector::Disconnector;

const MOST_CONNECTIONS: usize = 512;

#[derive(Default)]
pub struct ConnectionLimit(Mutex<Held>);

#[derive(Default)]
struct Held {
    last_number: u64,
    /// The connections are numbered in the order of their arrival.
    connections: BTreeMap<u64, (Source, Disconnector)>,
}

/// A connection counts towards the limit until its permit is dropped.
pub struct Permit {
    limit: Arc<ConnectionLimit>,
    number: u64,
}

impl ConnectionLimit {
    /// Counts a new connection, and first disconnects another if the limit has been reached.
    pub fn admit(self: &Arc<Self>, stream: &TcpStream, source: Source) -> io::Result<Permit> {
        let mut held = self.0.lock();
        if held.connections.len() >= MOST_CONNECTIONS {
            held.evict();
        }
        held.last_number += 1;
        let number = held.last_number;
        held.connections.insert(number, (source, Disconnector::new(stream)?));
        Ok(Permit { limit: self.clone(), number })
    }
}

impl Held {
    /// Disconnects the oldest connection of the source that has the most.
    fn evict(&mut self) {
        let mut counts = HashMap::<Source, usize>::new();
        self.connections.values().for_each(|(source, _)| *counts.entry(*source).or_default() += 1);
        // `max_by_key` gives the last of equal ones, which in reverse order is the oldest.
        let oldest = self.connections.iter().rev().max_by_key(|(_, (source, _))| counts[source]);
        let number = oldest.map(|(&number, _)| number);
        if let Some((_, connection)) = number.and_then(|number| self.connections.remove(&number)) {
            connection.disconnect();
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limit.0.lock().connections.remove(&self.number);
    }
}
