//! Foreseeing the names that macros may give.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use bytes::Bytes;

use super::collect::{Collection, SiteId, Target};
use super::directives::{Operand, Role, Verb, until_closing_bracket};
use super::drivers_own;
use super::expansion::{header_name, stringify};
use super::lexer::{Kind, Token, contains, spell, tokens};
use super::macros::{Expansions, Macros};
use super::search::inside;
use super::sweep::{Pattern, Sweep};
use super::text::Text;

/// The most steps of macro expansion in one build.
const STEPS: usize = 1 << 24;

/// A swept file comes after any that is named.
const SWEPT_DELAY: usize = 1 << 20;

/// The answers to each `__has_include` that comes out of a macro.
#[derive(Default)]
pub struct TestsInMacros {
    /// By the file whose condition asks, since the search starts beside it: the stubs for which the test is true,
    /// each with whether it is `__has_include_next`.
    pub present: BTreeMap<usize, BTreeSet<(bool, Vec<u8>)>>,
    /// The stubs that are left to the driver, each with the number of the driver's header.
    pub drivers_own: BTreeSet<(usize, Vec<u8>)>,
}

const TEST_WORDS: [&str; 2] = ["__has_include", "__has_include_next"];

/// Follows every reference, with the macros of the files and those in `definitions`. Gives `None` if no macro
/// has a test.
pub fn follow(collection: &mut Collection, definitions: Vec<Bytes>) -> Result<Option<TestsInMacros>, String> {
    let has_tests = definitions.iter().any(|definition| contains(definition, TEST_WORDS[0]));
    collection.follow();
    let mut foresight = Foresight { steps: STEPS, ..Foresight::default() };
    definitions.into_iter().for_each(|definition| foresight.macros.define(definition));
    // A file that is found may define the macro that names another.
    loop {
        foresight.expand(collection);
        if !collection.follow() {
            foresight.sweep(collection);
            if !collection.follow() {
                let is_test = |role: &Role| matches!(role, Role::TestInMacro { .. });
                let has_tests = has_tests || collection.files.iter().any(|file| file.text.has(is_test));
                return has_tests.then(|| foresight.tests_in_macros(collection)).transpose();
            }
        }
    }
}

#[derive(Default)]
struct Foresight {
    macros: Macros,
    /// How many of the files have had their definitions noted, and their sites.
    defined: usize,
    listed: usize,
    sites: Vec<Computed>,
    sweep: Sweep,
    steps: usize,
}

struct Computed {
    id: SiteId,
    operand: Vec<u8>,
    /// The names that its last expansion looked up, and how many definitions each had.
    consulted: Option<HashMap<Rc<[u8]>, usize>>,
    /// Stubs whose names have a word that may be a macro of the driver's, with what the names then look like.
    doubts: Vec<(Vec<u8>, Pattern)>,
    /// It may give a name of which nothing is known.
    is_obscure: bool,
}

impl Foresight {
    fn note_definitions(&mut self, collection: &Collection) {
        for file in &collection.files[self.defined..] {
            let Text { bytes, directives, .. } = &*file.text;
            directives.definitions.iter().for_each(|range| self.macros.define(bytes.slice(range.clone())));
        }
        self.defined = collection.files.len();
    }

    fn expand(&mut self, collection: &mut Collection) {
        for (&id, site) in collection.sites.range((self.listed, 0)..) {
            if let Operand::Computed(operand) = &site.reference.operand {
                let operand = operand.clone();
                self.sites.push(Computed {
                    id,
                    operand,
                    consulted: None,
                    doubts: Vec::new(),
                    is_obscure: false,
                });
            }
        }
        self.listed = collection.files.len();
        if !self.sites.is_empty() {
            self.note_definitions(collection);
        }
        for site in &mut self.sites {
            self.steps = self.steps.saturating_sub(1 + site.consulted.as_ref().map_or(0, HashMap::len));
            if self.steps == 0 {
                return;
            }
            let is_current = |(name, &count): (&Rc<[u8]>, &usize)| self.macros.count(name) == count;
            if !site.consulted.as_ref().is_some_and(|consulted| consulted.iter().all(is_current)) {
                let (text, file) =
                    ([b"(", &site.operand[..], b")"].concat(), file_macro(collection, site.id.0));
                site.take(self.macros.expansions(&text, file.as_deref(), &mut self.steps), collection);
            }
        }
    }

    /// The last resort, for a name that depends on a macro which only the driver knows.
    fn sweep(&mut self, collection: &mut Collection) {
        for site in self.sites.iter_mut().filter(|_| self.steps > 0) {
            let outcomes = &collection.sites[&site.id].outcomes;
            let doubts = site.doubts.drain(..).filter(|(stub, _)| outcomes[stub].target == Target::Missing);
            let mut patterns: BTreeSet<_> = doubts.map(|(_, pattern)| pattern).collect();
            if std::mem::take(&mut site.is_obscure)
                && outcomes.values().all(|it| it.target == Target::Missing)
            {
                patterns.extend(Pattern::anything());
            }
            for pattern in patterns {
                let beside = collection.files[site.id.0].beside.as_ref();
                for name in self.sweep.names(&pattern, &collection.search, beside) {
                    let stub = stub_name(&tokens(&[b"(", &name[..], b")"].concat()));
                    collection.propose(site.id, stub, name, SWEPT_DELAY);
                }
            }
        }
    }

    /// Expands the calls, in conditions, of the macros that may lead to `__has_include`.
    fn tests_in_macros(&mut self, collection: &mut Collection) -> Result<TestsInMacros, String> {
        let mut answers = TestsInMacros::default();
        self.note_definitions(collection);
        // Pasting can make the name of any macro.
        let mut testing = self.macros.leading_to(&[TEST_WORDS[0], TEST_WORDS[1], "##", "%:%:"]);
        testing.extend(TEST_WORDS.map(|word| word.as_bytes().into()));
        for number in 0..collection.files.len() {
            let (text, file) = (collection.files[number].text.clone(), file_macro(collection, number));
            let conditions =
                text.directives.conditions.iter().map(|range| tokens(&text.bytes[range.clone()]));
            let may_test = |call: &Vec<Token>| call.iter().any(|token| testing.contains(&token.text));
            let calls = conditions.flat_map(|condition| calls(condition, &self.macros));
            for call in calls.filter(may_test) {
                let expansions = self.macros.expansions(&spell(&call), file.as_deref(), &mut self.steps);
                if expansions.is_cut_short {
                    return Err("its macros take too many steps to expand".into());
                }
                for (is_next, operand) in
                    expansions.results.into_iter().flat_map(|result| tests(result.tokens))
                {
                    let Some((name, _)) = header_name(&operand[1..]) else { continue };
                    let (stub, present) = (stub_name(&operand), answers.present.entry(number).or_default());
                    let is_new = if collection.find(number, &name, is_next)?.is_some() {
                        present.insert((is_next, stub.clone()))
                    } else {
                        let own =
                            drivers_own::number(&name).filter(|_| collection.search.is_drivers_own(&name));
                        own.is_some_and(|own| answers.drivers_own.insert((own, stub.clone())))
                    };
                    if is_new {
                        collection.allow_stub(&stub)?;
                    }
                }
            }
        }
        Ok(answers)
    }
}

impl Computed {
    fn take(&mut self, expansions: Expansions, collection: &mut Collection) {
        let takes_parameters =
            matches!(collection.sites[&self.id].reference.verb, Verb::Embed | Verb::HasEmbed);
        (self.consulted, self.is_obscure) = (Some(expansions.consulted), expansions.is_cut_short);
        for result in expansions.results {
            match header_name(&result.tokens[1..]) {
                // A stub cannot stand for the parameters of `#embed`.
                Some((_, rest)) if takes_parameters && rest.len() > 1 => {}
                Some((name, _)) if !inside(&name).is_empty() => {
                    let stub = stub_name(&result.tokens);
                    self.doubts.extend(Pattern::around(&name, &result.unknown).map(|it| (stub.clone(), it)));
                    // From release 9, clang takes a string in the directive itself for a header's name, in which
                    // `#` escapes nothing.
                    if self.operand.contains(&b'"') {
                        collection.propose(self.id, spell(&result.tokens), name.clone(), 0);
                    }
                    collection.propose(self.id, stub, name, 0);
                }
                // A lone word that nothing defines is a hook which this build does not use.
                _ => self.is_obscure |= result.unknown.iter().any(|word| **word != self.operand),
            }
        }
    }
}

/// What `__FILE__` expands to.
fn file_macro(collection: &Collection, file: usize) -> Option<Vec<u8>> {
    let (location, _) = collection.files[file].header.as_ref()?;
    Some(super::text::string_literal(location.path.as_os_str().as_bytes()))
}

/// The name that the compiler makes of an expanded operand, which is in brackets.
fn stub_name(operand: &[Token]) -> Vec<u8> {
    inside(&stringify(operand).text).to_vec()
}

/// Each use of a macro, with all the brackets after it, since it may expand to the name of another.
fn calls(condition: Vec<Token>, macros: &Macros) -> Vec<Vec<Token>> {
    let (mut rest, mut calls) = (condition.into_iter().peekable(), Vec::new());
    while let Some(name) = rest.find(|token| macros.count(&token.text) > 0) {
        let mut call = vec![name];
        while let Some(arguments) =
            rest.next_if(|open| open.is("(")).and_then(|_| until_closing_bracket(&mut rest))
        {
            call.extend(in_brackets(arguments));
        }
        calls.push(call);
    }
    calls
}

/// The operand of each `__has_include`, in brackets, and whether it is `__has_include_next`.
fn tests(condition: Vec<Token>) -> Vec<(bool, Vec<Token>)> {
    let (mut rest, mut tests) = (condition.into_iter(), Vec::new());
    while let Some(word) = rest.find(|token| token.is("__has_include") || token.is("__has_include_next")) {
        let operand = rest.next().filter(|open| open.is("(")).and_then(|_| until_closing_bracket(&mut rest));
        tests.extend(operand.map(|operand| (word.is("__has_include_next"), in_brackets(operand))));
    }
    tests
}

fn in_brackets(mut inside: Vec<Token>) -> Vec<Token> {
    inside.iter_mut().take(1).for_each(|first| first.follows_space = false);
    let [open, close] = [b"(", b")"].map(|bracket| Token::new(Kind::Other, bracket, false));
    [open].into_iter().chain(inside).chain([close]).collect()
}
