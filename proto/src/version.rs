//! Agreeing on a protocol version.

use crate::v1::Versions;

/// The versions that this build speaks. `oldest` never rises: a released client keeps working.
pub const SPOKEN: Versions = Versions { oldest: 1, newest: 1 };

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("the client speaks protocol {client} but the server needs {server}: upgrade the client")]
    OldClient { client: u32, server: u32 },
    #[error("the client needs protocol {client} but the server speaks {server}: upgrade the server")]
    OldServer { client: u32, server: u32 },
}

/// The newest version that both sides speak.
pub fn negotiate(client: Versions, server: Versions) -> Result<u32, Mismatch> {
    if client.newest < server.oldest {
        Err(Mismatch::OldClient { client: client.newest, server: server.oldest })
    } else if server.newest < client.oldest {
        Err(Mismatch::OldServer { client: client.oldest, server: server.newest })
    } else {
        Ok(client.newest.min(server.newest))
    }
}
