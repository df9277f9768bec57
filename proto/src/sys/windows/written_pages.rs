//! Nothing tracks writes on Windows, so changes are found by comparing, as with `TELECL_SCAN`.

use std::ops::Range;
use std::sync::Arc;

/// It has no value.
pub enum WriteTracker {}

impl WriteTracker {
    pub fn shared() -> Option<Arc<Self>> {
        None
    }

    pub fn close_shared() {}

    pub fn register(&self, _: &Range<usize>) -> bool {
        match *self {}
    }

    pub fn unregister(&self, _: &Range<usize>) {
        match *self {}
    }

    pub fn scan(&self, _: Range<usize>, _: bool, _: impl FnMut(Range<usize>)) {
        match *self {}
    }
}
