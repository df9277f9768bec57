//! What the two `doctor` commands have in common: their report, and the loader's `.icd` files.

use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::text::printable;

/// Where loaders look, unless `OCL_ICD_VENDORS` says otherwise.
pub const VENDORS: &str = "/etc/OpenCL/vendors";

pub const NO_LOADER: &str =
    "libOpenCL.so.1 cannot be loaded: install an OpenCL loader, such as Debian's ocl-icd-libopencl1";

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

/// The folder that a loader would read, and each `.icd` file in it with the library that it names.
pub fn icd_files() -> (PathBuf, Vec<(PathBuf, String)>) {
    let chosen = std::env::var_os("OCL_ICD_VENDORS").filter(|path| !path.is_empty());
    let folder = chosen.map_or(VENDORS.into(), PathBuf::from);
    let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let files =
        entries.chain([folder.clone()]).filter(|path| path.extension().is_some_and(|end| end == "icd"));
    let mut named: Vec<_> = files
        .filter_map(|file| Some((file.clone(), std::fs::read_to_string(file).ok()?.trim().into())))
        .collect();
    named.sort();
    (folder, named)
}
