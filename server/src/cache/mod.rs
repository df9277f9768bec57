//! Each identity's folder of caches, for compilers and for uploads, which an operator may remove at any time.
//!
//! A driver fixes its cache's path as it loads, and the sandbox allows only the very folder that was there at the
//! start, and not a new one of the same name. So drivers are given a symbolic link to the cache, which is in a scratch
//! folder of that worker's own. If the cache is removed, the worker replaces the link with a folder that lasts until
//! its session ends.

mod content;
mod disk;
mod layout;
mod scratch;
mod trim;
mod view;

pub use content::ContentStore;
pub use disk::{FULL, is_for_lack_of_room, is_full};
pub use layout::{INCLUDES, POCL, folder_of, link_in};
pub use scratch::Scratch;
pub use trim::{hold, remove_compiled, trim};
pub use view::Cache;
