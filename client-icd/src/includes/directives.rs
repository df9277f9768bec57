//! Finding the places in a text that name a file or define a macro. Conditions may depend on the driver's
//! own macros, so they are not evaluated: every branch counts, but that of `#if 0`.

use std::ops::Range;

use super::lexer::{Kind, Lexer, RawStrings, Token, spell};

#[derive(Default)]
pub struct Directives {
    /// In the order of the text.
    pub places: Vec<Place>,
    /// What follows each `#define`.
    pub definitions: Vec<Range<usize>>,
    /// What follows each `#if` and `#elif`.
    pub conditions: Vec<Range<usize>>,
    /// It has a `#line`, or another directive that may change `__FILE__`.
    pub may_rename_itself: bool,
}

/// A part of a text that the server's compiler must get in another form.
pub struct Place {
    pub range: Range<usize>,
    pub role: Role,
    /// How many conditional groups are around it, or `None` if no build can reach it.
    pub depth: Option<usize>,
}

pub enum Role {
    /// A directive from its keyword to the end of the file's name, or a test such as `__has_include(NAME)`.
    Reference(Reference),
    /// The word `__has_include` in a macro's body or argument, where its operand is not known yet.
    TestInMacro { is_next: bool },
    /// `#pragma once`, with its `#`, or `_Pragma("once")`.
    Once,
    /// What follows `#pragma` in `#pragma GCC dependency`, which compares the times of files.
    Dependency,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Reference {
    pub verb: Verb,
    /// The search goes on after the folder in which the including file was found.
    pub is_next: bool,
    pub operand: Operand,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Verb {
    Include,
    Import,
    Embed,
    HasInclude,
    HasEmbed,
}

impl Verb {
    pub fn is_test(self) -> bool {
        matches!(self, Self::HasInclude | Self::HasEmbed)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Operand {
    /// With its quotes or angle brackets.
    Name(Vec<u8>),
    /// Tokens that macros turn into a name.
    Computed(Vec<u8>),
}

pub fn scan(text: &[u8], raw_strings: RawStrings) -> Directives {
    let mut scanner = Scanner { lexer: Lexer::new(text), found: Directives::default(), depth: 0, dead: None };
    scanner.lexer.raw_strings = raw_strings;
    loop {
        scanner.line();
        if !scanner.lexer.next_line() {
            return scanner.found;
        }
    }
}

struct Scanner<'a> {
    lexer: Lexer<'a>,
    found: Directives,
    depth: usize,
    /// The depth of the `#if 0` whose group this is in.
    dead: Option<usize>,
}

impl Scanner<'_> {
    fn line(&mut self) {
        match self.lexer.token() {
            Some((Kind::Hash, hash)) => self.directive(hash.start),
            Some((Kind::Identifier, word))
                if word.len() == "_Pragma".len()
                    && self.lexer.spelling(word.clone()) == b"_Pragma"
                    && ["(", "\"once\"", ")"].iter().all(|wanted| self.next_is(wanted)) =>
            {
                self.add(word.start, Role::Once);
            }
            _ => {}
        }
    }

    fn directive(&mut self, hash: usize) {
        let Some((_, word)) = self.lexer.token() else { return };
        let (start, rest) = (word.start, word.end);
        let keyword = self.lexer.spelling(word);
        match &keyword[..] {
            b"include" => self.include(start, Verb::Include, false),
            b"include_next" => self.include(start, Verb::Include, true),
            b"import" => self.include(start, Verb::Import, false),
            b"embed" => self.include(start, Verb::Embed, false),
            b"define" => {
                self.definition();
                self.found.definitions.extend(self.dead.is_none().then_some(rest..self.lexer.at));
            }
            b"if" | b"elif" => {
                if keyword == b"elif" {
                    self.end_group();
                }
                let mut ahead = self.lexer.clone();
                let is_zero =
                    ahead.spelled_token().is_some_and(|first| first.is("0")) && ahead.token().is_none();
                self.condition();
                self.found.conditions.extend(self.dead.is_none().then_some(rest..self.lexer.at));
                self.depth += usize::from(keyword == b"if");
                self.dead = self.dead.or(is_zero.then_some(self.depth));
            }
            b"ifdef" | b"ifndef" => self.depth += 1,
            b"else" | b"elifdef" | b"elifndef" => self.end_group(),
            b"endif" => {
                self.end_group();
                self.depth = self.depth.saturating_sub(1);
            }
            b"pragma" => match self.lexer.spelled_token() {
                Some(word) if word.is("once") => self.add(hash, Role::Once),
                Some(word) if (word.is("GCC") || word.is("clang")) && self.next_is("dependency") => {
                    while self.lexer.token().is_some() {}
                    self.add(rest, Role::Dependency);
                }
                _ => {}
            },
            b"error" | b"warning" => self.lexer.skip_message(),
            b"line" | [b'0'..=b'9', ..] => self.found.may_rename_itself = true,
            _ => {}
        }
    }

    fn end_group(&mut self) {
        self.dead = self.dead.filter(|&depth| depth != self.depth);
    }

    fn include(&mut self, start: usize, verb: Verb, is_next: bool) {
        let operand = match self.lexer.header_name() {
            Some(name) => Operand::Name(name),
            None => Operand::Computed(spell(&self.lexer.rest_of_line())),
        };
        self.add(start, Role::Reference(Reference { verb, is_next, operand }));
    }

    fn definition(&mut self) {
        // The macro's own name may be `__has_include`, for a compiler that lacks it.
        self.found.may_rename_itself |= self.next_is("__FILE__");
        while let Some((start, verb, is_next)) = self.next_test() {
            if verb == Verb::HasInclude {
                self.add(start, Role::TestInMacro { is_next });
            }
        }
    }

    fn condition(&mut self) {
        while let Some((start, verb, is_next)) = self.next_test() {
            if !self.lexer.clone().spelled_token().is_some_and(|next| next.is("(")) {
                if verb == Verb::HasInclude {
                    self.add(start, Role::TestInMacro { is_next });
                }
                continue;
            }
            self.lexer.token();
            let name = self.lexer.header_name();
            let Some(rest) = until_closing_bracket(&mut std::iter::from_fn(|| self.lexer.spelled_token()))
            else {
                return;
            };
            let operand = name.map_or_else(|| Operand::Computed(spell(&rest)), Operand::Name);
            self.add(start, Role::Reference(Reference { verb, is_next, operand }));
        }
    }

    /// Goes past the next word of this line that asks whether a file exists, unless `defined` asks about it.
    fn next_test(&mut self) -> Option<(usize, Verb, bool)> {
        let mut follows_defined = false;
        loop {
            let (kind, range) = self.lexer.token()?;
            if kind != Kind::Identifier {
                continue;
            }
            let (start, word) = (range.start, self.lexer.spelling(range));
            match &word[..] {
                _ if std::mem::replace(&mut follows_defined, word == b"defined") => {}
                b"__has_include" => return Some((start, Verb::HasInclude, false)),
                b"__has_include_next" => return Some((start, Verb::HasInclude, true)),
                b"__has_embed" => return Some((start, Verb::HasEmbed, false)),
                _ => {}
            }
        }
    }

    fn next_is(&mut self, wanted: &str) -> bool {
        self.lexer.spelled_token().is_some_and(|token| token.is(wanted))
    }

    fn add(&mut self, start: usize, role: Role) {
        let depth = self.dead.is_none().then_some(self.depth);
        self.found.places.push(Place { range: start..self.lexer.at, role, depth });
    }
}

/// Takes the tokens up to the bracket that closes one which has been opened, and that bracket.
pub fn until_closing_bracket(tokens: &mut impl Iterator<Item = Token>) -> Option<Vec<Token>> {
    let (mut inside, mut depth) = (Vec::new(), 0usize);
    for token in tokens {
        if token.is(")") && depth == 0 {
            return Some(inside);
        }
        depth = depth + usize::from(token.is("(")) - usize::from(token.is(")"));
        inside.push(token);
    }
    None
}
