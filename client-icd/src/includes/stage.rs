//! The files that the server stages for a build, and the macros that lead its compiler to them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use telecl_proto::route::{CLIENT_ROOT, stage_name};
use telecl_proto::v1::{IncludedFile, Includes};

use super::collect::{Collection, File, Included};
use super::conditions::TestAnswers;
use super::directives::{Operand, Role, Test, Verb};
use super::drivers_own;
use super::lexer::{contains, tokens};
use super::search::{Identity, inside};
use super::text::{
    COMPUTED_TEST_MACRO, DATA_MACRO, DATA_NAME_MACRO, FILE, MAY_ASK, NAME_MACRO, PASTED_PREFIX, Text,
    include, site_name, string_literal, test_macro, test_site,
};
use crate::sys::files::path_bytes;

/// How many lines are put before a staged header's own text.
pub const PROLOGUE_LINES: usize = 2;

/// A header whose conditions get a test such as `__has_include` from a macro is staged under this name, in a folder of
/// its own. The stubs that answer its tests are in that folder too, where the compiler looks first.
pub const HEADER: &str = "telecl_header";

/// The start of the name of a site for the tests that ask for one of the driver's headers. The header's number follows.
const OWN_SITE: &str = "telecl_own_";

const LEVEL_ERROR: &str = "#error TeleCL cannot keep __INCLUDE_LEVEL__ right in this header\n";

/// The parts of a path in the stage. It is the server's, so only a slash parts them, whatever the client's system.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct StagedPath(Vec<Vec<u8>>);

impl StagedPath {
    /// Removes `.` and `..`, and also returns each folder that a `..` leaves.
    fn resolve(name: &[u8]) -> (Self, Vec<Self>) {
        let (mut path, mut left) = (Self::default(), Vec::new());
        for part in name.split(|&byte| byte == b'/') {
            match part {
                b"" | b"." => {}
                b".." => {
                    left.push(path.clone());
                    path.0.pop();
                }
                name => path.0.push(name.into()),
            }
        }
        (path, left)
    }

    fn of(name: &str) -> Self {
        Self::resolve(name.as_bytes()).0
    }

    fn to_bytes(&self) -> Bytes {
        [&b"/"[..], &self.0.join(&b'/')].concat().into()
    }
}

#[derive(Default)]
pub struct Stage {
    /// For each file's number, its name in the stage.
    names: Vec<String>,
    /// The driver's headers that computed tests ask for.
    drivers_own: BTreeSet<usize>,
    files: BTreeMap<StagedPath, Bytes>,
    folders: BTreeSet<StagedPath>,
    /// Extra folders between a site's folder and its stubs, so that a `..` in a stub's name cannot lead out of the
    /// site.
    padding: String,
    needs_macros: bool,
    needs_test_macros: bool,
    /// The build has an `#embed`, or may have a `__has_embed`.
    needs_data_macros: bool,
    pasted_tests: BTreeSet<Test>,
}

impl Stage {
    pub fn new(collection: &Collection, tests: TestAnswers, options: &[u8]) -> Self {
        let references = || collection.sites.values().map(|site| &site.reference);
        let needs_data_macros = tests.needs_macros || references().any(|it| it.verb == Verb::Embed);
        let outcomes =
            || collection.sites.iter().flat_map(|(&id, site)| site.outcomes.iter().map(move |it| (id, it)));
        let found = outcomes()
            .filter(|(_, (_, outcome))| matches!(outcome.target, Included::File(_) | Included::Data(_)));
        let stubs = found
            .map(|(_, (stub, _))| stub)
            .chain(tests.present.values().flatten().map(|((_, stub), _)| stub));
        let climbs = stubs.map(|stub| stub.split(|&byte| byte == b'/').filter(|part| part == b"..").count());
        let mut stage = Self {
            names: names(collection, &tests, options),
            padding: "0/".repeat(climbs.max().unwrap_or(0)),
            needs_macros: needs_data_macros
                || references().any(|it| matches!(it.operand, Operand::Computed(_))),
            needs_test_macros: tests.needs_macros,
            needs_data_macros,
            pasted_tests: tests.pasted.clone(),
            ..Self::default()
        };
        // A stub that includes a header adds 1 to `__INCLUDE_LEVEL__`. If the build uses that macro, each stub is
        // therefore a copy of its header.
        let mut texts = collection.files.iter().map(|file| &file.text.bytes[..]).chain([options]);
        let shows_levels = texts.any(|text| contains(text, "__INCLUDE_LEVEL__"));
        stage.add_headers(collection, shows_levels);
        let mut bytes_left = collection.bytes_left;
        for (id, (stub, outcome)) in outcomes() {
            let verb = collection.sites[&id].reference.verb;
            let contents = match &outcome.target {
                Included::File(_) if collection.is_direct(id) => continue,
                Included::File(file) if shows_levels => {
                    let header = &stage.files[&StagedPath::of(&stage.names[*file])];
                    if verb == Verb::Import || tests.present.contains_key(file) || header.len() > bytes_left {
                        LEVEL_ERROR.into()
                    } else {
                        bytes_left -= header.len();
                        header.clone()
                    }
                }
                Included::File(file) => format!("#{}\n", include(verb, &stage.names[*file])).into(),
                Included::DriversOwn if verb == Verb::HasInclude => {
                    drivers_own::number(&outcome.name)
                        .into_iter()
                        .for_each(|own| stage.leave_to_driver(own, stub));
                    continue;
                }
                Included::Data(data) => data.clone(),
                Included::DriversOwn => [b"#include <", inside(&outcome.name), b">\n"].concat().into(),
                Included::Missing | Included::Unsent(_) => continue,
            };
            stage.add_stub(&site_name(id.0, id.1), stub, contents);
        }
        for (&file, present) in &tests.present {
            let is_header = collection.files[file].header.is_some();
            let folder = if is_header { format!("{FILE}{file}/") } else { String::new() };
            for ((test, stub), contents) in present {
                stage.add_stub(&format!("{folder}{}", test_site(*test)), stub, contents.clone());
            }
        }
        tests.drivers_own.iter().for_each(|(own, stub)| stage.leave_to_driver(*own, stub));
        stage
    }

    /// Has the driver answer a test for one of its own headers.
    fn leave_to_driver(&mut self, own: usize, stub: &[u8]) {
        let site = if stub.is_empty() { MAY_ASK } else { OWN_SITE };
        self.drivers_own.extend((!stub.is_empty()).then_some(own));
        self.add_stub(&format!("{site}{own}"), stub, Bytes::new());
    }

    fn add_stub(&mut self, site: &str, stub: &[u8], contents: Bytes) {
        let within =
            if stub.is_empty() { Vec::new() } else { [b"/", self.padding.as_bytes(), stub].concat() };
        let (file, left) = StagedPath::resolve(&[site.as_bytes(), &within].concat());
        self.folders.extend(left);
        let staged = self.files.entry(file).or_insert_with(|| contents.clone());
        if *staged != contents {
            *staged = "#error TeleCL cannot tell apart two names that macros give here, which differ only before a ..\n".into();
        }
    }

    fn add_headers(&mut self, collection: &Collection, are_all_copied: bool) {
        let headers = || {
            let numbered = collection.files.iter().enumerate();
            numbered.filter_map(|(number, file)| Some((number, &file.text, file.header.as_ref()?)))
        };
        let keeps_file_macro = collection.files.iter().any(|file| file.text.includes_itself);
        let mut copies: HashMap<&Identity, Vec<usize>> = HashMap::new();
        headers().for_each(|(number, _, (_, identity))| copies.entry(identity).or_default().push(number));
        for (number, text, (location, identity)) in headers() {
            // `#pragma once` would take the staged copies of one file for different files, so they share a guard.
            let is_guarded =
                (are_all_copied || copies[identity].len() > 1) && text.has(|role| matches!(role, Role::Once));
            let guard = is_guarded.then(|| format!("__telecl_once_{}", copies[identity][0]));
            let opening = guard.as_ref().map(|guard| format!("#ifndef {guard}")).unwrap_or_default();
            let name = string_literal(path_bytes(&location.path));
            let mut contents = [opening.as_bytes(), b"\n#line 1 ", &name, b"\n"].concat();
            let direct =
                |place| match collection.sites.get(&(number, place))?.outcomes.get(&Vec::new())?.target {
                    Included::File(file) if collection.is_direct((number, place)) => {
                        Some(self.names[file].clone())
                    }
                    _ => None,
                };
            text.rewrite(number, direct, guard.as_deref(), keeps_file_macro, &mut contents);
            contents.extend(if is_guarded { &b" \n\n#endif\n"[..] } else { b"" });
            self.files.entry(StagedPath::of(&self.names[number])).or_insert(contents.into());
        }
    }

    /// The files to stage, and the options that must come before the program's own.
    pub fn finish(self) -> (Option<Includes>, String) {
        let bytes = StagedPath::to_bytes;
        let file =
            |(path, contents): (_, &Bytes)| IncludedFile { path: bytes(path), contents: contents.clone() };
        let includes = Includes {
            search: Vec::new(),
            files: self.files.iter().map(file).collect(),
            folders: self.folders.iter().map(bytes).collect(),
        };
        let mut options = if self.needs_macros { self.macros(&includes) } else { String::new() };
        for name in self.pasted_tests.iter().map(|test| test.name()) {
            options += &format!("-D{name}={PASTED_PREFIX}{name} ");
        }
        ((!self.files.is_empty()).then_some(includes), options)
    }

    /// Options that define the macros which the rewritten texts use. They have no space or quote, so every driver
    /// reads them alike.
    fn macros(&self, includes: &Includes) -> String {
        let stub = format!("site/{}x", self.padding);
        let ask_driver = |&own: &usize| {
            let header = drivers_own::HEADERS[own];
            format!(
                "||(__has_include({NAME_MACRO}({OWN_SITE}{own},x))&&__has_include(__telecl_quote({header})))"
            )
        };
        let or_driver: String = self.drivers_own.iter().map(ask_driver).collect();
        let in_root = format!("__has_include({NAME_MACRO}(site,x))");
        let mut options = format!(
            "-D__telecl_quote(x)=#x -D{NAME_MACRO}(site,x)=__telecl_quote({CLIENT_ROOT}/{stub}) \
             -D{COMPUTED_TEST_MACRO}(site,x)=({in_root}{or_driver}) "
        );
        if self.needs_data_macros {
            options += &format!(
                "-D{DATA_MACRO}(x)=__telecl_quote({}/{CLIENT_ROOT}/x) -D{DATA_NAME_MACRO}(site,x)={DATA_MACRO}({stub}) ",
                stage_name(includes)
            );
        }
        if self.needs_test_macros {
            let [is_header, beside] =
                [HEADER, &stub].map(|name| format!("__has_include(__telecl_quote({name}))"));
            options += &format!(
                "-D__telecl_test_here(site,x)=(({is_header}?{beside}:{in_root}){or_driver}) \
                 -D__telecl_embed_here(site,x)=({is_header}?__has_embed(__telecl_quote({stub})):\
                 __has_embed({DATA_NAME_MACRO}(site,x))) "
            );
            for test in Test::ALL {
                let helper = if test == Test::Embed { "__telecl_embed_here" } else { "__telecl_test_here" };
                options += &format!("-D{}(x)={helper}({},(x)) ", test_macro(test), test_site(test));
            }
        }
        options
    }
}

/// The name of each file in the stage. If a macro may give `_Pragma("once")`, no guard can be put in its place,
/// so the copies of a header that include the same files share one name.
fn names(collection: &Collection, tests: &TestAnswers, options: &[u8]) -> Vec<String> {
    let has_once = |text: &[u8]| tokens(text).iter().any(|token| token.is("once") || token.is("\"once\""));
    let defines_once = |Text { bytes, directives, .. }: &Text| {
        let mut definitions = directives.definitions.iter().map(|range| &bytes[range.clone()]);
        definitions.any(|text| contains(text, "once") && has_once(text))
    };
    let shares = contains(options, "once") || collection.files.iter().any(|file| defines_once(&file.text));
    let targets = |file: usize| {
        let sites = collection.sites.range((file, 0)..(file + 1, 0));
        sites.flat_map(|(_, site)| site.outcomes.values().map(|outcome| &outcome.target))
    };
    let mut firsts = HashMap::new();
    let name = |(number, file): (usize, &File)| match &file.header {
        Some(_) if tests.present.contains_key(&number) => format!("{FILE}{number}/{HEADER}"),
        Some((_, identity)) if shares => {
            let first = *firsts.entry(identity.clone()).or_insert(number);
            format!("{FILE}{}", if targets(first).eq(targets(number)) { first } else { number })
        }
        _ => format!("{FILE}{number}"),
    };
    collection.files.iter().enumerate().map(name).collect()
}
