//! Starting, reading and killing the front's child processes.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ChildStderr, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncRead;
use tokio::net::unix::pipe;

/// A command that runs this same program, even if an upgrade has replaced its file. The new process leads a process
/// group of its own.
pub fn own_program() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("telecld").process_group(0);
    command
}

/// Kills a process that `own_program` has started, and every process that it has started in turn.
pub fn kill_group(leader: u32) {
    // This fails only if they have all gone.
    let _ = Pid::from_raw(leader as i32).map(|group| kill_process_group(group, Signal::KILL));
}

pub fn async_reader(stderr: ChildStderr) -> io::Result<impl AsyncRead + Unpin> {
    pipe::Receiver::from_owned_fd(stderr.into())
}

/// Whether a process gave up by itself, or read past the end of a file that it had mapped.
pub fn may_have_met_a_damaged_file(status: ExitStatus) -> bool {
    matches!(status.signal(), Some(libc::SIGABRT | libc::SIGBUS))
}

/// Whether a process was killed for a bad access to memory.
pub fn is_memory_fault(status: ExitStatus) -> bool {
    matches!(status.signal(), Some(libc::SIGSEGV | libc::SIGBUS))
}
