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

    /// Reports something unusual that may be intended, and so is no failure.
    pub fn note(&mut self, check: &str, finding: impl Display) {
        line("note", check, finding);
    }

    /// Reports a failure. `problem` must tell the user what to do.
    pub fn fail(&mut self, check: &str, problem: impl Display) {
        self.failures += 1;
        line("FAIL", check, format_args!("{problem:#}"));
    }

    /// Returns the result's value, or reports its error as a failure and returns `None`.
    pub fn needs<T>(&mut self, check: &str, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|problem| self.fail(check, problem)).ok()
    }

    pub fn status(&self) -> ExitCode {
        if self.failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

fn line(verdict: &str, check: &str, text: impl Display) {
    // If stdout is closed the checks go on, and the exit status still gives the result.
    let _ = writeln!(std::io::stdout(), "{verdict:4}  {check:11}  {}", printable(text.to_string()));
}
