//! A worker's own process: its name, its standard streams, its waiting for the front, and its exit.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::control_socket::Control;

/// Names the process, which was started through `/proc/self/exe` and would otherwise be listed as "exe".
pub fn set_name() -> io::Result<()> {
    Ok(rustix::thread::set_name(c"telecld")?)
}

/// Takes the front's socket from stdin, and leaves stdin empty.
pub fn take_control() -> io::Result<Control> {
    let control = Control(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(control)
}

/// Takes stdout for the caller's own use. Whatever else the process prints then goes to stderr.
pub fn take_stdout() -> io::Result<File> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok(stdout)
}

/// Sleeps until the front sends something, `connection` hangs up, or `timeout` passes. Returns whether the front has
/// sent something.
pub fn wait_for_front(control: &Control, connection: Option<&impl AsFd>, timeout: Duration) -> bool {
    let mut fds = vec![PollFd::new(control, PollFlags::IN)];
    fds.extend(connection.map(|socket| PollFd::new(socket, PollFlags::RDHUP)));
    poll(&mut fds, Timespec::try_from(timeout).ok().as_ref()).is_ok() && !fds[0].revents().is_empty()
}

/// Ends the process without running exit handlers, since a driver's may wait for a kernel that never ends.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}
