//! What the front tells a new process about its sandbox.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What a process may reach. The process is told this before it loads a driver.
#[derive(Clone, Serialize, Deserialize)]
pub struct Confinement {
    pub is_sandboxed: bool,
    /// The cache folder of the process's identity, which it may write in.
    pub cache: PathBuf,
    /// The most that this folder is to hold.
    pub cache_size: u64,
    /// A folder of the process's own, which it may write in too. There is none if the disk was full at its start.
    pub scratch: Option<PathBuf>,
    /// What it may read in addition to the system's and the drivers' own files.
    pub readable: Vec<PathBuf>,
    /// What it must not read, even inside a folder that it may read.
    pub secrets: Vec<PathBuf>,
    /// The most private memory that the operating system is to give it.
    pub data_bytes: Option<u64>,
}
