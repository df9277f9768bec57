//! A source or a header, and the form in which the server's compiler gets it.
//!
//! Each name of a file is replaced by one that can only lead into the stage, so the compiler never searches
//! the server. The place of a name is a *site*. For a name that macros compute, the compiler turns the
//! expansion into a string and opens the *stub* of that name in the site's folder. It thus makes the choice
//! among the files that the client has foreseen, and finds nothing for any other.

use std::collections::HashMap;

use bytes::Bytes;
use telecl_proto::route::CLIENT_ROOT;

use super::directives::{Directives, Operand, Reference, Role, Verb, scan};
use super::drivers_own;
use super::lexer::{BYTE_ORDER_MARK, RawStrings, line_ends};

/// How the names of staged headers and of sites begin. Numbers follow.
pub const FILE: &str = "telecl_file_";
pub const SITE: &str = "telecl_site_";

/// The macro that gives the name of a stub, from a site and its operand in brackets.
pub const NAME_MACRO: &str = "__telecl_name";

/// The macro that stands for a `__has_include` with a computed operand. It takes the same arguments.
pub const COMPUTED_TEST_MACRO: &str = "__telecl_test";

/// With a number, the stub which says that the driver may be asked whether it has that header of its own.
pub const MAY_ASK: &str = "telecl_may_ask_";

/// The macros that stand for `__has_include` and `__has_include_next` in other macros. Each is its own site.
pub const TEST_MACROS: [&str; 2] = ["__telecl_has_include", "__telecl_has_include_next"];

pub struct Text {
    pub bytes: Bytes,
    pub directives: Directives,
    /// For each place, the first with the same reference. They share a site.
    pub sites: Vec<usize>,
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
        if !directives.may_rename_itself {
            directives.places.retain(|place| !matches!(&place.role, Role::Reference(it) if *it == itself));
        }
        Self::with(directives, bytes)
    }

    fn with(directives: Directives, bytes: Bytes) -> Self {
        let mut first = HashMap::new();
        let sites = (directives.places.iter().enumerate())
            .map(|(index, place)| match &place.role {
                Role::Reference(reference) => *first.entry(reference).or_insert(index),
                _ => index,
            })
            .collect();
        Self { bytes, directives, sites }
    }

    pub fn has(&self, is_wanted: impl Fn(&Role) -> bool) -> bool {
        self.directives.places.iter().any(|place| is_wanted(&place.role))
    }

    /// Appends the text of file number `file`, with every line where it was. `direct` gives the staged file that a
    /// site leads to, where that needs no stub. A `guard` is a macro to define in place of `#pragma once`.
    pub fn rewrite(
        &self,
        file: usize,
        direct: impl Fn(usize) -> Option<String>,
        guard: Option<&str>,
        out: &mut Vec<u8>,
    ) {
        let mut copied = if self.bytes.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        for (place, &site) in self.directives.places.iter().zip(&self.sites) {
            let replacement = match (&place.role, guard) {
                (Role::Reference(reference), _) => refer(reference, &site_name(file, site), direct(site)),
                (Role::TestInMacro { is_next }, _) => TEST_MACROS[usize::from(*is_next)].into(),
                (Role::Once, Some(guard)) => format!("#define {guard} ").into(),
                (Role::Once, None) => continue,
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
    let name = match &reference.operand {
        Operand::Computed(operand) if is_test => return computed(COMPUTED_TEST_MACRO, site, operand),
        Operand::Name(_) => format!("\"{CLIENT_ROOT}/{site}\"").into(),
        Operand::Computed(operand) => computed(NAME_MACRO, site, operand),
    };
    let (before, after) = match reference.verb {
        Verb::Include | Verb::Import => ("include ", ""),
        Verb::Embed => ("embed ", ""),
        Verb::HasInclude => ("__has_include(", ")"),
        Verb::HasEmbed => ("__has_embed(", ")"),
    };
    [before.as_bytes(), &name, after.as_bytes()].concat()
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
