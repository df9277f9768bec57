//! The predictions that hold for one session, and the entry of each: a description, and the launches that it has taken.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashSet;
use telecl_proto::prediction::{Digest, Hasher};
use telecl_proto::v1::ProgramState;

use super::store::Store;
use crate::lock::Mutex;

pub struct Predictions {
    store: Store,
    /// Covers the authority, the identity, both releases and the server's kinds of device.
    scope: Digest,
    /// The keys that the session has read or written.
    used: Mutex<FxHashSet<Digest>>,
}

/// The place for what a driver has answered to one command. It may be empty.
pub struct Entry {
    predictions: Arc<Predictions>,
    pub key: Digest,
}

/// A launch that the driver has accepted.
#[derive(Message)]
pub struct ProvenLaunch {
    #[prost(bytes = "bytes", tag = "1")]
    pub kernel: Bytes,
    /// See `Shape::digest`.
    #[prost(bytes = "bytes", tag = "2")]
    pub shape: Bytes,
    #[prost(uint64, tag = "3")]
    pub local_bytes: u64,
}

impl Predictions {
    /// `client` is a hash of the authority and the identity, and `server` is the server's `prediction_scope`.
    pub fn new(cache: &Path, client: Digest, server: &[u8]) -> Arc<Self> {
        let scope = Hasher::new("scope").with(env!("CARGO_PKG_VERSION")).with(client).with(server).finish();
        Arc::new(Self { store: Store::new(cache), scope, used: Mutex::default() })
    }

    /// `command` has hashed all else that the driver's answer depends on.
    pub fn entry(self: &Arc<Self>, command: Hasher) -> Entry {
        Entry { predictions: self.clone(), key: command.with(self.scope).finish() }
    }

    /// For a command that has failed late. The worker does not say which it was, so no entry is above suspicion.
    pub fn drop_all_used(&self) {
        let used = std::mem::take(&mut *self.used.lock());
        used.iter().for_each(|key| self.store.remove(key));
    }
}

impl Entry {
    pub fn read(&self) -> Option<(ProgramState, Vec<ProvenLaunch>)> {
        let mut records = self.predictions.store.read(&self.key).ok()?.into_iter();
        let state = ProgramState::decode(records.next()?).ok()?;
        let launches = records.map(ProvenLaunch::decode).collect::<Result<_, _>>().ok()?;
        self.predictions.used.lock().insert(self.key);
        Some((state, launches))
    }

    pub fn write(&self, state: &ProgramState) {
        self.note_written(self.predictions.store.create(&self.key, &state.encode_to_vec()));
    }

    pub fn add(&self, launch: &ProvenLaunch) {
        self.note_written(self.predictions.store.append(&self.key, &launch.encode_to_vec()));
    }

    pub fn remove(&self) {
        self.predictions.store.remove(&self.key);
    }

    fn note_written(&self, result: io::Result<()>) {
        match result {
            Ok(()) => _ = self.predictions.used.lock().insert(self.key),
            Err(error) => tracing::debug!("a prediction has not been kept: {error}"),
        }
    }
}
