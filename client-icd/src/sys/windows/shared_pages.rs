//! Windows has no `fork`, so no page needs copying for a child.

use super::memory::MappedPages;

pub struct CopiedOnFork(());

impl CopiedOnFork {
    pub fn new(_: &MappedPages) -> Self {
        Self(())
    }
}

impl Drop for CopiedOnFork {
    fn drop(&mut self) {}
}
