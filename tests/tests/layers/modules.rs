//! Parses crates into modules: what each one defines and imports, and every path that it mentions.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use proc_macro2::{Ident, Spacing, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, ItemMod, Meta, UseTree, Visibility};

/// A module's index in the list of all modules.
pub type ModuleId = usize;

/// Rust looks up types and modules apart from functions and constants, so one name can be both.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Namespace {
    Types,
    Values,
}

/// Where in the code a path is written.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Import,
    ReExport,
    MacroCall,
    Code,
}

pub struct Mention {
    pub path: Vec<String>,
    pub place: Place,
    pub line: usize,
}

#[derive(Default)]
pub struct Module {
    /// The file that holds the module, from the repository's root.
    pub file: PathBuf,
    pub parent: Option<ModuleId>,
    pub root: ModuleId,
    /// Whether it is built only for tests or for fuzzing.
    pub is_test: bool,
    pub allows_unsafe: bool,
    /// Whether `#[macro_use]` makes its macros visible to other files.
    pub shares_macros: bool,
    pub children: HashMap<String, ModuleId>,
    pub items: HashSet<(Namespace, String)>,
    pub macros: HashSet<String>,
    /// The name that each `use` binds, and its path. One inside a function counts for the whole module.
    pub imports: Vec<(String, Vec<String>)>,
    pub globs: Vec<Vec<String>>,
    pub mentions: Vec<Mention>,
    /// The names of the methods that it calls, with their lines.
    pub methods: Vec<(String, usize)>,
    /// Its string literals, with their lines.
    pub strings: Vec<(String, usize)>,
}

/// Adds the modules of the crate whose first file is `file`, and returns its root module.
pub fn read_crate(repository: &Path, file: &Path, is_test: bool, modules: &mut Vec<Module>) -> ModuleId {
    let root = modules.len();
    modules.push(Module { file: file.into(), root, is_test, ..Module::default() });
    Reader { repository, modules, id: root, folder: file.parent().unwrap().into() }.read_file();
    root
}

struct Reader<'a> {
    repository: &'a Path,
    modules: &'a mut Vec<Module>,
    id: ModuleId,
    /// The folder in which the files of this module's children are.
    folder: PathBuf,
}

impl Reader<'_> {
    fn module(&mut self) -> &mut Module {
        &mut self.modules[self.id]
    }

    fn read_file(&mut self) {
        let path = self.repository.join(&self.module().file);
        let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        self.visit_file(&syn::parse_file(&text).unwrap_or_else(|error| panic!("{path:?}: {error}")));
    }

    fn read_child(&mut self, item: &ItemMod) {
        let folder = self.folder.join(item.ident.to_string());
        let file = match &item.content {
            Some(_) => self.module().file.clone(),
            None if self.repository.join(folder.join("mod.rs")).exists() => folder.join("mod.rs"),
            None => folder.with_extension("rs"),
        };
        let (id, parent) = (self.modules.len(), &self.modules[self.id]);
        self.modules.push(Module {
            file,
            parent: Some(self.id),
            root: parent.root,
            is_test: parent.is_test || is_for_tests(&item.attrs),
            shares_macros: item.attrs.iter().any(|attribute| attribute.path().is_ident("macro_use")),
            ..Module::default()
        });
        self.module().children.insert(item.ident.to_string(), id);

        let mut child = Reader { repository: self.repository, modules: self.modules, id, folder };
        visit::visit_item_mod(&mut child, item);
        if item.content.is_none() {
            child.read_file();
        }
    }

    /// Flattens a grouped `use` into its paths.
    fn read_use(&mut self, mut path: Vec<String>, tree: &UseTree, place: Place) {
        let (last, bound) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.read_use(path, &step.tree, place);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.read_use(path.clone(), tree, place));
            }
            UseTree::Glob(glob) => {
                self.module().globs.push(path.clone());
                let line = glob.star_token.span.start().line;
                return self.module().mentions.push(Mention { path, place, line });
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        let bound = bound.unwrap_or_else(|| path.last().unwrap().clone());
        self.module().imports.push((bound, path.clone()));
        self.module().mentions.push(Mention { path, place, line: line(last) });
    }

    /// Finds the paths, methods and strings in the arguments of a macro or an attribute, which have no fixed syntax.
    fn read_tokens(&mut self, tokens: TokenStream) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let is = |at: Option<usize>, wanted: char| match at.and_then(|at| tokens.get(at)) {
            Some(TokenTree::Punct(mark)) => mark.as_char() == wanted,
            _ => false,
        };
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let follows = |distance, mark| is(at.checked_sub(distance), mark);
            match token {
                TokenTree::Group(group) => self.read_tokens(group.stream()),
                TokenTree::Literal(text) => {
                    self.module().strings.push((text.to_string(), text.span().start().line))
                }
                TokenTree::Ident(name) if follows(1, '.') && !follows(2, '.') => {
                    self.module().methods.push((name.to_string(), line(name)))
                }
                TokenTree::Ident(first) if !follows(1, '$') || first == "crate" => {
                    let mut path = vec![first.to_string()];
                    while let Some([TokenTree::Punct(colon), _, TokenTree::Ident(next)]) =
                        tokens.get(at + 1..at + 4)
                        && (colon.as_char(), colon.spacing()) == (':', Spacing::Joint)
                        && is(Some(at + 2), ':')
                    {
                        path.push(next.to_string());
                        at += 3;
                    }
                    let place = if is(Some(at + 1), '!') { Place::MacroCall } else { Place::Code };
                    self.module().mentions.push(Mention { path, place, line: line(first) });
                }
                _ => {}
            }
            at += 1;
        }
    }

    fn define(&mut self, namespace: Namespace, name: &Ident) {
        self.module().items.insert((namespace, name.to_string()));
    }

    fn mention(&mut self, path: &syn::Path, place: Place) {
        let line = line(&path.segments[0].ident);
        let path = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        self.module().mentions.push(Mention { path, place, line });
    }
}

impl Visit<'_> for Reader<'_> {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(item) => return self.read_child(item),
            _ if is_for_tests(attributes(item)) => return,
            Item::Use(item) => {
                let is_private = matches!(item.vis, Visibility::Inherited);
                self.read_use(vec![], &item.tree, if is_private { Place::Import } else { Place::ReExport })
            }
            Item::Enum(item) => self.define(Namespace::Types, &item.ident),
            Item::Struct(item) => self.define(Namespace::Types, &item.ident),
            Item::Trait(item) => self.define(Namespace::Types, &item.ident),
            Item::Type(item) => self.define(Namespace::Types, &item.ident),
            Item::Const(item) => self.define(Namespace::Values, &item.ident),
            Item::Fn(item) => self.define(Namespace::Values, &item.sig.ident),
            Item::Static(item) => self.define(Namespace::Values, &item.ident),
            Item::Macro(item) => self.module().macros.extend(item.ident.as_ref().map(Ident::to_string)),
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        if !matches!(item, ImplItem::Fn(function) if is_for_tests(&function.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        let Meta::List(list) = &attribute.meta else { return };
        let allows = ["allow", "expect", "warn", "cfg_attr"].iter().any(|word| list.path.is_ident(word));
        self.module().allows_unsafe |= allows && list.tokens.to_string().contains("unsafe_code");
        self.read_tokens(list.tokens.clone());
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.mention(&call.path, Place::MacroCall);
        self.read_tokens(call.tokens.clone());
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mention(path, Place::Code);
        visit::visit_path(self, path);
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        self.module().methods.push((call.method.to_string(), line(&call.method)));
        visit::visit_expr_method_call(self, call);
    }

    fn visit_lit(&mut self, literal: &syn::Lit) {
        let text = match literal {
            syn::Lit::Str(text) => text.token(),
            syn::Lit::CStr(text) => text.token(),
            syn::Lit::ByteStr(text) => text.token(),
            _ => return,
        };
        self.module().strings.push((text.to_string(), text.span().start().line));
    }

    /// The path in `pub(in crate::a)` uses nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}
}

fn line(name: &Ident) -> usize {
    name.span().start().line
}

fn attributes(item: &Item) -> &[Attribute] {
    match item {
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}

/// Whether a `cfg` attribute keeps an item out of the product.
fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok()).any(|list| {
        let condition = list.tokens.to_string();
        let mut words = condition.split(|letter: char| !letter.is_alphanumeric());
        list.path.is_ident("cfg")
            && !condition.starts_with("not")
            && words.any(|word| word == "test" || word == "fuzz")
    })
}
