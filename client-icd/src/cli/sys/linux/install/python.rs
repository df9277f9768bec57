//! Installing in a virtual or conda environment, for its Python.
//!
//! Python runs the `import` lines of each `.pth` file as it starts. TeleCL's points `OCL_ICD_VENDORS` at the environment's
//! folder of `.icd` files, which also has links to those of the system's drivers.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result};
use telecl::setup::{Readers, replace_file};
use telecl_cli::sys::{LOADER, VENDORS};

use super::conda;
use crate::loader;
use crate::sys::linux::icd::{self, ICD_FILE};

pub struct Environment(PathBuf);

impl Environment {
    fn at(prefix: &Path) -> Option<Self> {
        ["pyvenv.cfg", "conda-meta"]
            .iter()
            .any(|mark| prefix.join(mark).exists())
            .then(|| Self(prefix.into()))
    }

    /// The one into which this program has been installed, unless pipx or uv keeps that for this program alone.
    pub fn own() -> Option<Self> {
        let is_shared = |own: &Self| {
            ["pipx_metadata.json", "uv-receipt.toml"].iter().all(|mark| !own.0.join(mark).exists())
        };
        Self::at(env::current_exe().ok()?.parent()?.parent()?).filter(is_shared)
    }

    pub fn active() -> Option<Self> {
        ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().find_map(|name| Self::at(env::var_os(name)?.as_ref()))
    }

    pub fn vendors(&self) -> PathBuf {
        self.0.join(conda::VENDORS)
    }

    /// TeleCL's `.pth` file for each version of Python.
    fn hooks(&self) -> impl Iterator<Item = PathBuf> {
        let folders = entries(&self.0.join("lib")).map(|folder| folder.join("site-packages"));
        folders.filter(|folder| folder.is_dir()).map(|folder| folder.join("telecl.pth"))
    }

    /// A conda environment that has a loader has its own choice of drivers, so it gets no links.
    fn has_loader(&self) -> bool {
        self.0.join("lib").join(LOADER).exists()
    }

    pub fn add_hooks(&self, library: &Path) -> Result<()> {
        let vendors = self.vendors();
        for file in entries(VENDORS.as_ref()).filter(|file| !file.ends_with(ICD_FILE) && !self.has_loader()) {
            match symlink(&file, vendors.join(file.file_name().unwrap_or_default())) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                linked => linked?,
            }
        }
        let mut text = format!(
            "# Added by `telecl install`.\nimport os; os.environb.setdefault(b'OCL_ICD_VENDORS', {})\n",
            literal(&icd::for_loaders(&vendors))
        );
        if let Some(own) = loader::substitute(library).filter(|_| !self.has_loader()).as_deref().map(literal)
        {
            text +=
                &format!("import ctypes, os; os.path.exists({own}) and ctypes.CDLL(os.fsdecode({own}))\n");
        }
        for hook in self.hooks() {
            replace_file(&hook, text.as_bytes(), Readers::All)
                .with_context(|| format!("cannot write {}", hook.display()))?;
            println!(
                "Wrote {}, so this environment's Python sees TeleCL, unless OCL_ICD_VENDORS is set.",
                hook.display()
            );
        }
        Ok(())
    }

    pub fn remove_hooks(&self) -> io::Result<()> {
        let is_link = |file: &PathBuf| {
            !self.has_loader()
                && file.read_link().is_ok_and(|target| target.parent() == Some(VENDORS.as_ref()))
        };
        let vendors = self.vendors();
        self.hooks()
            .filter(|hook| hook.exists())
            .chain(entries(&vendors).filter(is_link))
            .try_for_each(fs::remove_file)
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A path as Python's `bytes`.
fn literal(path: &Path) -> String {
    format!("b'{}'", path.as_os_str().as_encoded_bytes().escape_ascii())
}
