//! The setting `require`: a job gets its devices, or ends with a status that a scheduler can retry on.

use super::choice::urls;
use super::inheritance::Place;
use super::{lease_renewal, place};
use crate::settings::{Count, Settings};
use crate::{guest, sys};

/// `EX_UNAVAILABLE` of `sysexits.h`.
pub const UNAVAILABLE: u8 = 69;

/// Waits until a program that is about to start can have its devices. If it is to have a number of them, they are kept
/// for it, and it must be given the place that is returned.
pub fn await_devices(settings: &Settings) -> Result<Option<Place>, String> {
    match settings.devices {
        _ if settings.servers.is_empty() => Err("no server is set".into()),
        Count::Best(count) => place::place_next_program(urls(settings), count, settings.clone()).map(Some),
        Count::All => {
            place::place(urls(settings), 1, settings.clone())?;
            lease_renewal::release_leases();
            Ok(None)
        }
    }
}

/// Says why a program cannot have a device. If it requires one, it is ended, since many would go on without.
pub(crate) fn report_lack(is_required: bool, problem: impl std::fmt::Display) {
    guest::warn(problem);
    if is_required {
        lease_renewal::release_leases();
        sys::exit::at_once(UNAVAILABLE);
    }
}
