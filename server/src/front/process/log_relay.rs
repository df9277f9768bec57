//! Copying a worker's stderr into the server's log.

use std::sync::Arc;
use std::time::{Duration, Instant};

use telecl_cli::text::printable;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::worker::Worker;

/// A longer line is logged in pieces.
const LINE_BYTES: u64 = 4 << 10;
/// A worker's lines beyond this many in a second are dropped.
const LINES_PER_SECOND: usize = 200;

/// Logs each line until the worker has gone. Control characters are escaped, since a compiler's messages quote the
/// client's source.
pub async fn relay_log(worker: Arc<Worker>, stderr: impl AsyncRead + Unpin) {
    let (mut reader, mut line) = (BufReader::new(stderr), Vec::new());
    let (mut since, mut count) = (Instant::now(), 0);
    while (&mut reader).take(LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|bytes| bytes > 0) {
        if since.elapsed() > Duration::from_secs(1) {
            (since, count) = (Instant::now(), 0);
        }
        count += 1;
        if count <= LINES_PER_SECOND {
            let session = worker.session().map(tracing::field::display);
            tracing::info!(session, worker = worker.pid, "{}", printable(line.trim_ascii_end()));
        }
        line.clear();
    }
}
