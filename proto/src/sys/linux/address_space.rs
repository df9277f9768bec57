//! The size of this process's address space. On Arm, it depends on how the kernel was built.

use std::sync::LazyLock;

use rustix::mm::{self, MapFlags, MsyncFlags, ProtFlags};

/// How many bits the addresses of this process's memory may have. Linux gives more than `MOST` only on request.
pub fn address_bits() -> u32 {
    const MOST: u32 = if cfg!(target_arch = "x86_64") { 47 } else { 48 };
    // Five eighths of the way up, a process has neither its program nor its libraries.
    static BITS: LazyLock<u32> =
        LazyLock::new(|| (37..=MOST).rfind(|bits| exists(5 << (bits - 3))).unwrap_or(36));
    *BITS
}

/// Whether the page at this address is mapped, or could be.
fn exists(address: usize) -> bool {
    // SAFETY: the address is only a hint, so no existing mapping is replaced.
    let mapped = unsafe { mm::mmap_anonymous(address as _, 1, ProtFlags::empty(), MapFlags::PRIVATE) };
    if let Ok(page) = mapped {
        // SAFETY: the page is new, and nothing else knows of it.
        let _ = unsafe { mm::munmap(page, 1) };
    }
    // SAFETY: with this flag, the call only looks the page up.
    mapped == Ok(address as _) || unsafe { mm::msync(address as _, 1, MsyncFlags::ASYNC) }.is_ok()
}
