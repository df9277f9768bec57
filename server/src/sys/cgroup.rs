//! What the server's control group does when one worker runs out of memory.

use std::fs;
use std::path::Path;

use procfs::process::Process;

const ROOT: &str = "/sys/fs/cgroup";

/// A warning if Linux would kill the whole server along with that worker. The server cannot change this setting:
/// only whoever made the group can.
pub fn group_kill_warning() -> Option<String> {
    // The hierarchy with the number 0 is that of cgroups v2.
    let own = Process::myself().ok()?.cgroups().ok()?.into_iter().find(|group| group.hierarchy == 0)?;
    let own = Path::new(ROOT).join(own.pathname.strip_prefix('/')?);
    let file = (own.ancestors().take_while(|group| group.starts_with(ROOT)))
        .map(|group| group.join("memory.oom.group"))
        .find(|file| fs::read_to_string(file).is_ok_and(|value| value.trim() == "1"))?;
    Some(format!(
        "{} is 1, so one worker that runs out of memory ends every session: on Kubernetes, set singleProcessOOMKill \
         in the kubelet's configuration",
        file.display()
    ))
}
