//! `telecl install` and `uninstall`.

mod conda;
mod user;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use telecl::setup;
use telecl_cli::sys::{VENDORS, icd_files};

use super::icd::{self, ICD_FILE};
use crate::library;
pub use user::script as user_script;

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
    /// The folder of `.icd` files to install in, or `None` for an installation for this user alone.
    fn folder(&self) -> Option<&Path> {
        let is_system = self.system || (!self.user && setup::is_root());
        self.vendors.as_deref().or(is_system.then_some(VENDORS.as_ref()))
    }
}

pub fn install(scope: &Scope) -> Result<()> {
    let library = library::find()?;
    let Some(folder) = scope.folder() else { return user::install(&library) };
    let file = icd::write_icd(folder, &library)
        .with_context(|| format!("cannot write in {} (use sudo, or --user)", folder.display()))?;
    println!("Wrote {}, which names {}.", file.display(), library.display());
    conda::add_hooks(folder)?;
    if scope.vendors.is_none() && icd_files().0 != folder {
        println!("OCL_ICD_VENDORS is set, so programs that are started from here do not read it.");
    }
    Ok(())
}

pub fn uninstall(scope: &Scope) -> Result<()> {
    let (place, removed) = match scope.folder() {
        Some(folder) => {
            let file = folder.join(ICD_FILE);
            (file.clone(), conda::remove_hooks(folder).and_then(|()| fs::remove_file(file)))
        }
        None => user::uninstall()?,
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
