//! The include folders and macros in a build's options.

use std::ops::Range;

/// One option with its value: `-I a b` gives `-I a`, and then `b`.
pub struct Argument {
    /// Where it stands in the options.
    pub span: Range<usize>,
    pub kind: Kind,
}

#[derive(Debug, PartialEq)]
pub enum Kind {
    Folder(Vec<u8>),
    /// `-D`, with `NAME=VALUE` as written.
    Macro(Range<usize>),
    Other,
}

pub fn parse(options: &[u8]) -> Vec<Argument> {
    let (mut words, mut arguments) = (words(options).into_iter(), Vec::new());
    while let Some(word) = words.next() {
        // A whole option may be quoted, as in "-I/a b".
        let unquoted = unquote(&options[word.clone()]);
        let flag = unquoted.first_chunk().filter(|flag| matches!(*flag, b"-I" | b"-D"));
        let separate = flag.filter(|_| unquoted.len() == 2).and_then(|_| words.next());
        let span = word.start..separate.as_ref().map_or(word.end, |value| value.end);
        let kind = match (flag, separate) {
            (Some(b"-I"), Some(value)) => Kind::Folder(unquote(&options[value])),
            (Some(b"-I"), None) if unquoted.len() > 2 => Kind::Folder(unquoted[2..].to_vec()),
            (Some(b"-D"), Some(value)) => Kind::Macro(value),
            (Some(b"-D"), None) if options[word.start] == b'-' => Kind::Macro(word.start + 2..word.end),
            _ => Kind::Other,
        };
        arguments.push(Argument { span, kind });
    }
    arguments
}

/// Splits at white space that is neither quoted nor escaped.
fn words(options: &[u8]) -> Vec<Range<usize>> {
    let (mut words, mut at) = (Vec::new(), 0);
    while at < options.len() {
        let start = at;
        while let Some(&byte) = options.get(at).filter(|byte| !byte.is_ascii_whitespace()) {
            at += 1 + match byte {
                b'\\' => 1,
                b'"' | b'\'' => {
                    options[at + 1..].iter().position(|&other| other == byte).map_or(0, |inside| inside + 1)
                }
                _ => 0,
            };
        }
        if at > start {
            words.push(start..at.min(options.len()));
        }
        at += 1;
    }
    words
}

fn unquote(word: &[u8]) -> Vec<u8> {
    let (mut plain, mut at) = (Vec::new(), 0);
    while let Some(&byte) = word.get(at) {
        let rest = &word[at + 1..];
        at += 1 + match (byte, rest.iter().position(|&other| other == byte)) {
            (b'"' | b'\'', Some(inside)) => {
                plain.extend(&rest[..inside]);
                inside + 1
            }
            (b'\\', _) if !rest.is_empty() => {
                plain.push(rest[0]);
                1
            }
            _ => {
                plain.push(byte);
                0
            }
        };
    }
    plain
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn folders(options: &[u8]) -> Vec<Vec<u8>> {
        parse(options)
            .into_iter()
            .filter_map(|argument| if let Kind::Folder(folder) = argument.kind { Some(folder) } else { None })
            .collect()
    }

    #[test]
    fn a_folder_is_read_however_it_is_written() {
        let found = folders(br#"-Ia -I b -DX="-I c" -I "d e" -I'f g' "-Ih i" -I j\ k -w -I"#);
        assert_eq!(found, ["a", "b", "d e", "f g", "h i", "j k"].map(str::as_bytes));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn arguments_cover_all_but_white_space_in_order(options in r#"[-ID"'\\ a=]{0,24}"#) {
            let mut end = 0;
            for argument in parse(options.as_bytes()) {
                prop_assert!(options[end..argument.span.start].trim().is_empty());
                end = argument.span.end;
            }
            prop_assert!(options[end..].trim().is_empty());
        }
    }
}
