//! The threads on which fronts are called. Each has a tokio runtime of its own, and shares nothing with any
//! runtime that the program has.

use std::io;
use std::sync::Once;
use std::thread::JoinHandle;

use telecl_proto::v1::Id;
use tokio::runtime::Builder;
use tokio::task::LocalSet;

use super::{Error, Fault};
use crate::{guest, sys};

/// How many names are looked up at once.
const LOOKUPS: usize = 16;

/// Runs `work` to its end on this thread. None of its descriptors stays open, unless a name's look-up is stuck.
pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(LOOKUPS).build()?;
    let result = LocalSet::new().block_on(&runtime, work);
    // A name's look-up cannot be cancelled.
    runtime.shutdown_background();
    Ok(result)
}

/// Starts a thread with a descriptor table of its own. It can print warnings only with `has_streams`.
pub fn spawn<T: Send + 'static>(
    has_streams: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // Making the first random id takes the dynamic loader's lock. This thread may be holding that lock, and the new
    // thread would then wait for ever, so the first id is made here.
    static FIRST_ID: Once = Once::new();
    FIRST_ID.call_once(|| _ = Id::random());
    guest::spawn("dial", move || {
        sys::thread::isolate_descriptors(has_streams);
        work()
    })
}

/// Runs `work` on such a thread, and waits for it.
pub fn run<T: Send + 'static>(work: impl AsyncFnOnce() -> T + Send + 'static) -> Result<T, Error> {
    let outcome = spawn(true, move || block_on(work()))?.join();
    Ok(outcome.map_err(|_| Fault::Connection.because("the thread that calls the server has failed"))??)
}
