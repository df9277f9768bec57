//! UUIDs as the protocol carries them.

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use uuid::Uuid;

use crate::v1::Id;

impl Id {
    /// A new id: this process's random UUID, counted on. That takes no system call, and no
    /// thread-local generator, which would be gone in a program's exit handlers.
    pub fn mint() -> Self {
        static FIRST: LazyLock<Id> = LazyLock::new(|| Uuid::new_v4().into());
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self { high: FIRST.high, low: FIRST.low ^ COUNT.fetch_add(1, Ordering::Relaxed) }
    }

    /// For an id that means something outside its session. A forked child mints what its parent does.
    pub fn random() -> Self {
        Uuid::new_v4().into()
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
