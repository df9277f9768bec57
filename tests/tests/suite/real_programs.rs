//! Other people's programs, run both ways.

use crate::tests;

tests! {}

pub fn is_left_out(_test: &str) -> bool {
    false
}
