//! What a server sees of this machine's files. It runs in a mount namespace of its own, in which the
//! clients' files do not exist, as if it were on another machine.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Result, ensure};
use rustix::process::{getegid, geteuid};

use crate::{built, direct, repository, run};

/// The folders that only clients have, in addition to the temporary folder and the repository.
const CLIENTS_ONLY: [&str; 4] = ["/tmp", "/var/tmp", "/usr/share/hashcat", "/usr/lib/python3/dist-packages"];

/// The environment variables through which a server finds its driver.
const DRIVER_VARIABLES: [&str; 4] = ["OCL_ICD_VENDORS", "OCL_ICD_FILENAMES", "LD_LIBRARY_PATH", "LD_PRELOAD"];

/// By default a server cannot see the temporary folder, the repository, Python's packages or hashcat's files.
/// Inside those folders it still sees what it needs: the built programs, its driver, and any path that its command
/// line or its settings name.
#[derive(Clone, Default)]
pub struct View {
    hidden: Vec<PathBuf>,
    kept: Vec<PathBuf>,
    planted: Vec<(PathBuf, String)>,
}

impl View {
    /// The server finds this folder empty.
    pub fn hide(mut self, folder: impl Into<PathBuf>) -> Self {
        self.hidden.push(folder.into());
        self
    }

    /// The server shares this file or folder with the test, although it lies in a hidden folder.
    pub fn keep(mut self, path: impl Into<PathBuf>) -> Self {
        self.kept.push(path.into());
        self
    }

    /// The server has a file with this text at this path, whether the clients have another there or none.
    pub fn plant(mut self, path: impl Into<PathBuf>, text: &str) -> Self {
        self.planted.push((path.into(), text.into()));
        self
    }

    /// Wraps `command` so that it runs in this view, and keeps the same process id. `config` is the text of the
    /// server's configuration file, and `own` is a folder that belongs to the server.
    pub(crate) fn around(&self, command: Command, config: &str, own: &Path) -> Result<Command> {
        let Some(privilege) = privilege() else {
            ensure!(self.hidden.is_empty() && self.planted.is_empty(), "this test needs a mount namespace");
            return Ok(command);
        };
        let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
        // If the command enters a test's namespace, that must happen first, because entering it would leave the new
        // mount namespace. It also makes the caller root.
        let (entering, words) = words.split_at(crate::namespace::entering_words(&words));
        let privilege = if entering.is_empty() { privilege } else { Privilege::Root };
        let mut line: Vec<OsString> = entering.iter().map(Into::into).collect();
        let script = self.script(&self.servers_paths(&command, config, own), own)?;
        line.extend(["unshare", privilege.flags(), "sh", "-ec", &script, "sh"].map(Into::into));
        if privilege == Privilege::UserNamespace {
            // The server runs as the original user again, with no capabilities.
            let (user, group) = (geteuid().as_raw(), getegid().as_raw());
            line.extend(
                ["unshare".into(), format!("--map-user={user}"), format!("--map-group={group}")]
                    .map(Into::into),
            );
        }
        // The variables are set last, so that one such as `LD_PRELOAD` does not apply to `mount`.
        let folder = std::path::absolute(command.get_current_dir().unwrap_or(Path::new("/")))?;
        line.extend(["env".into(), "-C".into(), folder.into()]);
        let removed = command.get_envs().filter(|(_, value)| value.is_none());
        line.extend(removed.flat_map(|(name, _)| ["-u".into(), name.into()]));
        line.extend(
            command.get_envs().filter_map(|(name, value)| Some([name, value?].join(OsStr::new("=")))),
        );
        line.extend(words.iter().map(Into::into));
        let mut wrapped = Command::new(&line[0]);
        wrapped.args(&line[1..]);
        Ok(wrapped)
    }

    fn hidden_folders(&self) -> BTreeSet<PathBuf> {
        let environments =
            entries(&repository().join("target/drivers")).filter(|folder| folder.join("pyvenv.cfg").exists());
        let usual = CLIENTS_ONLY.map(PathBuf::from).into_iter().chain([env::temp_dir(), repository().into()]);
        let all = usual.chain(environments).chain(self.hidden.iter().cloned());
        all.filter_map(|folder| folder.canonicalize().ok()).collect()
    }

    fn servers_paths(&self, command: &Command, config: &str, own: &Path) -> BTreeSet<PathBuf> {
        let inherited: Vec<_> = DRIVER_VARIABLES.iter().filter_map(env::var_os).collect();
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let values = command.get_envs().filter_map(|(_, value)| value);
        let texts = words.chain(values).chain(inherited.iter().map(|value| &**value));
        let mut paths: Vec<_> = texts.flat_map(|text| paths_in(&text.to_string_lossy())).collect();
        let drivers: Vec<_> = paths.iter().flat_map(|path| drivers_listed_in(path)).collect();
        paths.extend(drivers);
        // A test may replace a file that the settings name, so the server gets the file's folder.
        let folder_of = |path: PathBuf| if path.is_dir() { path } else { path.with_file_name("") };
        paths.extend(paths_in(config).into_iter().map(folder_of));
        paths.extend([own.into(), built(""), repository().join("target/drivers")]);
        paths.extend(command.get_current_dir().map(Into::into).into_iter().chain(self.kept.iter().cloned()));
        // A symbolic link stays visible under its own path, as well as under its target's.
        let places = |path: &PathBuf| {
            let path = if path.exists() { path.clone() } else { path.with_file_name("") };
            let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
            [folder.zip(path.file_name()).map(|(folder, name)| folder.join(name)), path.canonicalize().ok()]
        };
        paths.iter().flat_map(places).flatten().filter(|path| path.exists()).collect()
    }

    /// The shell script that makes the mounts, and then runs its arguments.
    fn script(&self, kept: &BTreeSet<PathBuf>, own: &Path) -> Result<String> {
        let (hidden, mut script) = (self.hidden_folders(), String::new());
        // A folder is mounted before the folders inside it. So a hidden folder is hidden again if it lies inside
        // one that is kept.
        for folder in &hidden {
            let name = quoted(folder);
            // The current folder still leads to the files that the mount covers.
            script += &format!("if cd {name} 2>/dev/null; then mount -t tmpfs hidden {name}\n");
            let mut last: Option<&Path> = None;
            for path in kept.iter().filter(|path| path.starts_with(folder) && !hidden.contains(*path)) {
                if last.is_some_and(|last| path.starts_with(last)) {
                    continue;
                }
                last = Some(path);
                let (from, to) = (quoted(&Path::new(".").join(path.strip_prefix(folder)?)), quoted(path));
                let make = if path.is_dir() { "mkdir -p" } else { "install -D /dev/null" };
                script += &format!("{make} {to}; mount --no-canonicalize --rbind {from} {to}\n");
            }
            script += "fi\n";
        }
        let (before, after) = self.planting(&hidden, kept, own)?;
        Ok(format!("{before}{script}{after}exec \"$@\""))
    }

    /// The commands that plant the files, to run before and after the folders are hidden.
    fn planting(
        &self,
        hidden: &BTreeSet<PathBuf>,
        kept: &BTreeSet<PathBuf>,
        own: &Path,
    ) -> Result<(String, String)> {
        let (mut overlaid, mut after) = (BTreeSet::new(), String::new());
        let copy_of = |path: &Path| own.join("planted").join(path.strip_prefix("/").unwrap_or(path));
        for (path, text) in &self.planted {
            let copy = copy_of(path);
            fs::create_dir_all(copy.with_file_name(""))?;
            fs::write(&copy, text)?;
            let nearest = path.ancestors().find(|folder| hidden.contains(*folder) || kept.contains(*folder));
            if nearest.is_some_and(|folder| hidden.contains(folder)) {
                after += &format!("install -D -m 644 {} {}\n", quoted(&copy), quoted(path));
            } else if path.exists() {
                after += &format!("mount --bind {} {}\n", quoted(&copy), quoted(path));
            } else {
                overlaid.extend(path.ancestors().find(|folder| folder.is_dir()));
            }
        }
        // An overlay covers the mounts inside its folder, so it comes before them.
        let overlay = |folder: &Path| {
            format!(
                "mount -t overlay -o lowerdir={0}:{1} planted {1}\n",
                quoted(&copy_of(folder)),
                quoted(folder)
            )
        };
        Ok((overlaid.into_iter().map(overlay).collect(), after))
    }
}

/// How this process is allowed to make a mount namespace.
#[derive(Clone, Copy, PartialEq)]
enum Privilege {
    Root,
    UserNamespace,
}

impl Privilege {
    fn flags(self) -> &'static str {
        if self == Self::Root { "-m" } else { "-rm" }
    }
}

fn privilege() -> Option<Privilege> {
    static FOUND: OnceLock<Option<Privilege>> = OnceLock::new();
    *FOUND.get_or_init(|| {
        let works = |privilege: &Privilege| {
            run(direct("unshare").args([privilege.flags(), "mount", "-t", "tmpfs", "hidden", "/tmp"]))
                .is_ok_and(|output| output.succeeded())
        };
        let found = [Privilege::Root, Privilege::UserNamespace].into_iter().find(works);
        if found.is_none() {
            eprintln!(
                "WARNING: this machine forbids mount namespaces, so the servers SHARE the clients' files. \
                 A program that works here may still fail on two machines."
            );
        }
        found
    })
}

/// The absolute paths in an argument, a variable's value or a settings file.
fn paths_in(text: &str) -> Vec<PathBuf> {
    text.split([':', '=', '\'', '"']).filter(|part| part.starts_with('/')).map(Into::into).collect()
}

/// The `.icd` files in a folder, and the prefixes under which their drivers are installed.
fn drivers_listed_in(folder: &Path) -> Vec<PathBuf> {
    let files = entries(folder).chain([folder.into()]);
    let places = |file: PathBuf| {
        let library = PathBuf::from(fs::read_to_string(&file).unwrap_or_default().trim());
        let prefix = library.ancestors().find(|folder| folder.ends_with("lib")).and_then(Path::parent);
        [prefix.map(Into::into), library.is_absolute().then_some(library.clone()), Some(file)]
    };
    files
        .filter(|file| file.extension().is_some_and(|ending| ending == "icd"))
        .flat_map(places)
        .flatten()
        .collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Quotes text so that the shell takes it as one word.
fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
