//! The data of uploads, each chunk in a file that is named after its hash. A file is checked whenever it is used, so
//! one that is damaged, half written or missing only costs its upload.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;
use telecl_proto::content::{self, ContentHash};
use telecl_proto::limits::{CHUNK_BYTES, COMMAND_CHUNK_BYTES};

use super::layout::CONTENT;
use super::trim::{headroom, trim};
use crate::sys::files::free_bytes;

/// The most data that may wait for the disk. More is not cached, so that a slow disk never holds up an upload.
const UNWRITTEN_BYTES: usize = 64 << 20;

/// Uploads leave this much of the disk free, since a compiler fails on a full one.
const RESERVED_BYTES: u64 = 256 << 20;

/// The most chunks that are listed, which stand for about 8 GiB.
const LISTED: usize = 1 << 16;

pub struct ContentStore {
    cache: PathBuf,
    cache_size: u64,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    unwritten: FxHashMap<ContentHash, Bytes>,
    unwritten_bytes: usize,
    has_writer: bool,
}

/// A short chunk counts as a longer one, so that their number is bounded too.
fn weight(data: &Bytes) -> usize {
    data.len().max(COMMAND_CHUNK_BYTES)
}

impl ContentStore {
    pub fn new(cache: &Path, cache_size: u64) -> Arc<Self> {
        Arc::new(Self { cache: cache.into(), cache_size, queue: Mutex::default(), changed: Condvar::new() })
    }

    fn path(&self, hash: &ContentHash) -> PathBuf {
        self.cache.join(CONTENT).join(hex::encode(&hash[..1])).join(hex::encode(&hash[1..]))
    }

    pub fn get(&self, hash: &ContentHash) -> Option<Bytes> {
        let unwritten = self.queue.lock().unwritten.get(hash).cloned();
        unwritten.or_else(|| self.read(hash).ok()).filter(|data| content::hash(data) == *hash)
    }

    /// The [`content::key`] of each chunk that is on the disk, up to a limit.
    pub fn keys(&self) -> Vec<u64> {
        let files = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let in_folder = |folder: fs::DirEntry| {
            files(folder.path()).filter_map(move |file| {
                let digits =
                    [folder.file_name().as_encoded_bytes(), file.file_name().as_encoded_bytes()].concat();
                Some(content::key(&hex::FromHex::from_hex(digits).ok()?))
            })
        };
        files(self.cache.join(CONTENT)).flat_map(in_folder).take(LISTED).collect()
    }

    fn read(&self, hash: &ContentHash) -> io::Result<Bytes> {
        let path = self.path(hash);
        // Opening a pipe would wait for ever.
        if !path.symlink_metadata()?.is_file() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let (file, mut data) = (File::open(path)?, Vec::with_capacity(CHUNK_BYTES));
        (&file).take(CHUNK_BYTES as u64).read_to_end(&mut data)?;
        // Many disks do not record reads, and this time decides what is removed first.
        let _ = file.set_modified(SystemTime::now());
        Ok(data.into())
    }

    /// Keeps data under the hash that the client has given it. It never waits for the disk.
    pub fn put(self: &Arc<Self>, hash: ContentHash, data: Bytes) {
        let mut queue = self.queue.lock();
        if !queue.has_writer {
            let this = self.clone();
            queue.has_writer =
                std::thread::Builder::new().name("cache".into()).spawn(move || this.write_all()).is_ok();
        }
        let total = queue.unwritten_bytes + weight(&data);
        if queue.has_writer && total <= UNWRITTEN_BYTES && !queue.unwritten.contains_key(&hash) {
            queue.unwritten_bytes = total;
            queue.unwritten.insert(hash, data);
            self.changed.notify_all();
        }
    }

    /// Waits for the chunks that are not on the disk yet, for a session that is ending.
    pub fn flush(&self, patience: Duration) {
        self.changed.wait_while_for(&mut self.queue.lock(), |queue| !queue.unwritten.is_empty(), patience);
    }

    fn write(&self, hash: &ContentHash, data: &[u8]) -> io::Result<()> {
        if free_bytes(&self.cache)? < RESERVED_BYTES {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let path = self.path(hash);
        fs::create_dir_all(path.with_file_name(""))?;
        // Whatever is there may be damaged, or not a file at all.
        let _ = fs::remove_file(&path);
        fs::write(&path, data).inspect_err(|_| _ = fs::remove_file(&path))
    }

    fn write_all(&self) {
        let mut added = 0;
        loop {
            let mut queue = self.queue.lock();
            self.changed.wait_while(&mut queue, |queue| queue.unwritten.is_empty());
            let batch = queue.unwritten.clone();
            drop(queue);
            for (hash, data) in batch {
                added += data.len() as u64;
                if added > headroom(self.cache_size) {
                    trim(&self.cache, self.cache_size);
                    added = data.len() as u64;
                }
                // A chunk that cannot be written is uploaded again when it is next needed.
                let _ = self.write(&hash, &data);
                let mut queue = self.queue.lock();
                queue.unwritten.remove(&hash);
                queue.unwritten_bytes -= weight(&data);
            }
            self.changed.notify_all();
        }
    }
}
