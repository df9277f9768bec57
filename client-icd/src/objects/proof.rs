//! Whether a launch must wait for the driver's verdict, and what it waits for on the worker if it need not.

use std::sync::Arc;

use telecl_proto::{ClResult, check};

use super::{Device, Shape, Variant};
use crate::predictions::ProvenLaunch;
use crate::session::Completion;

impl Variant {
    /// Whether the driver has accepted this shape with as much local memory, in this run or in an earlier one.
    pub fn is_proven(&self, shape: &Shape, device: &Arc<Device>, local_bytes: u64) -> bool {
        let function = &self.function;
        if function.proven.lock().get(shape).is_some_and(|&most| local_bytes <= most) {
            return true;
        }
        let place = self.site.place_of(device).filter(|_| !function.predicted.is_empty());
        let most = place.and_then(|place| function.predicted.get(&shape.digest(place)[..]));
        let most = most.filter(|&&most| local_bytes <= most);
        most.inspect(|&&most| _ = function.proven.lock().insert(shape.clone(), most)).is_some()
    }

    pub fn note_proven(&self, shape: Shape, device: &Arc<Device>, local_bytes: u64) {
        if let Some((entry, place)) = self.built.entry.as_ref().zip(self.site.place_of(device)) {
            let (kernel, shape) =
                (self.function.description.name.clone(), shape.digest(place).to_vec().into());
            entry.add(&ProvenLaunch { kernel, shape, local_bytes });
        }
        self.function.proven.lock().insert(shape, local_bytes);
    }

    /// The predicted build that a launch must have in its wait list, if that is still running.
    ///
    /// The driver cannot give its verdict on a launch that is held back, whether for its own build or behind a launch
    /// that waits for another. So for a launch that `needs_reply`, this waits for those builds instead.
    pub fn unfinished_build(&self, needs_reply: bool) -> ClResult<Option<Arc<Completion>>> {
        let awaited_builds = &self.site.awaited_builds;
        if needs_reply {
            let builds = awaited_builds.lock().clone();
            // A wrong prediction fails only the launches of its own program.
            builds.iter().for_each(|build| _ = build.wait());
            return self.built.await_confirmation().map(|()| None);
        }
        let Some(own) = &self.built.prediction else { return Ok(None) };
        if own.completion.has_finished() {
            return check(own.completion.status()).map(|()| None);
        }
        let mut builds = awaited_builds.lock();
        builds.retain(|build| !build.completion.has_finished() && build.completion.id != own.completion.id);
        builds.push(own.clone());
        Ok(Some(own.completion.clone()))
    }
}
