//! The clock by which credentials are issued, expire and are revoked.

/// The seconds since the Unix epoch.
pub fn now() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
