//! What sharing a process with a driver takes.

use std::ffi::c_void;
use std::ptr::null_mut;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// Ends the process now. A driver's exit handlers may wait for a kernel that never ends.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Writes out what a driver has printed through C's buffered streams.
pub fn flush_c_streams() {
    // SAFETY: null means every stream.
    unsafe { libc::fflush(null_mut()) };
}

/// Unusable address space, which moves the driver's next allocation elsewhere while it lives.
pub struct Spacer(*mut c_void, usize);

impl Spacer {
    pub fn new(size: usize) -> Option<Self> {
        // SAFETY: a new mapping, wherever the kernel likes.
        let mapped = unsafe {
            mmap_anonymous(null_mut(), size, ProtFlags::empty(), MapFlags::PRIVATE | MapFlags::NORESERVE)
        };
        mapped.ok().map(|address| Self(address, size))
    }
}

impl Drop for Spacer {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made above, which nothing can have used.
        let _ = unsafe { munmap(self.0, self.1) };
    }
}
