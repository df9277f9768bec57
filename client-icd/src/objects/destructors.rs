//! Destructor callbacks, of memory objects and of contexts.

use crate::lock::Mutex;
use crate::session::callbacks::{self, Callback};

/// Callbacks that run when their owner is destroyed, the last one added first.
#[derive(Default)]
pub struct Destructors(Mutex<Vec<Callback>>);

impl Destructors {
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn add(&self, callback: Callback) {
        self.0.lock().push(callback);
    }
}

impl Drop for Destructors {
    fn drop(&mut self) {
        self.0.get_mut().drain(..).rev().for_each(callbacks::on_destruction);
    }
}
