//! The client's copy of its session, from the latest checkpoint. Each later snapshot brings it up to date.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::time::{Duration, Instant};

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashMap;
use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::v1::{Contents, Id, SnapshotPart};

use super::snapshots::Sink;
use crate::sys::files;

/// Contents beyond this go to a temporary file.
const MEMORY_BYTES: usize = 64 << 20;

/// Contents are restored in parts of about this size, in which a piece counts as at least a page.
const PART_BYTES: usize = 1 << 20;
const PAGE: usize = 4096;

pub struct Checkpoint {
    whole: Snapshot,
    /// The parts of the next checkpoint so far. They count only once all have come.
    next: Vec<(SnapshotPart, Pieces)>,
    next_asked: Instant,
    store: Store,
}

/// A part's contents, each with its object and offset.
type Pieces = Vec<(Id, u64, Piece)>;

struct Snapshot {
    /// Each has only `released` and `objects`.
    objects: Vec<SnapshotPart>,
    /// By object and offset.
    contents: FxHashMap<Id, BTreeMap<u64, Piece>>,
    /// Each has only `clocks` and `held`.
    ends: Vec<SnapshotPart>,
    asked: Instant,
    /// The size of `objects` after the first snapshot, and now.
    first_bytes: usize,
    object_bytes: usize,
}

struct Piece {
    data: Stored,
    expanded_bytes: u32,
}

enum Stored {
    InMemory(Bytes),
    InFile { slot: u64, len: usize },
}

/// Keeps pieces in memory, and then in the slots of a file, each of which has room for any piece.
#[derive(Default)]
struct Store {
    memory_bytes: usize,
    file: Option<File>,
    slots: u64,
    free_slots: Vec<u64>,
}

impl Store {
    fn put(&mut self, data: &[u8]) -> io::Result<Stored> {
        if data.is_empty() || self.memory_bytes + data.len() <= MEMORY_BYTES {
            self.memory_bytes += data.len();
            return Ok(Stored::InMemory(Bytes::copy_from_slice(data)));
        } else if data.len() > CHUNK_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let slot = self.free_slots.last().copied().unwrap_or(self.slots);
        self.seek(slot)?.write_all(data)?;
        self.slots += u64::from(self.free_slots.pop().is_none());
        Ok(Stored::InFile { slot, len: data.len() })
    }

    fn get(&mut self, stored: &Stored) -> io::Result<Bytes> {
        match *stored {
            Stored::InMemory(ref data) => Ok(data.clone()),
            Stored::InFile { slot, len } => {
                let mut data = vec![0; len];
                self.seek(slot)?.read_exact(&mut data).map(|()| data.into())
            }
        }
    }

    fn free(&mut self, piece: Piece) {
        match piece.data {
            Stored::InMemory(data) => self.memory_bytes -= data.len(),
            Stored::InFile { slot, .. } => self.free_slots.push(slot),
        }
    }

    fn seek(&mut self, slot: u64) -> io::Result<&mut File> {
        if (slot + 1) * CHUNK_BYTES as u64 > files::largest_file() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let file = self.file.take().map_or_else(files::temporary, Ok)?;
        let file = self.file.insert(file);
        file.seek(SeekFrom::Start(slot * CHUNK_BYTES as u64)).map(|_| file)
    }
}

impl Snapshot {
    fn empty() -> Self {
        let (objects, contents, ends) = Default::default();
        Self { objects, contents, ends, asked: Instant::now(), first_bytes: 0, object_bytes: 0 }
    }
}

fn file_failed(error: io::Error) -> String {
    format!("its checkpoint cannot be kept in {}: {error}", std::env::temp_dir().display())
}

impl Sink for Checkpoint {
    fn take(&mut self, mut part: SnapshotPart, age: Duration) -> Result<(), String> {
        self.next_asked = Instant::now() - age;
        let contents = std::mem::take(&mut part.contents);
        // A command's bytes would keep the whole message that they have come in.
        part.objects
            .iter_mut()
            .chain(&mut part.held)
            .for_each(|command| *command = Bytes::copy_from_slice(command));
        let (mut pieces, mut stored) = (Vec::new(), Ok(()));
        for Contents { object, offset, data, expanded_bytes, .. } in contents {
            let piece =
                stored.and_then(|()| self.store.put(&data)).map(|data| Piece { data, expanded_bytes });
            stored = piece.map(|piece| pieces.push((object.unwrap_or_default(), offset, piece)));
        }
        self.next.push((part, pieces));
        stored.map_err(file_failed)
    }
}

impl Checkpoint {
    /// That of a session's start.
    pub fn empty() -> Self {
        Self {
            whole: Snapshot::empty(),
            next: Vec::new(),
            next_asked: Instant::now(),
            store: Store::default(),
        }
    }

    /// Whether so much of it may be objects that no longer exist that the next snapshot had better be a first one.
    pub fn is_cluttered(&self) -> bool {
        self.whole.object_bytes > 2 * self.whole.first_bytes + 4 * PART_BYTES
    }

    /// Forgets the parts that have come since the last `commit`.
    pub fn discard(&mut self) {
        self.next.drain(..).flat_map(|(_, pieces)| pieces).for_each(|(.., piece)| self.store.free(piece));
    }

    /// Makes those parts count. If they begin with a first snapshot, they take the place of all earlier ones.
    pub fn commit(&mut self, is_first: bool) {
        let Self { whole, next, store, .. } = self;
        if is_first {
            let earlier = std::mem::replace(whole, Snapshot::empty()).contents;
            earlier.into_values().flat_map(BTreeMap::into_values).for_each(|piece| store.free(piece));
        }
        (whole.ends, whole.asked) = (Vec::new(), self.next_asked);
        for (SnapshotPart { released, objects, clocks, held, .. }, pieces) in next.drain(..) {
            let gone = released.iter().filter_map(|id| whole.contents.remove(id));
            gone.flat_map(BTreeMap::into_values).for_each(|piece| store.free(piece));
            for (object, offset, piece) in pieces {
                whole
                    .contents
                    .entry(object)
                    .or_default()
                    .insert(offset, piece)
                    .into_iter()
                    .for_each(|old| store.free(old));
            }
            let (objects, end) = (
                SnapshotPart { released, objects, ..Default::default() },
                SnapshotPart { clocks, held, ..Default::default() },
            );
            whole.object_bytes += objects.encoded_len();
            whole.objects.extend(Some(objects).filter(|part| part.encoded_len() > 0));
            whole.ends.extend(Some(end).filter(|part| part.encoded_len() > 0));
        }
        if is_first {
            whole.first_bytes = whole.object_bytes;
        }
    }

    /// Gives `sink` the parts that restore it, and returns their size.
    pub fn restore(&mut self, sink: &mut impl Sink) -> Result<usize, String> {
        let Self { whole, store, .. } = self;
        let mut bytes = 0;
        let mut send = |part: SnapshotPart| {
            bytes += part.encoded_len();
            sink.take(part, whole.asked.elapsed())
        };
        whole.objects.iter().cloned().try_for_each(&mut send)?;
        let (mut part, mut part_bytes) = (SnapshotPart::default(), 0);
        for (&object, pieces) in &whole.contents {
            for (&offset, Piece { data, expanded_bytes }) in pieces {
                let data = store.get(data).map_err(file_failed)?;
                part_bytes += data.len().max(PAGE);
                part.contents.push(Contents {
                    object: Some(object),
                    offset,
                    data,
                    expanded_bytes: *expanded_bytes,
                    ..Contents::default()
                });
                if part_bytes >= PART_BYTES {
                    part_bytes = 0;
                    send(std::mem::take(&mut part))?;
                }
            }
        }
        send(part)?;
        whole.ends.iter().cloned().try_for_each(send)?;
        Ok(bytes)
    }
}
