//! What the library writes to the program's standard streams.

use std::time::Duration;

use telecl_cli::text::printable;

use crate::sys::stdio;

/// Tells the user something, in one line on stderr.
pub fn warn(message: impl std::fmt::Display) {
    stdio::write_stderr(format!("telecl: {}\n", printable(message.to_string())).as_bytes());
}

/// Writes a kernel's output, after anything that the program has printed through C's `stdout`. It blocks while the
/// stream is full.
pub fn print(text: &[u8]) {
    // The thread that has locked C's `stdout` may be waiting for this very kernel, so this gives up after 0.1 s.
    for _ in 0..100 {
        if stdio::try_flush_c_stdout() {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    stdio::write_stdout(text);
}
