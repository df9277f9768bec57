//! The parked sessions in a state directory. Each is a file of `telecl_proto::parked`, and a description beside it,
//! which is written last. Several servers may share the folder, so nothing of it is kept in memory.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::admin::Summary;
use crate::state::StateDir;

const FOLDER: &str = "parked-1";

/// A file without a description that is this old was left by a server that was killed while it wrote it.
const ABANDONED: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub struct Description {
    /// As the session was when it was parked.
    pub session: Summary,
    /// The SHA-256 of the session's secret.
    pub secret_digest: [u8; 32],
    /// The bytes that it held on each device, by the two halves of the device's id.
    #[serde(default)]
    pub memory: Vec<((u64, u64), u64)>,
    pub parked: SystemTime,
    pub expires: SystemTime,
}

#[derive(Clone)]
pub struct Parked(StateDir);

impl Parked {
    pub fn new(state: StateDir) -> Self {
        Self(state)
    }

    fn path(&self, id: &str, extension: &str) -> PathBuf {
        self.0.path(FOLDER).join(id).with_extension(extension)
    }

    fn files(&self) -> impl Iterator<Item = fs::DirEntry> + use<> {
        fs::read_dir(self.0.path(FOLDER)).into_iter().flatten().flatten()
    }

    /// A session whose time is up is not found.
    pub fn find(&self, id: &str) -> Option<Description> {
        self.read(id).filter(|description| description.expires > SystemTime::now())
    }

    fn read(&self, id: &str) -> Option<Description> {
        serde_json::from_slice(&fs::read(self.path(id, "json")).ok()?).ok()
    }

    /// The oldest is first.
    pub fn list(&self) -> Vec<Description> {
        let mut all: Vec<_> = self
            .files()
            .filter_map(|file| self.find(file.file_name().to_str()?.strip_suffix(".json")?))
            .collect();
        all.sort_by_key(|description| description.parked);
        all
    }

    pub fn open(&self, id: &str) -> io::Result<File> {
        File::open(self.path(id, "snapshot"))
    }

    /// The size of all files, those that are being written included.
    pub fn bytes(&self) -> u64 {
        self.files().filter_map(|file| file.metadata().ok()).map(|found| found.len()).sum()
    }

    /// A file for `add`, which only this user can read.
    pub fn draft(&self) -> Result<NamedTempFile> {
        Ok(NamedTempFile::new_in(self.0.folder(FOLDER)?)?)
    }

    pub fn add(&self, snapshot: NamedTempFile, description: &Description) -> Result<()> {
        let id = &description.session.id;
        snapshot.as_file().sync_all()?;
        snapshot.persist(self.path(id, "snapshot"))?;
        let described = self.0.write(&format!("{FOLDER}/{id}.json"), &serde_json::to_string(description)?);
        described.inspect_err(|_| self.remove(id))
    }

    pub fn remove(&self, id: &str) {
        // Another server or command may have been first.
        ["json", "snapshot"]
            .into_iter()
            .for_each(|extension| drop(fs::remove_file(self.path(id, extension))));
    }

    /// Removes the sessions whose time is up, and returns their ids.
    pub fn remove_expired(&self) -> Vec<String> {
        let mut expired = Vec::new();
        for file in self.files() {
            let (path, age) = (file.path(), || file.metadata().ok()?.modified().ok()?.elapsed().ok());
            let id = path.file_stem().unwrap_or_default().to_string_lossy();
            match self.read(&id) {
                Some(description) if description.expires <= SystemTime::now() => {
                    self.remove(&id);
                    expired.push(id.into());
                }
                None if age() > Some(ABANDONED) => drop(fs::remove_file(&path)),
                _ => {}
            }
        }
        expired
    }
}
