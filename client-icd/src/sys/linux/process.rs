//! Identifying this process, and proving that another process of the same machine is dead.
//!
//! A server cannot tell a killed program from a cut connection, so it keeps the session. The next program on the
//! same machine can tell, and its report makes the server end the dead program's session at once. In any doubt, a
//! process counts as alive.

use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use telecl_proto::answers::number;
use telecl_proto::route::fingerprint;
use telecl_proto::v1::{ClientProcess, ProcessId};

/// The parts of `/proc/PID/stat` that show whether a process lives.
#[derive(Debug, PartialEq)]
struct Stat {
    started: u64,
    /// Whether the process has exited, but its parent has not waited for it yet. A process whose main thread has
    /// ended before its other threads is not a zombie.
    is_zombie: bool,
}

impl Stat {
    /// Reads the main thread's file, because QEMU makes up the start time in a program's own.
    fn of(pid: u32) -> Option<Self> {
        Self::parse(&String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/task/{pid}/stat")).ok()?))
    }

    /// The program's name comes second, in parentheses, and may hold anything.
    fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        let (state, threads, started) = (*fields.first()?, *fields.get(17)?, fields.get(19)?);
        Some(Self { started: started.parse().ok()?, is_zombie: state == "Z" && threads == "1" })
    }
}

/// Identifies this process. Returns `None` if `/proc` is missing, or belongs to another pid namespace. The result is
/// not cached, since a program may fork.
pub fn own() -> Option<ClientProcess> {
    let (pid, status) = (std::process::id(), fs::read("/proc/self/status").ok()?);
    // `NSpid` lists the process's id in each namespace, from the namespace of `/proc` down to the process's own.
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?;
    if ids.trim() != pid.to_string() {
        return None;
    }
    let namespace = |kind| fs::read_link(format!("/proc/self/ns/{kind}")).ok();
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    // A time namespace shifts the start times that are read in it. Linux before 5.6 has none.
    let (pids, time) = (namespace("pid")?, namespace("time").unwrap_or_default());
    Some(ClientProcess {
        scope: format!("{} {} {}", boot.trim(), pids.display(), time.display()),
        id: Some(ProcessId { pid, started: Stat::of(pid)?.started, image: image() }),
    })
}

/// A hash of the random bytes that Linux gives each program as it starts. They also guard its stack, so are kept secret.
fn image() -> u64 {
    // SAFETY: the call has no preconditions.
    let address = unsafe { libc::getauxval(libc::AT_RANDOM) } as *const [u8; 16];
    // SAFETY: unless it is null, it points to 16 bytes that last as long as the program.
    unsafe { address.as_ref() }.map_or(0, |bytes| number(&fingerprint(bytes)))
}

pub fn host_name() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/hostname").ok()?.trim_end().into())
}

/// Whether a process is certainly dead, or was an earlier program of this one. It must have the same `scope` as this one: the same boot and namespaces.
pub fn has_exited(process: &ProcessId) -> bool {
    let Some(pid) = i32::try_from(process.pid).ok().and_then(Pid::from_raw) else { return false };
    // `/proc` may hide other users' processes, so only this call can show that there is none. It sends no signal.
    test_kill_process(pid) == Err(Errno::SRCH)
        || (process.pid == std::process::id() && ![0, image()].contains(&process.image))
        || Stat::of(process.pid).is_some_and(|now| now.is_zombie || now.started != process.started)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_dead_once_it_has_exited_or_its_id_is_anothers() {
        let own = own().unwrap().id.unwrap();
        assert!(!has_exited(&own));
        assert!(has_exited(&ProcessId { started: own.started + 1, ..own }));
        assert!(
            !has_exited(&ProcessId { pid: 0, ..own }) && !has_exited(&ProcessId { pid: u32::MAX, ..own })
        );
    }

    #[test]
    fn a_name_cannot_pass_for_the_fields_after_it() {
        let stat = |state, threads| {
            Stat::parse(&format!("7 (a) Z 1) {state} 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 4242 0 0"))
        };
        assert_eq!(stat("S", 1), Some(Stat { started: 4242, is_zombie: false }));
        assert_eq!(stat("Z", 1), Some(Stat { started: 4242, is_zombie: true }));
        assert_eq!(stat("Z", 2), Some(Stat { started: 4242, is_zombie: false }));
    }
}
