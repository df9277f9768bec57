//! Reading a single value as people write it.

use std::time::Duration;

/// Removes the spaces, quotes and angle brackets that pasting leaves around a value.
pub fn unwrapped(text: &str) -> &str {
    let text = text.trim_matches(|c: char| c.is_whitespace() || "\"'`“”‘’\u{feff}\u{200b}".contains(c));
    text.strip_prefix('<').and_then(|inner| inner.strip_suffix('>')).unwrap_or(text)
}

/// Parses a length of time, such as `15s` or `2min`.
pub fn time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text.trim()).ok().filter(|time| time.as_secs() < 1 << 40);
    time.ok_or_else(|| format!("`{text}` is not a time such as 15s, 2min or 30days"))
}
