//! Finding TeleCL's library.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use telecl::setup::real_path;
use telecl_cli::sys::data_folder;

use crate::files;

/// The library, if this program is from `cargo install --git`. Otherwise it is empty.
static BUNDLED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/bundled"));

const FOLDER: &str = "../lib/telecl";

pub fn find() -> Result<PathBuf> {
    let (program, name) = (std::env::current_exe()?, format!("{DLL_PREFIX}telecl{DLL_SUFFIX}"));
    let place = |folder| program.with_file_name(folder).join(&name);
    if !BUNDLED.is_empty() {
        let for_user = |error| unpack(&data_folder().ok_or(error)?.join(&name));
        return unpack(&place(FOLDER)).or_else(for_user).with_context(|| format!("cannot unpack {name}"));
    }
    [".", FOLDER, "../lib"].into_iter().find_map(|folder| real_path(&place(folder)).ok()).with_context(|| {
        format!(
            "{name} is not beside {} or in {FOLDER}: use `make install`, a package, or `cargo install` with --git",
            program.display()
        )
    })
}

fn unpack(path: &Path) -> io::Result<PathBuf> {
    files::update(path, BUNDLED)?;
    real_path(path)
}
