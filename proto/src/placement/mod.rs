//! Spreading clients over a farm, free of sockets and clocks. A client's [`Chooser`] asks a few servers for
//! their load, and a server's [`Board`] grants it a lease unless others have got there first.

mod board;
mod chooser;

use std::time::Duration;

use crate::v1::{DeviceLoad, Id, PlatformDescription};
pub use board::{Applicant, Board, Limits, Refusal, Reservation};
pub use chooser::{Chooser, MOST_ASKED, SAMPLE, Step};

/// How long a lease, or a place in a queue, lasts unless it is asked for again.
pub const LEASE_TIME: Duration = Duration::from_secs(5);

/// See `Take.is_for_next_program`.
pub const STARTING_TIME: Duration = Duration::from_secs(30);

/// How long a program's devices are kept for it after its session has ended, since many programs make one context
/// after another.
pub const PAUSE_TIME: Duration = Duration::from_secs(3);

impl DeviceLoad {
    /// Rates the load, in thousandths of a session. A session that keeps the device busy outweighs two that are idle.
    pub fn score(&self) -> u64 {
        let memory = u128::from(self.memory_used) * 1000 / u128::from(self.memory_size.max(1));
        let holders = u64::from(self.sessions) + u64::from(self.leases);
        1000 * holders + 3 * u64::from(self.busy_thousandths) / 2 + memory.min(1000) as u64
    }
}

/// Keeps the devices that are `wanted`, and the platforms that still have any.
pub fn narrow(platforms: &mut Vec<PlatformDescription>, mut wanted: impl FnMut(Id) -> bool) {
    for platform in platforms.iter_mut() {
        platform.devices.retain(|device| device.id.is_some_and(&mut wanted));
        if !platform.devices.iter().any(|device| device.id == platform.default_device) {
            platform.default_device = platform.devices.first().and_then(|device| device.id);
        }
    }
    platforms.retain(|platform| !platform.devices.is_empty());
}

/// The metadata in which a call to the front carries the caller's `ClientProcess`.
pub const PROCESS_HEADER: &str = "telecl-process-bin";
