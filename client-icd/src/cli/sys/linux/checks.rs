//! The doctor's check of the `.icd` files.

use std::path::Path;

use telecl_cli::checkup::Checkup;
use telecl_cli::sys::{VENDORS, icd_files};

use super::icd::ICD_FILE;
use super::install;

pub fn check_registration(checkup: &mut Checkup, library: Option<&Path>) {
    let (folder, mut files) = icd_files();
    files.retain(|(_, named)| named.contains("libtelecl"));
    let in_environment = install::Environment::own().map(|own| own.vendors().join(ICD_FILE));
    if let Some(file) =
        in_environment.filter(|file| files.is_empty() && folder == Path::new(VENDORS) && file.exists())
    {
        checkup.pass(".icd file", format_args!("{}, for this environment", file.display()));
    } else if files.is_empty() {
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
