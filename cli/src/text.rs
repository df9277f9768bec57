//! Text for people to read. Words that come from another party are shown, and can never act on a terminal or a log.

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

/// As much of `text` as fits in so many bytes.
pub fn cut(text: &str, bytes: usize) -> &str {
    let end = (0..=bytes.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    &text[..end.unwrap_or(0)]
}

/// Which of the `known` words was most likely meant.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(64).flat_map(char::to_lowercase).collect();
    known.into_iter().min_by_key(|other| strsim::osa_distance(&word, &other.to_lowercase()))
}

/// The known word that `word` is probably a misspelling of. It is `None` if `word` is itself known, or is more than
/// two edits from every known word.
pub fn slip_for<'a>(word: &str, known: impl IntoIterator<Item = &'a str> + Clone) -> Option<&'a str> {
    let is_known = known.clone().into_iter().any(|other| other == word);
    nearest(word, known).filter(|meant| !is_known && strsim::osa_distance(word, meant) <= 2)
}

/// The rows in aligned columns under a heading, or an empty string if there are no rows.
pub fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> =
        [heading.map(printable)].into_iter().chain(rows.map(|row| row.map(printable))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().filter(|_| rows.len() > 1).map(line).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_line_breaks_and_terminal_codes_only() {
        assert_eq!(super::printable("é\n\x1b[2J"), "é\\n\\u{1b}[2J");
    }
}
