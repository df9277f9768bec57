//! Finds files that import each other.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;

use crate::resolve::{Use, Used};

/// For each file, one use of each other file that it imports.
type Imports<'a> = BTreeMap<&'a PathBuf, BTreeMap<&'a PathBuf, &'a Use>>;

/// The shortest cycle through each file that is in one, as the uses that form it.
pub fn cycles(uses: &BTreeSet<Use>) -> BTreeSet<Vec<&Use>> {
    let mut imports = Imports::new();
    for found in uses {
        if let Used::Defined(target) = &found.used {
            imports.entry(&found.file).or_default().entry(target).or_insert(found);
        }
    }
    imports.keys().filter_map(|file| shortest_cycle(&imports, file)).collect()
}

fn shortest_cycle<'a>(imports: &Imports<'a>, start: &'a PathBuf) -> Option<Vec<&'a Use>> {
    let mut reached = BTreeSet::new();
    let mut routes = VecDeque::from([(start, vec![])]);
    while let Some((file, route)) = routes.pop_front() {
        for (&next, &found) in imports.get(file).into_iter().flatten() {
            let mut route = [&route[..], &[found]].concat();
            if next == start {
                // Every file of a cycle finds it. Starting at the same use makes the copies equal.
                let first = (0..route.len()).min_by_key(|&at| route[at])?;
                route.rotate_left(first);
                return Some(route);
            }
            if reached.insert(next) {
                routes.push_back((next, route));
            }
        }
    }
    None
}
