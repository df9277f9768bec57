//! Writing to the program's standard streams.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use telecl_cli::text::printable;

/// Tells the user something, in one line on stderr.
pub fn warn(message: impl std::fmt::Display) {
    write_all(rustix::stdio::stderr(), format!("telecl: {}\n", printable(message.to_string())).as_bytes());
}

/// Writes a kernel's output, after what the program has printed through C's `stdout`. It blocks while that is full.
pub fn print(text: &[u8]) {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn ftrylockfile(stream: *mut libc::FILE) -> libc::c_int;
        fn funlockfile(stream: *mut libc::FILE);
    }
    // A thread that has locked the stream may be waiting for this very kernel, so the lock is not waited for long.
    for _ in 0..100 {
        // SAFETY: the C library's `stdout` is valid for the life of the process, and is unlocked again.
        unsafe {
            if ftrylockfile(stdout) == 0 {
                libc::fflush(stdout);
                funlockfile(stdout);
                break;
            }
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    write_all(rustix::stdio::stdout(), text);
}

/// Writes without a lock, a buffer or a panic. A stream that the program has closed takes nothing.
pub fn write_all(stream: BorrowedFd<'_>, mut bytes: &[u8]) {
    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::io::Errno;
    while !bytes.is_empty() {
        match rustix::io::write(stream, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&stream, PollFlags::OUT)], None)),
            Err(_) => return,
        }
    }
}
