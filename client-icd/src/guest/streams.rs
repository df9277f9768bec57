//! Writing to the program's standard streams.

use std::os::fd::BorrowedFd;

use telecl_proto::text::printable;

/// Tells the user something, in one line on stderr.
pub fn warn(message: impl std::fmt::Display) {
    write_all(rustix::stdio::stderr(), format!("telecl: {}\n", printable(message.to_string())).as_bytes());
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
