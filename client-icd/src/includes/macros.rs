//! The definitions of a build's macros. Conditions are not evaluated, so a macro may have several, and tokens are
//! expanded once for each combination of them.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;

use bytes::Bytes;

use super::directives::Test;
use super::expansion::{Definition, Definitions, expand};
use super::lexer::{Kind, Lexer, Token, tokens};

/// The most combinations of definitions that are tried for one operand, and the most steps for them all.
const COMBINATIONS: usize = 1 << 15;
const STEPS: usize = 1 << 21;

/// What a driver may define `__OPENCL_VERSION__` and `__OPENCL_C_VERSION__` as.
const VERSIONS: [&str; 8] = ["120", "300", "200", "100", "110", "210", "220", "310"];

type Name = Rc<[u8]>;

#[derive(Default)]
pub struct Macros {
    by_name: HashMap<Name, Vec<Lazy>>,
    known: HashSet<Bytes>,
}

/// Few macros take part in naming a file, so a definition is parsed only when it is needed.
struct Lazy {
    text: Bytes,
    parsed: OnceCell<Option<Rc<Definition>>>,
}

impl Lazy {
    fn get(&self) -> &Option<Rc<Definition>> {
        self.parsed.get_or_init(|| Definition::parse(&self.text).map(Rc::new))
    }
}

/// The results of expanding some tokens by each combination of definitions.
#[derive(Default)]
pub struct Expansions {
    pub results: Vec<Expansion>,
    /// A limit was reached before every combination had been tried.
    pub is_cut_short: bool,
    /// The names that were looked up, and how many definitions each had.
    pub consulted: HashMap<Name, usize>,
}

pub struct Expansion {
    pub tokens: Vec<Token>,
    /// The words that were left as they are, although the driver may have a macro of that name.
    pub unknown: Vec<Name>,
}

impl Macros {
    /// Adds a definition. `text` is what follows `#define`.
    pub fn define(&mut self, text: Bytes) {
        if let Some(name) = Lexer::new(&text).spelled_token()
            && self.known.insert(text.clone())
        {
            self.by_name.entry(name.text).or_default().push(Lazy { text, parsed: OnceCell::new() });
        }
    }

    pub fn count(&self, name: &[u8]) -> usize {
        self.by_name.get(name).map_or(0, Vec::len)
    }

    /// The tokens of all the macros' bodies, apart from their parameters.
    pub fn own_tokens(&self) -> impl Iterator<Item = &Token> {
        self.by_name.values().flatten().flat_map(Lazy::get).flat_map(|definition| definition.own_tokens())
    }

    /// The macros that have one of `words` in a definition, or a macro that does, and so on.
    pub fn leading_to(&self, words: &[&str]) -> HashSet<Name> {
        let mut users: HashMap<Name, Vec<&Name>> = HashMap::new();
        for (name, definitions) in &self.by_name {
            let body = definitions.iter().flat_map(|lazy| tokens(&lazy.text).into_iter().skip(1));
            for word in body.filter(|token| matches!(token.kind, Kind::Identifier | Kind::Paste)) {
                users.entry(word.text).or_default().push(name);
            }
        }
        let mut waiting: Vec<Name> = words.iter().map(|word| word.as_bytes().into()).collect();
        let mut found = HashSet::new();
        while let Some(word) = waiting.pop() {
            let new = users.remove(&word).into_iter().flatten().filter(|&user| found.insert(user.clone()));
            waiting.extend(new.cloned());
        }
        found
    }

    /// Expands `text` by each combination of definitions. `file` is the string that `__FILE__` stands for.
    /// Each step is taken from `budget`.
    pub fn expansions(&self, text: &[u8], file: Option<&[u8]>, budget: &mut usize) -> Expansions {
        let granted = STEPS.min(*budget);
        let (input, mut steps, mut all) = (tokens(text), granted, Expansions::default());
        // Combinations that differ least from every macro's first definition come first.
        let (mut waiting, mut planned) = (VecDeque::from([Vec::new()]), 1);
        while let Some(forced) = waiting.pop_front() {
            let mut choice = Choice { macros: self, file, forced, met: Vec::new(), made: HashMap::new() };
            let result = expand(input.clone(), &mut choice, &mut steps);
            // Copying the operand counts as work, even if the expansion failed at its first token.
            steps = steps.saturating_sub(input.len());
            all.consulted.extend(choice.made.keys().map(|name| (name.clone(), self.count(name))));
            let left =
                choice.made.into_iter().filter(|(name, made)| made.is_none() && may_be_predefined(name));
            let unknown = left.map(|(name, _)| name).collect();
            all.results.extend(result.map(|tokens| Expansion { tokens, unknown }));
            for (position, &options) in choice.met.iter().enumerate().skip(choice.forced.len()) {
                for option in 1..options {
                    if planned == COMBINATIONS || steps <= position {
                        all.is_cut_short = true;
                        break;
                    }
                    let mut forced = choice.forced.clone();
                    forced.resize(position, 0);
                    forced.push(option);
                    waiting.push_back(forced);
                    (planned, steps) = (planned + 1, steps - position);
                }
            }
            if steps == 0 {
                all.is_cut_short = true;
                break;
            }
        }
        *budget -= granted - steps;
        all
    }
}

/// One combination: each macro has one definition, or none, throughout an expansion.
struct Choice<'a> {
    macros: &'a Macros,
    file: Option<&'a [u8]>,
    /// The option to take for each of the first macros that have several. Later ones take their first.
    forced: Vec<usize>,
    /// How many options each of those macros had.
    met: Vec<usize>,
    made: HashMap<Name, Option<Rc<Definition>>>,
}

impl Definitions for Choice<'_> {
    fn get(&mut self, name: &Name) -> Option<Rc<Definition>> {
        if let Some(made) = self.made.get(name) {
            return made.clone();
        }
        let made = self.choose(name);
        self.made.insert(name.clone(), made.clone());
        made
    }
}

impl Choice<'_> {
    fn choose(&mut self, name: &[u8]) -> Option<Rc<Definition>> {
        let object = |body: &[u8]| Definition::parse(&[name, b" ", body].concat()).map(Rc::new);
        if let (b"__FILE__", Some(file)) = (name, self.file) {
            return object(file);
        } else if let (b"__FILE_NAME__", Some(file)) = (name, self.file) {
            let last_part = file[1..].rsplit(|&byte| byte == b'/').next()?;
            return object(&[b"\"", last_part].concat());
        } else if Test::named(name).is_some() {
            // A program defines this name only for a compiler that lacks the test, which then asks about no file.
            return None;
        }
        let own = self.macros.by_name.get(name).map_or(&[][..], Vec::as_slice);
        let predefined: &[&str] = match name {
            b"__OPENCL_VERSION__" | b"__OPENCL_C_VERSION__" => &VERSIONS,
            _ if may_be_predefined(name) || name.starts_with(b"cl_") => &["1"],
            _ => &[],
        };
        // The name may also be left as a plain word, as in a path, since its definition may be in a branch that is
        // not taken or may come later. A name with arguments after it is not taken for part of a path.
        let may_be_plain = own.len() != 1 || own[0].get().as_ref().is_none_or(|only| !only.has_parameters());
        let options = own.len() + predefined.len() + usize::from(may_be_plain);
        let mut option = 0;
        if options > 1 {
            option = self.forced.get(self.met.len()).copied().unwrap_or(0);
            self.met.push(options);
        }
        match own.get(option) {
            Some(lazy) => lazy.get().clone(),
            None => object(predefined.get(option - own.len())?.as_bytes()),
        }
    }
}

/// Whether the driver may define this name: it is reserved, OpenCL C defines it as a number, or it starts as PoCL's own do.
fn may_be_predefined(name: &[u8]) -> bool {
    let starts = ["__", "CL_", "CLK_", "FLT_", "DBL_", "FP_ILOGB", "FP_FAST_FMA", "POCL_", "LLVM_", "CLANG_"];
    let types = ["CHAR", "SCHAR", "UCHAR", "SHRT", "USHRT", "INT", "UINT", "LONG", "ULONG", "HALF"];
    let limits = ["_BIT", "_MAX", "_MIN", "_DIG", "_MANT_DIG", "_RADIX", "_MAX_EXP", "_MAX_10_EXP"];
    let is_limit = |rest: &[u8]| limits.iter().any(|limit| limit.as_bytes() == rest);
    starts.iter().any(|start| name.starts_with(start.as_bytes()))
        || types.iter().any(|kind| name.strip_prefix(kind.as_bytes()).is_some_and(is_limit))
        || name == b"MAX_WORK_DIM"
}
