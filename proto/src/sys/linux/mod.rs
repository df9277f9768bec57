//! Linux.

mod address_space;
pub mod descriptor;
pub(crate) mod memory;
pub(crate) mod socket;
mod waker;
mod written_pages;

pub use address_space::address_bits;
pub use memory::{MmapMut, map_zeroed};
pub use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
pub use std::os::unix::net::UnixStream;

pub use waker::Waker;
pub use written_pages::{WriteTracker, open_pagemap};

/// `Uuid::new_v4` will not do. With a glibc before 2.25 it keeps /dev/urandom open, and a thread that has descriptors of
/// its own would find something else under that number.
pub(crate) fn random_uuid() -> uuid::Uuid {
    let mut bytes = [0; 16];
    // The kernel answers a request of this size in full.
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))
        .expect("the kernel has `getrandom`");
    uuid::Builder::from_random_bytes(bytes).into_uuid()
}
