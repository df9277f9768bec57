//! Making a merged context's memory objects on its servers. Each is made on a server when a command there first uses it,
//! so that the context can hold as much as all of its devices together.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use opencl_sys::CL_INVALID_OPERATION;
use telecl_proto::ClResult;
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::v1::command::Body;

use super::handle::Object;
use super::memory::{LARGE_BYTES, Memory, MemoryKind, Spread};
use super::site::Site;
use crate::guest;
use crate::host::{HostRegion, Pages};
use crate::merge::{Shape, Storage};

impl Memory {
    /// Keeps the command that makes it, which no server has been sent or each has been told to forget.
    pub fn make_later(&mut self, creation: Body) {
        let id = self.handle().id;
        let shape = self.image().map_or(Shape::Buffer(id), |image| Shape::Image(id, image.layout.extent()));
        let (sites, first_contents, uses) = Default::default();
        self.spread =
            Some(Spread { creation, sites, first_contents, uses, copies: Storage::new(shape) }.into());
    }

    /// Keeps a copy of its first contents for the server that uses it first. Returns `false` if the context is not merged.
    pub fn keep_first_contents(&self, from: &HostRegion) -> ClResult<bool> {
        let Some(spread) = &self.spread else { return Ok(false) };
        let copy = from.copy_to(Pages::anywhere(from.extent().bytes())?)?;
        *spread.first_contents.lock() = Some(copy);
        Ok(true)
    }

    /// Makes sure that a server has it. This waits only where the server may have no room.
    pub fn make_on(&self, site: &Site) -> ClResult {
        let Some(spread) = &self.spread else { return Ok(()) };
        self.parent.iter().try_for_each(|(parent, _)| parent.make_on(site))?;
        let (mut sites, session) = (spread.sites.lock(), &site.session);
        if sites.contains(&site.number) {
            return Ok(());
        }
        let has_room = match self.kind {
            MemoryKind::Pipe(_) if !sites.is_empty() => {
                guest::warn(format_args!(
                    "{}: a pipe that one server has used cannot be used on another",
                    session.name()
                ));
                return Err(CL_INVALID_OPERATION);
            }
            _ if self.parent.is_some() || self.allocation.is_some() => true,
            MemoryKind::Buffer => self.size < LARGE_BYTES && session.take_allowance(self.size as u64),
            _ => self.size < LARGE_BYTES && !session.has_quota(),
        };
        if self.size > INLINE_BYTES {
            session.start_lanes();
        }
        session.post_or_call(spread.creation.clone(), !has_room).map(|()| sites.push(site.number))
    }
}

/// The first contents that a command is about to take to its server.
pub(super) struct FirstUses(Vec<(Arc<Memory>, HostRegion)>);

impl FirstUses {
    pub fn begin(memory: &[Arc<Memory>]) -> Self {
        let mut unsent = Vec::<(Arc<Memory>, _)>::new();
        for object in memory {
            let is_listed = unsent.iter().any(|(listed, _)| std::ptr::eq(listed.storage(), object.storage()));
            if let Some(spread) = object.storage().spread.as_ref().filter(|_| !is_listed) {
                spread.uses.fetch_add(1, SeqCst);
                unsent
                    .extend(spread.first_contents.lock().clone().map(|contents| (object.clone(), contents)));
            }
        }
        Self(unsent)
    }

    /// For a call that has failed with its server: keeps them for the other servers, unless another command has used them.
    pub fn undo(self) {
        for (object, contents) in self.0 {
            let Some(spread) = &object.storage().spread else { continue };
            let mut kept = spread.first_contents.lock();
            if spread.uses.compare_exchange(1, 0, SeqCst, SeqCst).is_ok() {
                *kept = Some(contents);
            }
        }
    }
}
