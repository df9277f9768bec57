//! C's first three translation phases, as clang carries them out for OpenCL C: trigraphs, line splices,
//! comments and preprocessing tokens. Positions are those of the untranslated text.

use std::ops::Range;
use std::rc::Rc;

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Identifier,
    /// A string or a character constant, with its closing quote.
    Literal,
    /// `#` or `%:`.
    Hash,
    /// `##` or `%:%:`.
    Paste,
    /// A number, a punctuator's single character, or the rest of a line after a quote that is never closed.
    Other,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: Kind,
    pub text: Rc<[u8]>,
    pub follows_space: bool,
    /// It names a macro that was being expanded when it was read, so it is never expanded.
    pub is_final: bool,
    /// `##` formed it from two other tokens.
    pub is_pasted: bool,
}

impl Token {
    pub fn new(kind: Kind, text: &[u8], follows_space: bool) -> Self {
        Self { kind, text: text.into(), follows_space, is_final: false, is_pasted: false }
    }

    pub fn is(&self, text: &str) -> bool {
        *self.text == *text.as_bytes()
    }
}

/// The tokens of the first line of `text`.
pub fn tokens(text: &[u8]) -> Vec<Token> {
    Lexer::new(text).rest_of_line()
}

/// The tokens' text, with one space wherever there was any between two of them.
pub fn spell(tokens: &[Token]) -> Vec<u8> {
    let mut text = Vec::new();
    for token in tokens {
        text.extend((token.follows_space && !text.is_empty()).then_some(b' '));
        text.extend(&*token.text);
    }
    text
}

/// Each offset at which `wanted` occurs in `text`, even inside a comment or a longer word.
pub fn occurrences(text: &[u8], wanted: &str) -> impl Iterator<Item = usize> {
    let windows = text.windows(wanted.len()).enumerate();
    windows
        .filter(move |(_, window)| window[0] == wanted.as_bytes()[0] && *window == wanted.as_bytes())
        .map(|(at, _)| at)
}

pub fn contains(text: &[u8], wanted: &str) -> bool {
    occurrences(text, wanted).next().is_some()
}

/// How many lines end in `text`.
pub fn line_ends(text: &[u8]) -> usize {
    let ends = |&at: &usize| text[at] == b'\n' || (text[at] == b'\r' && text.get(at + 1) != Some(&b'\n'));
    (0..text.len()).filter(ends).count()
}

/// Whether `R"(` begins a raw string, as it does in C++.
#[derive(Clone, Copy, PartialEq)]
pub enum RawStrings {
    Never,
    Always,
    /// It does only where C would find a string that is never closed. This is for a text whose language is not
    /// known yet.
    WhereCFails,
}

#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a [u8],
    pub raw_strings: RawStrings,
    pub at: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let at = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        Self { text, raw_strings: RawStrings::Never, at }
    }

    /// Skips the rest of this line, and returns whether another follows.
    pub fn next_line(&mut self) -> bool {
        loop {
            // Most bytes can neither end the line nor begin a comment or a literal.
            let is_plain = |byte: &&u8| !matches!(byte, b'\n' | b'\r' | b'/' | b'"' | b'\'' | b'\\' | b'?');
            self.at += self.text[self.at..].iter().take_while(is_plain).count();
            if self.token().is_none() {
                return self.take_if(|_| true).is_some();
            }
        }
    }

    /// Skips to the end of this line as plain text, so that a quote or a `/*` in it opens nothing.
    pub fn skip_message(&mut self) {
        while self.take_if(|character| !is_line_end(character)).is_some() {}
    }

    pub fn rest_of_line(&mut self) -> Vec<Token> {
        std::iter::from_fn(|| self.spelled_token()).collect()
    }

    pub fn spelled_token(&mut self) -> Option<Token> {
        let follows_space = self.skip_space();
        let (kind, range) = self.token()?;
        Some(Token::new(kind, &self.spelling(range), follows_space))
    }

    /// The next token of this line.
    pub fn token(&mut self) -> Option<(Kind, Range<usize>)> {
        self.skip_space();
        let start = self.at;
        let kind = match self.take_if(|character| !is_line_end(character))? {
            b'"' if self.finish_raw_string(start) => Kind::Literal,
            quote @ (b'"' | b'\'') => self.finish_literal(quote),
            b'0'..=b'9' => self.finish_number(),
            b'.' if self.take_if(|next| next.is_ascii_digit()).is_some() => self.finish_number(),
            b'#' if self.take(b"#") => Kind::Paste,
            b'#' => Kind::Hash,
            b'%' if self.take(b":%:") => Kind::Paste,
            b'%' if self.take(b":") => Kind::Hash,
            first if is_in_identifier(first) => {
                while self.take_in_word(is_in_identifier).is_some() {}
                Kind::Identifier
            }
            _ => Kind::Other,
        };
        Some((kind, start..self.at))
    }

    /// Takes a file's name with its quotes or angle brackets, if one comes next. A `//` or `/*` in it is no comment.
    pub fn header_name(&mut self) -> Option<Vec<u8>> {
        let mut ahead = self.clone();
        ahead.skip_space();
        let start = ahead.at;
        let close = if ahead.take_if(|first| b"<\"".contains(&first))? == b'<' { b'>' } else { b'"' };
        (ahead.finish_literal(close) == Kind::Literal).then(|| {
            *self = ahead;
            self.spelling(start..self.at)
        })
    }

    /// A part of the text without its splices and trigraphs.
    pub fn spelling(&self, range: Range<usize>) -> Vec<u8> {
        let mut part = Self { text: &self.text[range], at: 0, ..*self };
        std::iter::from_fn(|| part.take_if(|_| true)).collect()
    }

    /// Skips white space and comments within the line, and returns whether there was any.
    fn skip_space(&mut self) -> bool {
        let start = self.at;
        loop {
            while self.take_if(|character| is_blank(character) || character == 0).is_some() {}
            if self.take(b"//") {
                self.skip_message();
            } else if self.take(b"/*") {
                while !self.take(b"*/") && self.take_if(|_| true).is_some() {
                    self.at += self.text[self.at..].iter().take_while(|&&byte| byte != b'*').count();
                }
            } else if let Some(end) = self.unicode_space() {
                self.at = end;
            } else {
                return self.at > start;
            }
        }
    }

    /// Where the next character ends, if it is white space from outside ASCII. Clang takes it for a space,
    /// whether it is in UTF-8 or is a universal character name.
    fn unicode_space(&self) -> Option<usize> {
        let (first, at) = self.peek().filter(|&(first, _)| first == b'\\' || !first.is_ascii())?;
        let (character, end) = if first == b'\\' {
            let mut ahead = Self { at, ..*self };
            (ahead.universal_character()?, ahead.at)
        } else {
            let bytes = &self.text[at - 1..self.text.len().min(at + 2)];
            let character = bytes.utf8_chunks().next()?.valid().chars().next()?;
            (character, at - 1 + character.len_utf8())
        };
        (!character.is_ascii() && (character.is_whitespace() || character == '\u{180e}')).then_some(end)
    }

    /// Takes what follows the backslash of a universal character name. Of `\N{NAME}`, it knows only spaces.
    fn universal_character(&mut self) -> Option<char> {
        let kind = self.take_if(|kind| b"uUN".contains(&kind))?;
        let is_delimited = self.take(b"{");
        let length = if is_delimited { 32 } else { 4 + 4 * usize::from(kind == b'U') };
        let is_inside = |next: u8| next.is_ascii_alphanumeric() || b" -".contains(&next);
        let inside: String =
            std::iter::from_fn(|| self.take_if(is_inside)).take(length).map(char::from).collect();
        if is_delimited && !self.take(b"}") {
            None
        } else if kind == b'N' {
            let endings = [" SPACE", " SPACE MARK", " QUAD", " SEPARATOR"];
            endings.iter().any(|ending| inside.ends_with(ending)).then_some('\u{a0}')
        } else {
            char::from_u32(u32::from_str_radix(&inside, 16).ok()?)
        }
    }

    /// Takes the rest of a raw string, if the quote at `start` opens one. A backslash at the end of a line is plain
    /// text there.
    fn finish_raw_string(&mut self, start: usize) -> bool {
        let word =
            self.text[..start].iter().rev().take(4).take_while(|&&byte| is_in_identifier(byte)).count();
        let has_prefix = matches!(&self.text[start - word..start], b"R" | b"LR" | b"uR" | b"UR" | b"u8R");
        let is_raw = has_prefix
            && match self.raw_strings {
                RawStrings::Never => false,
                RawStrings::Always => true,
                RawStrings::WhereCFails => self.clone().finish_literal(b'"') != Kind::Literal,
            };
        let rest = &self.text[self.at..];
        let Some(open) = rest.iter().take(17).position(|&byte| byte == b'(').filter(|_| is_raw) else {
            return false;
        };
        let close = [b")", &rest[..open], b"\""].concat();
        let end = rest.windows(close.len()).skip(open).position(|window| window == close);
        self.at += end.map_or(rest.len(), |end| open + end + close.len());
        true
    }

    fn take_in_word(&mut self, is_wanted: impl FnOnce(u8) -> bool) -> Option<u8> {
        if self.unicode_space().is_some() { None } else { self.take_if(is_wanted) }
    }

    fn finish_literal(&mut self, close: u8) -> Kind {
        while let Some(character) = self.take_if(|character| !is_line_end(character)) {
            if character == close {
                return Kind::Literal;
            } else if character == b'\\' {
                self.take_if(|escaped| !is_line_end(escaped));
            }
        }
        Kind::Other
    }

    fn finish_number(&mut self) -> Kind {
        while let Some(character) =
            self.take_in_word(|next| next == b'.' || (is_in_identifier(next) && next != b'$'))
        {
            if b"eEpP".contains(&character) {
                self.take_if(|sign| b"+-".contains(&sign));
            }
        }
        Kind::Other
    }

    /// Takes all of these characters, or none.
    fn take(&mut self, wanted: &[u8]) -> bool {
        let start = self.at;
        let is_there = wanted.iter().all(|&wanted| self.take_if(|next| next == wanted).is_some());
        if !is_there {
            self.at = start;
        }
        is_there
    }

    fn take_if(&mut self, is_wanted: impl FnOnce(u8) -> bool) -> Option<u8> {
        let (character, end) = self.peek().filter(|&(character, _)| is_wanted(character))?;
        self.at = end;
        Some(character)
    }

    /// The next character after phases one and two, and where it ends.
    fn peek(&self) -> Option<(u8, usize)> {
        let mut at = self.at;
        loop {
            let (character, end) = match self.text[at..] {
                [b'?', b'?', third, ..] => match b"=/'()!<>-".iter().position(|&known| known == third) {
                    Some(index) => (b"#\\^[]|{}~"[index], at + 3),
                    None => (b'?', at + 1),
                },
                [first, ..] => (first, at + 1),
                [] => return None,
            };
            if character != b'\\' {
                return Some((character, end));
            }
            // Clang allows blanks between the backslash and the end of its line.
            let blanks = self.text[end..].iter().take_while(|&&byte| is_blank(byte)).count();
            at = match self.text[end + blanks..] {
                [b'\r', b'\n', ..] | [b'\n', b'\r', ..] => end + blanks + 2,
                [b'\r' | b'\n', ..] => end + blanks + 1,
                _ => return Some((character, end)),
            };
        }
    }
}

fn is_line_end(character: u8) -> bool {
    matches!(character, b'\n' | b'\r')
}

fn is_blank(character: u8) -> bool {
    matches!(character, b' ' | b'\t' | 0x0b | 0x0c)
}

fn is_in_identifier(character: u8) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, b'_' | b'$' | 0x80..)
}
