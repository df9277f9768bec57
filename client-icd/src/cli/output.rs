//! The messages that several commands print.

use telecl_cli::text::printable;

pub const NO_SERVERS: &str = "no server is set: give the URL that `telecld invite` printed to `telecl login`, or put it in TELECL_SERVERS";

/// Writes an error or a warning to stderr.
pub fn complain(message: impl std::fmt::Display) {
    eprintln!("telecl: {}", printable(message.to_string()));
}
