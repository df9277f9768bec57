//! Installing in a virtual or conda environment, for its Python.
//!
//! Python runs the `import` lines of each `.pth` file as it starts. TeleCL's calls `telecl_vendors.py`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result};
use telecl::setup::{Readers, replace_file};
use telecl_cli::sys::LOADER;

use super::conda;
use crate::loader;

const HOOK: &str = "telecl.pth";
const MODULE: &str = "telecl_vendors.py";
/// The folder that the module fills, relative to the environment.
const LINKS: &str = "share/telecl/vendors";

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

    /// The folder of packages of each version of Python. Conda gives one a second name, by a link.
    fn sites(&self) -> impl Iterator<Item = PathBuf> {
        let versions = entries(&self.0.join("lib")).filter(|folder| !folder.is_symlink());
        versions.map(|folder| folder.join("site-packages")).filter(|folder| folder.is_dir())
    }

    fn has_loader(&self) -> bool {
        self.0.join("lib").join(LOADER).exists()
    }

    /// Whether its programs read its folder of `.icd` files. They do not if the user has chosen another.
    pub fn reads_vendors(&self) -> bool {
        ["OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"].iter().all(|name| env::var_os(name).is_none())
            && (self.has_loader() || self.sites().any(|site| site.join(HOOK).exists()))
    }

    pub fn add_hooks(&self, library: &Path) -> Result<()> {
        let mut text = String::from(
            "# Added by `telecl install`.\nimport telecl_vendors; telecl_vendors.point_loaders()\n",
        );
        if let Some(own) = loader::substitute(library).filter(|_| !self.has_loader()).as_deref().map(literal)
        {
            text +=
                &format!("import ctypes, os; os.path.exists({own}) and ctypes.CDLL(os.fsdecode({own}))\n");
        }
        self.remove_hooks()?;
        for site in self.sites() {
            fs::create_dir_all(self.0.join(LINKS))?;
            for (name, text) in [(MODULE, include_str!("telecl_vendors.py")), (HOOK, &text)] {
                replace_file(&site.join(name), text.as_bytes(), Readers::All)
                    .with_context(|| format!("cannot write in {}", site.display()))?;
            }
            println!(
                "Wrote {}, so this environment's Python sees TeleCL, unless OCL_ICD_VENDORS is set.",
                site.join(HOOK).display()
            );
        }
        // This makes the first links, for the users who cannot write here. An environment may have no Python.
        let _ = Command::new(self.0.join("bin/python")).args(["-c", ""]).status();
        Ok(())
    }

    pub fn remove_hooks(&self) -> io::Result<()> {
        let files =
            self.sites().flat_map(|site| [site.join(HOOK), site.join(MODULE)]).filter(|file| file.exists());
        files.chain(entries(&self.0.join(LINKS))).try_for_each(fs::remove_file)
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A path as Python's `bytes`.
fn literal(path: &Path) -> String {
    format!("b'{}'", path.as_os_str().as_encoded_bytes().escape_ascii())
}
