//! Built programs: what the client may ask about them, and their kernels with arguments bound.

mod function;
mod inspect;
pub mod ptx;
mod signature;
mod slices;
pub mod variables;

pub use function::{Binding, Function, Program};
pub use inspect::inspect;
