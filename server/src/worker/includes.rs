//! Writing a client's header files to a *stage*: a folder for the compiler that is named after their contents. The
//! name is part of the build's options, so the driver's cache hits for the same files and never for changed ones.

use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use telecl_proto::limits::INCLUDED_FILES;
use telecl_proto::route::{CLIENT_ROOT, stage_name};
use telecl_proto::v1::Includes;

use crate::sys::stage::{client_path, link_folder};

/// How long a stage is kept after the last build that used it.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

/// Makes the folder of all stages the current one, and removes old stages. Options can then name a stage by a
/// relative path, which needs no quoting, and a compiler that searches `.` finds nothing of the server's there.
pub fn enter_folder(cache: &Path) -> io::Result<()> {
    let folder = cache.join(crate::cache::INCLUDES);
    fs::create_dir_all(&folder)?;
    std::env::set_current_dir(&folder)?;
    for entry in fs::read_dir(".")?.flatten() {
        if entry
            .metadata()
            .and_then(|stage| stage.modified())
            .is_ok_and(|used| used.elapsed().is_ok_and(|age| age > KEPT_FOR))
        {
            // Another worker may be removing it too.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}

/// One build's files, in a folder called [`CLIENT_ROOT`]. A client of release 0.1.0 also lists its include folders,
/// and the stage has a numbered link to each.
pub struct Stage {
    name: String,
    search: Vec<String>,
}

impl Stage {
    pub fn new(includes: &Includes) -> io::Result<Self> {
        if includes.files.len() + includes.folders.len() + includes.search.len() > 2 * INCLUDED_FILES {
            return Err(io::Error::other("too many included files"));
        }
        let name = stage_name(includes);
        let stage = Path::new(&name);
        if !is_intact(stage, includes)
            || fs::File::open(stage).and_then(|it| it.set_modified(SystemTime::now())).is_err()
        {
            let (draft, damaged) = (tempfile::tempdir_in(".")?, tempfile::tempdir_in(".")?);
            write(draft.path(), includes)?;
            // Another worker may stage the same files at any moment, and may already be compiling them.
            if stage.symlink_metadata().is_ok() && !is_intact(stage, includes) {
                let _ = fs::rename(stage, damaged.path().join("stage"));
            }
            fs::rename(draft.path(), stage)
                .or_else(|error| if is_intact(stage, includes) { Ok(()) } else { Err(error) })?;
        }
        Ok(Self {
            name,
            search: includes
                .search
                .iter()
                .map(|folder| String::from_utf8_lossy(folder).into_owned())
                .collect(),
        })
    }

    /// The `-I` options that lead the compiler to the staged files.
    pub fn options(&self) -> String {
        (0..self.search.len())
            .map(|index| format!("-I {}/{index} ", self.name))
            .chain([format!("-I {} ", self.name)])
            .collect()
    }

    /// Puts the client's own paths back in a build log.
    pub fn restore_paths(&self, log: &[u8]) -> Vec<u8> {
        let mut log = String::from_utf8_lossy(log).replace(&format!("{}/{CLIENT_ROOT}", self.name), "");
        for (index, folder) in self.search.iter().enumerate() {
            log = log
                .replace(&format!("{}/{index}/", self.name), &format!("{}/", folder.trim_end_matches('/')));
        }
        log.into_bytes()
    }
}

/// Whether a stage still has all that `write` puts in it.
fn is_intact(stage: &Path, includes: &Includes) -> bool {
    let is_same = |path: PathBuf, contents: &[u8]| {
        path.metadata().is_ok_and(|file| file.is_file() && file.len() == contents.len() as u64)
            && fs::read(path).is_ok_and(|found| found == contents)
    };
    stage.is_dir()
        && (0..includes.search.len()).all(|index| stage.join(index.to_string()).is_dir())
        && includes.folders.iter().all(|folder| inside(folder).is_ok_and(|it| stage.join(it).is_dir()))
        && includes
            .files
            .iter()
            .all(|file| inside(&file.path).is_ok_and(|it| is_same(stage.join(it), &file.contents)))
}

fn write(stage: &Path, includes: &Includes) -> io::Result<()> {
    for folder in includes.search.iter().chain(&includes.folders) {
        fs::create_dir_all(stage.join(inside(folder)?))?;
    }
    for file in &includes.files {
        let path = stage.join(inside(&file.path)?);
        fs::create_dir_all(path.parent().unwrap_or(stage))?;
        fs::write(path, &file.contents)?;
    }
    for (index, folder) in includes.search.iter().enumerate() {
        link_folder(&inside(folder)?, &stage.join(index.to_string()))?;
    }
    Ok(())
}

/// Where a client's absolute path lies in a stage. No path can lead out of it.
fn inside(path: &[u8]) -> io::Result<PathBuf> {
    client_path(path)
        .strip_prefix("/")
        .ok()
        .filter(|relative| relative.components().all(|part| matches!(part, Component::Normal(_))))
        .map(|relative| Path::new(CLIENT_ROOT).join(relative))
        .ok_or_else(|| io::Error::other("an included path is not plain and absolute"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_path_leads_out_of_the_stage() {
        assert_eq!(super::inside(b"/a/b.h").unwrap(), std::path::Path::new("telecl_client_root/a/b.h"));
        for path in ["a.h", "/../a.h", "/a/../../b", ""] {
            assert!(super::inside(path.as_bytes()).is_err(), "{path}");
        }
    }
}
