//! Lanes: the connections that carry the chunks of large transfers, both ways.

mod endpoint;
mod machine;
mod serve;

pub use endpoint::{Encoder, Endpoint};
pub use machine::LaneMachine;
pub use serve::{Lane, Wakers};
#[doc(hidden)]
pub use serve::{Wakers as Bells, run};
