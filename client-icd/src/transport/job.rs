//! What this program tells a server of itself.

use std::path::Path;
use std::sync::OnceLock;

use telecl_cli::text::cut;
use telecl_proto::limits::JOB_TEXT_BYTES;
use telecl_proto::v1::Job;

use crate::sys::process;

/// The setting `job`.
pub(crate) static JOB_TAG: OnceLock<String> = OnceLock::new();

/// The program's arguments are left out, since they may hold secrets.
pub(super) fn describe() -> Job {
    let path = std::env::args_os().next().unwrap_or_default();
    let program = Path::new(&path).file_name().unwrap_or_default().to_string_lossy();
    Job {
        host: process::host_name().unwrap_or_default(),
        program: cut(&program, JOB_TEXT_BYTES).into(),
        tag: JOB_TAG.get().cloned().unwrap_or_default(),
    }
}
