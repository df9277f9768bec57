//! Answering the tests for a file, such as `__has_include`, that appear in a condition only once its macros are
//! expanded.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bytes::Bytes;

use super::collect::Collection;
use super::directives::{Directives, Role, Test, scan, until_closing_bracket};
use super::drivers_own;
use super::expansion::{header_name, stub_name};
use super::lexer::{Kind, RawStrings, Token, spell, tokens};
use super::macros::{Expansion, Macros};

#[derive(Default)]
pub struct TestAnswers {
    /// The name of a test is replaced by a macro somewhere in the build, so the options must define those macros.
    pub needs_macros: bool,
    /// The stubs for which a test is true, with their contents. They are listed by the file whose condition asks,
    /// since the search starts beside that file.
    pub present: BTreeMap<usize, BTreeMap<(Test, Vec<u8>), Bytes>>,
    /// The stubs that are left to the driver, each with the number of the driver's header.
    pub drivers_own: BTreeSet<(usize, Vec<u8>)>,
    /// The tests whose names `##` may form in a condition. The client cannot replace a name that is not written out,
    /// and the server's compiler would answer from its own files, so the build has to do without these tests.
    pub pasted: BTreeSet<Test>,
}

/// How a build's macros may lead to a test.
#[derive(PartialEq)]
pub enum Mentions {
    /// The name of a test is written out.
    WholeName,
    /// Only a word such as `__has_` is, which `##` may complete.
    StartOfName,
}

impl Mentions {
    /// Looks in the files and in the `definitions` of the options. Gives `None` if no macro can lead to a test, which
    /// spares most builds the expansion of their conditions.
    pub fn find(collection: &Collection, definitions: &[Bytes]) -> Option<Self> {
        let scan_definition = |text: &Bytes| scan(&[b"#define ", &text[..]].concat(), RawStrings::Never);
        let of_options: Vec<_> = definitions.iter().map(scan_definition).collect();
        let all = || collection.files.iter().map(|file| &file.text.directives).chain(&of_options);
        let has_name =
            |found: &Directives| found.places.iter().any(|it| matches!(it.role, Role::TestName(_)));
        if all().any(has_name) {
            return Some(Self::WholeName);
        }
        all().any(|found| found.has_start_of_test).then_some(Self::StartOfName)
    }
}

/// Expands each use, in a condition, of a macro that may lead to a test. Each step is taken from `steps`.
pub fn answer(
    collection: &mut Collection,
    macros: &Macros,
    mentions: Mentions,
    steps: &mut usize,
) -> Result<TestAnswers, String> {
    let conditions = conditions(collection);
    let words = macros.own_tokens().chain(conditions.iter().flat_map(|(_, condition)| condition));
    let spellable = spellable(words);
    let mut answers = TestAnswers { needs_macros: mentions == Mentions::WholeName, ..TestAnswers::default() };
    if !answers.needs_macros && spellable.is_empty() {
        return Ok(answers);
    }
    // Pasting can form the name of any macro.
    let names = Test::ALL.map(Test::name);
    let mut leads_to_test = macros.leading_to(&[&names[..], &["##", "%:%:"]].concat());
    leads_to_test.extend(names.map(|name| name.as_bytes().into()));
    for (file, condition) in conditions {
        let may_test = |tokens: &Vec<Token>| tokens.iter().any(|token| leads_to_test.contains(&token.text));
        for invocation in invocations(condition, macros).into_iter().filter(may_test) {
            let expansions =
                macros.expansions(&spell(&invocation), collection.file_macro(file).as_deref(), steps);
            if expansions.is_cut_short && answers.needs_macros {
                return Err("its macros take too many steps to expand".into());
            } else if expansions.is_cut_short || expansions.results.iter().any(may_paste_test) {
                answers.pasted.extend(&spellable);
            }
            for (test, operand) in expansions.results.into_iter().flat_map(|result| tests(result.tokens)) {
                answers.add(collection, file, test, &operand)?;
            }
        }
    }
    Ok(answers)
}

impl TestAnswers {
    /// Answers one test of file number `file`. Its `operand` is in brackets.
    fn add(
        &mut self,
        collection: &mut Collection,
        file: usize,
        test: Test,
        operand: &[Token],
    ) -> Result<(), String> {
        let Some((name, parameters)) = header_name(&operand[1..]) else { return Ok(()) };
        let (stub, present) = (stub_name(operand), self.present.entry(file).or_default());
        let is_new = match collection.find(file, &name, test)? {
            Some(found) if test == Test::Embed => {
                // The stub has a byte only if the directive would embed one. The file's own bytes are not needed.
                let Some(limit) = embed_limit(parameters)? else { return Ok(()) };
                let contents = if limit == 0 || collection.is_empty(&found) { "" } else { "1" };
                present.insert((test, stub.clone()), contents.into()).is_none()
            }
            Some(_) => present.insert((test, stub.clone()), Bytes::new()).is_none(),
            None if test == Test::Embed || !collection.search.is_drivers_own(&name) => false,
            None => {
                drivers_own::number(&name).is_some_and(|own| self.drivers_own.insert((own, stub.clone())))
            }
        };
        if is_new { collection.allow_stub(&stub) } else { Ok(()) }
    }
}

/// The tokens of every condition, each with the number of its file.
fn conditions(collection: &Collection) -> Vec<(usize, Vec<Token>)> {
    let texts = collection.files.iter().map(|file| &file.text).enumerate();
    texts
        .flat_map(|(file, text)| {
            text.directives.conditions.iter().map(move |range| (file, tokens(&text.bytes[range.clone()])))
        })
        .collect()
}

/// The tests whose names can be put together from two or more of these tokens.
fn spellable<'a>(tokens: impl Iterator<Item = &'a Token>) -> BTreeSet<Test> {
    let words: HashSet<&[u8]> = tokens.map(|token| &*token.text).collect();
    let is_spellable = |test: &Test| {
        let (name, mut ends) = (test.name().as_bytes(), vec![0]);
        for end in 1..=name.len() {
            if ends.iter().any(|&start| end - start < name.len() && words.contains(&name[start..end])) {
                ends.push(end);
            }
        }
        ends.last() == Some(&name.len())
    };
    Test::ALL.into_iter().filter(is_spellable).collect()
}

/// Whether `##` formed the name of a test, or may do so with the value of a macro that only the driver knows.
fn may_paste_test(expansion: &Expansion) -> bool {
    expansion.tokens.iter().any(|token| token.is_pasted && Test::named(&token.text).is_some())
        || expansion.unknown.iter().any(|word| Test::named(word).is_none())
}

/// The most bytes that the `parameters` of a `__has_embed` allow. It is `None` if clang does not know one of them,
/// since the test is then false.
fn embed_limit(parameters: &[Token]) -> Result<Option<u64>, String> {
    let (mut rest, mut limit) = (parameters.iter().cloned(), u64::MAX);
    while let Some(name) = rest.next().filter(|token| !token.is(")")) {
        let argument = rest.next().filter(|open| open.is("(")).and_then(|_| until_closing_bracket(&mut rest));
        match (String::from_utf8_lossy(&name.text).trim_matches('_'), argument) {
            ("prefix" | "suffix" | "if_empty", Some(_)) => {}
            ("limit", Some(argument)) => {
                let number = String::from_utf8_lossy(&spell(&argument)).parse();
                limit = number.map_err(|_| "the limit in a __has_embed is not a decimal number")?;
            }
            ("clang", _) => return Err("a __has_embed has one of clang's own parameters".into()),
            _ => return Ok(None),
        }
    }
    Ok(Some(limit))
}

/// Each use of a macro or of `__has_embed`, with all the brackets after it, since a macro may expand to the name of
/// another.
fn invocations(condition: Vec<Token>, macros: &Macros) -> Vec<Vec<Token>> {
    let (mut rest, mut invocations) = (condition.into_iter().peekable(), Vec::new());
    while let Some(name) = rest.find(|token| macros.count(&token.text) > 0 || token.is(Test::Embed.name())) {
        let mut invocation = vec![name];
        while let Some(arguments) =
            rest.next_if(|open| open.is("(")).and_then(|_| until_closing_bracket(&mut rest))
        {
            invocation.extend(in_brackets(arguments));
        }
        invocations.push(invocation);
    }
    invocations
}

/// Each test in an expanded condition, with its operand in brackets.
fn tests(condition: Vec<Token>) -> Vec<(Test, Vec<Token>)> {
    let (mut rest, mut tests) = (condition.into_iter(), Vec::new());
    while let Some(test) = rest.find_map(|token| Test::named(&token.text)) {
        let operand = rest.next().filter(|open| open.is("(")).and_then(|_| until_closing_bracket(&mut rest));
        tests.extend(operand.map(|operand| (test, in_brackets(operand))));
    }
    tests
}

fn in_brackets(mut inside: Vec<Token>) -> Vec<Token> {
    inside.iter_mut().take(1).for_each(|first| first.follows_space = false);
    let [open, close] = [b"(", b")"].map(|bracket| Token::new(Kind::Other, bracket, false));
    [open].into_iter().chain(inside).chain([close]).collect()
}
