//! Runs a program until it ends or its time is up.

use std::io::{Read, Seek};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// This is far longer than any test needs. It makes a test that hangs fail, instead of holding up the rest.
pub(crate) const PATIENCE: Duration = Duration::from_secs(240);

#[derive(Debug)]
pub struct Output {
    /// `None` if it ran out of time.
    pub status: Option<ExitStatus>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    pub fn success(self) -> Result<Self> {
        let end = self.status.map_or("ran out of time".into(), |status| format!("ended with {status}"));
        ensure!(
            self.succeeded(),
            "the program {end}\n--- stdout\n{}--- stderr\n{}",
            self.stdout,
            self.stderr
        );
        Ok(self)
    }
}

pub fn run(command: &mut Command) -> Result<Output> {
    run_within(command, PATIENCE)
}

pub fn run_within(command: &mut Command, patience: Duration) -> Result<Output> {
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let spawned =
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn();
    let mut child = spawned.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let started = Instant::now();
    let status = loop {
        match child.try_wait()? {
            None if started.elapsed() < patience => std::thread::sleep(
                (started.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(50)),
            ),
            None => break child.kill().and_then(|()| child.wait()).map(|_| None)?,
            ended => break ended,
        }
    };
    let read = |mut file: std::fs::File| -> Result<String> {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok(Output { status, stdout: read(stdout)?, stderr: read(stderr)? })
}

/// Polls `holds` until it is true, and fails after a minute. `what` describes the condition in the error.
pub fn eventually(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !holds()? {
        ensure!(started.elapsed() < Duration::from_secs(60), "it never came about that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
