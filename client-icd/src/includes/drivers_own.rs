//! The only headers that may come from the server: those that its driver brings.

/// OpenCL's own headers come first. The rest are clang's versions of C's headers.
pub const HEADERS: [&str; 11] = [
    "opencl-c.h",
    "opencl-c-base.h",
    "float.h",
    "iso646.h",
    "limits.h",
    "stdalign.h",
    "stdarg.h",
    "stdbool.h",
    "stddef.h",
    "stdint.h",
    "stdnoreturn.h",
];

/// How many of [`HEADERS`] are OpenCL's own.
pub const OPENCL_HEADERS: usize = 2;

/// The place of a name in [`HEADERS`]. The name has its quotes or angle brackets.
pub fn number(name: &[u8]) -> Option<usize> {
    HEADERS.iter().position(|own| own.as_bytes() == &name[1..name.len() - 1])
}
