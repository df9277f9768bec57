//! The files in /dev through which drivers reach GPUs.

use std::path::{Path, PathBuf};

/// Each is a folder, and the prefix of such files' names in it.
const PLACES: [(&str, &str); 4] =
    [("/dev", "nvidia"), ("/dev", "kfd"), ("/dev/dri", "renderD"), ("/dev/accel", "accel")];

/// Those that this machine has, whether or not this user can open them.
pub fn list() -> Vec<PathBuf> {
    let in_folder = |(folder, prefix): (&str, &'static str)| {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries
            .filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
            .map(|entry| entry.path())
    };
    PLACES.into_iter().flat_map(in_folder).filter(|path| !path.is_dir()).collect()
}

pub fn has_nvidia_gpu() -> bool {
    Path::new("/dev/nvidiactl").exists()
}
