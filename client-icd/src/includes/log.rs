//! Putting the client's own names back in a build's log, and saying why a header was not sent.

use std::collections::{BTreeMap, BTreeSet};

use telecl_proto::answers::until_nul;
use telecl_proto::route::CLIENT_ROOT;

use super::collect::{Collection, Included, Site, SiteId};
use super::directives::{Operand, Test};
use super::lexer::{contains, occurrences};
use super::search::inside;
use super::stage::{HEADER, PROLOGUE_LINES};
use super::text::{
    COMPUTED_TEST_MACRO, DATA_NAME_MACRO, FILE, NAME_MACRO, PASTED_PREFIX, REDEFINED_FILE,
    REDEFINED_FILE_REASON, SITE,
};
use crate::sys::files::path_bytes;

/// Intel's CPU runtime repeats the options after this.
const OPTIONS_LABEL: &[u8] = b"Options used by backend compiler: ";

/// What the names in one build's stage stand for.
#[derive(Default)]
pub struct Names {
    files: Vec<Vec<u8>>,
    sites: BTreeMap<SiteId, Site>,
    /// The build's options, as the program gave them.
    options: Vec<u8>,
}

impl Names {
    pub fn new(collection: Collection, options: &[u8]) -> Self {
        let paths =
            collection.files.iter().map(|file| file.header.as_ref().map(|(location, _)| &location.path));
        let files = paths.map(|path| path.map_or(Vec::new(), |path| path_bytes(path).into())).collect();
        Self { files, sites: collection.sites, options: options.into() }
    }

    /// Gives `log` with the client's names in place of the stage's, and with TeleCL's notes at its end. Both end in
    /// a NUL.
    pub fn restore(&self, log: &[u8]) -> Vec<u8> {
        let (mut restored, mut notes) = (Vec::new(), BTreeSet::new());
        for mut line in without_our_macros(until_nul(log)) {
            if line.starts_with(b"In file included from ") && contains(line, SITE) {
                continue;
            } else if line.starts_with(OPTIONS_LABEL) {
                restored.extend([OPTIONS_LABEL, &self.options, b"\n"].concat());
                continue;
            }
            while let Some(at) = find(line, "telecl_") {
                restored.extend(&line[..at]);
                line = &line[at..];
                let file = line.strip_prefix(FILE.as_bytes()).and_then(|rest| self.file(rest, &mut restored));
                let site = || self.site(line.strip_prefix(SITE.as_bytes())?, &mut restored, &mut notes);
                let rest = file.or_else(site).or_else(|| refused(line, &mut restored, &mut notes));
                line = rest.unwrap_or_else(|| {
                    restored.push(line[0]);
                    &line[1..]
                });
            }
            restored.extend(line);
        }
        for note in notes {
            restored.extend(restored.last().is_some_and(|&last| last != b'\n').then_some(b'\n'));
            restored.extend(note.bytes().chain([b'\n']));
        }
        restored.push(0);
        restored
    }

    /// Writes the path of the header whose number `text` begins with, and returns the rest.
    fn file<'a>(&self, text: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
        let (file, rest) = number(text)?;
        let rest = rest.strip_prefix(format!("/{HEADER}").as_bytes()).unwrap_or(rest);
        let path = self.files.get(file)?;
        remove_root(out);
        out.extend(path);
        // NVIDIA's compiler reports the staged file and its lines, whatever `#line` says.
        let Some((line, rest)) = rest.strip_prefix(b":").and_then(number) else { return Some(rest) };
        out.extend(format!(":{}", line.saturating_sub(PROLOGUE_LINES)).bytes());
        Some(rest)
    }

    /// Writes what the program has in place of the site whose numbers `text` begins with, and returns the rest.
    fn site<'a>(&self, text: &'a [u8], out: &mut Vec<u8>, notes: &mut BTreeSet<String>) -> Option<&'a [u8]> {
        let (file, rest) = number(text)?;
        let (place, mut rest) = number(rest.strip_prefix(b"_")?)?;
        let site = self.sites.get(&(file, place))?;
        if let Operand::Computed(operand) = &site.reference.operand {
            if let Some(padded) = rest.strip_prefix(b"/") {
                rest = &padded[padded.iter().take_while(|byte| b"0/".contains(byte)).count()..];
            } else {
                // The compiler is quoting the rewritten line.
                let rest = rest.strip_prefix(&[b",(", &operand[..], b"))"].concat()[..])?;
                let start = |name| Some(out.strip_suffix(format!("{name}(").as_bytes())?.len());
                let (test, name) = (start(COMPUTED_TEST_MACRO), start(NAME_MACRO).or(start(DATA_NAME_MACRO)));
                out.truncate(test.or(name)?);
                let (before, after) = if test.is_some() { ("__has_include(", ")") } else { ("", "") };
                out.extend([before.as_bytes(), operand, after.as_bytes()].concat());
                return Some(rest);
            }
        }
        remove_root(out);
        let Some((stub, outcome)) = site.outcomes.iter().find(|(stub, _)| rest.starts_with(stub)) else {
            if [&b"(\\\""[..], b"(\"", b"(<"].iter().any(|start| rest.starts_with(start)) {
                let name = &rest[..rest.iter().rposition(|&byte| byte == b')').map_or(0, |end| end + 1)];
                let reason = "the client could not foresee that the macros would give this name";
                notes.insert(note(name, reason));
            }
            return Some(rest);
        };
        out.extend(inside(&outcome.name));
        if let Included::Unsent(reason) = &outcome.target {
            notes.insert(note(&outcome.name, reason));
        }
        Some(&rest[stub.len()..])
    }
}

/// If `text` begins with a name that TeleCL puts in place of a construct which it cannot follow, writes the construct,
/// notes the reason and returns the rest.
fn refused<'a>(text: &'a [u8], out: &mut Vec<u8>, notes: &mut BTreeSet<String>) -> Option<&'a [u8]> {
    if let Some(rest) = text.strip_prefix(REDEFINED_FILE.as_bytes()) {
        remove_root(out);
        out.extend(b"__FILE__");
        notes.insert(REDEFINED_FILE_REASON.into());
        return Some(rest);
    }
    // The prefix's two underscores have been written already.
    let rest = text.strip_prefix(&PASTED_PREFIX.as_bytes()[2..]).filter(|_| out.ends_with(b"__"))?;
    let name = Test::ALL.map(Test::name).into_iter().rfind(|name| rest.starts_with(name.as_bytes()))?;
    out.truncate(out.len() - 2);
    notes.insert(format!(
        "TeleCL cannot answer {name} in a build where ## may form that name: write the name out"
    ));
    Some(rest)
}

/// The lines of a log, without the notes that trace an expansion through the macros that TeleCL adds.
fn without_our_macros(log: &[u8]) -> Vec<&[u8]> {
    let lines: Vec<_> = log.split_inclusive(|&byte| byte == b'\n').collect();
    let is_caret = |line: &&[u8]| line.contains(&b'^') && line.iter().all(|byte| b" |^~\r\n".contains(byte));
    let (mut kept, mut at, mut is_ours) = (Vec::new(), 0, false);
    while let Some(&line) = lines.get(at) {
        let quotes_ours = || lines.get(at + 1).is_some_and(|next| contains(next, "#define __telecl_"));
        is_ours = contains(line, "note: expanded from macro '__telecl_")
            || (contains(line, "note: expanded from here") && (is_ours || quotes_ours()));
        kept.extend((!is_ours).then_some(line));
        // A note may quote a line, and mark a place in it.
        at += if is_ours && lines.get(at + 2).is_some_and(is_caret) { 3 } else { 1 };
    }
    kept
}

pub fn note(name: &[u8], reason: &str) -> String {
    format!("TeleCL did not send the header {}: {reason}", String::from_utf8_lossy(name))
}

/// Removes [`CLIENT_ROOT`] from the end of `text`. The server has already removed the stage's own name.
fn remove_root(text: &mut Vec<u8>) {
    let rest = text.strip_suffix(b"/").unwrap_or(text);
    text.truncate(rest.strip_suffix(CLIENT_ROOT.as_bytes()).unwrap_or(rest).len());
}

fn find(text: &[u8], wanted: &str) -> Option<usize> {
    occurrences(text, wanted).next()
}

/// The decimal number that `text` begins with, and the rest.
fn number(text: &[u8]) -> Option<(usize, &[u8])> {
    let (digits, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    Some((std::str::from_utf8(digits).ok()?.parse().ok()?, rest))
}
