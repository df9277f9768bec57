//! The worker's end of the lanes: chunks on their way between the wire and the staging slots. It does no I/O.

mod endpoint;
mod outgoing;
mod sent_chunk;

pub use endpoint::{Bulk, ContentCache, Priority, ReceivedChunk};
pub use outgoing::OutgoingRead;
