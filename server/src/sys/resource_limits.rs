//! The limits that Linux sets on this process.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the soft limit on open descriptors to the hard limit. If that fails, the limit stays as it was.
pub fn allow_most_descriptors() {
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
}

/// Sets both the soft and the hard limit to `most`, or to the present hard limit if that is lower.
pub(super) fn limit(resource: Resource, most: u64) -> io::Result<()> {
    let most = Some(getrlimit(resource).maximum.map_or(most, |given| given.min(most)));
    Ok(setrlimit(resource, Rlimit { current: most, maximum: most })?)
}
