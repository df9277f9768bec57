//! The report that `telecl doctor` and `telecld doctor` print.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use crate::text::printable;

/// Prints a line for each check as it is made.
#[derive(Default)]
pub struct Checkup {
    failures: usize,
}

impl Checkup {
    pub fn pass(&mut self, check: &str, finding: impl Display) {
        line("ok", check, finding);
    }

    /// Something that may be as it is meant to be.
    pub fn note(&mut self, check: &str, finding: impl Display) {
        line("note", check, finding);
    }

    /// `problem` must say what to do.
    pub fn fail(&mut self, check: &str, problem: impl Display) {
        self.failures += 1;
        line("FAIL", check, format_args!("{problem:#}"));
    }

    /// The value, or `None` once its failure has been reported.
    pub fn needs<T>(&mut self, check: &str, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|problem| self.fail(check, problem)).ok()
    }

    pub fn status(&self) -> ExitCode {
        if self.failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

fn line(verdict: &str, check: &str, text: impl Display) {
    // The exit status still tells if nobody is reading.
    let _ = writeln!(std::io::stdout(), "{verdict:4}  {check:11}  {}", printable(text.to_string()));
}
