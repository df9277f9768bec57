//! Fine-grained SVM, and host and shared USM, on a device that has only coarse-grained SVM.
//!
//! To the client such a slab is twinned like any other. The worker cannot touch its memory, so a kernel stores the bytes
//! of the client's patches, ahead of every later command that uses SVM. Another digests each page that a command may have
//! written, and copies out those that have changed. The worker compares these with its *replica* of the client's bytes.

mod edits;
mod emulator;
mod kernels;
mod replica;
mod search;

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use opencl_sys::CL_INVALID_VALUE;
use rustc_hash::FxHashMap;
use telecl_proto::extent::range_within;
use telecl_proto::mirror::changed_lines;
use telecl_proto::mirror::patch::LINE;
use telecl_proto::v1::{Id, Patch};
use telecl_proto::{ClResult, check};

use crate::driver::{Event, EventArgs, Queue, Slab};
use crate::worker::bulk::Bulk;
use emulator::Emulator;
use replica::Replica;
pub use replica::digest_bytes;

/// All of a session's emulated slabs. No method waits for the device.
#[derive(Default)]
pub struct Emulation {
    /// By the key of their context.
    emulators: RefCell<FxHashMap<u64, Emulator>>,
    replicas: RefCell<FxHashMap<Id, Rc<Replica>>>,
    /// After an error of the driver's the two sides may differ for good, so the session must end.
    failure: Cell<i32>,
}

impl Emulation {
    /// Takes a new slab, and zeroes it. For a context's first, this builds the kernels.
    pub fn add(&self, slab: Arc<Slab>, bulk: &Arc<Bulk>) -> ClResult {
        let (context, replica) = (slab.context().clone(), Rc::new(Replica::new(slab)?));
        match self.emulators.borrow_mut().entry(context.key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Emulator::new(&context, bulk.clone(), &replica)?),
        }
        .clear(&replica)?;
        self.replicas.borrow_mut().insert(replica.slab.id, replica);
        Ok(())
    }

    pub fn release(&self, id: Id) {
        self.replicas.borrow_mut().remove(&id);
    }

    /// Each step keeps its slab and so its context, so none is left by now.
    pub fn note_context_released(&self, key: u64) {
        self.emulators.borrow_mut().remove(&key);
    }

    fn with_slab<T>(
        &self,
        slab: &Slab,
        act: impl FnOnce(&mut Emulator, &Rc<Replica>) -> ClResult<T>,
    ) -> ClResult<T> {
        let (mut emulators, replicas) = (self.emulators.borrow_mut(), self.replicas.borrow());
        let (emulator, replica) =
            emulators.get_mut(&slab.context().key).zip(replicas.get(&slab.id)).ok_or(CL_INVALID_VALUE)?;
        act(emulator, replica)
    }

    fn must<T>(&self, result: ClResult<T>) -> ClResult<T> {
        result.inspect_err(|&code| self.failure.set(code))
    }

    /// Takes a patch of the client's.
    pub fn apply(&self, slab: &Slab, offset: usize, lines: &[u8]) -> ClResult {
        self.must(self.with_slab(slab, |emulator, replica| {
            changed_lines(offset, lines).try_for_each(|line| {
                line.and_then(|(at, mask, bytes)| emulator.edit(replica, at, mask, bytes))
            })
        }))
    }

    /// Puts bytes that the client has too into a slab.
    pub fn overwrite(&self, slab: &Slab, offset: usize, bytes: &[u8]) -> ClResult {
        let range = range_within(offset, bytes.len(), slab.size)?;
        self.with_slab(slab, |emulator, replica| {
            (offset / LINE * LINE..range.end).step_by(LINE).try_for_each(|at| {
                let part = at.max(offset)..range.end.min(at + LINE);
                let mask = ((1u128 << part.len()) - 1) << (part.start - at);
                emulator.edit(replica, at, mask as u64, &bytes[part.start - offset..part.end - offset])
            })
        })
    }

    /// Has `enqueue` give the driver a command, which follows the host's changes if it `uses_svm`.
    pub fn after_patches<T>(
        &self,
        queue: &Queue,
        uses_svm: impl FnOnce() -> bool,
        args: EventArgs<Event>,
        enqueue: impl FnOnce(EventArgs<Event>) -> ClResult<T>,
    ) -> ClResult<T> {
        let mut emulators = self.emulators.borrow_mut();
        let Some(emulator) = emulators.get_mut(&queue.context.key).filter(|_| uses_svm()) else {
            return enqueue(args);
        };
        self.must(emulator.flush())?;
        let wait_list: Vec<_> = args.wait_list.iter().cloned().chain(emulator.precedent()).collect();
        let enqueued = enqueue(EventArgs { wait_list: &wait_list, ..args })?;
        // The command is with the driver, so its caller must go on as usual.
        let _ = self.must(emulator.note_user(queue));
        Ok(enqueued)
    }

    /// Adds bytes of a slab to the next search. See [`Emulator::want`].
    pub fn want(&self, slab: &Slab, bytes: Range<usize>) {
        let want = |emulator: &mut Emulator, replica: &_| {
            emulator.want(replica, bytes);
            Ok(())
        };
        // It fails only for a slab that is not emulated.
        let _ = self.with_slab(slab, want);
    }

    fn any(&self, holds: impl Fn(&Emulator) -> bool) -> bool {
        self.emulators.borrow().values().any(holds)
    }

    /// After a failure this stays so, and no command is reported as finished.
    pub fn is_searching(&self) -> bool {
        self.failure.get() != 0 || self.any(Emulator::is_searching)
    }

    /// Searches on, and passes on the patches that it finds. Returns `false` if it must wait for the device.
    pub fn search(&self, found: impl FnMut(Patch)) -> bool {
        let mut emulators = self.emulators.borrow_mut();
        let first = emulators.values_mut().find(|emulator| emulator.is_searching());
        self.must(first.map_or(Ok(false), |emulator| emulator.search(found))) == Ok(true)
    }

    /// Whether a search can go on only once the device has.
    pub fn awaits_device(&self) -> bool {
        self.emulators.borrow().values().find(|it| it.is_searching()).is_some_and(Emulator::awaits_device)
    }

    /// Gives the device the patches that have come, and takes note of those that it has stored.
    pub fn advance(&self) -> ClResult {
        check(self.failure.get())?;
        let mut emulators = self.emulators.borrow_mut();
        emulators.values_mut().try_for_each(|it| it.flush().and_then(|()| it.reap()))
    }

    pub fn is_busy(&self) -> bool {
        self.any(Emulator::is_busy)
    }

    /// Whether patches come faster than the device stores them.
    pub fn is_backed_up(&self) -> bool {
        self.any(Emulator::is_backed_up)
    }
}
