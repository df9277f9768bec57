//! Making another party's text safe to show.

/// `text` on one line, with control characters escaped so that a terminal or a log cannot obey them.
pub fn printable(text: impl AsRef<[u8]>) -> String {
    let mut line = String::new();
    for c in String::from_utf8_lossy(text.as_ref()).chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_line_breaks_and_terminal_codes_only() {
        assert_eq!(super::printable("é\n\x1b[2J"), "é\\n\\u{1b}[2J");
    }
}
