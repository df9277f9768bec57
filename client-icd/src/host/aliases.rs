//! Telling whether the program may have a page mapped at two addresses, as a ring buffer's are.

use super::pages::Pages;
use crate::sys::memory::Pagemap;

#[derive(Default)]
pub struct Aliases(Pagemap);

impl Aliases {
    pub fn may_exist_for(&self, address: usize) -> bool {
        Pages::holding(address).is_none() && self.0.is_shareable(address)
    }
}
