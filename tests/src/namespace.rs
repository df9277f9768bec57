//! Private user, network and mount namespaces, in which a test is root.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::Result;

use crate::{Dialogue, direct, run};

/// The options of `nsenter`, up to the process id.
const ENTER: [&str; 5] = ["--preserve-credentials", "-U", "-n", "-m", "-t"];

/// How many words at the start of a command line were added by [`Namespace::command`].
pub(crate) fn entering_words(words: &[&OsStr]) -> usize {
    if words[0] == "nsenter" { ENTER.len() + 2 } else { 0 }
}

/// The namespaces last until this value is dropped and the programs in them have ended.
pub struct Namespace(Dialogue);

impl Namespace {
    pub fn new() -> Result<Self> {
        Self::hold(direct("unshare").arg("-rnm"))
    }

    /// Makes a second network namespace, to which this one can pass an interface.
    pub fn neighbour(&self) -> Result<Self> {
        Self::hold(self.command("unshare").arg("-n"))
    }

    fn hold(command: &mut Command) -> Result<Self> {
        let mut holder =
            Dialogue::start(command.args(["sh", "-c", "ip link set lo up; echo made; exec cat"]))?;
        holder.expect("made").map(|()| Self(holder))
    }

    pub fn pid(&self) -> u32 {
        self.0.pid()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = direct("nsenter");
        command.args(ENTER).arg(self.pid().to_string()).arg(program);
        command
    }

    pub fn shell(&self, script: &str) -> Result<()> {
        run(self.command("sh").args(["-ec", script]))?.success().map(drop)
    }
}
