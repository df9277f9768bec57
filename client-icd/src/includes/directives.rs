//! Finding `#include` and `#define` in a source. Conditions are not evaluated, so every branch counts.

use std::ops::Range;

/// Ranges are into the source.
#[derive(Debug, PartialEq)]
pub enum Directive {
    /// The file's name, without its quotes or angle brackets.
    Include(Range<usize>),
    /// An `#include` whose file a macro names.
    Computed(Range<usize>),
    Define {
        name: Range<usize>,
        body: Range<usize>,
    },
}

pub fn scan(source: &[u8]) -> Vec<Directive> {
    let text = without_comments(source);
    let (mut directives, mut start) = (Vec::new(), 0);
    for line in text.split(|&byte| byte == b'\n') {
        let end = start + line.len();
        start = end + 1;
        // Everything below works on a tail of the line.
        let at = |tail: &[u8]| end - tail.len();
        let Some(line) =
            line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start().strip_prefix(b"#")
        else {
            continue;
        };
        let (keyword, rest) = split_identifier(line.trim_ascii_start());
        let rest = rest.trim_ascii_start();
        let whole = |tail: &[u8]| at(tail)..at(tail) + tail.trim_ascii_end().len();
        let include = |tail: &[u8]| {
            let close = match tail.first()? {
                b'"' => b'"',
                b'<' => b'>',
                _ => return Some(Directive::Computed(whole(tail))),
            };
            let len = tail[1..].iter().position(|&byte| byte == close)?;
            Some(Directive::Include(at(tail) + 1..at(tail) + 1 + len))
        };
        match keyword {
            b"include" | b"include_next" | b"import" => directives.extend(include(rest)),
            b"define" => {
                let (name, body) = split_identifier(rest);
                directives.push(Directive::Define {
                    name: at(rest)..at(rest) + name.len(),
                    body: whole(body.trim_ascii_start()),
                });
            }
            b"if" | b"elif" => {
                let tests = (0..rest.len()).filter_map(|index| rest[index..].strip_prefix(b"__has_include"));
                let files = tests.filter_map(|tail| {
                    include(tail.trim_ascii_start().strip_prefix(b"(")?.trim_ascii_start())
                });
                directives.extend(files.filter(|file| matches!(file, Directive::Include(_))));
            }
            _ => {}
        }
    }
    directives
}

pub fn split_identifier(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || byte == b'_').count())
}

/// The source with spaces for its comments and line continuations, so that positions stay the same.
fn without_comments(source: &[u8]) -> Vec<u8> {
    let (mut text, mut at) = (source.to_vec(), 0);
    while at < source.len() {
        let rest = &source[at..];
        let line = || rest.iter().position(|&byte| byte == b'\n').unwrap_or(rest.len());
        let (len, blank) = match rest {
            [b'/', b'/', ..] => (line(), true),
            [b'/', b'*', inside @ ..] => {
                (inside.windows(2).position(|pair| pair == b"*/").map_or(rest.len(), |len| len + 4), true)
            }
            [b'\\', b'\n', ..] => (2, true),
            [b'\\', b'\r', b'\n', ..] => (3, true),
            [quote @ (b'"' | b'\''), ..] => (literal_length(rest, *quote), false),
            _ => (1, false),
        };
        if blank {
            text[at..at + len].fill(b' ');
        }
        at += len;
    }
    text
}

/// Up to the closing quote, or to the end of the line if there is none.
fn literal_length(text: &[u8], quote: u8) -> usize {
    let mut len = 1;
    while let Some(&byte) = text.get(len).filter(|&&byte| byte != b'\n') {
        len += if byte == b'\\' { 2 } else { 1 };
        if byte == quote {
            break;
        }
    }
    len.min(text.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn named(source: &str) -> Vec<&str> {
        let range = |directive| match directive {
            Directive::Include(range)
            | Directive::Computed(range)
            | Directive::Define { body: range, .. } => &source[range],
        };
        scan(source.as_bytes()).into_iter().map(range).collect()
    }

    #[test]
    fn directives_are_found_past_comments_and_not_inside_them() {
        let source = "\u{feff}#include \"a b.h\"\r\n /* c */ # /**/ include<c/d.h> // e\n// #include \"no.h\"\n\
            /*\n#include \"no.h\"\n*/\nchar *s = \"/*\";\n#include \\\n  NAME(x) \n#define H \"f.h\" // g\n#if __has_include( <i.h>)";
        assert_eq!(named(source), ["a b.h", "c/d.h", "NAME(x)", "\"f.h\"", "i.h"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_include_on_the_first_line_is_found_whatever_follows(rest in r#"(#include |#define |[/*"'<>\\\n a]){0,24}"#) {
            let source = format!("#include <x.h>\n{rest}");
            prop_assert_eq!(named(&source)[0], "x.h");
        }
    }
}
