//! The unfinished commands of one queue, and the order that the queue puts them in.

mod in_order;
mod of_queue;
mod out_of_order;
mod tasks;

pub use of_queue::Backlog;
pub use tasks::WakeFor;
