//! Who a client is, how it proves that, and how an operator revokes the proof.

pub mod authority;
pub mod certificates;
pub mod clock;
pub mod deny_list;
pub mod invites;
mod name;
mod principal;
pub mod revocations;

pub use name::{Identity, LOCAL_PREFIX, NAMED_PREFIX, Name};
pub use principal::{Principal, REVOCATIONS_UNREADABLE};
