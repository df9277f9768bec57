//! The only headers that may come from the server: those that its driver brings.

/// The first are OpenCL's. The rest are clang's own versions of C's headers.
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

/// How many of them are OpenCL's.
pub const OPENCL_HEADERS: usize = 2;

/// The place of a name in [`HEADERS`]. The name has its quotes or angle brackets.
pub fn number(name: &[u8]) -> Option<usize> {
    HEADERS.iter().position(|own| own.as_bytes() == &name[1..name.len() - 1])
}
