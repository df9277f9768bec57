//! Destructor callbacks, of memory objects and of contexts.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use crate::lock::Mutex;
use crate::session::callbacks::{self, Callback};

static LEFT: AtomicUsize = AtomicUsize::new(0);

/// Callbacks that run when their object is destroyed, the last one added first. Most objects have none.
#[derive(Default)]
pub struct Destructors(OnceLock<Arc<List>>);

#[derive(Default)]
struct List(Mutex<Vec<Callback>>);

impl Destructors {
    pub fn is_empty(&self) -> bool {
        self.0.get().is_none_or(|list| list.0.lock().is_empty())
    }

    pub fn add(&self, callback: Callback) {
        LEFT.fetch_add(1, Relaxed);
        self.list().0.lock().push(callback);
    }

    /// Whether any object in the process has yet to be destroyed, and has a callback for that.
    pub fn are_any_left() -> bool {
        LEFT.load(Relaxed) > 0
    }

    /// Adds a callback that all of the `owners`' callbacks follow. It may be left to the callbacks' thread, where the
    /// program's release of an owner would otherwise overtake it.
    pub fn add_before<'a>(&self, owners: impl Iterator<Item = &'a Self>, callback: Callback) {
        let owners: Vec<_> = owners.map(|owner| owner.list().clone()).collect();
        self.add(Box::new(|| {
            callback();
            drop(owners);
        }));
    }

    fn list(&self) -> &Arc<List> {
        self.0.get_or_init(Arc::default)
    }
}

impl Drop for List {
    fn drop(&mut self) {
        LEFT.fetch_sub(self.0.get_mut().len(), Relaxed);
        self.0.get_mut().drain(..).rev().for_each(callbacks::on_destruction);
    }
}
