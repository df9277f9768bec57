//! Windows, which has only the client.

pub mod descriptor;
mod handle;
pub(crate) mod memory;
pub mod socket;
mod waker;
mod written_pages;

pub use descriptor::UnixStream;
pub use handle::{AsFd, BorrowedFd, OwnedFd};
pub use memory::{MmapMut, address_bits, map_zeroed};
pub use waker::Waker;
pub use written_pages::WriteTracker;

pub(crate) fn random_uuid() -> uuid::Uuid {
    uuid::Uuid::new_v4()
}
