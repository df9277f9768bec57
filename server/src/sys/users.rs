//! The user that owns a file, and becoming that user.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;

use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

pub const ROOT: u32 = 0;

pub struct Owner {
    pub user: u32,
    pub group: u32,
}

impl Owner {
    pub fn of(file: Metadata) -> Self {
        Self { user: file.uid(), group: file.gid() }
    }
}

/// The id of the user as whom this process acts.
pub fn current() -> u32 {
    geteuid().as_raw()
}

/// Gives up root's rights for those of this user. Only the calling thread changes, so it must be the only one.
pub fn switch_to(owner: &Owner) -> io::Result<()> {
    let (user, group) = (Uid::from_raw(owner.user), Gid::from_raw(owner.group));
    set_thread_groups(&groups_of(owner.user))?;
    set_thread_res_gid(group, group, group)?;
    Ok(set_thread_res_uid(user, user, user)?)
}

/// All groups of a user. They decide which devices the user can open.
fn groups_of(user: u32) -> Vec<Gid> {
    let listed = std::process::Command::new("id").args(["-G", &user.to_string()]).output();
    let text = String::from_utf8(listed.map(|output| output.stdout).unwrap_or_default()).unwrap_or_default();
    text.split_whitespace().filter_map(|group| group.parse().ok()).map(Gid::from_raw).collect()
}
