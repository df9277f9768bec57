//! `telecl install` and `uninstall`.
//!
//! No loader has a folder for one user, so a user's installation points `OCL_ICD_VENDORS` at a folder of its
//! own, at login. That also has links to the system's drivers. The variable also overrides the folder of a
//! conda environment's own loader, so an installation in such an environment takes it away while that is active.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use telecl_cli::sys::user_folder;
use telecl_cli::sys::{VENDORS, icd_files};

use crate::library::{self, ICD_FILE};

/// Ends the line that is added to a login script.
const MARK: &str = "# added by `telecl install`";

/// Bash reads only the first of the first three that is there. Desktops read `.profile`.
const LOGIN_SCRIPTS: [&str; 4] = [".bash_profile", ".bash_login", ".profile", ".zprofile"];

/// Where a conda environment's loader looks, and the scripts that conda runs on entering and leaving it.
const CONDA_VENDORS: &str = "etc/OpenCL/vendors";
const CONDA_HOOKS: [(&str, &str); 2] = [
    (
        "etc/conda/activate.d/telecl.sh",
        "# Added by `telecl install`. Lets this environment's OpenCL loader read its own folder.\n\
         case ${OCL_ICD_VENDORS-} in */telecl/vendors | */telecl/vendors/)\n\
         \x20 export _TELECL_VENDORS=\"$OCL_ICD_VENDORS\"\n\
         \x20 unset OCL_ICD_VENDORS\n\
         esac\n",
    ),
    (
        "etc/conda/deactivate.d/telecl.sh",
        "# Added by `telecl install`.\n\
         [ -z \"${_TELECL_VENDORS-}\" ] || export OCL_ICD_VENDORS=\"$_TELECL_VENDORS\"\n\
         unset _TELECL_VENDORS\n",
    ),
];

const CONDA_ADVICE: &str = "A conda environment's own OpenCL drivers are hidden while OCL_ICD_VENDORS is set. \
    To keep them, run this in it: telecl install --vendors \"$CONDA_PREFIX/etc/OpenCL/vendors\"";

#[derive(Args)]
#[group(multiple = false)]
pub struct Scope {
    /// For this user, from the next login on [default, except for root]
    #[arg(long)]
    user: bool,
    /// For all users, in /etc/OpenCL/vendors [default for root]
    #[arg(long)]
    system: bool,
    /// In this folder of `.icd` files, such as that of a conda environment.
    #[arg(long, value_name = "DIR")]
    vendors: Option<PathBuf>,
}

impl Scope {
    /// `None` for the user's own.
    fn folder(&self) -> Option<&Path> {
        let is_system = self.system || (!self.user && rustix::process::geteuid().is_root());
        self.vendors.as_deref().or(is_system.then_some(VENDORS.as_ref()))
    }
}

fn own_folder() -> Result<(PathBuf, PathBuf)> {
    std::env::home_dir()
        .zip(user_folder("XDG_DATA_HOME", ".local/share"))
        .context("this user has no home folder")
}

/// The script that a user's installation has run at login, if there is one.
pub fn user_script() -> Option<PathBuf> {
    own_folder().ok().map(|(_, own)| own.join("env")).filter(|script| script.exists())
}

/// The hooks of the conda environment whose loader reads this folder, if there is one.
fn conda_hooks(vendors: &Path) -> Vec<(PathBuf, &'static str)> {
    let vendors = std::path::absolute(vendors).unwrap_or_default();
    let prefix = vendors
        .ancestors()
        .nth(3)
        .filter(|prefix| vendors.ends_with(CONDA_VENDORS) && prefix.join("conda-meta").is_dir());
    prefix.into_iter().flat_map(|prefix| CONDA_HOOKS.map(|(name, text)| (prefix.join(name), text))).collect()
}

fn quoted(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains('\n'));
    Ok(format!(
        "'{}'",
        text.with_context(|| format!("a script cannot name {}", path.display()))?.replace('\'', r"'\''")
    ))
}

pub fn install(scope: &Scope) -> Result<()> {
    let library = library::find()?;
    let Some(folder) = scope.folder() else { return install_for_user(&library) };
    let file = library::write_icd(folder, &library)
        .with_context(|| format!("cannot write in {} (use sudo, or --user)", folder.display()))?;
    println!("Wrote {}, which names {}.", file.display(), library.display());
    let hooks = conda_hooks(folder);
    for (hook, text) in &hooks {
        fs::create_dir_all(hook.with_file_name(""))
            .map_err(Into::into)
            .and_then(|()| library::replace(hook, text.as_bytes(), 0o644))
            .with_context(|| format!("cannot write {}", hook.display()))?;
    }
    if !hooks.is_empty() {
        println!("From its next activation on, the environment has TeleCL beside its own drivers.");
    }
    if scope.vendors.is_none() && icd_files().0 != folder {
        println!("OCL_ICD_VENDORS is set, so programs that are started from here do not read it.");
    }
    Ok(())
}

fn install_for_user(library: &Path) -> Result<()> {
    let (home, own) = own_folder()?;
    let (vendors, script) = (own.join("vendors"), own.join("env"));
    library::write_icd(&vendors, library)
        .with_context(|| format!("cannot write in {}", vendors.display()))?;
    let text = format!(
        "# Shows programs TeleCL beside this system's OpenCL drivers.\n\
         export OCL_ICD_VENDORS={}\n\
         find {VENDORS}/ -maxdepth 1 -name '*.icd' ! -name {ICD_FILE} -exec ln -sf {{}} \"$OCL_ICD_VENDORS\" \\; 2>/dev/null || :\n",
        quoted(&library::for_loaders(&vendors))?
    );
    library::replace(&script, text.as_bytes(), 0o644)?;
    let script = quoted(&script)?;
    let line = format!("[ ! -r {script} ] || . {script} {MARK}\n");
    let uses_zsh = std::env::var("SHELL").is_ok_and(|shell| shell.ends_with("/zsh"));
    for name in LOGIN_SCRIPTS {
        if name == ".profile" || (name == ".zprofile" && uses_zsh) || home.join(name).exists() {
            set_line(&home.join(name), &line)?;
        }
    }
    println!("It holds from the next login on. For this shell, run: . {script}");
    println!("{CONDA_ADVICE}");
    Ok(())
}

pub fn uninstall(scope: &Scope) -> Result<()> {
    let (place, removed) = match scope.folder() {
        Some(folder) => {
            let mut hooks =
                conda_hooks(folder).into_iter().map(|(hook, _)| hook).filter(|hook| hook.exists());
            let file = folder.join(ICD_FILE);
            (file.clone(), hooks.try_for_each(fs::remove_file).and_then(|()| fs::remove_file(file)))
        }
        None => {
            let (home, own) = own_folder()?;
            LOGIN_SCRIPTS.iter().try_for_each(|name| set_line(&home.join(name), ""))?;
            // The folder stays, since this login's programs still find the system's drivers through it.
            let file = own.join("vendors").join(ICD_FILE);
            (file.clone(), fs::remove_file(own.join("env")).and(fs::remove_file(file)))
        }
    };
    match removed {
        Ok(()) => println!("Removed {}.", place.display()),
        Err(error) if error.kind() == ErrorKind::NotFound => println!("There is no {}.", place.display()),
        Err(error) => {
            return Err(error).context(format!("cannot remove {} (use sudo, or --user)", place.display()));
        }
    }
    Ok(())
}

/// Puts `line` at the end of a login script, in place of any earlier one of ours.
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
    let mode = fs::metadata(path).map_or(0o644, |file| file.permissions().mode());
    library::replace(path, &after, mode).with_context(|| format!("cannot write {}", path.display()))?;
    println!(
        "{} {}.",
        if line.is_empty() { "Removed its line from" } else { "Added a line to" },
        path.display()
    );
    Ok(())
}
