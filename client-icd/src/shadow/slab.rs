//! Slabs: memory that the driver has allocated, and that the client maps at the same address.

use std::ops::Range;
use std::sync::{Arc, Weak};

use bytesize::ByteSize;
use opencl_sys::*;
use telecl_proto::limits::SLAB_ALIGNMENT;
use telecl_proto::mirror::{Digests, Twin};
use telecl_proto::sys::address_bits;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{CreateSlab, Id, Patch, SlabKind, reply};
use telecl_proto::{ClResult, ensure};

use super::ranges::FreeRanges;
use crate::guest;
use crate::host::{HostPtr, Pages};
use crate::lock::{Held, Mutex, rank};
use crate::session::{LOST, Session};

/// The size of the largest OpenCL type, `long16`.
pub(super) const ALIGNMENT: usize = 128;

/// Each slab is as large as all of its class together, within these bounds. A request that would take
/// over half of one gets a slab to itself.
const SLAB_BYTES: Range<usize> = 2 << 20..256 << 20;

/// After its address has been found taken twice, a slab is large enough that `malloc` in a CPU driver takes it from `mmap`, not
/// from a heap that lies where the client's own does.
const RETRY_BYTES: usize = 64 << 20;
const ATTEMPTS: u32 = 10;

/// No process has memory at or above this address. Some GPUs put their own memory there.
const BEYOND_HOST: usize = 1 << 56;

/// All that a slab's allocations have in common.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Class {
    pub kind: SlabKind,
    pub device: Option<Id>,
    /// `CL_MEM_ALLOC_FLAGS_INTEL`, which are hints.
    pub flags: u64,
}

/// A context, whose slabs lie at the same addresses on all of its servers.
pub(super) struct Owner {
    pub context: Id,
    pub sessions: Vec<Arc<Session>>,
}

impl Owner {
    /// Has each server that has not been lost allocate a slab, where the first has put it. Returns that address, or
    /// `None` if another could not have it.
    fn create(&self, mut command: CreateSlab) -> ClResult<Option<usize>> {
        for session in self.sessions.iter().filter(|session| self.sessions.len() == 1 || !session.is_lost()) {
            match session.call(Body::CreateSlab(command)) {
                Ok(Some(reply::Value::Slab(slab))) => {
                    (command.address, command.collisions) = (slab.address, 0)
                }
                Err(CL_OUT_OF_RESOURCES) if command.address != 0 => return Ok(None),
                answer => return answer.and(Err(LOST)),
            }
        }
        ensure(command.address != 0, LOST).map(|()| Some(command.address as usize))
    }

    fn release(&self, slab: Id) {
        self.sessions.iter().for_each(|session| session.release(slab));
    }
}

/// How fast patches are made.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    OfTheLink,
    /// They pile up in the session, for a thread that must not wait.
    Unchecked,
}

pub struct Slab {
    owner: Arc<Owner>,
    pub id: Id,
    pub class: Class,
    pub range: Range<usize>,
    /// The client's pages at the same addresses. USM on the device has them only so that no host pointer gets such an address.
    pub shadow: Option<HostPtr>,
    /// For coarse-grained memory on one server: what each page held when it last travelled.
    pub digests: Option<Arc<Digests>>,
    /// For twinned memory: one for each server. What one server's patch writes is a change for all the others.
    twins: Vec<Arc<Twin>>,
    pub free: Mutex<FreeRanges>,
}

impl Slab {
    fn new(owner: &Arc<Owner>, class: Class, size: usize) -> ClResult<Arc<Self>> {
        // A slab whose address is taken here is released only after the last attempt, or the driver would offer it again.
        let (mut refused, mut last_address) = (Vec::new(), 0);
        let mut attempt = |collisions| {
            let (id, size) = (Id::mint(), if collisions < 2 { size } else { size.max(RETRY_BYTES) });
            let command = CreateSlab {
                id: Some(id),
                context: Some(owner.context),
                size: size as u64,
                collisions,
                kind: class.kind.into(),
                device: class.device,
                address: 0,
                address_bits: address_bits(),
            };
            let address = owner.create(command).inspect_err(|_| owner.release(id))?;
            last_address = address.unwrap_or(last_address);
            let slab = address.and_then(|address| Self::adopt(owner, id, class, address, size));
            refused.extend(slab.is_none().then_some(id));
            Ok(slab)
        };
        // After two collisions a worker leaves the address to its driver, and no other worker could have that.
        let attempts = if owner.sessions.len() == 1 { ATTEMPTS } else { 2 };
        let slab = (0..attempts).find_map(|collisions| attempt(collisions).transpose());
        refused.into_iter().for_each(|id| owner.release(id));
        slab.unwrap_or_else(|| {
            if last_address >> address_bits() != 0 {
                guest::warn(format_args!(
                    "the server has put SVM at {last_address:#x}, and this machine's addresses have only {} bits",
                    address_bits()
                ));
            } else if owner.sessions.len() > 1 {
                guest::warn(format_args!(
                    "{} of SVM cannot be had at the same address on all servers",
                    ByteSize(size as u64)
                ));
            }
            Err(CL_OUT_OF_HOST_MEMORY)
        })
    }

    /// The only session of a slab that has digests.
    pub fn session(&self) -> &Session {
        &self.owner.sessions[0]
    }

    /// Maps the client's side of a slab. Returns `None` if its address is taken in this process.
    fn adopt(owner: &Arc<Owner>, id: Id, class: Class, address: usize, size: usize) -> Option<Arc<Self>> {
        let range = address..address.checked_add(size).filter(|_| address.is_multiple_of(ALIGNMENT))?;
        let is_remote = class.kind == SlabKind::Device && address >= BEYOND_HOST;
        let pages = if is_remote { None } else { Some(Pages::around(range.clone())?) };
        let twins = match pages.as_ref().filter(|_| class.kind.is_twinned()) {
            Some(pages) => pages.twins(range.clone(), owner.sessions.len()).ok()?,
            None => Vec::new(),
        };
        let digests = pages
            .as_ref()
            .filter(|_| class.kind == SlabKind::Coarse && owner.sessions.len() == 1)
            .map(|pages| pages.digests(range.clone()));
        owner.sessions.iter().zip(&twins).for_each(|(session, twin)| session.receive_patches(id, Some(twin)));
        let mut free = FreeRanges::default();
        free.give(range.clone());
        let shadow =
            pages.map(HostPtr::of_pages).and_then(|start| start.advance(address - start.address()).ok());
        Some(Arc::new(Self {
            owner: owner.clone(),
            id,
            class,
            range,
            shadow,
            digests,
            twins,
            free: free.into(),
        }))
    }

    pub fn is_twinned(&self) -> bool {
        self.class.kind.is_twinned()
    }

    /// Sends one server what it lacks of these addresses, if the slab is twinned.
    pub(super) fn publish(&self, site: usize, range: &Range<usize>, pace: Pace) -> ClResult {
        let Some(twin) = self.twins.get(site) else { return Ok(()) };
        let (session, mut rest) = (&self.owner.sessions[site], twin.look(self.offsets(range)));
        while !rest.is_empty() {
            if pace == Pace::OfTheLink {
                session.wait_for_room()?;
            }
            // The twin has a lock of its own, under which the patch is posted.
            let _twin = Held::<rank::Object>::enter();
            twin.next_patch(&mut rest, |offset, lines| {
                session.tell(Body::Patch(Patch {
                    slab: Some(self.id),
                    offset: offset as u64,
                    lines: lines.into(),
                }))
            });
        }
        Ok(())
    }

    /// Turns addresses into offsets.
    pub fn offsets(&self, range: &Range<usize>) -> Range<usize> {
        range.start - self.range.start..range.end - self.range.start
    }
}

impl Drop for Slab {
    fn drop(&mut self) {
        self.owner.sessions.iter().for_each(|session| session.receive_patches(self.id, None));
        self.owner.release(self.id);
    }
}

/// Whether the driver has room to align a slab of this size. Otherwise it lies wherever the driver puts it.
pub(super) fn has_slack(size: usize, most: usize) -> bool {
    size.saturating_add(2 * SLAB_ALIGNMENT) <= most
}

/// The slabs of one class.
#[derive(Default)]
pub(super) struct Pool {
    /// A slab is released on the server when its last allocation is freed.
    all: Vec<Weak<Slab>>,
    /// The newest slab is kept even when it is empty, so that allocating and freeing in a loop costs no round trip.
    latest: Option<Arc<Slab>>,
}

impl Pool {
    /// Its slabs, the newest first.
    pub fn slabs(&self) -> impl Iterator<Item = Arc<Slab>> {
        self.all.iter().rev().filter_map(Weak::upgrade)
    }

    pub fn grow(
        &mut self,
        owner: &Arc<Owner>,
        class: Class,
        needed: usize,
        most: usize,
    ) -> ClResult<Arc<Slab>> {
        // An empty slab that was too small is only in the way.
        self.latest.take_if(|slab| slab.free.lock().longest() == slab.range.len());
        self.all.retain(|slab| slab.strong_count() > 0);
        let held: usize = self.slabs().map(|slab| slab.range.len()).sum();
        let (usual, exact) = (
            held.clamp(SLAB_BYTES.start, SLAB_BYTES.end),
            if has_slack(needed, most) { needed.next_multiple_of(SLAB_ALIGNMENT) } else { needed },
        );
        let size = if exact > usual / 2 { exact } else { usual };
        // A device that is nearly full may still have room for what was asked.
        let make = |size| Slab::new(owner, class, size);
        let slab = make(size).or_else(|code| if size > exact { make(exact) } else { Err(code) })?;
        self.all.push(Arc::downgrade(&slab));
        // An empty slab counts against a quota, so under one only the smallest is kept.
        let has_quota = owner.sessions.iter().any(|session| session.has_quota());
        if slab.range.len() <= if has_quota { SLAB_BYTES.start } else { SLAB_BYTES.end } {
            self.latest = Some(slab.clone());
        }
        Ok(slab)
    }
}
