//! Follows each path through imports and re-exports, to the file that defines what it names.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use crate::modules::{Mention, Module, ModuleId, Namespace, Place};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Used {
    /// An item of the workspace, and the file that defines it.
    Defined(PathBuf),
    /// An item of the workspace, and a file that re-exports it on the way to its definition.
    ReExported(PathBuf),
    /// An item of another crate, by its full path, such as `std::time::Instant::now`.
    External(String),
}

/// One place where a file of the product uses something from outside that file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    pub file: PathBuf,
    pub line: usize,
    /// The path as it is written there.
    pub path: String,
    pub used: Used,
}

impl Use {
    /// The file of the workspace that it uses, if it uses one.
    pub fn target(&self) -> Option<&PathBuf> {
        match &self.used {
            Used::Defined(file) | Used::ReExported(file) => Some(file),
            Used::External(_) => None,
        }
    }

    /// Whether it names one of these external paths, or anything below one.
    pub fn is_under(&self, prefixes: &[&str]) -> bool {
        let Used::External(path) = &self.used else { return false };
        prefixes.iter().any(|prefix| format!("{path}::").starts_with(&format!("{prefix}::")))
    }
}

impl std::fmt::Display for Use {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}:{} uses `{}`", self.file.display(), self.line, self.path)?;
        self.target().map_or(Ok(()), |file| write!(out, " of {}", file.display()))
    }
}

/// Every use in the product's modules. `libraries` gives the root module of each of the workspace's libraries.
pub fn uses(modules: &[Module], libraries: &HashMap<String, ModuleId>) -> BTreeSet<Use> {
    let mut resolver = Resolver { modules, libraries, looking_for: vec![] };
    let mut uses = BTreeSet::new();
    for (id, module) in modules.iter().enumerate().filter(|(_, module)| !module.is_test) {
        for mention in &module.mentions {
            uses.extend(resolver.used_by(id, mention).into_iter().map(|used| Use {
                file: module.file.clone(),
                line: mention.line,
                path: mention.path.join("::"),
                used,
            }));
        }
    }
    uses.retain(|found| found.target() != Some(&found.file));
    uses
}

enum Found {
    Module(ModuleId),
    /// The module that defines an item, followed by those that re-export it.
    Item(Vec<ModuleId>),
    External(Vec<String>),
}

struct Resolver<'a> {
    modules: &'a [Module],
    libraries: &'a HashMap<String, ModuleId>,
    /// The lookups in progress. Glob imports can form a loop, which must not be followed twice.
    looking_for: Vec<(ModuleId, Namespace, String)>,
}

impl Resolver<'_> {
    fn used_by(&mut self, id: ModuleId, mention: &Mention) -> Vec<Used> {
        let modules = self.modules;
        let file = |id: ModuleId| modules[id].file.clone();
        if let (Place::MacroCall, [name]) = (mention.place, &mention.path[..])
            && let Some(owner) = self.owner_of_macro(id, name)
        {
            return vec![Used::Defined(file(owner))];
        }

        let is_import = matches!(mention.place, Place::Import | Place::ReExport);
        // A parent that only re-exports its child's item does not use it.
        let counts = |source| mention.place != Place::ReExport || !is_inside(modules, source, id);
        let mut used = vec![];
        for namespace in [Namespace::Types, Namespace::Values] {
            match self.resolve(id, &mention.path, namespace) {
                // A folder's module may be imported only for what it re-exports, so the paths through it decide.
                Some(Found::Module(module)) if is_import && counts(module) => {
                    let is_folder = modules[module].children.values().any(|&child| !modules[child].is_test);
                    used.push(if is_folder { Used::ReExported } else { Used::Defined }(file(module)));
                }
                Some(Found::Item(trail)) if counts(trail[0]) => {
                    used.push(Used::Defined(file(trail[0])));
                    let on_the_way = trail[1..].iter().filter(|&&step| step != trail[0]);
                    used.extend(on_the_way.map(|&step| Used::ReExported(file(step))));
                }
                // A lone name that nothing defines is a local variable, or comes from the prelude.
                Some(Found::External(path)) if is_import || path.len() > 1 => {
                    used.push(Used::External(path.join("::")))
                }
                _ => {}
            }
        }
        used
    }

    /// The module whose `macro_rules!` is in scope here under this name.
    fn owner_of_macro(&self, id: ModuleId, name: &str) -> Option<ModuleId> {
        let is_in_scope = |owner: ModuleId| {
            let module = &self.modules[owner];
            is_inside(self.modules, id, module.parent.filter(|_| module.shares_macros).unwrap_or(owner))
        };
        (0..self.modules.len())
            .rfind(|&owner| self.modules[owner].macros.contains(name) && is_in_scope(owner))
    }

    /// What a path means when it is written in the module `from`.
    fn resolve(&mut self, from: ModuleId, path: &[String], namespace: Namespace) -> Option<Found> {
        let mut found = Found::Module(from);
        for (at, name) in path.iter().enumerate() {
            let namespace = if at + 1 == path.len() { namespace } else { Namespace::Types };
            let id = match found {
                Found::Module(id) => id,
                Found::Item(_) => break,
                Found::External(start) => return Some(Found::External([&start, &path[at..]].concat())),
            };
            found = match name.as_str() {
                "crate" => Found::Module(self.modules[id].root),
                "super" => Found::Module(self.modules[id].parent?),
                "self" => Found::Module(id),
                _ => match self.look_up(id, namespace, name) {
                    Some(Found::External(_)) if id != from => Found::Item(vec![id]),
                    Some(found) => found,
                    None if at == 0 => match self.libraries.get(name) {
                        Some(&root) => Found::Module(root),
                        None => Found::External(vec![name.clone()]),
                    },
                    None if self.is_known(id, name) => return None,
                    // The crate compiles, so a macro in that module must define the name.
                    None => Found::Item(vec![id]),
                },
            };
        }
        Some(found)
    }

    fn is_known(&mut self, id: ModuleId, name: &str) -> bool {
        [Namespace::Types, Namespace::Values].into_iter().any(|space| self.look_up(id, space, name).is_some())
    }

    /// What one name means inside a module.
    fn look_up(&mut self, id: ModuleId, namespace: Namespace, name: &str) -> Option<Found> {
        let module = &self.modules[id];
        if let (Namespace::Types, Some(&child)) = (namespace, module.children.get(name)) {
            return Some(Found::Module(child));
        }
        if module.items.contains(&(namespace, name.to_owned())) {
            return Some(Found::Item(vec![id]));
        }
        let lookup = (id, namespace, name.to_owned());
        if self.looking_for.contains(&lookup) {
            return None;
        }

        self.looking_for.push(lookup);
        let mut imports = module.imports.iter().filter(|(bound, _)| bound == name);
        let mut found = imports.find_map(|(_, path)| self.resolve(id, path, namespace)).or_else(|| {
            module.globs.iter().find_map(|path| match self.resolve(id, path, Namespace::Types)? {
                Found::Module(source) => self.look_up(source, namespace, name),
                _ => None,
            })
        });
        self.looking_for.pop();
        if let Some(Found::Item(trail)) = &mut found {
            trail.push(id);
        }
        found
    }
}

fn is_inside(modules: &[Module], module: ModuleId, ancestor: ModuleId) -> bool {
    std::iter::successors(Some(module), |&id| modules[id].parent).any(|id| id == ancestor)
}
