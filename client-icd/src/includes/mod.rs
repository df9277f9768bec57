//! Sending the client's files that a build includes. The client alone decides what is sent, and finds each
//! file as the driver would on this machine. `docs/headers.md` describes the whole.
//!
//! Each module uses only those after it: `log`, `stage`, `computed`, `conditions`, `collect`, `sweep`, `search`,
//! `options`, `text`, `drivers_own`, `macros`, `expansion`, `directives`, `lexer`.

mod collect;
mod computed;
mod conditions;
mod directives;
mod drivers_own;
mod expansion;
mod lexer;
mod log;
mod macros;
mod options;
mod search;
mod stage;
mod sweep;
#[cfg(test)]
mod tests;
mod text;

use std::path::Path;

use bytes::Bytes;
use telecl_proto::route::CLIENT_ROOT;
use telecl_proto::v1::{Dialect, Includes};

use collect::{Collection, Included};
use directives::Verb;
use lexer::{RawStrings, contains};
pub use log::Names;
use options::{Argument, FILE_FLAGS, FOLDER_FLAGS};
use search::{Location, Search};
use stage::Stage;
use text::Text;

use crate::sys::files::path;

/// The file number of the program's source.
const SOURCE: usize = 0;

/// The file number of a made-up source that has an `#include` for each `-include` and `-imacros` option.
const FORCED: usize = 1;

pub struct Build<'a> {
    pub source: Bytes,
    /// The names and texts of `clCompileProgram`'s headers.
    pub embedded: &'a [(Bytes, Bytes)],
    pub options: &'a [u8],
    /// How the driver reads options and searches for headers. It is `None` if the server is too old to say.
    pub dialect: Option<&'a Dialect>,
    /// The folder at which relative paths start.
    pub current: &'a Path,
}

/// A build as the server needs it.
pub struct Prepared {
    pub options: Vec<u8>,
    pub includes: Option<Includes>,
    pub names: Names,
}

/// Why a build cannot be given the meaning that it has on this machine.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// A header that is not sent fails only a build that reaches it, but a test has to be answered either way.
    #[error("cannot answer a program's __has_include or __has_embed: {0}")]
    Unanswerable(String),
    #[error(
        "cannot build a source in which it depends on -cl-std whether an #include is inside a raw string"
    )]
    AmbiguousRawString,
}

/// A program's source as the server needs it. The result does not depend on options or files, so it is sent once.
pub fn rewrite(source: &Bytes) -> Bytes {
    let (text, mut rewritten) = (Text::source(source.clone(), RawStrings::WhereCFails), Vec::new());
    if text.sites.is_empty() {
        return text.bytes;
    }
    text.rewrite(SOURCE, |_| None, None, false, &mut rewritten);
    rewritten.into()
}

pub fn prepare(build: Build) -> Result<Prepared, Refusal> {
    let dialect = build.dialect.cloned().unwrap_or_else(|| guess_dialect(&build));
    let arguments = options::parse(build.options, &dialect);
    let forced = arguments.iter().filter(|argument| FILE_FLAGS.contains(&argument.flag));
    let forced: Bytes = forced.flat_map(|file| [b"#include \"", &file.value[..], b"\"\n"].concat()).collect();
    let raw_strings = options::raw_strings(&arguments);
    if contains(&build.source, "R\"") {
        // The server already has the source, as it was read without the options.
        let places = |reading| {
            let places = directives::scan(&build.source, reading).places;
            places.into_iter().map(|place| place.range)
        };
        if !places(raw_strings).eq(places(RawStrings::WhereCFails)) {
            return Err(Refusal::AmbiguousRawString);
        }
    }
    let collect = |minds_next| {
        let search = Search::new(&arguments, build.embedded, &dialect, build.current);
        let sources = [
            (Text::source(build.source.clone(), raw_strings), search.source_folder.clone()),
            (Text::new(forced.clone(), raw_strings), Some(Location::on_disk("."))),
        ];
        let mut collection = Collection::new(search, sources, minds_next, raw_strings);
        let tests = computed::follow(&mut collection, options::definitions(build.options, &dialect));
        tests.map(|tests| (collection, tests)).map_err(Refusal::Unanswerable)
    };
    let (collection, tests) = match collect(false)? {
        (first, _) if first.has_next() || contains(build.options, "__has_include_next") => collect(true)?,
        only => only,
    };
    let asked = collection.sites.values().filter(|site| site.reference.verb == Verb::HasInclude);
    for outcome in asked.flat_map(|site| site.outcomes.values()) {
        if let Included::Unsent(reason) = &outcome.target {
            return Err(Refusal::Unanswerable(reason.clone()));
        }
    }
    let (includes, added) = Stage::new(&collection, tests, build.options).finish();
    let options = [added.into_bytes(), without_paths(build.options, &arguments, &collection)?].concat();
    Ok(Prepared { options, includes, names: Names::new(collection, build.options) })
}

/// Guesses the rules of a server that does not tell them: PoCL's search order, and the way of quoting under which
/// most of the `-I` folders exist.
fn guess_dialect(build: &Build) -> Dialect {
    let usual =
        Dialect { separators: " \t\r\n".into(), searches_current_folder_first: true, ..Dialect::default() };
    let missing = |dialect: &Dialect| {
        let folders =
            options::parse(build.options, dialect).into_iter().filter(|argument| argument.flag == "-I");
        folders.filter(|folder| !build.current.join(path(&folder.value)).is_dir()).count()
    };
    options::quotings(&usual).into_iter().min_by_key(missing).unwrap_or(usual)
}

/// The options without the client's paths. `-I` is dropped. Other flags that take a path stay, with a path in the
/// stage, so that the driver accepts or refuses them as it would locally.
fn without_paths(
    options: &[u8],
    arguments: &[Argument],
    collection: &Collection,
) -> Result<Vec<u8>, Refusal> {
    let (mut kept, mut copied, mut forced_sites) =
        (Vec::new(), 0, collection.files[FORCED].text.sites.iter());
    for argument @ Argument { span, flag, .. } in arguments {
        kept.extend(&options[copied..span.start]);
        copied = span.end;
        if *flag == "-D" && collection.files[SOURCE].text.includes_itself && options::redefines_file(argument)
        {
            kept.extend(format!("-D__FILE__=<{CLIENT_ROOT}/{}>", text::REDEFINED_FILE).bytes());
        } else if *flag == "-D" {
            let split = || Refusal::Unanswerable("quotes split that word in an option".into());
            kept.extend(options::with_test_macros(options, argument).ok_or_else(split)?);
        } else if FILE_FLAGS.contains(flag) {
            let site = text::site_name(FORCED, forced_sites.next().copied().unwrap_or(usize::MAX));
            kept.extend(format!("{flag} {CLIENT_ROOT}/{site}").bytes());
        } else if !FOLDER_FLAGS.contains(flag) {
            kept.extend(&options[span.clone()]);
        } else if *flag != "-I" {
            kept.extend(format!("{flag} {CLIENT_ROOT}").bytes());
        }
    }
    kept.extend(&options[copied..]);
    Ok(kept)
}

/// Treats the text as a source, as its options, as the embedded header `a.h` and as a log.
#[cfg(feature = "fuzz")]
pub fn fuzz(text: &[u8]) {
    rewrite(&Bytes::copy_from_slice(text));
    // With no slash, and in a folder that does not exist, no name leads to a file of this machine's.
    let text: Bytes =
        text.iter().map(|&byte| if byte == b'/' { b'|' } else { byte }).collect::<Vec<_>>().into();
    let (embedded, current) = ([("a.h".into(), text.clone())], Path::new("/dev/null"));
    let build = Build { source: text.clone(), embedded: &embedded, options: &text, dialect: None, current };
    if let Ok(prepared) = prepare(build) {
        prepared.names.restore(&text);
    }
}
