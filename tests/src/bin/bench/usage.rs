//! What a process has used of the machine, as `/proc` tells it.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use telecl_tests::Server;

/// A size from `/proc/PID/status`, such as `VmRSS` or `VmHWM`.
pub fn mib(pid: u32, name: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line =
        status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.strip_suffix(" kB"));
    Ok(line.context("no such size")?.trim().parse::<f64>()? / 1024.0)
}

/// A process's CPU time, on all of its threads and in the children that it has waited for.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(") ").context("a malformed stat")?.1.split(' ').skip(11).take(4);
    Ok(fields.map(str::parse::<f64>).sum::<Result<f64, _>>()?
        / rustix::param::clock_ticks_per_second() as f64)
}

#[derive(Clone, Copy, Default)]
pub struct Side {
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

impl Side {
    /// A process that has just ended keeps its last figures.
    fn sample(&mut self, pid: u32) {
        self.cpu_seconds = cpu_seconds(pid).unwrap_or(self.cpu_seconds);
        self.peak_mib = mib(pid, "VmHWM").unwrap_or(self.peak_mib);
    }
}

pub struct Usage {
    pub seconds: f64,
    pub program: Side,
    pub worker: Side,
}

/// Runs a program, and samples it and its worker every few milliseconds.
pub fn of(command: &mut Command, server: Option<&Server>) -> Result<Usage> {
    let sessions = server.map_or(0, |server| server.workers().len());
    let started = Instant::now();
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let (mut program, mut worker, mut worker_pid) = (Side::default(), Side::default(), None);
    let ended = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    while waitid(WaitId::Pid(Pid::from_child(&child)), ended)?.is_none() {
        std::thread::sleep(Duration::from_millis(4));
        worker_pid = worker_pid.or_else(|| server?.workers().get(sessions).copied());
        program.sample(child.id());
        worker_pid.inspect(|&pid| worker.sample(pid));
    }
    let seconds = started.elapsed().as_secs_f64();
    ensure!(child.wait()?.success(), "{command:?} failed");
    Ok(Usage { seconds, program, worker })
}
