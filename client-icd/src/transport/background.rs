//! The threads on which fronts are called. Each has a runtime of its own, since the program's may be anything.

use std::io;
use std::sync::{Once, mpsc};

use telecl_proto::v1::Id;
use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;

use super::{Error, Fault};
use crate::guest;

/// How many names are looked up at once.
const LOOKUPS: usize = 16;

pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().max_blocking_threads(LOOKUPS).build()
}

/// Runs `work` on a new thread. Returns the first thing that it sends, after which it may go on.
pub fn aside<T: Send + 'static>(
    work: impl AsyncFnOnce(mpsc::Sender<T>) + Send + 'static,
) -> Result<T, Error> {
    // The first random id takes the dynamic loader's lock, which the calling thread may be holding.
    static FIRST_ID: Once = Once::new();
    FIRST_ID.call_once(|| _ = Id::random());
    let (reply, answer) = mpsc::channel();
    let runtime = runtime()?;
    guest::spawn("dial", move || {
        LocalSet::new().block_on(&runtime, work(reply));
        // A name's look-up cannot be cancelled.
        runtime.shutdown_background();
    })?;
    answer.recv().map_err(|_| Fault::Connection.because("the thread that calls the server has failed"))
}
