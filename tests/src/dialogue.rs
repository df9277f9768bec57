//! Runs a program that reports its progress on stdout, and that pauses until the test sends it a line.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::Output;
use crate::run::PATIENCE;

/// A running program, which is killed when this value is dropped.
pub struct Dialogue {
    process: Child,
    lines: Receiver<String>,
}

impl Dialogue {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let stdout = BufReader::new(process.stdout.take().context("no stdout")?);
        let (said, lines) = mpsc::channel();
        std::thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| said.send(line)));
        Ok(Self { process, lines })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Waits for the program's next line, which must be this one.
    pub fn expect(&mut self, wanted: &str) -> Result<()> {
        let line = self
            .lines
            .recv_timeout(PATIENCE)
            .with_context(|| format!("the program never said `{wanted}`"))?;
        ensure!(line == wanted, "the program said `{line}`, not `{wanted}`");
        Ok(())
    }

    /// Sends the program a line, and returns its next one.
    pub fn ask(&mut self, line: &str) -> Result<String> {
        self.tell(line)?;
        self.lines.recv_timeout(PATIENCE).with_context(|| format!("the program never answered `{line}`"))
    }

    /// As `expect`, but other lines may come first.
    pub fn skip_to(&mut self, wanted: &str) -> Result<()> {
        let mut lines = std::iter::from_fn(|| self.lines.recv_timeout(PATIENCE).ok());
        ensure!(lines.any(|line| line == wanted), "the program never said `{wanted}`");
        Ok(())
    }

    /// Fails if the program says anything, or ends, within this time.
    pub fn expect_silence(&mut self, time: Duration) -> Result<()> {
        let said = self.lines.recv_timeout(time);
        ensure!(said == Err(RecvTimeoutError::Timeout), "the program has gone on: {said:?}");
        Ok(())
    }

    pub fn resume(&mut self) -> Result<()> {
        self.tell("")
    }

    /// Sends the program a line.
    pub fn tell(&mut self, line: &str) -> Result<()> {
        Ok(self.process.stdin.as_mut().context("no stdin")?.write_all(format!("{line}\n").as_bytes())?)
    }

    /// Waits for the program to end. The output leaves out the lines that `expect` has already taken.
    pub fn finish(mut self) -> Result<Output> {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        loop {
            match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => stdout += &(line + "\n"),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => bail!("the program hangs, after saying: {stdout}"),
            }
        }
        self.process.stderr.take().context("no stderr")?.read_to_string(&mut stderr)?;
        Ok(Output { status: Some(self.process.wait()?), stdout, stderr })
    }
}

impl Drop for Dialogue {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
