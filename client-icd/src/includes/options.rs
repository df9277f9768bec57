//! The folders, macros and files in a build's options, which are split as the driver splits them.

use std::ops::Range;
use std::path::is_separator;

use bytes::Bytes;
use telecl_proto::v1::Dialect;

use super::directives::{Role, scan};
use super::lexer::{Lexer, RawStrings, occurrences};
use super::text::TEST_PREFIX;

/// One option with its value, whether written as `-Ia` or as `-I a`.
pub struct Argument {
    /// The bytes of the options that it takes up.
    pub span: Range<usize>,
    pub flag: &'static str,
    pub value: Vec<u8>,
}

/// The flags that add a folder to the search, in the order in which clang searches their folders.
pub const FOLDER_FLAGS: [&str; 4] = ["-iquote", "-I", "-isystem", "-idirafter"];

/// The flags that make the compiler read a file before the source.
pub const FILE_FLAGS: [&str; 2] = ["-include", "-imacros"];

/// Intel's flag that gives the source a file's name, and so a folder.
pub const SOURCE_FLAG: &str = "-s";

const STANDARD_FLAG: &str = "-cl-std=";

/// The options that name a folder, a macro, a file or the language.
pub fn parse(options: &[u8], dialect: &Dialect) -> Vec<Argument> {
    let mut arguments = arguments(words(options, dialect, b""));
    arguments.retain(|argument| argument.flag != SOURCE_FLAG || dialect.has_source_name_option);
    arguments
}

/// Only C++ for OpenCL has raw strings.
pub fn raw_strings(arguments: &[Argument]) -> RawStrings {
    let standard = arguments.iter().rfind(|argument| argument.flag == STANDARD_FLAG);
    let is_cpp = standard.is_some_and(|standard| standard.value.to_ascii_lowercase().starts_with(b"clc++"));
    if is_cpp { RawStrings::Always } else { RawStrings::Never }
}

/// The text of a `-D` option, with the macro that stands for each test in place of the test's name. It is `None` if
/// quotes or escapes split such a name.
pub fn with_test_macros(options: &[u8], argument: &Argument) -> Option<Vec<u8>> {
    let (text, line) = (&options[argument.span.clone()], [b"#define ", &definition(argument)[..]].concat());
    let (mut rewritten, mut copied) = (Vec::new(), 0);
    // Clang ends a definition at the end of its first line.
    let first_line = line.split(|byte| b"\r\n".contains(byte)).next()?;
    for place in scan(first_line, RawStrings::Never).places {
        let Role::TestName(test) = place.role else { continue };
        let [written, read] = [text, &line].map(|text| occurrences(text, test.name()).collect::<Vec<_>>());
        let index = read.binary_search(&place.range.start).ok().filter(|_| read.len() == written.len())?;
        rewritten.extend(text.get(copied..written[index])?);
        rewritten.extend(TEST_PREFIX.bytes());
        copied = written[index];
    }
    rewritten.extend(&text[copied..]);
    Some(rewritten)
}

/// Whether a `-D` option defines `__FILE__`.
pub fn redefines_file(argument: &Argument) -> bool {
    Lexer::new(&definition(argument)).spelled_token().is_some_and(|name| name.is("__FILE__"))
}

fn definition(argument: &Argument) -> Bytes {
    let mut text = argument.value.clone();
    match text.iter().position(|&byte| byte == b'=') {
        Some(equals) => text[equals] = b' ',
        None => text.extend(b" 1"),
    }
    text.into()
}

/// What follows `#define` for each `-D`. Releases of one driver differ in what they leave of quotes and
/// backslashes, so every possible reading is returned. The files of all readings are sent, and the driver's own
/// reading picks one.
pub fn definitions(options: &[u8], dialect: &Dialect) -> Vec<Bytes> {
    let mut readings = vec![words(options, dialect, b"")];
    if options.iter().any(|byte| b"\"'\\".contains(byte)) {
        for other in quotings(dialect) {
            readings.extend([&b""[..], b" ", b"\""].map(|quote| words(options, &other, quote)));
        }
    }
    readings
        .into_iter()
        .flat_map(arguments)
        .filter(|argument| argument.flag == "-D")
        .map(|argument| definition(&argument))
        .collect()
}

/// `dialect` with each known way of quoting, the most usual first.
pub fn quotings(dialect: &Dialect) -> [Dialect; 4] {
    [("\"", false), ("\"", true), ("\"'", false), ("\"'", true)].map(|(quotes, has_escapes)| Dialect {
        quotes: quotes.into(),
        has_escapes,
        ..dialect.clone()
    })
}

fn arguments(words: Vec<(Range<usize>, Vec<u8>)>) -> Vec<Argument> {
    let (mut words, mut arguments) = (words.into_iter(), Vec::new());
    while let Some((span, word)) = words.next() {
        let mut flags = FOLDER_FLAGS.into_iter().chain(FILE_FLAGS).chain(["-D", STANDARD_FLAG]);
        let source = (word == SOURCE_FLAG.as_bytes()).then_some(SOURCE_FLAG);
        let Some(flag) = flags.find(|flag| word.starts_with(flag.as_bytes())).or(source) else { continue };
        if word.len() > flag.len() {
            arguments.push(Argument { span, flag, value: word[flag.len()..].to_vec() });
        } else if let Some((last, value)) = words.next() {
            arguments.push(Argument { span: span.start..last.end, flag, value });
        }
    }
    arguments
}

/// Each word's place and text. `for_quote` takes the place of each quotation mark.
fn words(options: &[u8], dialect: &Dialect, for_quote: &[u8]) -> Vec<(Range<usize>, Vec<u8>)> {
    let (mut words, mut at) = (Vec::<(_, Vec<u8>)>::new(), 0);
    let is_special =
        |byte: &&u8| **byte == b'\\' || dialect.quotes.contains(byte) || dialect.separators.contains(byte);
    while at < options.len() {
        let (start, mut word, mut open) = (at, Vec::new(), None);
        while let Some(&byte) =
            options.get(at).filter(|byte| open.is_some() || !dialect.separators.contains(byte))
        {
            at += 1;
            match options.get(at).filter(is_special) {
                Some(&escaped) if byte == b'\\' && dialect.has_escapes && !parts_folders(&word, &words) => {
                    word.push(escaped);
                    at += 1;
                }
                _ if open == Some(byte) || (open.is_none() && dialect.quotes.contains(&byte)) => {
                    open = open.xor(Some(byte));
                    word.extend(for_quote);
                }
                _ => word.push(byte),
            }
        }
        if at > start {
            words.push((start..at, word));
        }
        at += 1;
    }
    words
}

/// Whether a backslash that follows `word` is part of a path, as it is on Windows.
fn parts_folders(word: &[u8], earlier: &[(Range<usize>, Vec<u8>)]) -> bool {
    let takes_it = |flag: &str| {
        word.starts_with(flag.as_bytes()) || earlier.last().is_some_and(|(_, last)| last == flag.as_bytes())
    };
    is_separator('\\') && FOLDER_FLAGS.into_iter().chain(FILE_FLAGS).any(takes_it)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folders(options: &str, quotes: &'static str, has_escapes: bool) -> Vec<String> {
        let dialect =
            Dialect { separators: " ".into(), quotes: quotes.into(), has_escapes, ..Dialect::default() };
        let folders =
            parse(options.as_bytes(), &dialect).into_iter().filter(|argument| argument.flag == "-I");
        folders.map(|folder| String::from_utf8(folder.value).unwrap()).collect()
    }

    #[test]
    fn only_the_drivers_own_quotes_and_escapes_are_special() {
        let options = r#"-Ia -DX="-I c" -I "d e" "-If g" -I h'i -I j'k -I l\\m\n\ o -I"#;
        assert_eq!(folders(options, "\"", false), ["a", "d e", "f g", "h'i", "j'k", r"l\\m\n\"]);
        assert_eq!(folders(options, "\"", true), ["a", "d e", "f g", "h'i", "j'k", r"l\m\n o"]);
        assert_eq!(folders(options, "\"'", false), ["a", "d e", "f g", "hi -I jk", r"l\\m\n\"]);
    }
}
