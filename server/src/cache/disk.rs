//! Recognizing that the disk which holds the caches is full.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

/// A disk that cannot take this much is too full for a compiler.
const PROBE_BYTES: usize = 1 << 20;

/// Whether the disk or the disk quota that holds this folder has no room left for a compiler.
pub fn is_full(folder: &Path) -> bool {
    let written = tempfile::tempfile_in(folder).and_then(|mut file| file.write_all(&vec![1; PROBE_BYTES]));
    written.is_err_and(|error| is_for_lack_of_room(&error))
}

pub fn is_for_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// What a client is told about it.
pub const FULL: &str = "the server's disk for compiler caches is full: tell its operator";
