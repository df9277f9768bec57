//! What TeleCL's client and server share: the messages, their limits, and the streams that carry them.

pub mod answers;
pub mod batch;
pub mod blocks;
pub mod compressed;
pub mod content;
pub mod extent;
mod id;
pub mod invite;
pub mod limits;
pub mod link;
pub mod mipmap;
pub mod mirror;
pub mod packed_launch;
pub mod parked;
mod parts;
pub mod placement;
pub mod prediction;
pub mod queries;
#[allow(unsafe_code)]
pub mod raw;
pub mod route;
pub mod sequence;
#[allow(unsafe_code)]
pub mod shared;
pub mod slots;
#[allow(unsafe_code)]
pub mod sys;
pub mod version;

// Release 0.1.0 had these paths. What they name is now in `telecl-cli`.
#[doc(hidden)]
pub use telecl_cli::{manual, text};
#[doc(hidden)]
pub mod checkup {
    pub use telecl_cli::checkup::Checkup;
    #[cfg(target_os = "linux")]
    pub use telecl_cli::sys::{NO_LOADER, VENDORS, icd_files};
}
#[doc(hidden)]
pub mod settings {
    pub use telecl_cli::settings::*;
    #[cfg(target_os = "linux")]
    pub use telecl_cli::sys::user_folder;
}

/// The messages and services of `schema/telecl/v1`.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("telecl.v1");

    /// The schema as an encoded `FileDescriptorSet`, for reflection.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
}

#[cfg(not(all(target_pointer_width = "64", target_endian = "little")))]
compile_error!("TeleCL passes drivers' answers on as bytes, which needs a 64-bit little-endian host");

/// A value, or the OpenCL error code that the program should see.
pub type ClResult<T = ()> = Result<T, i32>;

/// Fails with `code` unless `holds`.
pub fn ensure(holds: bool, code: i32) -> ClResult {
    if holds { Ok(()) } else { Err(code) }
}

/// Turns an OpenCL return code into a result.
pub fn check(code: i32) -> ClResult {
    ensure(code == 0, code)
}
