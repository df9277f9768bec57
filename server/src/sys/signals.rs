//! The signals that ask the server to stop, or to read its settings again.
//!
//! tokio's `signal` feature is not used, since a workspace build would turn it on in the client library too.

use std::io;

use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

#[derive(PartialEq)]
pub enum StopSignal {
    /// SIGINT, as from Ctrl-C.
    Interrupt,
    /// SIGTERM, as from a service manager.
    Terminate,
}

pub struct StopSignals {
    interrupt: UnixStream,
    terminate: UnixStream,
}

impl StopSignals {
    /// From now on these signals no longer kill the process.
    pub fn register() -> io::Result<Self> {
        Ok(Self { interrupt: stream_of(libc::SIGINT)?, terminate: stream_of(libc::SIGTERM)? })
    }

    pub async fn next(&mut self) -> StopSignal {
        tokio::select! {
            _ = self.interrupt.read_u8() => StopSignal::Interrupt,
            _ = self.terminate.read_u8() => StopSignal::Terminate,
        }
    }
}

pub struct Hangups(UnixStream);

impl Hangups {
    /// From now on SIGHUP no longer kills the process.
    pub fn register() -> io::Result<Self> {
        stream_of(libc::SIGHUP).map(Self)
    }

    pub async fn next(&mut self) {
        // The other end is never closed.
        let _ = self.0.read_u8().await;
    }
}

/// A stream that has a byte for each time that this signal arrives.
fn stream_of(signal: libc::c_int) -> io::Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(signal, writer.into_std()?)?;
    Ok(reader)
}
