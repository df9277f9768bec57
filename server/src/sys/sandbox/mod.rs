//! The sandbox, which confines a process before it loads a driver: resource limits, Landlock and seccomp.

mod confinement;
mod driver_files;
mod files;
mod paths;
mod system_calls;

use anyhow::{Context, Result};
use rustix::process::{Resource, Signal, set_parent_process_death_signal};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};
use telecl_proto::mirror::Watch;

use super::resource_limits::limit;
pub use confinement::Confinement;

const DESCRIPTORS: u64 = 8192;

/// Confines this process, which must still have only one thread. Returns a sentence for each protection that this
/// machine cannot give.
pub fn confine(confinement: &Confinement) -> Result<Vec<String>> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    limit(Resource::Core, 0)?;
    limit(Resource::Nofile, DESCRIPTORS)?;
    confinement.data_bytes.map(|bytes| limit(Resource::Data, bytes)).transpose()?;
    if !confinement.is_sandboxed {
        return Ok(vec!["the sandbox is turned off, so a client can do all that this user can".into()]);
    }
    // This opens the descriptors with which writes to SVM are tracked. The sandbox forbids opening them later.
    Watch::is_possible();
    set_no_new_privs(true).context("cannot give up gaining privileges")?;
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    let mut gaps = Vec::from_iter(files::restrict(confinement)?);
    if let Err(error) = system_calls::restrict() {
        gaps.push(format!("seccomp is not available ({error}), so a client can open connections and signal this user's processes"));
    }
    Ok(gaps)
}
