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
}

impl Token {
    pub fn new(kind: Kind, text: &[u8], follows_space: bool) -> Self {
        Self { kind, text: text.into(), follows_space, is_final: false }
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

/// How many lines end in `text`.
pub fn line_ends(text: &[u8]) -> usize {
    let ends = |&at: &usize| text[at] == b'\n' || (text[at] == b'\r' && text.get(at + 1) != Some(&b'\n'));
    (0..text.len()).filter(ends).count()
}

#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a [u8],
    pub at: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 } }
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

    /// Skips to the end of this line, in which nothing begins a comment or a literal.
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
            quote @ (b'"' | b'\'') => self.finish_literal(quote),
            b'0'..=b'9' => self.finish_number(),
            b'.' if self.take_if(|next| next.is_ascii_digit()).is_some() => self.finish_number(),
            b'#' if self.take(b"#") => Kind::Paste,
            b'#' => Kind::Hash,
            b'%' if self.take(b":%:") => Kind::Paste,
            b'%' if self.take(b":") => Kind::Hash,
            first if is_in_identifier(first) => {
                while self.take_if(is_in_identifier).is_some() {}
                Kind::Identifier
            }
            _ => Kind::Other,
        };
        Some((kind, start..self.at))
    }

    /// A name in quotes or angle brackets, with those, if one comes next. It can hold no comment.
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
        let mut part = Self { text: &self.text[range], at: 0 };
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
            } else {
                return self.at > start;
            }
        }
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
            self.take_if(|next| next == b'.' || (is_in_identifier(next) && next != b'$'))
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
