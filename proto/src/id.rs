//! UUIDs as the protocol carries them.

use std::fmt;

use uuid::Uuid;

use crate::v1::Id;

impl Id {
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
