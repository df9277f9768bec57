//! Predicting the names of files that macros may produce, as in `#include NAME(a)`.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use bytes::Bytes;

use super::collect::{Collection, Included, SiteId};
use super::conditions::{self, Mentions, TestAnswers};
use super::directives::{Operand, Verb};
use super::expansion::{header_name, stub_name};
use super::lexer::{spell, tokens};
use super::macros::{Expansions, Macros};
use super::search::inside;
use super::sweep::{Pattern, Sweep};
use super::text::Text;

/// The most steps of macro expansion in one build.
const STEPS: usize = 1 << 24;

/// A file that `sweep` proposes is collected after every file that the build names.
const SWEPT_DELAY: usize = 1 << 20;

/// Follows every reference, with the macros of the files and those in `definitions`, and then answers the tests
/// that macros produce.
pub fn follow(collection: &mut Collection, definitions: Vec<Bytes>) -> Result<TestAnswers, String> {
    collection.follow();
    let mut prediction = Prediction { steps: STEPS, ..Prediction::default() };
    definitions.iter().for_each(|definition| prediction.macros.define(definition.clone()));
    // A file that is found may define the macro that names another.
    loop {
        prediction.expand(collection);
        if !collection.follow() {
            prediction.sweep(collection);
            if !collection.follow() {
                break;
            }
        }
    }
    let Some(mentions) = Mentions::find(collection, &definitions) else { return Ok(TestAnswers::default()) };
    prediction.note_definitions(collection);
    conditions::answer(collection, &prediction.macros, mentions, &mut prediction.steps)
}

#[derive(Default)]
struct Prediction {
    macros: Macros,
    /// How many of the files have had their definitions added to `macros`.
    defined: usize,
    /// How many of the files have had their sites added to `sites`.
    listed: usize,
    sites: Vec<Computed>,
    sweep: Sweep,
    steps: usize,
}

/// A site whose file's name comes from macros.
struct Computed {
    id: SiteId,
    operand: Vec<u8>,
    /// The names that its last expansion looked up, and how many definitions each had.
    consulted: Option<HashMap<Rc<[u8]>, usize>>,
    /// Stubs whose names have a word that may be a macro of the driver's, with what the names then look like.
    doubts: Vec<(Vec<u8>, Pattern)>,
    /// The operand may expand to a name of which no part can be predicted.
    is_obscure: bool,
}

impl Prediction {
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
                    ([b"(", &site.operand[..], b")"].concat(), collection.file_macro(site.id.0));
                site.take(self.macros.expansions(&text, file.as_deref(), &mut self.steps), collection);
            }
        }
    }

    /// Where a name depends on a macro that only the driver knows, proposes the files that fit the rest of the name.
    fn sweep(&mut self, collection: &mut Collection) {
        for site in self.sites.iter_mut().filter(|_| self.steps > 0) {
            let outcomes = &collection.sites[&site.id].outcomes;
            let doubts = site.doubts.drain(..).filter(|(stub, _)| outcomes[stub].target == Included::Missing);
            let mut patterns: BTreeSet<_> = doubts.map(|(_, pattern)| pattern).collect();
            if std::mem::take(&mut site.is_obscure)
                && outcomes.values().all(|it| it.target == Included::Missing)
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
}

impl Computed {
    fn take(&mut self, expansions: Expansions, collection: &mut Collection) {
        let takes_parameters = collection.sites[&self.id].reference.verb == Verb::Embed;
        (self.consulted, self.is_obscure) = (Some(expansions.consulted), expansions.is_cut_short);
        for result in expansions.results {
            match header_name(&result.tokens[1..]) {
                // A stub cannot stand for the parameters of `#embed`.
                Some((_, rest)) if takes_parameters && rest.len() > 1 => {}
                Some((name, _)) if !inside(&name).is_empty() => {
                    let stub = stub_name(&result.tokens);
                    self.doubts.extend(Pattern::around(&name, &result.unknown).map(|it| (stub.clone(), it)));
                    // From release 9, clang reads a string that is written in the directive itself as a header's name.
                    // The `#` operator does not escape the quotes of such a name, so its stub has a second spelling.
                    if self.operand.contains(&b'"') {
                        collection.propose(self.id, spell(&result.tokens), name.clone(), 0);
                    }
                    collection.propose(self.id, stub, name, 0);
                }
                // An operand that is one undefined word, as in `#ifdef EXTRA` and `#include EXTRA`, names no file.
                _ => self.is_obscure |= result.unknown.iter().any(|word| **word != self.operand),
            }
        }
    }
}
