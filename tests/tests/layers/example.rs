//! Tries the analysis on a small crate, so that a rule cannot pass merely because a use was overlooked.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use crate::cycles::cycles;
use crate::modules::read_crate;
use crate::resolve::{Use, Used, uses};

const FILES: [(&str, &str); 5] = [
    ("lib.rs", "#[macro_use] mod macros; mod store; mod user;"),
    ("macros.rs", "macro_rules! shout { () => {} }"),
    ("store/mod.rs", "mod shelf; pub use shelf::{Shelf as Rack, shelf}; pub const SIZE: usize = 1;"),
    ("store/shelf.rs", "pub struct Shelf; pub fn shelf() {} fn size() -> usize { super::SIZE }"),
    ("user.rs", ""),
];

/// The uses in the example crate, after `code` has been added to one of its files.
fn uses_with(changed: &str, code: &str) -> BTreeSet<Use> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("store")).unwrap();
    for (file, text) in FILES {
        let added = if file == changed { code } else { "" };
        std::fs::write(folder.path().join(file), format!("{text}\n{added}")).unwrap();
    }
    let mut modules = vec![];
    read_crate(folder.path(), Path::new("lib.rs"), false, &mut modules);
    uses(&modules, &HashMap::new())
}

#[test]
fn every_way_to_name_an_item_leads_to_its_definition() {
    for (code, expected) in [
        ("use crate::store::Rack;", &["store/shelf.rs"][..]),
        ("use super::{store::{self, SIZE}};", &["store/mod.rs"]),
        ("use crate::store as s; fn f() { s::shelf() }", &["store/shelf.rs"]),
        ("use crate::store::*; fn f(_: Vec<Rack>) {}", &["store/shelf.rs"]),
        ("fn f() { self::super::store::Rack::new(); }", &["store/shelf.rs"]),
        ("fn f() { println!(\"{}\", [0..crate::store::SIZE]); }", &["store/mod.rs"]),
        ("#[arg(default = crate::store::SIZE)] struct A;", &["store/mod.rs"]),
        ("macro_rules! m { () => { $crate::store::shelf() } }", &["store/shelf.rs"]),
        ("fn f() { shout!() }", &["macros.rs"]),
        ("pub use crate::store::SIZE;", &["store/mod.rs"]),
        ("use std::{os, time::Instant as I}; fn f(_: os::fd::RawFd) { I::now(); }", {
            &["std::os", "std::os::fd::RawFd", "std::time::Instant", "std::time::Instant::now"]
        }),
        ("fn f(store: u8) -> u8 { store }", &[]),
        ("#[cfg(test)] mod tests { use crate::store::Rack; }", &[]),
    ] {
        let uses = uses_with("user.rs", code);
        let in_user = uses.iter().filter(|found| found.file == Path::new("user.rs"));
        let found = in_user.filter_map(|found| match &found.used {
            Used::Defined(file) => file.to_str(),
            Used::External(path) => Some(path),
            Used::ReExported(_) => None,
        });
        assert_eq!(Vec::from_iter(found.collect::<BTreeSet<_>>()), expected, "{code}");
    }
}

#[test]
fn a_parent_is_in_a_cycle_only_if_it_uses_its_child() {
    assert!(cycles(&uses_with("store/mod.rs", "")).is_empty());
    let uses = uses_with("store/mod.rs", "fn new() -> Rack { Rack }");
    assert_eq!(Vec::from_iter(cycles(&uses).iter().map(Vec::len)), [2]);
}
