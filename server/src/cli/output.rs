//! What the commands print.

use std::io::Write;

use anyhow::Result;
use telecl_cli::text::printable;

/// Writes a command's result to stdout.
pub fn print(text: impl AsRef<str>) -> Result<()> {
    Ok(std::io::stdout().write_all(text.as_ref().as_bytes())?)
}

/// Writes a warning to stderr, so that a script which reads the result does not get it.
pub fn remark(text: impl std::fmt::Display) {
    eprintln!("telecld: {}", printable(format!("{text:#}")));
}

/// A cell of a table that is never empty.
pub fn or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { text }
}
