//! Ending the sessions that outlast a program's last release, because their commands or callbacks have not finished.

use std::time::Duration;

use telecl_proto::sys::WriteTracker;

use super::callbacks;
use super::guard::{finish_closing, keep_place, poll_until, shells};
use super::machine::{Direction, Machine, Tracked};
use super::native_kernels::NativeKernel;
use super::pending::Pending;
use super::shell::{CLOSING_TIME, Shell};
use crate::guest;
use crate::lock::Mutex;
use crate::sys::has_sessions;

/// The longest that a program's last release waits for its commands. A kernel may never end.
const FINISHING_TIME: Duration = Duration::from_secs(10);

/// It is set while sessions outlast the program's last release.
static LEAVER: Mutex<Option<Leaver>> = Mutex::new(None);

fn has_any(is_wanted: impl Fn(&Machine<Pending>) -> bool) -> bool {
    shells().iter().any(|shell| shell.update(|machine| machine.is_open() && is_wanted(machine)))
}

/// The commands that may still finish. The program has no user event left that it could set.
fn unblocked(machine: &Machine<Pending>) -> impl Iterator<Item = &Tracked<Pending>> {
    machine.commands.all().filter(|command| !command.data.status.is_blocked())
}

fn is_busy(machine: &Machine<Pending>) -> bool {
    unblocked(machine).next().is_some()
}

/// Whether a command or a native kernel may still finish. Each can free the other between two looks, so the native
/// kernels are looked at both before and after the commands.
fn has_work_left() -> bool {
    let has_function = || NativeKernel::is_any_due() && !guest::CALLBACKS.is_this_thread();
    has_function() || has_any(is_busy) || has_function()
}

/// Whether the program will notice the command's end.
fn is_expected(command: &Tracked<Pending>) -> bool {
    let is_read = command.transfer.as_ref().is_some_and(|transfer| transfer.direction == Direction::Read);
    is_read || command.data.status.is_watched()
}

/// What can be told of a program that has released everything.
#[derive(Clone, Copy)]
pub struct Leaver {
    /// Whether it holds an object again.
    pub has_resumed: fn() -> bool,
    pub awaits_destructors: fn() -> bool,
}

/// For a program that has released everything, and so may close every descriptor or fork next: waits a while for the
/// commands and callbacks that keep its sessions open, and then ends the sessions. If the program still expects
/// something of them, they end just before it hears of the last of that.
pub fn await_all_ended(program: Leaver) {
    let is_over = || !has_sessions() || (program.has_resumed)();
    *LEAVER.lock() = None;
    poll_until(FINISHING_TIME, || is_over() || !has_work_left());
    if !guest::CALLBACKS.is_this_thread() {
        poll_until(CLOSING_TIME, is_over);
    }
    if !is_over() {
        *LEAVER.lock() = Some(program);
        callbacks::BEFORE_EACH.get_or_init(|| end_unless_needed);
        end_unless_needed();
    }
}

fn end_unless_needed() {
    let Some(program) = *LEAVER.lock() else { return };
    let awaits_destructors = (program.awaits_destructors)();
    let is_needed = |machine: &Machine<Pending>| {
        machine.has_unwritten_output() || unblocked(machine).any(|it| awaits_destructors || is_expected(it))
    };
    if !(program.has_resumed)() {
        if has_any(is_needed) || NativeKernel::is_any_due() {
            return;
        }
        shells().iter().for_each(|shell| abandon(shell, program.has_resumed));
    }
    if !(program.has_resumed)() {
        WriteTracker::close_shared();
    }
    *LEAVER.lock() = None;
}

/// Closes a session that the program has left. Its commands never finish, as far as callbacks can tell.
fn abandon(shell: &Shell, has_resumed: fn() -> bool) {
    let _one_closer = shell.closing.lock();
    keep_place(shell);
    // A thread that is about to use the session looks under the same lock whether that is open.
    let stop = |machine: &mut Machine<Pending>| (is_busy(machine), machine.close());
    let Some((was_busy, has_stopped_it)) = shell.update(|machine| (!has_resumed()).then(|| stop(machine)))
    else {
        return;
    };
    if was_busy && has_stopped_it {
        guest::warn(format_args!(
            "{}: commands that ran on after the program's last release are ended",
            shell.name()
        ));
    }
    let unfinished: Vec<_> =
        shell.state.lock().machine.commands.all().map(|it| it.data.status.clone()).collect();
    callbacks::deferring(|| unfinished.iter().for_each(|status| status.forget_watchers()));
    finish_closing(shell, has_stopped_it);
    let presence = shell.presence.lock().take();
    drop(presence);
}
