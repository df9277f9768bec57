//! Installing for one user.
//!
//! No loader has a folder for one user. So a script that runs at login points `OCL_ICD_VENDORS` at a folder of the
//! user's own, which has TeleCL's `.icd` file and links to those of the system's drivers.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use telecl::setup::{Readers, replace_file};
use telecl_cli::sys::{VENDORS, data_folder};

use super::conda;
use crate::sys::linux::icd::{self, ICD_FILE};

/// The line that is added to a login script ends with this, so that it can be found again.
const MARK: &str = "# added by `telecl install`";

/// Of the first three, Bash reads only the first that exists. Desktops read `.profile`, and Zsh reads `.zprofile`.
const LOGIN_SCRIPTS: [&str; 4] = [".bash_profile", ".bash_login", ".profile", ".zprofile"];

/// The user's home folder, and the folder for this installation's files.
fn own_folder() -> Result<(PathBuf, PathBuf)> {
    std::env::home_dir().zip(data_folder()).context("this user has no home folder")
}

/// The script that is run at login, if this user has an installation.
pub fn script() -> Option<PathBuf> {
    own_folder().ok().map(|(_, own)| own.join("env")).filter(|script| script.exists())
}

pub fn install(library: &Path) -> Result<()> {
    let (home, own) = own_folder()?;
    let (vendors, script) = (own.join("vendors"), own.join("env"));
    icd::write_icd(&vendors, library).with_context(|| format!("cannot write in {}", vendors.display()))?;
    let text = format!(
        "# Shows programs TeleCL beside this system's OpenCL drivers.\n\
         export OCL_ICD_VENDORS={}\n\
         find {VENDORS}/ -maxdepth 1 -name '*.icd' ! -name {ICD_FILE} -exec ln -sf {{}} \"$OCL_ICD_VENDORS\" \\; 2>/dev/null || :\n",
        quoted(&icd::for_loaders(&vendors))?
    );
    replace_file(&script, text.as_bytes(), Readers::All)?;
    let script = quoted(&script)?;
    let line = format!("[ ! -r {script} ] || . {script} {MARK}\n");
    let uses_zsh = std::env::var("SHELL").is_ok_and(|shell| shell.ends_with("/zsh"));
    for name in LOGIN_SCRIPTS {
        if name == ".profile" || (name == ".zprofile" && uses_zsh) || home.join(name).exists() {
            set_line(&home.join(name), &line)?;
        }
    }
    println!("It holds from the next login on. For this shell, run: . {script}");
    println!("{}", conda::ADVICE);
    Ok(())
}

/// Takes TeleCL's line out of the login scripts, and then removes its files. Returns the path of the `.icd` file, and
/// the result of that removal.
pub fn uninstall() -> Result<(PathBuf, io::Result<()>)> {
    let (home, own) = own_folder()?;
    LOGIN_SCRIPTS.iter().try_for_each(|name| set_line(&home.join(name), ""))?;
    // The folder stays, since this login's programs still find the system's drivers through it.
    let file = own.join("vendors").join(ICD_FILE);
    Ok((file.clone(), fs::remove_file(own.join("env")).and(fs::remove_file(file))))
}

/// A path as one word for a shell.
fn quoted(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains('\n'));
    Ok(format!(
        "'{}'",
        text.with_context(|| format!("a script cannot name {}", path.display()))?.replace('\'', r"'\''")
    ))
}

/// Puts `line` at the end of a login script, in place of any earlier line of TeleCL's. An empty `line` only removes.
fn set_line(path: &Path, line: &str) -> Result<()> {
    let before = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let others = before
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|old| !old.trim_ascii_end().ends_with(MARK.as_bytes()));
    let mut after = others.collect::<Vec<_>>().concat();
    after.extend((!line.is_empty() && after.last().is_some_and(|&byte| byte != b'\n')).then_some(b'\n'));
    after.extend(line.bytes());
    if after == before {
        return Ok(());
    }
    replace_file(path, &after, Readers::Unchanged)
        .with_context(|| format!("cannot write {}", path.display()))?;
    println!(
        "{} {}.",
        if line.is_empty() { "Removed its line from" } else { "Added a line to" },
        path.display()
    );
    Ok(())
}
