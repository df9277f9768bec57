//! Buffers, images and pipes.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use opencl_sys::*;
use telecl_proto::ClResult;
use telecl_proto::extent::Layout;
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::mirror::Digests;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Answers, Id, ImageFormat, Place, place};

use super::destructors::Destructors;
use super::handle::object;
use super::holders::Holders;
use super::{Context, Handle, Object};
use crate::host::{HostPtr, HostRegion, Pages};
use crate::lock::{Mutex, rank};
use crate::merge::Storage;
use crate::ordering::{MemoryUsage, Tracker, Unfinished};
use crate::session::Completion;
use crate::session::callbacks::Callback;
use crate::shadow::{Allocation, Mappings};

/// From this size on, an allocation is likely enough to fail that the call waits for the driver.
pub const LARGE_BYTES: usize = 16 << 20;

pub struct Memory {
    handle: Handle,
    pub kind: MemoryKind,
    /// Its flags, with those that it inherits from its parent.
    pub flags: u64,
    pub size: usize,
    /// As the program gave them, with the closing 0.
    pub properties: Vec<u64>,
    /// The program's memory that backs it, for `CL_MEM_USE_HOST_PTR`.
    pub host: Option<HostPtr>,
    /// The SVM or USM that `host` is the shadow of.
    pub allocation: Option<Arc<Allocation>>,
    /// Its address on each of the context's devices, if it was made with fixed addresses.
    pub addresses: Vec<u64>,
    pub mappings: Mutex<Mappings, rank::Object>,
    /// Only the table of its `storage` counts.
    pub holders: Holders,
    view: Mutex<View, rank::Object>,
    pub(super) usage: MemoryUsage,
    /// The unmaps that are sending bytes from the program's memory.
    unmaps: Mutex<Unfinished, rank::Object>,
    pub destructors: Destructors,
    /// It has this only in a merged context.
    pub(super) spread: Option<Box<Spread>>,
    /// The object whose storage it shares, and where in it.
    pub parent: Option<(Arc<Memory>, usize)>,
    pub context: Arc<Context>,
}
object!(
    Memory,
    CL_INVALID_MEM_OBJECT,
    // An unmap does not need the program's memory on a local driver, so programs free it at once.
    fn on_last_release(&self) {
        let unmaps = std::mem::take(&mut *self.unmaps.lock());
        let backing = self.program_memory().and_then(|host| host.bytes(self.span()).ok());
        for unmap in unmaps.completions() {
            let is_being_filled = backing.iter().any(|all| self.context.may_others_fill(&unmap.session, all));
            unmap.session.orphan_write(unmap.id, is_being_filled);
        }
    }
);

pub enum MemoryKind {
    Buffer,
    Image(Image),
    Pipe(Pipe),
}

pub struct Image {
    /// A `cl_mem_object_type`.
    pub kind: u32,
    pub format: ImageFormat,
    /// Its first level, as that lies in host memory when mapped. An array's layers are its last axis.
    pub layout: Layout,
    /// The further levels of a mipmapped image, which follow that one.
    pub mipmaps: Vec<Layout>,
    pub info: Answers,
}

impl Image {
    fn levels(&self) -> impl Iterator<Item = &Layout> {
        [&self.layout].into_iter().chain(&self.mipmaps)
    }

    /// Where a level starts in host memory, and its layout there.
    pub fn level(&self, level: usize) -> ClResult<(usize, Layout)> {
        let layout = *self.levels().nth(level).ok_or(CL_INVALID_MIP_LEVEL)?;
        Ok((self.levels().take(level).map(Layout::span).sum(), layout))
    }
}

pub struct Pipe {
    pub packet_size: u32,
    pub max_packets: u32,
}

/// What an object of a merged context needs to be on any of its servers. See `spread.rs`.
pub(super) struct Spread {
    pub creation: Body,
    /// The sites on which it has been made.
    pub sites: Mutex<Vec<usize>, rank::Request>,
    /// A copy of the contents that it was made with, until a server needs them.
    pub first_contents: Mutex<Option<HostRegion>, rank::FirstUse>,
    /// How many commands have named it.
    pub uses: AtomicUsize,
    /// Only that of its `storage` counts.
    pub copies: Storage,
}

/// The pages through which an object without host memory is mapped. All of its mappings share them.
#[derive(Default)]
struct View {
    pages: Weak<Pages>,
    /// Kept between mappings for an object that is mapped again and again, to save the page faults.
    kept: Option<Arc<Pages>>,
    was_mapped: bool,
    /// The digests of the latest mapping that was searched for changes.
    digests: Option<Arc<Digests>>,
    /// How many more mappings are sent whole without a search, because that one had changed throughout.
    searches_to_skip: u32,
}

impl Memory {
    pub fn new(context: &Arc<Context>, id: Id, kind: MemoryKind, flags: u64, size: usize) -> Self {
        Self {
            handle: Handle::new::<Self>(id),
            kind,
            flags,
            size,
            properties: Vec::new(),
            host: None,
            allocation: None,
            addresses: Vec::new(),
            mappings: Mutex::default(),
            holders: Holders::server(),
            view: Mutex::default(),
            usage: MemoryUsage::default(),
            unmaps: Mutex::default(),
            destructors: Destructors::default(),
            spread: None,
            parent: None,
            context: context.clone(),
        }
    }

    /// The buffer that holds this device address.
    pub fn at_address(context: &Context, address: u64) -> Option<Arc<Self>> {
        let (start, buffer) =
            context.addressed.lock().range(..=address).next_back().map(|(&at, it)| (at, it.clone()))?;
        let buffer = buffer.upgrade()?.downcast::<Self>().ok()?;
        (address - start < buffer.size as u64).then_some(buffer)
    }

    /// Lets `at_address` find it.
    pub fn register_addresses(self: &Arc<Self>) {
        for &address in &self.addresses {
            self.context.addressed.lock().insert(address, Arc::downgrade(self) as _);
        }
    }

    /// Makes it a part of `parent`, which gives it its host memory.
    pub fn place_within(&mut self, parent: Arc<Self>, offset: usize) -> ClResult {
        self.host = parent.host.as_ref().map(|host| host.advance(offset)).transpose()?;
        self.allocation = parent.allocation.clone();
        if self.is_buffer() {
            self.addresses =
                parent.addresses.iter().map(|address| address.wrapping_add(offset as u64)).collect();
        }
        self.parent = Some((parent, offset));
        Ok(())
    }

    /// Whether the program can tell when it is destroyed, and may then free the memory under it. Such
    /// an object must outlive its commands here too, not only in the driver.
    pub fn has_visible_end(&self) -> bool {
        self.program_memory().is_some() || self.lineage().any(|memory| !memory.destructors.is_empty())
    }

    /// Has `callback` run when it is destroyed, which is only after the commands that already use it.
    pub fn add_destructor(self: &Arc<Self>, callback: Callback) {
        let no_commands = self.context.early_writes.lock();
        let was_kept = self.program_memory().is_some() || !self.destructors.is_empty();
        let parents = self.lineage().skip(1).map(|parent| &parent.destructors);
        self.destructors.add_before(parents.chain([&self.context.destructors]), callback);
        let commands = if was_kept { Vec::new() } else { self.usage.unfinished_commands() };
        drop(no_commands);
        commands.iter().for_each(|command| command.keep(self.clone()));
    }

    /// The memory of the program's own that backs it.
    pub fn program_memory(&self) -> Option<&HostPtr> {
        self.host.as_ref().filter(|_| self.allocation.is_none())
    }

    /// The table of its storage, and where these of its bytes lie in that. An image has no ranges, and stands for all.
    pub fn holders(&self, range: Range<usize>) -> (&Holders, Range<usize>) {
        let (storage, offset) = (self.storage(), self.root().1);
        let range = if self.is_buffer() { offset + range.start..offset + range.end } else { 0..storage.size };
        (&storage.holders, range)
    }

    /// Whether this address is in the program's memory that backs it.
    pub(super) fn is_backed_at(&self, address: usize) -> bool {
        let offset = self.program_memory().and_then(|host| address.checked_sub(host.address()));
        offset.is_some_and(|offset| offset < self.span())
    }

    /// The bytes from its first to its last, in linear memory.
    pub(super) fn span(&self) -> usize {
        self.image().map_or(self.size, |image| image.levels().map(Layout::span).sum())
    }

    /// Notes an unmap that takes its bytes from that memory.
    pub fn note_unmap(&self, unmap: Arc<Completion>) {
        self.unmaps.lock().add(None, &Tracker::Own(unmap));
    }

    /// This object, and then each that it is a part of.
    pub(super) fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |memory| memory.parent.as_ref().map(|(parent, _)| &**parent))
    }

    /// The object that owns its bytes.
    pub(super) fn storage(&self) -> &Self {
        self.lineage().last().unwrap_or(self)
    }

    /// Whether a kernel can reach it through a pointer.
    pub(super) fn has_address(&self) -> bool {
        self.allocation.is_some() || !self.addresses.is_empty()
    }

    pub fn is_buffer(&self) -> bool {
        matches!(self.kind, MemoryKind::Buffer)
    }

    pub fn image(&self) -> ClResult<&Image> {
        if let MemoryKind::Image(image) = &self.kind { Ok(image) } else { Err(CL_INVALID_MEM_OBJECT) }
    }

    /// Its parent if it has one, or else itself, and where it starts in that.
    pub fn root(&self) -> (&Self, usize) {
        self.parent.as_ref().map_or((self, 0), |(parent, offset)| (parent, *offset))
    }

    /// A place in it: a byte offset in a buffer, or a pixel's coordinates.
    pub fn place(&self, origin: [usize; 3]) -> Place {
        let memory = if self.is_buffer() {
            place::Memory::Buffer(self.handle.id)
        } else {
            place::Memory::Image(self.handle.id)
        };
        Place { memory: Some(memory), origin: Some(origin.into()), ..Place::default() }
    }

    /// Digests for a mapping of `len` bytes, if finding its changes is likely to cost less than sending it.
    pub fn digests_for(&self, len: usize) -> Option<Arc<Digests>> {
        if len <= INLINE_BYTES || self.context.is_local() {
            return None;
        }
        let mut view = self.view.lock();
        let was_in_vain = view.digests.take().is_some_and(|digests| digests.has_mostly_changed());
        view.searches_to_skip = if was_in_vain { 15 } else { view.searches_to_skip.saturating_sub(1) };
        (view.searches_to_skip == 0).then(|| view.digests.insert(Digests::new(len, None)).clone())
    }

    /// Where its first byte appears when it is mapped.
    pub fn view(&self) -> ClResult<HostPtr> {
        let len = match (&self.host, &self.kind, &self.parent) {
            (Some(host), ..) => return Ok(host.clone()),
            (_, MemoryKind::Image(_), _) => self.span(),
            (.., Some((parent, offset))) => return parent.view()?.advance(*offset),
            _ => self.size,
        };
        let mut view = self.view.lock();
        let is_kept =
            std::mem::replace(&mut view.was_mapped, true) || self.flags & CL_MEM_ALLOC_HOST_PTR != 0;
        let window =
            || is_kept.then(|| self.context.sole_session()?.open_window(self.context.handle().id, len))?;
        let pages = match view.pages.upgrade() {
            Some(pages) => pages,
            None => {
                self.holders.forget_host();
                window().map_or_else(|| Pages::anywhere(len), Ok)?
            }
        };
        view.pages = Arc::downgrade(&pages);
        view.kept = is_kept.then(|| pages.clone());
        Ok(HostPtr::of_pages(pages))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        for address in &self.addresses {
            let mut addressed = self.context.addressed.lock();
            if addressed.get(address).is_some_and(|buffer| buffer.strong_count() == 0) {
                addressed.remove(address);
            }
        }
        match &mut self.spread {
            Some(spread) => spread
                .sites
                .get_mut()
                .iter()
                .for_each(|&site| self.context.sites[site].session.release(self.handle.id)),
            None => self.context.sites[0].session.release(self.handle.id),
        }
    }
}
