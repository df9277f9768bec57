//! From the URLs in the settings to the devices that a program is to see.

mod choice;
mod entry;
mod home;
mod lease_renewal;
mod names;
mod place;
mod survey;

pub(crate) use choice::choose;
pub use choice::{keep_matching, list};
pub use entry::{Entry, Listed};
pub(crate) use home::{Home, Replacement};
pub use lease_renewal::release_leases;
