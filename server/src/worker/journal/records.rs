//! The records of the objects that the client has not released.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Command, CreateBuffer, Enqueue, Id};
use telecl_proto::{ClResult, packed_launch};

use super::draft::{Draft, Entry};
use super::record::{Change, Record, Role, Storage};
use super::uses::Uses;
use crate::driver::{ImageShape, Location, Memory, Slab, is_movable};
use crate::worker::objects::Registry;
use crate::worker::programs::Program;

#[derive(Default)]
pub struct Journal {
    creations: FxHashMap<Id, Rc<Record>>,
    /// What has been done to programs and queues since, as far as it still counts.
    changes: FxHashMap<Id, Vec<Rc<Record>>>,
    /// Buffers that have no record yet. Many are released before anything needs one.
    pending: FxHashMap<Id, CreateBuffer>,
    records_made: u64,
    /// Writes matter only once there is a snapshot to compare with.
    pub tracks_writes: bool,
    /// Whether a kernel has been launched since this was last cleared. It may reach any slab through stored pointers.
    pub has_launched: Cell<bool>,
}

/// What a held command needs of the journal.
pub struct KeptObjects {
    pub records: Vec<Rc<Record>>,
    pub program: Option<(Id, Rc<Program>)>,
    pub has_window: bool,
}

impl Journal {
    /// Adds a command that has had its effect, or a predicted one that has been started.
    pub fn record(&mut self, draft: Draft, registry: &Registry) {
        match draft {
            Draft::Buffer(command) => self.pending.extend(command.id.map(|id| (id, command))),
            Draft::Other(entry) => {
                self.settle(registry);
                self.add(*entry, registry);
            }
        }
    }

    /// Gives the pending buffers their records. Call it before the journal is read.
    pub fn settle(&mut self, registry: &Registry) {
        if !self.pending.is_empty() {
            for entry in std::mem::take(&mut self.pending).into_values().filter_map(Entry::of_buffer) {
                self.add(entry, registry);
            }
        }
    }

    fn add(&mut self, Entry { mut body, makes, mut names, mut role }: Entry, registry: &Registry) {
        match &mut body {
            Body::CreateSlab(it) => {
                let address = registry.peek::<Arc<Slab>>(it.id).map_or(0, |slab| slab.address as u64);
                (it.address, it.collisions) = (address, 0);
                if !is_movable(address as usize) {
                    role = Role::Unmovable("SVM or USM at an address that the driver has chosen");
                }
            }
            Body::CreateBuffer(it) if it.svm_address != 0 => {
                names.extend(registry.slab_at(it.svm_address).map(|slab| slab.id));
            }
            _ => {}
        }
        let mut needs: Vec<_> = names.iter().flat_map(|&id| self.records_of(id)).cloned().collect();
        let shared = needs.iter().find_map(|record| record.storage.clone());
        let storage = shared.or_else(|| new_storage(&body, registry).ok().flatten().map(Rc::new));
        if let Role::Changes(id, change) = &role {
            // A build depends on the constants as they are now, but not on earlier builds.
            let is_needed = |record: &&Rc<Record>| match &record.role {
                Role::Changes(_, earlier) => {
                    matches!((earlier, change), (Change::Constant(_), Change::Build(_)))
                }
                _ => true,
            };
            needs.extend(self.records_of(*id).filter(is_needed).cloned());
        }
        let mut command = Vec::with_capacity(body.encoded_len());
        body.encode(&mut command);
        self.records_made += 1;
        self.insert(Rc::new(Record {
            number: self.records_made,
            command: command.into(),
            makes,
            needs,
            role,
            storage,
        }));
    }

    fn insert(&mut self, record: Rc<Record>) {
        self.creations.extend(record.makes.iter().map(|&id| (id, record.clone())));
        let Role::Changes(id, change) = &record.role else { return };
        if self.creations.contains_key(id) {
            let replaces_all_builds = *change == Change::Build(Vec::new());
            let changes = self.changes.entry(*id).or_default();
            changes.retain(|earlier| {
                let is_build = matches!(earlier.role, Role::Changes(_, Change::Build(_)));
                earlier.role != record.role && !(is_build && replaces_all_builds)
            });
            changes.push(record.clone());
        }
    }

    /// Call it while the registry still has the object.
    pub fn release(&mut self, id: Id, registry: &Registry) {
        if self.pending.remove(&id).is_some() {
            return;
        }
        if self.creations.get(&id).is_some_and(|record| record.role == Role::Context) {
            self.settle(registry);
        }
        if self.creations.remove(&id).is_some() {
            self.changes.remove(&id);
        }
    }

    /// The records that make an object as it is now. A root device has none.
    pub fn records_of(&self, id: Id) -> impl Iterator<Item = &Rc<Record>> {
        self.creations.get(&id).into_iter().chain(self.changes.get(&id).into_iter().flatten())
    }

    /// The ids that the client has not released, those of failed creations included.
    pub fn ids(&self) -> impl Iterator<Item = Id> {
        self.creations.keys().copied()
    }

    /// The storage that an object owns.
    pub fn storage(&mut self, id: Option<Id>, registry: &Registry) -> Option<&Rc<Storage>> {
        self.settle(registry);
        self.creations.get(&id?)?.own_storage()
    }

    pub fn keep(&mut self, command: &Enqueue, registry: &Registry) -> KeptObjects {
        self.settle(registry);
        let Uses { others, written, arguments, program, has_window } = Uses::of(command, registry);
        let ids = others.into_iter().chain(written).chain(arguments).chain(program);
        let records = ids.flat_map(|id| self.records_of(id)).cloned().collect();
        KeptObjects { records, program: program.zip(registry.get(program).ok()), has_window }
    }

    #[inline]
    pub fn note_writes(&self, command: &Command, registry: &Registry) {
        if !self.tracks_writes {
            return;
        }
        match &command.body {
            Some(Body::Enqueue(command)) => self.note_enqueued(command, registry),
            Some(Body::Patch(patch)) => {
                self.note_uses(Uses { written: Vec::from_iter(patch.slab), ..Uses::default() })
            }
            Some(Body::Receive(receive)) => {
                self.note_uses(Uses::of_writing(receive.party.as_ref().and_then(|it| it.place), registry))
            }
            _ => {}
        }
    }

    fn note_enqueued(&self, command: &Enqueue, registry: &Registry) {
        match &command.work {
            // This is the commonest command, and need not be unpacked.
            Some(Work::PackedLaunch(packed)) => self.note_launch(packed_launch::memory_arguments(packed)),
            Some(Work::Replay(id)) => {
                let steps = registry.peek::<Rc<[Enqueue]>>(Some(*id));
                steps
                    .into_iter()
                    .flat_map(|steps| steps.iter())
                    .for_each(|step| self.note_enqueued(step, registry));
            }
            _ => self.note_uses(Uses::of(command, registry)),
        }
    }

    fn note_uses(&self, uses: Uses) {
        uses.written.iter().filter_map(|id| self.creations.get(id)).for_each(|record| record.note_written());
        if uses.program.is_some() {
            self.note_launch(uses.arguments.into_iter());
        }
    }

    fn note_launch(&self, arguments: impl Iterator<Item = Id>) {
        let records = arguments.filter_map(|id| self.creations.get(&id));
        records
            .filter(|record| !matches!(record.role, Role::ReadOnly))
            .for_each(|record| record.note_written());
        self.has_launched.set(true);
    }
}

/// The storage of the object that a command has made, if that is memory.
fn new_storage(body: &Body, registry: &Registry) -> ClResult<Option<Storage>> {
    let memory = |id| registry.get::<Arc<Memory>>(id);
    let (id, context, levels, slab) = match body {
        Body::CreateBuffer(it) => {
            (it.id, it.context, vec![Location::bytes(memory(it.id)?, 0..it.size as usize)?], None)
        }
        Body::CreateImage(it) => {
            let level = |(level, region)| Location::image(memory(it.id)?, level, [0; 3], region);
            (
                it.id,
                it.context,
                (0..).zip(ImageShape::of(it)?.levels()).map(level).collect::<ClResult<_>>()?,
                None,
            )
        }
        Body::CreateSlab(it) => {
            let slab: Arc<Slab> = registry.get(it.id)?;
            (it.id, it.context, vec![Location::slab(slab.clone())?], Some(slab))
        }
        _ => return Ok(None),
    };
    let context = registry.get(context)?;
    Ok(id.map(|id| Storage { id, context, levels, slab, is_written: true.into() }))
}
