//! The size of a new allocation, which a memory quota limits through the sizes that devices report.

use std::sync::Once;

use bytesize::ByteSize;
use opencl_sys::{CL_DEVICE_GLOBAL_MEM_SIZE, CL_INVALID_BUFFER_SIZE};
use telecl_proto::{ClResult, ensure};

use crate::guest;
use crate::objects::Context;

/// Checks a size against `most`, the largest allocation that the devices allow, and explains a refusal that the quota
/// causes.
pub fn check(context: &Context, size: usize, most: u64) -> ClResult {
    // A program may try sizes in a loop, so the explanation is given only once.
    static EXPLAINED: Once = Once::new();
    let size = size as u64;
    // Normally a device's largest allocation is only a part of its memory. If the two are equal, the quota has cut
    // both down.
    if size > most
        && context.sites.iter().any(|site| site.session.has_quota())
        && most == context.largest(CL_DEVICE_GLOBAL_MEM_SIZE)
    {
        let [size, quota] = [size, most].map(ByteSize);
        EXPLAINED.call_once(|| guest::warn(format_args!("{size} would exceed the memory quota of {quota}")));
    }
    ensure(size > 0 && size <= most, CL_INVALID_BUFFER_SIZE)
}
