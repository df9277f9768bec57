//! Catches what kernels print, which drivers write to the process's stdout.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, MemfdFlags, OFlags};

const PART_BYTES: usize = 1 << 20;
const BACKLOG_BYTES: u64 = 1 << 30;

/// The output goes to a file in memory and not to a pipe, because a driver may print on the very thread that would have to drain it.
pub struct Capture {
    file: File,
    read: u64,
}

impl Capture {
    /// Makes stdout this file. Call it before any driver is loaded.
    pub fn stdout() -> io::Result<Self> {
        let file = File::from(rustix::fs::memfd_create("stdout", MemfdFlags::CLOEXEC)?);
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
        rustix::stdio::dup2_stdout(&file)?;
        Ok(Self { file, read: 0 })
    }

    /// Whether anything has ever been printed.
    pub fn has_had_any(&self) -> bool {
        flush_c_streams();
        self.file.metadata().is_ok_and(|file| file.len() > 0)
    }

    /// Whether kernels print so much faster than the client takes it that the session must end.
    pub fn is_overflowing(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.len().saturating_sub(self.read) > BACKLOG_BYTES)
    }

    /// The next part of what has been printed and not yet taken.
    pub fn take(&mut self) -> Option<Vec<u8>> {
        flush_c_streams();
        let waiting = (rustix::fs::fstat(&self.file).ok()?.st_size as u64)
            .checked_sub(self.read)
            .filter(|&bytes| bytes > 0)?;
        let mut text = vec![0; PART_BYTES.min(waiting as usize)];
        self.file.read_exact_at(&mut text, self.read).ok()?;
        self.read += text.len() as u64;
        // This gives the memory back. Where that is not possible, it is kept until the session ends.
        let _ = rustix::fs::fallocate(
            &self.file,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            0,
            self.read,
        );
        Some(text)
    }
}

/// Writes out what a driver has printed through C's buffered streams.
fn flush_c_streams() {
    // SAFETY: null means every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}
