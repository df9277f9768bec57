//! Guessing the files that a computed `#include` can name, from every definition that has been seen.

use std::collections::HashMap;

use super::directives::split_identifier;

/// Enough for a name built from a folder, a file and a wrapper, each with a few definitions.
const DEPTH: usize = 12;
const GUESSES: usize = 256;
const LONGEST_PATH: usize = 4096;

#[derive(Default)]
pub struct Macros {
    bodies: HashMap<Vec<u8>, Vec<Vec<u8>>>,
}

impl Macros {
    pub fn define(&mut self, name: &[u8], body: &[u8]) {
        let bodies = self.bodies.entry(name.to_vec()).or_default();
        if !bodies.iter().any(|known| known == body) {
            bodies.push(body.to_vec());
        }
    }

    /// The paths that `text` may expand to. An unknown macro with arguments is taken to turn them into
    /// a string. Each macro met is added to `used`.
    pub fn expand(&self, text: &[u8], used: &mut Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        self.expand_within(text, DEPTH, used)
    }

    fn expand_within(&self, text: &[u8], depth: usize, used: &mut Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        let text = text.trim_ascii();
        if let [b'"', name @ .., b'"']
        | [b'\\', b'"', name @ .., b'\\', b'"']
        | [b'\'', b'"', name @ .., b'"', b'\''] = text
        {
            return vec![name.to_vec()];
        }
        let (mut paths, mut rest) = (vec![Vec::new()], text);
        while let Some((&first, after_first)) = rest.split_first() {
            let (word, after) = split_identifier(rest);
            let mut parts = vec![word.to_vec()];
            let known = self.bodies.get(word).filter(|_| depth > 0 && used.len() < 16 * GUESSES);
            rest = after;
            if word.is_empty() {
                parts[0].extend(Some(first).filter(|byte| !b"()<> \t".contains(byte)));
                rest = after_first;
            } else if let Some((arguments, after)) = split_arguments(after) {
                let Some(bodies) = known else { continue };
                used.push(word.to_vec());
                let texts = bodies.iter().filter_map(|body| substitute(body, &arguments));
                parts = texts.flat_map(|text| self.expand_within(&text, depth - 1, used)).collect();
                rest = after;
            } else if let Some(bodies) = known {
                used.push(word.to_vec());
                parts.extend(bodies.iter().flat_map(|body| self.expand_within(body, depth - 1, used)));
            }
            paths = paths
                .iter()
                .flat_map(|path| parts.iter().map(move |part| [&path[..], part].concat()))
                .take(GUESSES)
                .collect();
        }
        paths
    }
}

/// The arguments in the brackets that `text` starts with, and what follows them.
fn split_arguments(text: &[u8]) -> Option<(Vec<&[u8]>, &[u8])> {
    let inside = text.trim_ascii_start().strip_prefix(b"(")?;
    let (mut arguments, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, &byte) in inside.iter().enumerate() {
        match (byte, depth) {
            (b'(', _) => depth += 1,
            (b')' | b',', 0) => {
                arguments.push(inside[start..at].trim_ascii());
                start = at + 1;
                if byte == b')' {
                    return Some((arguments, &inside[start..]));
                }
            }
            (b')', _) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// The body of a macro with parameters, with `arguments` in their places and `#` and `##` carried out.
fn substitute(definition: &[u8], arguments: &[&[u8]]) -> Option<Vec<u8>> {
    let (parameters, mut body) = split_arguments(definition)?;
    let mut text = Vec::new();
    while let Some((&first, after_first)) = body.split_first().filter(|_| text.len() < LONGEST_PATH) {
        let (word, after) = split_identifier(body);
        body = if word.is_empty() { after_first } else { after };
        match parameters.iter().zip(arguments).find(|(name, _)| !word.is_empty() && **name == word) {
            Some((_, argument)) => text.extend(*argument),
            None if word.is_empty() => text.extend(Some(first).filter(|byte| !b"# \t".contains(byte))),
            None => text.extend(word),
        }
    }
    Some(text)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_is_pieced_together_through_wrappers() {
        let mut macros = super::Macros::default();
        macros.define(b"FILE", b"STRING(FOLDER/a.h)");
        macros.define(b"FOLDER", b"\"/usr/x\"");
        macros.define(b"LOOP", b"LOOP LOOP");
        assert!(macros.expand(b"FILE", &mut Vec::new()).contains(&b"/usr/x/a.h".to_vec()));
        assert!(macros.expand(b"LOOP", &mut Vec::new()).len() <= super::GUESSES);
    }
}
