//! Collecting the files that a build names: those in its source, then those in each file found, up to the limits.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use telecl_proto::limits::{INCLUDED_BYTES, INCLUDED_FILES};

use super::directives::{Operand, Reference, Role, Test, Verb};
use super::lexer::RawStrings;
use super::search::{Found, Identity, Location, Search};
use super::text::{Text, string_literal};
use crate::sys::files::{is_null_device, open_without_blocking, path_bytes};

/// The most paths that one build looks at.
const LOOKUPS: usize = 1 << 20;

/// The most that a file's text grows for each place that is rewritten in it.
const PLACE_BYTES: usize = 96;

/// The most that a file or a stub adds to the message, apart from its text.
const ENTRY_BYTES: usize = 256;

/// The longest name of a stub, and the longest part between two slashes in it.
const STUB_NAME_BYTES: usize = 3 << 10;
const PART_BYTES: usize = 255;

/// The most times that `..` may occur in a stub's name.
const CLIMBS: usize = 128;

/// A source, or a header as it is reached from one folder. A header that is reached from two folders counts as two
/// files, since a name in it may then lead to different neighbours.
pub struct File {
    pub text: Rc<Text>,
    /// Where the header is, and which file it is. It is `None` for a source, which is not staged.
    pub header: Option<(Location, Identity)>,
    /// The folder in which a name in quotes is looked for first.
    pub beside: Option<Location>,
    /// The place in the search at which an `#include_next` in this file starts.
    next: Option<usize>,
}

/// The number of a file, and the number of a place in that file.
pub type SiteId = (usize, usize);

/// A place at which a file names another, and what each name that it may give leads to.
pub struct Site {
    pub reference: Reference,
    /// How many `#if` groups enclose it, counting those around the directives that lead to its file.
    pub depth: usize,
    /// The key is the stub's name within the site. It is empty if the file's name is written out.
    pub outcomes: BTreeMap<Vec<u8>, Outcome>,
}

pub struct Outcome {
    /// The file's name, with its quotes or angle brackets.
    pub name: Vec<u8>,
    pub target: Included,
}

#[derive(PartialEq)]
pub enum Included {
    File(usize),
    /// What `#embed` reads, or nothing for a file of which only the existence matters.
    Data(Bytes),
    /// The client has no such file, and the driver may bring one.
    DriversOwn,
    Missing,
    /// The file exists but cannot be sent, for this reason.
    Unsent(String),
}

pub struct Collection<'a> {
    pub search: Search<'a>,
    pub files: Vec<File>,
    pub sites: BTreeMap<SiteId, Site>,
    /// The names still to look for. Those under the fewest conditions come first, so that a branch which the build
    /// may not take cannot use up a limit before the rest is collected.
    waiting: BTreeSet<(usize, SiteId, Vec<u8>)>,
    texts: HashMap<Identity, Rc<Text>>,
    numbers: HashMap<(Identity, Identity, Option<OsString>, Option<usize>), usize>,
    /// Whether a header that is found at two places in the search counts as two files. Only `#include_next` needs that.
    minds_next: bool,
    raw_strings: RawStrings,
    pub bytes_left: usize,
    stubs_left: usize,
    lookups_left: usize,
}

impl<'a> Collection<'a> {
    /// Each of the `sources` comes with the folder that it counts as being in. They become files number 0 and 1.
    pub fn new(
        search: Search<'a>,
        sources: [(Text, Option<Location>); 2],
        minds_next: bool,
        raw_strings: RawStrings,
    ) -> Self {
        let mut collection = Self {
            search,
            files: Vec::new(),
            sites: BTreeMap::new(),
            waiting: BTreeSet::new(),
            texts: HashMap::new(),
            numbers: HashMap::new(),
            minds_next,
            raw_strings,
            bytes_left: INCLUDED_BYTES,
            stubs_left: INCLUDED_FILES,
            lookups_left: LOOKUPS,
        };
        for (text, beside) in sources {
            collection.add(File { text: Rc::new(text), header: None, beside, next: None }, 0);
        }
        collection
    }

    /// Whether any of its files has an `#include_next` or a `__has_include_next`.
    pub fn has_next(&self) -> bool {
        let is_next = |role: &Role| {
            matches!(
                role,
                Role::Reference(Reference { is_next: true, .. }) | Role::TestName(Test::IncludeNext)
            )
        };
        self.files.iter().any(|file| file.text.has(is_next))
    }

    /// Notes that a site may give the name `name`, for which the compiler would open `stub`. A greater `delay` has
    /// the file looked for after likelier ones.
    pub fn propose(&mut self, id: SiteId, stub: Vec<u8>, name: Vec<u8>, delay: usize) {
        let Some(site) = self.sites.get_mut(&id).filter(|site| !site.outcomes.contains_key(&stub)) else {
            return;
        };
        site.outcomes.insert(stub.clone(), Outcome { name, target: Included::Missing });
        // A test cannot report that a limit was reached, so it goes first.
        let rank = if site.reference.verb == Verb::HasInclude { 0 } else { site.depth + delay };
        self.waiting.insert((rank, id, stub));
    }

    /// Looks for each name that has been proposed, and for those in the files found. Returns whether there was any.
    pub fn follow(&mut self) -> bool {
        let has_work = !self.waiting.is_empty();
        while let Some((depth, id, stub)) = self.waiting.pop_first() {
            let target = self.resolve(id, &stub, depth).unwrap_or_else(Included::Unsent);
            if let Some(outcome) = self.sites.get_mut(&id).and_then(|site| site.outcomes.get_mut(&stub)) {
                outcome.target = target;
            }
        }
        has_work
    }

    /// The file that `name` stands for in file number `file`, searched for as `test` searches.
    pub fn find(&mut self, file: usize, name: &[u8], test: Test) -> Result<Option<Found>, String> {
        self.lookups_left = (self.lookups_left.checked_sub(self.search.folder_count() + 1))
            .ok_or_else(|| format!("a build may look for its headers in {LOOKUPS} places at most"))?;
        let file = &self.files[file];
        match test {
            Test::Embed => self.search.find_data(name, file.beside.as_ref()),
            _ => self.search.find(name, file.beside.as_ref(), file.next, test == Test::IncludeNext),
        }
    }

    /// What `__FILE__` expands to in file number `file`. Only the driver knows that for a source.
    pub fn file_macro(&self, file: usize) -> Option<Vec<u8>> {
        let (location, _) = self.files[file].header.as_ref()?;
        Some(string_literal(path_bytes(&location.path)))
    }

    /// Whether a file has no bytes, which `__has_embed` reports.
    pub fn is_empty(&self, found: &Found) -> bool {
        let on_disk =
            || self.search.current.join(&found.location.path).metadata().is_ok_and(|it| it.len() == 0);
        found.text.as_ref().map_or_else(on_disk, Bytes::is_empty)
    }

    /// Counts a stub of this name against the build's limits, or says which limit it exceeds.
    pub fn allow_stub(&mut self, stub: &[u8]) -> Result<(), String> {
        let parts = || stub.split(|&byte| byte == b'/');
        let climbs = parts().filter(|part| part == b"..").count();
        if stub.len() > STUB_NAME_BYTES || climbs > CLIMBS || parts().any(|part| part.len() > PART_BYTES) {
            return Err("its name is too long for one that a macro gives".into());
        }
        self.stubs_left = self.stubs_left.checked_sub(1 + climbs).ok_or_else(too_many)?;
        self.allow_bytes((stub.len() + 2 * CLIMBS + ENTRY_BYTES) * (1 + climbs))
    }

    fn allow_bytes(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }

    fn resolve(&mut self, id: SiteId, stub: &[u8], depth: usize) -> Result<Included, String> {
        let site = &self.sites[&id];
        let (Reference { verb, is_next, .. }, name) = (&site.reference, site.outcomes[stub].name.clone());
        let (verb, test) = match (*verb, is_next) {
            (Verb::Embed, _) => (Verb::Embed, Test::Embed),
            (verb, true) => (verb, Test::IncludeNext),
            (verb, false) => (verb, Test::Include),
        };
        let Some(found) = self.find(id.0, &name, test)? else {
            return if verb != Verb::Embed && self.search.is_drivers_own(&name) {
                self.allow_stub(stub).map(|()| Included::DriversOwn)
            } else {
                Ok(Included::Missing)
            };
        };
        if !self.is_direct(id) {
            self.allow_stub(stub)?;
        }
        match verb {
            Verb::HasInclude => Ok(Included::Data(Bytes::new())),
            Verb::Embed => {
                let data = self.read(&found)?;
                self.allow_bytes(data.len()).map(|()| Included::Data(data))
            }
            Verb::Include | Verb::Import => self.header(found, depth).map(Included::File),
        }
    }

    /// Whether a site names its header without a stub. A source never does: it reaches the server before any
    /// header is looked for.
    pub fn is_direct(&self, id: SiteId) -> bool {
        let Reference { verb, operand, .. } = &self.sites[&id].reference;
        matches!((verb, operand), (Verb::Include | Verb::Import, Operand::Name(_)))
            && self.files[id.0].header.is_some()
    }

    /// Returns the header's file number. The header is added unless it has been reached from the same folder before.
    fn header(&mut self, found: Found, depth: usize) -> Result<usize, String> {
        let is_full = self.numbers.len() == INCLUDED_FILES;
        let text = match self.texts.get(&found.identity) {
            Some(text) => text.clone(),
            None if is_full => return Err(too_many()),
            None => Rc::new(Text::new(self.read(&found)?, self.raw_strings)),
        };
        let Found { location, identity, next, .. } = found;
        let (beside, next) = (location.folder(), next.filter(|_| self.minds_next));
        let key = (
            identity.clone(),
            self.search.identify(&beside),
            location.path.file_name().map(Into::into),
            next,
        );
        if let Some(&number) = self.numbers.get(&key) {
            return Ok(number);
        } else if is_full {
            return Err(too_many());
        }
        let growth = PLACE_BYTES * text.sites.len() + 4 * path_bytes(&location.path).len();
        self.allow_bytes(text.bytes.len() + growth + ENTRY_BYTES)?;
        self.texts.insert(identity.clone(), text.clone());
        self.numbers.insert(key, self.files.len());
        Ok(self.add(File { text, header: Some((location, identity)), beside: Some(beside), next }, depth))
    }

    fn add(&mut self, file: File, depth: usize) -> usize {
        let (number, text) = (self.files.len(), file.text.clone());
        self.files.push(file);
        for (place, &first) in text.directives.places.iter().zip(&text.sites) {
            let (Role::Reference(reference), Some(inner)) = (&place.role, place.depth) else { continue };
            let new = || Site { reference: reference.clone(), depth: usize::MAX, outcomes: BTreeMap::new() };
            let site = self.sites.entry((number, first)).or_insert_with(new);
            site.depth = site.depth.min(depth + inner);
        }
        let named = |(&id, site): (&SiteId, &Site)| match &site.reference.operand {
            Operand::Name(name) => Some((id, name.clone())),
            Operand::Computed(_) => None,
        };
        for (id, name) in self.sites.range((number, 0)..).filter_map(named).collect::<Vec<_>>() {
            self.propose(id, Vec::new(), name, 0);
        }
        number
    }

    fn read(&self, found: &Found) -> Result<Bytes, String> {
        let path = self.search.current.join(&found.location.path);
        found.text.clone().map_or_else(|| read(&path, self.bytes_left), Ok)
    }
}

fn read(path: &Path, most: usize) -> Result<Bytes, String> {
    let unreadable = |error| format!("it cannot be read: {error}");
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        // A device or a pipe may never end, and what is read from it is lost to the program.
        return if is_null_device(path) { Ok(Bytes::new()) } else { Err("it is not a regular file".into()) };
    } else if metadata.len() > most as u64 {
        return Err(too_large());
    }
    // The file may have become a pipe since that check, and a file in /proc is longer than its size says.
    let file = open_without_blocking(path).map_err(unreadable)?;
    let mut text = Vec::with_capacity(metadata.len() as usize);
    file.take(most as u64 + 1).read_to_end(&mut text).map_err(unreadable)?;
    if text.len() > most { Err(too_large()) } else { Ok(text.into()) }
}

fn too_many() -> String {
    format!("a build may include {INCLUDED_FILES} files at most")
}

fn too_large() -> String {
    format!("a build's headers may have {} MiB at most", INCLUDED_BYTES >> 20)
}
