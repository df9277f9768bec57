//! Windows has no `fork`. But a process that is ending is like a forked child: its libraries' destructors run when the
//! other threads are gone, and any lock may be held for ever.

use std::sync::Arc;

use telecl_proto::link::Socket;

/// What a program is told of a call that is refused because of `is_forked`.
pub const REFUSAL: &str = "OpenCL does not work in a DLL's destructor while the process ends";

#[link(name = "ntdll")]
unsafe extern "system" {
    safe fn RtlDllShutdownInProgress() -> u8;
}

/// Whether the process has lost the library's threads.
pub fn is_forked() -> bool {
    RtlDllShutdownInProgress() != 0
}

/// There is no handler to install.
pub fn watch() {}

/// A socket that no child has. None of the library's sockets is made inheritable.
pub struct ParentOnly(Arc<Socket>);

impl ParentOnly {
    pub fn new(socket: Arc<Socket>) -> Self {
        Self(socket)
    }

    pub fn socket(&self) -> &Arc<Socket> {
        &self.0
    }
}
