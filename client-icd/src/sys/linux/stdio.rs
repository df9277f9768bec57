//! Writing to the program's standard streams, without a lock, a buffer or a panic. If the program has closed a stream,
//! what is written to it is dropped.

use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
    fn ftrylockfile(stream: *mut libc::FILE) -> libc::c_int;
    fn funlockfile(stream: *mut libc::FILE);
}

/// Flushes what the program has printed through C's `stdout`. Returns `false` if another thread has that locked.
pub fn try_flush_c_stdout() -> bool {
    // SAFETY: the C library sets this variable before any code of ours runs.
    let stream = unsafe { stdout };
    // SAFETY: the stream is valid for the life of the process.
    if unsafe { ftrylockfile(stream) } != 0 {
        return false;
    }
    // SAFETY: the stream is valid, and this thread has locked it.
    unsafe { libc::fflush(stream) };
    // SAFETY: this thread has locked the stream.
    unsafe { funlockfile(stream) };
    true
}

pub fn write_stdout(bytes: &[u8]) {
    write_all(rustix::stdio::stdout(), bytes);
}

pub fn write_stderr(bytes: &[u8]) {
    write_all(rustix::stdio::stderr(), bytes);
}

fn write_all(stream: BorrowedFd<'_>, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None)),
            Err(_) => return,
        }
    }
}
