//! Leaves out of a new worker's output what the program has been given by an earlier one. Lines are matched by their
//! text, since queues and work-groups need not print in the same order twice.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct RepeatedOutput {
    /// How often each line is still to come, with its newline.
    lines: BTreeMap<Vec<u8>, usize>,
    /// The start of a line, which is all that the program has been given of it.
    begun: Vec<u8>,
    /// The start of a line that has come, and may be that of a repeat.
    held: Vec<u8>,
}

impl RepeatedOutput {
    pub fn of(given: &[u8]) -> Self {
        let mut repeats = Self::default();
        for line in given.split_inclusive(|&byte| byte == b'\n') {
            match line {
                [.., b'\n'] => *repeats.lines.entry(line.into()).or_default() += 1,
                _ => repeats.begun = line.into(),
            }
        }
        repeats
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.begun.is_empty()
    }

    /// Returns what is new of the worker's next output.
    pub fn filter(&mut self, output: &[u8]) -> Vec<u8> {
        let (text, mut new) = ([&std::mem::take(&mut self.held)[..], output].concat(), Vec::new());
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            let repeat =
                self.lines.range_mut(line.to_vec()..).next().filter(|(known, _)| known.starts_with(line));
            match (repeat, line) {
                (Some((_, 1)), [.., b'\n']) => _ = self.lines.remove(line),
                (Some((_, count)), [.., b'\n']) => *count -= 1,
                (Some(_), _) => self.held = line.into(),
                _ if !self.begun.is_empty() && line.starts_with(&self.begun) => {
                    new.extend(&line[std::mem::take(&mut self.begun).len()..])
                }
                _ if self.begun.starts_with(line) => self.held = line.into(),
                _ => new.extend(line),
            }
        }
        new
    }

    /// Gives up waiting for repeats. Returns the output that has been held back for that.
    pub fn finish(self) -> Vec<u8> {
        self.held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_left_out_in_any_order_and_however_they_are_cut() {
        let again = b"three\none\ntwo\none\none\nfour\n";
        for size in 1..=again.len() {
            let mut repeats = RepeatedOutput::of(b"one\ntwo\none\nthr");
            let new: Vec<_> = again.chunks(size).flat_map(|part| repeats.filter(part)).collect();
            assert_eq!((&new[..], repeats.is_empty()), (&b"ee\none\nfour\n"[..], true), "{size}");
        }
    }
}
