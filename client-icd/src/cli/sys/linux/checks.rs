//! The doctor's check of the `.icd` files.

use std::path::{Path, PathBuf};

use telecl_cli::checkup::Checkup;
use telecl_cli::sys::{icd_files, icd_files_in};

use super::install::{self, Environment};

pub fn check_registration(checkup: &mut Checkup, library: Option<&Path>) {
    let (folder, mut files) = icd_files();
    let is_telecl = |(_, named): &(PathBuf, String)| named.contains("libtelecl");
    if !files.iter().any(is_telecl) {
        let environments =
            Environment::own().into_iter().chain(Environment::active()).filter(Environment::reads_vendors);
        let mut found = environments.flat_map(|environment| icd_files_in(&environment.vendors()));
        files.extend(found.find(is_telecl));
    }
    files.retain(is_telecl);
    if files.is_empty() {
        let advice = match install::user_script() {
            Some(script) => format!("log in again, or run: . '{}'", script.display()),
            None => "programs need `telecl run`, until you run `telecl install`".into(),
        };
        checkup.note(".icd file", format_args!("there is none for TeleCL in {}: {advice}", folder.display()));
    }
    for (file, named) in files {
        let (file, found) = (file.display(), Path::new(&named).canonicalize());
        match found {
            Err(_) if named.contains('/') => checkup.fail(
                ".icd file",
                format_args!("{file} names {named}, which is not there: run `telecl install`"),
            ),
            Ok(found) if library.is_some_and(|own| own != found) => checkup.note(
                ".icd file",
                format_args!("{file} names another copy, {named}: `telecl install` names this one"),
            ),
            _ => checkup.pass(".icd file", file),
        }
    }
}
