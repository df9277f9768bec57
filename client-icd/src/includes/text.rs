//! A source or a header, and the form in which the server's compiler gets it.
//!
//! Each name of a file is replaced by one that can only lead into the stage, so the compiler never searches
//! the server. The place of a name is a *site*. For a name that macros compute, the compiler turns the
//! expansion into a string and opens the *stub* of that name in the site's folder. A stub is a small
//! file that includes the header. So the compiler chooses among the names that the client has predicted, and finds
//! nothing for any other name.

use std::collections::HashMap;

use bytes::Bytes;
use telecl_proto::route::CLIENT_ROOT;

use super::directives::{Directives, Operand, Reference, Role, Test, Verb, scan};
use super::drivers_own;
use super::lexer::{BYTE_ORDER_MARK, RawStrings, line_ends};

/// How the names of staged headers and of sites begin. Numbers follow.
pub const FILE: &str = "telecl_file_";
pub const SITE: &str = "telecl_site_";

/// The macro that gives the name of a stub, from a site and its operand in brackets.
pub const NAME_MACRO: &str = "__telecl_name";

/// The macro that takes the place of [`NAME_MACRO`] for `#embed`, which does not search the `-I` folders and so
/// needs the stage's own name.
pub const DATA_NAME_MACRO: &str = "__telecl_data_name";

/// The macro that gives `#embed` the name of a file in the stage.
pub const DATA_MACRO: &str = "__telecl_data";

/// The macro that stands for a `__has_include` with a computed operand. It takes the arguments of [`NAME_MACRO`].
pub const COMPUTED_TEST_MACRO: &str = "__telecl_test";

/// The start of the name of a stub which lets a test ask the driver for one of its own headers. The header's number
/// follows.
pub const MAY_ASK: &str = "telecl_may_ask_";

/// What is put before the name of a test, such as `__has_include`, to give the macro that stands for it.
pub const TEST_PREFIX: &str = "__telecl";

/// What is put before the name of a test that `##` may form, to give a macro which is never defined.
pub const PASTED_PREFIX: &str = "__telecl_pasted";

/// What an option's `__FILE__` is defined as in a source that includes itself. No stage has a file of this name.
pub const REDEFINED_FILE: &str = "telecl_redefined_file";

/// Why a source cannot include itself.
pub const REDEFINED_FILE_REASON: &str = "TeleCL cannot follow #include __FILE__ in the source of a build whose header or option redefines __FILE__";

pub struct Text {
    pub bytes: Bytes,
    pub directives: Directives,
    /// For each place, the number of the first place with the same reference. Such places share a site.
    pub sites: Vec<usize>,
    /// It is a source with an `#include __FILE__` that the server's compiler gets as it is.
    pub includes_itself: bool,
}

impl Text {
    pub fn new(bytes: Bytes, raw_strings: RawStrings) -> Self {
        Self::with(scan(&bytes, raw_strings), bytes)
    }

    /// A program's source. Only the driver knows its name, so `#include __FILE__` is left as it is.
    pub fn source(bytes: Bytes, raw_strings: RawStrings) -> Self {
        let mut directives = scan(&bytes, raw_strings);
        let itself =
            Reference { verb: Verb::Include, is_next: false, operand: Operand::Computed(b"__FILE__".into()) };
        let places = directives.places.len();
        if !directives.may_rename_itself {
            directives.places.retain(|place| !matches!(&place.role, Role::Reference(it) if *it == itself));
        }
        Self { includes_itself: directives.places.len() < places, ..Self::with(directives, bytes) }
    }

    fn with(directives: Directives, bytes: Bytes) -> Self {
        let mut first = HashMap::new();
        let sites = (directives.places.iter().enumerate())
            .map(|(index, place)| match &place.role {
                Role::Reference(reference) => *first.entry(reference).or_insert(index),
                _ => index,
            })
            .collect();
        Self { bytes, directives, sites, includes_itself: false }
    }

    pub fn has(&self, is_wanted: impl Fn(&Role) -> bool) -> bool {
        self.directives.places.iter().any(|place| is_wanted(&place.role))
    }

    /// Appends the text of file number `file`, with every line where it was. `direct` gives the staged file that a
    /// site leads to, where that needs no stub. A `guard` is a macro to define in place of `#pragma once`.
    /// With `keeps_file_macro`, a redefinition of `__FILE__` becomes an error.
    pub fn rewrite(
        &self,
        file: usize,
        direct: impl Fn(usize) -> Option<String>,
        guard: Option<&str>,
        keeps_file_macro: bool,
        out: &mut Vec<u8>,
    ) {
        let mut copied = if self.bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        for (place, &site) in self.directives.places.iter().zip(&self.sites) {
            let replacement = match (&place.role, guard) {
                (Role::Reference(reference), _) => refer(reference, &site_name(file, site), direct(site)),
                (Role::TestName(test), _) => test_macro(*test).into(),
                (Role::FileRedefinition, _) if keeps_file_macro => {
                    format!("error {REDEFINED_FILE_REASON} as").into()
                }
                (Role::Once, Some(guard)) => format!("#define {guard} ").into(),
                (Role::Once, None) | (Role::FileRedefinition, _) => continue,
                (Role::Dependency, _) => Vec::new(),
            };
            out.extend(&self.bytes[copied..place.range.start]);
            out.extend(b"\\\n".repeat(line_ends(&self.bytes[place.range.clone()])));
            out.extend(replacement);
            // This keeps a carriage return that follows from joining the last splice.
            out.push(b' ');
            copied = place.range.end;
        }
        out.extend(&self.bytes[copied..]);
    }
}

/// The macro that stands for the name of a test.
pub fn test_macro(test: Test) -> String {
    format!("{TEST_PREFIX}{}", test.name())
}

/// The site that all uses of a test's macro share.
pub fn test_site(test: Test) -> String {
    format!("telecl{}", test.name())
}

pub fn site_name(file: usize, place: usize) -> String {
    format!("{SITE}{file}_{place}")
}

/// A directive, without its `#`, that reads a staged header.
pub fn include(verb: Verb, file: &str) -> String {
    let keyword = if verb == Verb::Import { "import" } else { "include" };
    format!("{keyword} \"{CLIENT_ROOT}/{file}\"")
}

/// What stands in the place of a computed operand.
fn computed(name: &str, site: &str, operand: &[u8]) -> Vec<u8> {
    [format!("{name}({site},(").as_bytes(), operand, b"))"].concat()
}

fn refer(reference: &Reference, site: &str, direct: Option<String>) -> Vec<u8> {
    if let Some(file) = direct {
        return include(reference.verb, &file).into();
    }
    let is_test = reference.verb == Verb::HasInclude;
    if let Operand::Name(name) = &reference.operand
        && let Some(own) = drivers_own::number(name)
        && is_test
    {
        let header = drivers_own::HEADERS[own];
        let driver = format!("__has_include(\"{CLIENT_ROOT}/{MAY_ASK}{own}\")&&__has_include(<{header}>)");
        return format!("(__has_include(\"{CLIENT_ROOT}/{site}\")||({driver}))").into();
    }
    match (reference.verb, &reference.operand) {
        (Verb::HasInclude, Operand::Name(_)) => format!("__has_include(\"{CLIENT_ROOT}/{site}\")").into(),
        (Verb::HasInclude, Operand::Computed(operand)) => computed(COMPUTED_TEST_MACRO, site, operand),
        (Verb::Embed, Operand::Name(_)) => format!("embed {DATA_MACRO}({site})").into(),
        (Verb::Embed, Operand::Computed(operand)) => {
            computed(&format!("embed {DATA_NAME_MACRO}"), site, operand)
        }
        (_, Operand::Name(_)) => include(Verb::Include, site).into(),
        (_, Operand::Computed(operand)) => computed(&format!("include {NAME_MACRO}"), site, operand),
    }
}

/// A string literal for a path.
pub fn string_literal(path: &[u8]) -> Vec<u8> {
    let is_text = std::str::from_utf8(path).is_ok();
    let mut literal = vec![b'"'];
    for &byte in path {
        match byte {
            b'"' | b'\\' | b'?' => literal.extend([b'\\', byte]),
            _ if byte.is_ascii_control() || !(is_text || byte.is_ascii()) => {
                literal.extend(format!("\\{byte:03o}").bytes())
            }
            _ => literal.push(byte),
        }
    }
    literal.push(b'"');
    literal
}
