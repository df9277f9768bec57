//! Writing to the program's standard streams. If the program has none, what is written to them is dropped.

use std::io::{self, IsTerminal, Write};

use super::c_runtime;

/// Flushes what the program has printed through C's `stdout`. Windows has no way to only try that stream's lock.
pub fn try_flush_c_stdout() -> bool {
    c_runtime::flush_stdout();
    true
}

pub fn write_stdout(bytes: &[u8]) {
    write_all(io::stdout(), bytes);
}

pub fn write_stderr(bytes: &[u8]) {
    write_all(io::stderr(), bytes);
}

fn write_all(mut stream: impl Write + IsTerminal, bytes: &[u8]) {
    // A console takes only text.
    let text = stream.is_terminal().then(|| String::from_utf8_lossy(bytes));
    let _ = stream.write_all(text.as_deref().map_or(bytes, str::as_bytes)).and_then(|()| stream.flush());
}
