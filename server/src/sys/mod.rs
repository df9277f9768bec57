//! All that is particular to Linux.

pub mod cgroup;
pub mod child_process;
pub mod control_socket;
#[allow(unsafe_code)]
pub mod crash;
pub mod device_files;
pub mod disconnector;
pub mod files;
pub mod folder;
#[allow(unsafe_code)]
pub mod mappings;
pub mod process_groups;
pub mod resource_limits;
pub mod sandbox;
pub mod signals;
pub mod stage;
#[allow(unsafe_code)]
pub mod stdout_capture;
#[allow(unsafe_code)]
pub mod tcp_state;
pub mod unix_socket;
pub mod users;
#[allow(unsafe_code)]
pub mod worker_process;
