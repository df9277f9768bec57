//! The client process that makes a gRPC call.

use telecl_proto::v1::{ClientProcess, ProcessId};

use crate::front::identity::Identity;

/// A client's process, with the identity that it has proved.
#[derive(Clone, PartialEq)]
pub struct Caller {
    pub identity: Identity,
    pub process: ClientProcess,
}

impl Caller {
    /// The id of the other's process, if this caller may be asked whether that is alive. They must be different
    /// processes with the same identity, boot and pid namespace.
    pub fn neighbour_id(&self, other: &Self) -> Option<ProcessId> {
        let is_near = self.identity == other.identity && self.process.scope == other.process.scope;
        other.process.id.filter(|&id| is_near && Some(id) != self.process.id)
    }
}
