//! All that is particular to Linux.

pub mod cgroup;
pub mod child_process;
pub mod control_socket;
pub mod device_files;
pub mod disconnector;
pub mod files;
pub mod process_groups;
pub mod resource_limits;
pub mod sandbox;
pub mod signals;
pub mod unix_socket;
pub mod users;
