//! The files that hold predictions. Any number of processes may use them at once, without a lock.
//!
//! Each key has one file, which is a list of records. A record is its length in 4 bytes, a SHA-256 of the key and its
//! contents, and those contents. A file comes into being whole, by renaming, and later records are appended in one
//! write each. A file that does not check out is removed.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use telecl_proto::prediction::{Digest, Hasher};
use telecl_proto::v1::Id;

use crate::sys::{files, setup};

/// The format's version is in this name, so that releases with different formats can share a cache folder.
const FOLDER: &str = "predictions-v1";

/// The files are spread over 16 folders by their first digit, and each folder is kept to this size. So making room
/// never lists more than a sixteenth of them.
const SHARD_BYTES: u64 = 4 << 20;
const FILE_BYTES: u64 = 2 << 20;

/// A file counts as whole blocks of this size.
const BLOCK_BYTES: u64 = 4 << 10;

const DRAFT_SUFFIX: &str = ".draft";

pub struct Store {
    folder: PathBuf,
}

impl Store {
    pub fn new(cache: &Path) -> Self {
        Self { folder: cache.join(FOLDER) }
    }

    /// The folder of a key's file, and its name.
    fn place(&self, key: &Digest) -> (PathBuf, String) {
        let name: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
        (self.folder.join(&name[..1]), name)
    }

    fn path(&self, key: &Digest) -> PathBuf {
        let (shard, name) = self.place(key);
        shard.join(name)
    }

    /// Returns a key's records, of which there is at least one.
    pub fn read(&self, key: &Digest) -> io::Result<Vec<Bytes>> {
        let (file, mut bytes) =
            (files::open_private(&self.path(key), File::options().read(true))?, Vec::new());
        (&file).take(FILE_BYTES).read_to_end(&mut bytes)?;
        let Some(records) = decode(key, bytes.into()) else {
            self.remove(key);
            return Err(io::ErrorKind::InvalidData.into());
        };
        // Eviction goes by this time. A cache that is read-only still serves.
        let _ = file.set_modified(SystemTime::now());
        Ok(records)
    }

    /// Replaces a key's records with this one.
    pub fn create(&self, key: &Digest, record: &[u8]) -> io::Result<()> {
        let (bytes, (shard, name)) = (encode(key, record), self.place(key));
        check_size(bytes.len() as u64)?;
        setup::create_private_folder(&shard)?;
        make_room(&shard, blocks(bytes.len() as u64))?;
        let draft = shard.join(format!("{}{DRAFT_SUFFIX}", Id::random()));
        let written = files::open_private(&draft, File::options().write(true).create_new(true))
            .and_then(|mut file| file.write_all(&bytes))
            .and_then(|()| fs::rename(&draft, shard.join(name)));
        written.inspect_err(|_| _ = fs::remove_file(&draft))
    }

    /// Adds a record, unless the key's file has gone.
    pub fn append(&self, key: &Digest, record: &[u8]) -> io::Result<()> {
        let mut file = files::open_private(&self.path(key), File::options().append(true))?;
        let (bytes, before) = (encode(key, record), file.metadata()?.len());
        let after = before + bytes.len() as u64;
        check_size(after)?;
        if blocks(after) > blocks(before) {
            make_room(&self.place(key).0, blocks(after) - blocks(before))?;
        }
        file.write_all(&bytes)
    }

    pub fn remove(&self, key: &Digest) {
        // Another process may have removed it already.
        let _ = fs::remove_file(self.path(key));
    }
}

fn checksum(key: &Digest, record: &[u8]) -> Digest {
    Hasher::new("record").with(key).with(record).finish()
}

fn encode(key: &Digest, record: &[u8]) -> Vec<u8> {
    [&(record.len() as u32).to_le_bytes()[..], &checksum(key, record), record].concat()
}

fn decode(key: &Digest, mut bytes: Bytes) -> Option<Vec<Bytes>> {
    let mut records = Vec::new();
    while records.is_empty() || !bytes.is_empty() {
        let (length, rest) = bytes.split_first_chunk()?;
        let (sum, rest) = rest.split_first_chunk()?;
        let (record, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        records.push((*sum == checksum(key, record)).then(|| bytes.slice_ref(record))?);
        bytes = bytes.slice_ref(rest);
    }
    Some(records)
}

fn check_size(bytes: u64) -> io::Result<()> {
    // Half of the process's own limit leaves room for what other processes append meanwhile.
    if bytes <= FILE_BYTES.min(files::largest_file() / 2) {
        Ok(())
    } else {
        Err(io::ErrorKind::FileTooLarge.into())
    }
}

fn blocks(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(BLOCK_BYTES)
}

/// Removes the files that have been unused for longest, until `wanted` more bytes fit. It follows no link, and leaves
/// alone any file that is not named as ours are.
fn make_room(shard: &Path, wanted: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let digits = name.strip_suffix(DRAFT_SUFFIX).unwrap_or(&name);
        let is_ours = digits.len() >= 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        let found = entry.metadata().ok().filter(|_| is_ours)?;
        Some((found.modified().ok()?, blocks(found.len()), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(shard)?.flatten().filter_map(describe).collect();
    files.sort_unstable();
    let mut total = wanted;
    for (_, bytes, path) in files.into_iter().rev() {
        total = total.saturating_add(bytes);
        if total > SHARD_BYTES {
            // Another process may be making room too.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// All of these are in one shard.
    fn key(number: u8) -> Digest {
        std::array::from_fn(|index| if index == 0 { 0 } else { number })
    }

    #[test]
    fn no_damage_gives_a_record_that_was_not_written() {
        let whole = [encode(&key(1), b"first"), encode(&key(1), b"second")].concat();
        assert_eq!(decode(&key(1), whole.clone().into()).unwrap(), ["first", "second"]);
        assert_eq!(decode(&key(2), whole.clone().into()), None);
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            assert_eq!(decode(&key(1), flipped.into()), None);
            assert!(decode(&key(1), whole[..at].to_vec().into()).is_none_or(|records| records == ["first"]));
        }
    }

    #[test]
    fn the_files_that_were_used_longest_ago_make_room() {
        let folder = tempfile::tempdir().unwrap();
        let (store, record) = (Store::new(folder.path()), vec![0; 1_000_000]);
        for number in 1..=4 {
            store.create(&key(number), &record).unwrap();
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(number.into());
            File::open(store.path(&key(number))).unwrap().set_modified(time).unwrap();
        }
        let stranger = store.place(&key(1)).0.join("notes.txt");
        File::create(&stranger).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        store.read(&key(1)).unwrap();
        store.create(&key(5), &record).unwrap();
        store.append(&key(5), &record).unwrap();
        assert!(store.append(&key(5), &record).is_err());
        assert_eq!(Vec::from_iter((1..=5).filter(|&number| store.read(&key(number)).is_ok())), [1, 4, 5]);
        assert!(stranger.exists());
    }

    #[test]
    fn appending_does_not_bring_back_a_file_that_was_removed() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path());
        store.create(&key(1), b"first").unwrap();
        store.remove(&key(1));
        assert!(store.append(&key(1), b"second").is_err() && !store.path(&key(1)).exists());
    }
}
