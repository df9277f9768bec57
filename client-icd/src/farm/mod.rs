//! From the URLs in the settings to the devices that a program is to see.

mod choice;
mod entry;
mod home;
mod inheritance;
mod lease_renewal;
mod names;
mod place;
mod requirement;
mod selection;
mod survey;

pub use choice::{keep_matching, list};
pub use entry::{Entry, Listed, waiting};
pub(crate) use home::{Home, Replacement};
pub use inheritance::PLACE;
pub use lease_renewal::release_leases;
pub(crate) use requirement::report_lack;
pub use requirement::{UNAVAILABLE, await_devices};
pub(crate) use selection::choose;
