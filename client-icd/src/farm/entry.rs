//! What asking the servers behind a URL gives.

use telecl_proto::v1::{DeviceLoad, Inventory};

use crate::transport::{Error, Front};

/// A server that has answered.
pub struct Listed {
    pub front: Front,
    pub inventory: Inventory,
}

/// The outcome for one URL, which may lead to several servers.
pub struct Entry {
    /// The servers that answered, in an order that does not change from one run to the next.
    pub listed: Vec<Listed>,
    /// Each of these errors names its server.
    pub failures: Vec<Error>,
}

impl Entry {
    /// Describes the failures in one line.
    pub fn complaint(&self) -> Option<String> {
        match &self.failures[..] {
            [] => None,
            [only] => Some(only.to_string()),
            [first, others @ ..] => {
                Some(format!("{first} (and {} more of that name's addresses failed)", others.len()))
            }
        }
    }
}

/// Whether a server limits the sessions on a device.
pub(super) fn is_capped(inventory: &Inventory) -> bool {
    inventory.loads.iter().any(|load| load.max_sessions.is_some())
}

/// A clause for a sentence that calls these devices full. It is empty if nobody is queuing for them.
pub fn waiting<'a>(loads: impl IntoIterator<Item = &'a DeviceLoad>) -> String {
    match loads.into_iter().map(|load| load.waiting).max().unwrap_or(0) {
        0 => String::new(),
        1 => ", with 1 program waiting".into(),
        count => format!(", with {count} programs waiting"),
    }
}
