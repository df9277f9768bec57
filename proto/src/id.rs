//! UUIDs as the protocol carries them.

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use uuid::Uuid;

use crate::v1::Id;

impl Id {
    /// Makes a new id by adding a counter to this process's random UUID. That needs no system call, and no
    /// thread-local generator, which would be gone by the time a program's exit handlers run.
    pub fn mint() -> Self {
        static FIRST: LazyLock<Id> = LazyLock::new(Id::random);
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self { high: FIRST.high, low: FIRST.low ^ COUNT.fetch_add(1, Ordering::Relaxed) }
    }

    /// Makes an id that is unique beyond its session. `mint` will not do for that, since a forked child mints the
    /// same ids as its parent.
    pub fn random() -> Self {
        crate::sys::random_uuid().into()
    }
}

impl From<Uuid> for Id {
    fn from(uuid: Uuid) -> Self {
        let (high, low) = uuid.as_u64_pair();
        Self { high, low }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Uuid::from_u64_pair(self.high, self.low).simple().fmt(f)
    }
}
