//! `telecl install` and `uninstall`.

mod conda;
mod python;
mod user;

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use telecl::setup;
use telecl_cli::sys::{VENDORS, icd_files};

use super::icd::{self, ICD_FILE};
use crate::library;
pub use python::Environment;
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
    /// For the virtual or conda environment that is active [default for a `telecl` that is installed in one]
    #[arg(long)]
    env: bool,
    /// In this folder of `.icd` files, such as that of a conda environment.
    #[arg(long, value_name = "DIR")]
    vendors: Option<PathBuf>,
}

impl Scope {
    fn environment(&self) -> Result<Option<Environment>> {
        if self.env {
            let found = Environment::active().or_else(Environment::own);
            return found.map(Some).context("no virtual or conda environment is active: activate one first");
        }
        Ok(Environment::own().filter(|_| !self.user && !self.system && self.vendors.is_none()))
    }

    /// The folder of `.icd` files to install in, or `None` for an installation for this user alone.
    fn folder(&self, environment: Option<&Environment>) -> Option<PathBuf> {
        let is_system = self.system || (!self.user && setup::is_root());
        environment.map(Environment::vendors).or(self.vendors.clone()).or(is_system.then(|| VENDORS.into()))
    }
}

pub fn install(scope: &Scope) -> Result<()> {
    let (library, environment) = (library::find()?, scope.environment()?);
    let Some(folder) = &scope.folder(environment.as_ref()) else { return user::install(&library) };
    let file = icd::write_icd(folder, &library)
        .with_context(|| format!("cannot write in {} (use sudo, or --user)", folder.display()))?;
    println!("Wrote {}, which names {}.", file.display(), library.display());
    conda::add_hooks(folder)?;
    if let Some(environment) = environment {
        environment.add_hooks(&library)?;
    } else if scope.vendors.is_none() && icd_files().0 != *folder {
        println!("OCL_ICD_VENDORS is set, so programs that are started from here do not read it.");
    }
    Ok(())
}

pub fn uninstall(scope: &Scope) -> Result<()> {
    let environment = scope.environment()?;
    environment.iter().try_for_each(Environment::remove_hooks).context("cannot write in the environment")?;
    let (place, removed) = match &scope.folder(environment.as_ref()) {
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
