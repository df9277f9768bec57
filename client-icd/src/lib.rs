//! `libtelecl.so`: an OpenCL driver whose devices are on other machines.
//!
//! Each layer uses only those after it: `ffi`, `api`, `objects` and `shadow`, `session`, `transport`.

mod api;
mod capabilities;
#[allow(unsafe_code)]
mod ffi;
#[allow(unsafe_code)]
mod guest;
#[allow(unsafe_code)]
mod host;
mod includes;
mod objects;
mod session;
pub mod settings;
mod shadow;
mod stats;
pub mod transport;
