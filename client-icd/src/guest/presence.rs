//! Counting the sessions that exist.

use super::serial::{CALLBACKS, COURIER, OUTPUT};
use crate::sys;

/// Each session holds one of these. While none exists, the library has no thread and no descriptor in the program,
/// apart from the threads that renew leases.
pub struct Presence(());

impl Presence {
    pub fn begin() -> Self {
        sys::fork::watch();
        sys::count_session(1);
        Self(())
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        sys::count_session(-1);
        CALLBACKS.dismiss();
        COURIER.dismiss();
        OUTPUT.dismiss();
    }
}
