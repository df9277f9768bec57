//! What the server's control group does when one worker runs out of memory.

use std::fs;
use std::path::Path;

const ROOT: &str = "/sys/fs/cgroup";

/// A warning if Linux would then kill the whole server. Only whoever made the group can change that.
pub fn group_kill_warning() -> Option<String> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = Path::new(ROOT).join(groups.lines().find_map(|line| line.strip_prefix("0::/"))?);
    let file = (own.ancestors().take_while(|group| group.starts_with(ROOT)))
        .map(|group| group.join("memory.oom.group"))
        .find(|file| fs::read_to_string(file).is_ok_and(|value| value.trim() == "1"))?;
    Some(format!(
        "{} is 1, so one worker that runs out of memory ends every session: on Kubernetes, set singleProcessOOMKill \
         in the kubelet's configuration",
        file.display()
    ))
}
