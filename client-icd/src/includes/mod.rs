//! Collecting the client's files that a build includes. The client alone decides what is sent.

mod directives;
mod folders;
mod macros;
mod options;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use telecl_proto::limits::{INCLUDED_FILES, PAYLOAD_BYTES};
use telecl_proto::route::CLIENT_ROOT;
use telecl_proto::v1::{IncludedFile, Includes};

use directives::Directive;
use macros::Macros;
use options::Kind;

/// A build as the server needs it, with absolute paths leading into the staged copy of the client's files.
pub struct Prepared {
    pub sources: Vec<Bytes>,
    /// Without their `-I`.
    pub options: Vec<u8>,
    pub includes: Option<Includes>,
}

#[derive(Debug, thiserror::Error)]
#[error("a build may include {INCLUDED_FILES} files and {} MiB at most", PAYLOAD_BYTES >> 20)]
pub struct TooLarge;

/// `sources` are the program's and its embedded headers'. Relative paths start from `current`.
pub fn prepare(sources: &[Bytes], options: &[u8], current: Option<&Path>) -> Result<Prepared, TooLarge> {
    let arguments = options::parse(options);
    let mut search =
        Search { current: current.and_then(|folder| folder.canonicalize().ok()), ..Search::default() };
    for argument in &arguments {
        match &argument.kind {
            Kind::Folder(folder) => search.folders.extend(
                current
                    .unwrap_or(Path::new("/"))
                    .join(path(folder))
                    .canonicalize()
                    .ok()
                    .filter(|folder| folder.is_dir()),
            ),
            Kind::Macro(definition) => {
                let (name, value) = directives::split_identifier(&options[definition.clone()]);
                search.macros.define(name, value.strip_prefix(b"=").unwrap_or_default());
            }
            Kind::Other => {}
        }
    }
    sources.iter().for_each(|source| search.read(source, None));
    search.follow()?;

    let mut kept = Vec::new();
    for argument in arguments.iter().filter(|argument| !matches!(argument.kind, Kind::Folder(_))) {
        let mut places = Vec::new();
        if let Kind::Macro(definition) = &argument.kind {
            let (name, value) = directives::split_identifier(&options[definition.clone()]);
            places.extend(
                search
                    .absolute_in(name, value.get(1..).unwrap_or_default())
                    .map(|at| definition.start + name.len() + 1 + at - argument.span.start),
            );
        }
        kept.push(reroot(&options[argument.span.clone()], &places));
    }
    Ok(Prepared {
        sources: sources.iter().map(|source| search.rewrite(source)).collect(),
        options: kept.join(&b' '),
        includes: search.finish(),
    })
}

#[derive(Default)]
struct Search {
    current: Option<PathBuf>,
    /// Whether anything was found in `current`. If not, the server is not told of it.
    uses_current: bool,
    folders: Vec<PathBuf>,
    macros: Macros,
    /// Macros that take part in naming a file.
    naming: HashSet<Vec<u8>>,
    /// Names still to look for, and computed ones, each with the folder of the file that has it.
    named: Vec<(Vec<u8>, Option<PathBuf>)>,
    computed: BTreeSet<(Vec<u8>, Option<PathBuf>)>,
    files: BTreeMap<PathBuf, Bytes>,
    bytes: usize,
    /// Folders that a path enters and leaves again by `..`.
    passed: BTreeSet<PathBuf>,
}

impl Search {
    fn read(&mut self, text: &[u8], folder: Option<&Path>) {
        for directive in directives::scan(text) {
            match directive {
                Directive::Include(name) => {
                    self.named.push((text[name].to_vec(), folder.map(Path::to_owned)))
                }
                Directive::Computed(name) => {
                    self.computed.insert((text[name].to_vec(), folder.map(Path::to_owned)));
                }
                Directive::Define { name, body } => self.macros.define(&text[name], &text[body]),
            }
        }
    }

    fn follow(&mut self) -> Result<(), TooLarge> {
        loop {
            while let Some((name, folder)) = self.named.pop() {
                self.look_for(path(&name), folder.as_deref())?;
            }
            // A file found now may define the macro that names another.
            let (before, mut unresolved) = (self.files.len(), false);
            for (text, folder) in self.computed.clone() {
                unresolved |= !self.guess(&text, folder.as_deref())?;
            }
            if self.files.len() > before {
                continue;
            }
            if unresolved {
                self.take_all_sources()?;
            }
            return Ok(());
        }
    }

    /// Takes the source-like files that a computed include may name. Returns whether that settles it.
    fn guess(&mut self, text: &[u8], folder: Option<&Path>) -> Result<bool, TooLarge> {
        let (mut used, mut found) = (Vec::new(), false);
        for guess in self.macros.expand(text, &mut used) {
            let guess = path(&guess);
            // The way to an absolute or an upward path's folder is one that the program has named itself.
            let way = guess.ancestors().nth(2).filter(|_| guess.is_absolute());
            let within = way
                .and_then(|way| guess.strip_prefix(way).ok())
                .unwrap_or_else(|| without_leading_parents(guess));
            found |= folders::is_source_like(within) && self.look_for(guess, folder)?;
        }
        // A name that nothing defines is a hook that this build does not use.
        let is_unused = used.is_empty() && directives::split_identifier(text).1.is_empty();
        self.naming.extend(used);
        Ok(found || is_unused)
    }

    /// The last resort, for a name that is pieced together in a way that we cannot follow.
    fn take_all_sources(&mut self) -> Result<(), TooLarge> {
        // Nothing says that these files are used, so what they include is not followed.
        for file in folders::sources_under(&self.folders) {
            self.take(&file)?;
        }
        Ok(())
    }

    /// Takes the file from each place where a compiler may look, and leaves the choice to it.
    fn look_for(&mut self, name: &Path, beside: Option<&Path>) -> Result<bool, TooLarge> {
        if name.is_absolute() {
            return self.take(name);
        }
        let mut found = self.current.clone().map_or(Ok(false), |current| self.take(&current.join(name)))?;
        self.uses_current |= found;
        for folder in beside.map(Path::to_owned).into_iter().chain(self.folders.clone()) {
            found |= self.take(&folder.join(name))?;
        }
        Ok(found)
    }

    /// Returns whether there is such a file.
    fn take(&mut self, file: &Path) -> Result<bool, TooLarge> {
        let (staged, passed) = normalize(file);
        if !self.files.contains_key(&staged) {
            // A device or a pipe would never end.
            let Some(size) = file.metadata().ok().filter(|found| found.is_file()).map(|found| found.len())
            else {
                return Ok(false);
            };
            self.bytes = self.bytes.saturating_add(size as usize);
            if self.bytes > PAYLOAD_BYTES || self.files.len() >= INCLUDED_FILES {
                return Err(TooLarge);
            }
            let Ok(text) = std::fs::read(file) else { return Ok(false) };
            self.read(&text, staged.parent());
            self.files.insert(staged, text.into());
        }
        self.passed.extend(passed);
        Ok(true)
    }

    /// Where an absolute path starts in the body of a macro that names a file.
    fn absolute_in(&self, name: &[u8], body: &[u8]) -> Option<usize> {
        let at = body.iter().position(|&byte| byte == b'/')?;
        let opens = at == 0 || b"\"<(".contains(&body[at - 1]);
        (opens && self.naming.contains(name) && !self.files.is_empty()).then_some(at)
    }

    fn rewrite(&self, text: &Bytes) -> Bytes {
        let place = |directive| match directive {
            Directive::Include(name) => text[name.clone()].starts_with(b"/").then_some(name.start),
            Directive::Computed(name) => {
                text[name.clone()].windows(2).position(|pair| pair == b"(/").map(|at| name.start + at + 1)
            }
            Directive::Define { name, body } => {
                self.absolute_in(&text[name], &text[body.clone()]).map(|at| body.start + at)
            }
        };
        let places: Vec<_> = directives::scan(text).into_iter().filter_map(place).collect();
        if places.is_empty() { text.clone() } else { reroot(text, &places).into() }
    }

    fn finish(&self) -> Option<Includes> {
        let bytes = |path: &PathBuf| Bytes::copy_from_slice(path.as_os_str().as_bytes());
        (!self.files.is_empty()).then(|| Includes {
            // The drivers that we know look in the current folder first.
            search: self
                .current
                .iter()
                .filter(|_| self.uses_current)
                .chain(&self.folders)
                .map(bytes)
                .collect(),
            files: self
                .files
                .iter()
                .map(|(path, text)| IncludedFile { path: bytes(path), contents: self.rewrite(text) })
                .collect(),
            folders: self.passed.iter().map(bytes).collect(),
        })
    }
}

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn without_leading_parents(path: &Path) -> &Path {
    path.strip_prefix("..").map_or(path, without_leading_parents)
}

/// An absolute path without `.` and `..`, and the folders that it leaves by `..`.
fn normalize(path: &Path) -> (PathBuf, Vec<PathBuf>) {
    let (mut normal, mut passed) = (PathBuf::from("/"), Vec::new());
    for part in path.components() {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => {
                passed.push(normal.clone());
                normal.pop();
            }
            _ => {}
        }
    }
    (normal, passed)
}

/// `text` with the staged root put in at each of `places`, which are in order.
fn reroot(text: &[u8], places: &[usize]) -> Vec<u8> {
    let starts = [0].into_iter().chain(places.iter().copied());
    let parts: Vec<_> = starts
        .zip(places.iter().copied().chain([text.len()]))
        .map(|(start, end)| &text[start..end])
        .collect();
    parts.join(CLIENT_ROOT.as_bytes())
}

/// All of the reading, and none of the looking for files.
#[cfg(feature = "fuzz")]
pub fn fuzz(text: &[u8]) {
    let mut macros = macros::Macros::default();
    drop((options::parse(text), directives::scan(text)));
    for line in text.split(|&byte| byte == b'\n') {
        match line.strip_prefix(b"#define ").map(directives::split_identifier) {
            Some((name, body)) => macros.define(name, body),
            None => drop(macros.expand(line.strip_prefix(b"#include ").unwrap_or(line), &mut Vec::new())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names of the files that a build in a home folder sends.
    fn sent(source: &str, options: &str) -> Vec<String> {
        let home = tempfile::tempdir().unwrap();
        let files = [
            ("a.h", "#include \"lib/b.txt\""),
            ("lib/b.txt", ""),
            ("lib/c.cl", ""),
            (".ssh/key.h", ""),
            ("id_rsa", ""),
            (".env.h", ""),
        ];
        for (name, text) in files {
            std::fs::create_dir_all(home.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(home.path().join(name), text).unwrap();
        }
        let prepared = prepare(&[source.to_owned().into()], options.as_bytes(), Some(home.path())).unwrap();
        let name = |file: IncludedFile| path(&file.path).file_name().unwrap().to_str().unwrap().to_owned();
        prepared.includes.unwrap_or_default().files.into_iter().map(name).collect()
    }

    #[test]
    fn only_the_files_that_are_reached_are_sent() {
        assert_eq!(sent("#include <a.h>", "-I ."), ["a.h", "b.txt"]);
        assert_eq!(sent("#include FILE", "-I lib -DFILE=<c.cl>"), ["c.cl"]);
        assert_eq!(sent("#define IN(f) <lib/f>\n#include IN(c.cl)", "-I ."), ["c.cl"]);
        assert!(sent("kernel void k() {}", "-I .").is_empty());
        assert!(sent("#ifdef HOOK\n#include HOOK\n#endif", "-I .").is_empty());
        assert!(sent("#include PASTE(x, y)", "").is_empty());
    }

    #[test]
    fn a_name_that_cannot_be_followed_sends_only_visible_sources() {
        assert_eq!(sent("#include PASTE(x, y)", "-I ."), ["a.h", "c.cl"]);
        assert_eq!(sent("#include FILE", "-I . -DFILE=\"id_rsa\""), ["a.h", "c.cl"]);
        assert_eq!(sent("#include FILE", "-I . -DFILE=\".ssh/key.h\""), ["a.h", "c.cl"]);
    }
}
