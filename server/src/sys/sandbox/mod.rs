//! Confining a process before it loads a driver. It must still have only one thread.

mod confinement;
mod files;
mod system_calls;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};
use telecl_proto::mirror::Watch;

pub use confinement::Confinement;

const DESCRIPTORS: u64 = 8192;

/// Returns a sentence for each promise that this machine cannot keep.
pub fn confine(confinement: &Confinement) -> Result<Vec<String>> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    limit(Resource::Core, 0)?;
    limit(Resource::Nofile, DESCRIPTORS)?;
    confinement.data_bytes.map(|bytes| limit(Resource::Data, bytes)).transpose()?;
    if !confinement.is_sandboxed {
        return Ok(vec!["the sandbox is turned off, so a client can do all that this user can".into()]);
    }
    // Its descriptors cannot be opened later.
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

fn limit(resource: Resource, most: u64) -> Result<()> {
    let most = Some(getrlimit(resource).maximum.map_or(most, |given| given.min(most)));
    Ok(setrlimit(resource, Rlimit { current: most, maximum: most })?)
}
