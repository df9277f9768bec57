//! The files that the server stages for a build, and the macros that lead its compiler to them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bytes::Bytes;
use telecl_proto::route::CLIENT_ROOT;
use telecl_proto::v1::{IncludedFile, Includes};

use super::collect::{Collection, Target};
use super::computed::TestsInMacros;
use super::directives::{Operand, Role};
use super::search::{Identity, inside, normalize, path};
use super::text::{FILE, NAME_MACRO, TEST_MACROS, include, site_name, string_literal};

/// The lines that come before a header's own.
pub const PROLOGUE_LINES: usize = 2;

#[derive(Default)]
pub struct Stage {
    files: BTreeMap<PathBuf, Bytes>,
    folders: BTreeSet<PathBuf>,
    /// The folders between a site's and its computed stubs, so that no `..` in their names leaves the site.
    padding: String,
    needs_macros: bool,
    needs_test_macros: bool,
}

impl Stage {
    pub fn new(collection: &Collection, tests: &TestsInMacros) -> Self {
        let outcomes =
            || collection.sites.iter().flat_map(|(&id, site)| site.outcomes.iter().map(move |it| (id, it)));
        let found = outcomes()
            .filter(|(_, (_, outcome))| matches!(outcome.target, Target::File(_) | Target::Data(_)));
        let stubs = found.map(|(_, (stub, _))| stub).chain(tests.iter().map(|(_, stub)| stub));
        let climbs = stubs.map(|stub| stub.split(|&byte| byte == b'/').filter(|part| part == b"..").count());
        let needs_test_macros = collection
            .files
            .iter()
            .any(|file| file.text.has(|role| matches!(role, Role::TestInMacro { .. })));
        let mut stage = Self {
            padding: "0/".repeat(climbs.max().unwrap_or(0)),
            needs_macros: needs_test_macros
                || collection
                    .sites
                    .values()
                    .any(|site| matches!(site.reference.operand, Operand::Computed(_))),
            needs_test_macros,
            ..Self::default()
        };
        for (id, (stub, outcome)) in outcomes() {
            let contents = match &outcome.target {
                Target::File(_) if collection.is_direct(id) => continue,
                Target::File(file) => {
                    format!("#{}\n", include(collection.sites[&id].reference.verb, *file)).into()
                }
                Target::Data(data) => data.clone(),
                Target::DriversOwn => [b"#include <", inside(&outcome.name), b">\n"].concat().into(),
                Target::Missing | Target::Unsent(_) => continue,
            };
            stage.add_stub(&site_name(id.0, id.1), stub, contents);
        }
        for (is_next, stub) in tests {
            stage.add_stub(&TEST_MACROS[usize::from(*is_next)][2..], stub, Bytes::new());
        }
        stage.add_headers(collection);
        stage
    }

    fn add_stub(&mut self, site: &str, stub: &[u8], contents: Bytes) {
        let within =
            if stub.is_empty() { Vec::new() } else { [b"/", self.padding.as_bytes(), stub].concat() };
        let (file, left) = normalize(path(&[b"/", site.as_bytes(), &within].concat()));
        self.folders.extend(left);
        let staged = self.files.entry(file).or_insert_with(|| contents.clone());
        if *staged != contents {
            *staged = "#error TeleCL cannot tell apart two names that macros give here, which differ only before a ..\n".into();
        }
    }

    fn add_headers(&mut self, collection: &Collection) {
        let headers = || {
            let numbered = collection.files.iter().enumerate();
            numbered.filter_map(|(number, file)| Some((number, &file.text, file.header.as_ref()?)))
        };
        let mut copies: HashMap<&Identity, Vec<usize>> = HashMap::new();
        headers().for_each(|(number, _, (_, identity))| copies.entry(identity).or_default().push(number));
        for (number, text, (location, identity)) in headers() {
            // To `#pragma once`, the copies of a file that is reached from several folders must be one.
            let is_guarded = copies[identity].len() > 1 && text.has(|role| matches!(role, Role::Once));
            let guard = is_guarded.then(|| format!("__telecl_once_{}", copies[identity][0]));
            let opening = guard.as_ref().map(|guard| format!("#ifndef {guard}")).unwrap_or_default();
            let name = string_literal(location.path.as_os_str().as_bytes());
            let mut contents = [opening.as_bytes(), b"\n#line 1 ", &name, b"\n"].concat();
            let direct =
                |place| match collection.sites.get(&(number, place))?.outcomes.get(&Vec::new())?.target {
                    Target::File(file) if collection.is_direct((number, place)) => Some(file),
                    _ => None,
                };
            text.rewrite(number, direct, guard.as_deref(), &mut contents);
            contents.extend(if is_guarded { &b" \n\n#endif\n"[..] } else { b"" });
            self.files.insert(format!("/{FILE}{number}").into(), contents.into());
        }
    }

    /// Options that define the macros which the rewritten texts use. No driver splits them.
    pub fn options(&self) -> String {
        let mut options = String::new();
        if self.needs_macros {
            let name = format!("{CLIENT_ROOT}/site/{}x", self.padding);
            options += &format!("-D__telecl_quote(x)=#x -D{NAME_MACRO}(site,x)=__telecl_quote({name}) ");
        }
        for name in TEST_MACROS.iter().filter(|_| self.needs_test_macros) {
            options += &format!("-D{name}(x)=__has_include({NAME_MACRO}({},(x))) ", &name[2..]);
        }
        options
    }

    pub fn into_includes(self) -> Option<Includes> {
        let bytes = |path: PathBuf| Bytes::from(path.into_os_string().into_encoded_bytes());
        let file = |(path, contents)| IncludedFile { path: bytes(path), contents };
        (!self.files.is_empty()).then(|| Includes {
            search: Vec::new(),
            files: self.files.into_iter().map(file).collect(),
            folders: self.folders.into_iter().map(bytes).collect(),
        })
    }
}
