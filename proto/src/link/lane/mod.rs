//! Lanes: the connections that carry the chunks of large transfers, both ways.

mod compression;
mod endpoint;
mod machine;
mod serve;
mod throughput;

pub use compression::expand;
pub use endpoint::{Encoder, Endpoint};
pub use machine::LaneMachine;
pub use serve::{Lane, Wakers};
#[doc(hidden)]
pub use serve::{Wakers as Bells, run};
pub use throughput::{Speed, Throughput};
