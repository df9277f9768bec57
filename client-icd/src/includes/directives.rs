//! Finding the places in a text that name a file or define a macro. Conditions may depend on the driver's
//! own macros, so they are not evaluated: every branch counts, except one under `#if 0`.

use std::ops::Range;

use super::lexer::{Kind, Lexer, RawStrings, Token, spell};

#[derive(Default)]
pub struct Directives {
    /// The places to rewrite, in the order of the text.
    pub places: Vec<Place>,
    /// What follows each `#define`.
    pub definitions: Vec<Range<usize>>,
    /// What follows each `#if` and `#elif`.
    pub conditions: Vec<Range<usize>>,
    /// The text has a `#line`, or another directive that may change `__FILE__`.
    pub may_rename_itself: bool,
    /// A definition or a condition has a word such as `__has_`, from which `##` could form the name of a [`Test`].
    pub has_start_of_test: bool,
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
    /// The name of a test whose operand is known only once the condition is expanded: `__has_include` in a macro's
    /// body or argument, and every `__has_embed`, since parameters may follow its operand.
    TestName(Test),
    /// The words `define __FILE__`.
    FileRedefinition,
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
}

/// An operator by which a condition asks whether a file exists.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Test {
    Include,
    IncludeNext,
    Embed,
}

impl Test {
    pub const ALL: [Self; 3] = [Self::Include, Self::IncludeNext, Self::Embed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Include => "__has_include",
            Self::IncludeNext => "__has_include_next",
            Self::Embed => "__has_embed",
        }
    }

    pub fn named(word: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|test| test.name().as_bytes() == word)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Operand {
    /// A file's name that is written out, with its quotes or angle brackets.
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
    /// If the scanner is inside an `#if 0`, the depth of that group.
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
            b"embed" => {
                self.include(start, Verb::Embed, false);
                // The parameter `limit` takes the same expressions as `#if`.
                let parameters = self.lexer.at;
                self.condition();
                self.found.conditions.extend(self.dead.is_none().then_some(parameters..self.lexer.at));
            }
            b"define" => {
                self.definition(start);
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

    fn definition(&mut self, keyword: usize) {
        // The macro's own name is skipped. It may be `__has_include`, for a compiler that lacks that.
        if self.next_is("__FILE__") {
            self.found.may_rename_itself = true;
            self.add(keyword, Role::FileRedefinition);
        }
        while let Some((start, test)) = self.next_test() {
            self.add(start, Role::TestName(test));
        }
    }

    fn condition(&mut self) {
        while let Some((start, test)) = self.next_test() {
            if test == Test::Embed || !self.lexer.clone().spelled_token().is_some_and(|next| next.is("(")) {
                self.add(start, Role::TestName(test));
                continue;
            }
            self.lexer.token();
            let name = self.lexer.header_name();
            let Some(rest) = until_closing_bracket(&mut std::iter::from_fn(|| self.lexer.spelled_token()))
            else {
                return;
            };
            let operand = name.map_or_else(|| Operand::Computed(spell(&rest)), Operand::Name);
            let is_next = test == Test::IncludeNext;
            self.add(start, Role::Reference(Reference { verb: Verb::HasInclude, is_next, operand }));
        }
    }

    /// Goes past the next name of a test in this line, and returns where it starts. The operand of `defined` does
    /// not count, since it asks about no file.
    fn next_test(&mut self) -> Option<(usize, Test)> {
        let mut follows_defined = false;
        loop {
            let (kind, range) = self.lexer.token()?;
            if kind != Kind::Identifier {
                follows_defined = follows_defined && self.lexer.spelling(range) == b"(";
                continue;
            }
            let (start, word) = (range.start, self.lexer.spelling(range));
            let is_skipped = std::mem::replace(&mut follows_defined, word == b"defined");
            match Test::named(&word) {
                Some(test) if !is_skipped => return Some((start, test)),
                _ => {
                    let begins = |test: &Test| test.name().as_bytes().starts_with(&word);
                    self.found.has_start_of_test |= Test::ALL.iter().any(begins);
                }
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

/// After an opening bracket has been taken, takes the tokens up to the matching one. Returns those in between.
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
