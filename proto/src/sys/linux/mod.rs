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
