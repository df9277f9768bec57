//! The size of a new allocation, which a memory quota limits through the sizes that devices report.

use std::sync::Once;

use bytesize::ByteSize;
use opencl_sys::{CL_DEVICE_GLOBAL_MEM_SIZE, CL_INVALID_BUFFER_SIZE};
use telecl_proto::{ClResult, ensure};

use crate::guest;
use crate::objects::Context;

/// `most` is the largest allocation of the devices concerned.
pub fn check(context: &Context, size: usize, most: u64) -> ClResult {
    // A program may probe sizes in a loop.
    static EXPLAINED: Once = Once::new();
    let size = size as u64;
    // A device's own largest allocation is a part of its memory, and a smaller quota makes the two equal.
    if size > most && context.session.has_quota() && most == context.largest(CL_DEVICE_GLOBAL_MEM_SIZE) {
        let [size, quota] = [size, most].map(ByteSize);
        EXPLAINED.call_once(|| guest::warn(format_args!("{size} would exceed the memory quota of {quota}")));
    }
    ensure(size > 0 && size <= most, CL_INVALID_BUFFER_SIZE)
}
