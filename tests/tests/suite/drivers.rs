//! Vendors' drivers and loaders.

use crate::tests;

tests! {}

pub fn is_left_out(_test: &str) -> bool {
    false
}
