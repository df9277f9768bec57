//! Decides what a snapshot holds, by comparing the journal with what earlier snapshots have held.

use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Clock, Id, Obstacle, OrderKernels, Release, SlabKind, Span};

use super::digester::Digester;
use super::{clock, variables};
use crate::worker::digest::{BLANK, Digest};
use crate::worker::journal::{Change, Journal, KeptObjects, Record, Role, Storage};
use crate::worker::objects::Registry;
use crate::worker::programs::Program;
use crate::worker::schedule::Held;

/// What a worker has once it has restored all snapshots so far.
#[derive(Default)]
pub struct Replica {
    /// The objects that each record has made, by its number.
    records: FxHashMap<u64, Vec<Id>>,
    /// For each storage, the digest of each piece.
    digests: FxHashMap<Id, Vec<Digest>>,
    /// By the key of their context. They end with the replica, so no launch of a snapshot that was given up can write
    /// a later one's digests.
    pub digesters: FxHashMap<u64, Digester>,
}

impl Replica {
    /// The digest of what it has in a piece. A new slab is all zeros, but other new memory may hold anything.
    pub fn digest(&self, storage: &Storage, index: usize) -> Option<Digest> {
        let known = self.digests.get(&storage.id).and_then(|digests| digests.get(index));
        known.copied().or(storage.slab.is_some().then(|| *BLANK))
    }

    pub fn replace_digest(&mut self, storage: &Storage, index: usize, digest: Digest) -> Option<Digest> {
        let (had, digests) = (self.digest(storage, index), self.digests.entry(storage.id).or_default());
        digests.resize(digests.len().max(index + 1), *BLANK);
        digests[index] = digest;
        had
    }
}

/// What is left to send of a snapshot, in the order of the fields of `SnapshotPart`.
#[derive(Default)]
pub struct Plan {
    pub released: Vec<Id>,
    pub objects: VecDeque<Bytes>,
    /// The storages that may have changed. One that the program releases meanwhile need not be read.
    pub storages: VecDeque<Weak<Storage>>,
    pub clocks: Vec<Clock>,
    pub held: VecDeque<Bytes>,
}

pub const STUCK: &str = "a command is waiting behind one that has failed";

pub fn obstacle(reason: impl Into<String>) -> Obstacle {
    Obstacle { reason: reason.into(), ..Obstacle::default() }
}

pub fn brief_obstacle(reason: impl Into<String>) -> Obstacle {
    Obstacle { is_brief: true, ..obstacle(reason) }
}

fn encode(body: &Body) -> Bytes {
    let mut bytes = Vec::with_capacity(body.encoded_len());
    body.encode(&mut bytes);
    bytes.into()
}

/// These records and all that they need, in the order in which they were made.
fn closure<'a>(roots: impl Iterator<Item = &'a Record>) -> BTreeMap<u64, &'a Record> {
    let (mut all, mut unseen) = (BTreeMap::new(), Vec::from_iter(roots));
    while let Some(record) = unseen.pop() {
        if all.insert(record.number, record).is_none() {
            unseen.extend(record.needs.iter().map(Rc::as_ref));
        }
    }
    all
}

/// Whether a held launch's program has a later build among these records. Held commands are restored after all builds.
fn is_any_outdated(kept: &[&KeptObjects], records: &BTreeMap<u64, &Record>) -> bool {
    let built = |record: &Record| match record.role {
        Role::Changes(id, Change::Build(_)) => Some((id, record.number)),
        _ => None,
    };
    let latest: FxHashMap<_, _> = records.values().filter_map(|record| built(record)).collect();
    kept.iter().any(|kept| {
        let build = kept.program.as_ref().and_then(|(id, _)| latest.get(id));
        build.is_some_and(|&build| kept.records.iter().all(|record| record.number != build))
    })
}

impl Plan {
    /// The schedule must be at rest, with `held` left in it. `replica` is brought up to date, but for the contents.
    pub fn new(
        (journal, registry): (&mut Journal, &Registry),
        held: Held,
        replica: &mut Replica,
        is_ahead: bool,
    ) -> Result<Self, Obstacle> {
        let kept: Vec<&KeptObjects> =
            held.objects.iter().filter_map(|objects| objects.downcast_ref()).collect();
        if registry.has_recall() {
            return Err(brief_obstacle("a build is being sent"));
        } else if !is_ahead && kept.iter().any(|kept| kept.has_window) {
            return Err(brief_obstacle("a transfer through shared memory is waiting for a user event"));
        }
        journal.settle(registry);
        let live: FxHashSet<_> = journal.ids().filter(|&id| registry.has(id)).collect();
        let held_records = || kept.iter().flat_map(|kept| &kept.records);
        let records =
            closure(live.iter().flat_map(|&id| journal.records_of(id)).chain(held_records()).map(Rc::as_ref));

        if is_any_outdated(&kept, &records) {
            return Err(brief_obstacle("a launch is waiting with a program that has been built again"));
        }

        let mut plan = Self::default();
        plan.released.extend(
            replica.records.extract_if(|number, _| !records.contains_key(number)).flat_map(|it| it.1),
        );
        plan.released.iter().for_each(|id| drop(replica.digests.remove(id)));
        replica.digesters.retain(|_, digester| digester.is_needed());
        let new = records.values().filter(|record| !replica.records.contains_key(&record.number));
        let held_programs: FxHashMap<_, _> = kept.iter().filter_map(|kept| kept.program.clone()).collect();
        plan.add_objects(new.copied(), |id| registry.get(Some(id)).ok().or(held_programs.get(&id).cloned()))?;
        for record in records.values() {
            replica.records.entry(record.number).or_insert_with(|| record.makes.clone());
        }

        let has_launched = journal.has_launched.replace(!kept.is_empty());
        for storage in records.values().filter_map(|record| record.own_storage()) {
            let is_new = !replica.digests.contains_key(&storage.id);
            replica.digests.entry(storage.id).or_default();
            if storage.is_written.take() || is_new || (has_launched && storage.slab.is_some()) {
                plan.storages.push_back(Rc::downgrade(storage));
            }
        }
        held_records().for_each(|record| record.note_written());

        if !is_ahead {
            let made = || records.values().flat_map(|record| record.makes.iter().map(|&id| (id, *record)));
            let released = made().filter(|(id, _)| !live.contains(id));
            plan.held.extend(held.commands.iter().map(encode));
            plan.held.extend(released.map(|(id, _)| encode(&Body::Release(Release { id: Some(id) }))));
            for (id, _) in made().filter(|(_, record)| record.role == Role::Context) {
                plan.clocks.extend(registry.peek(Some(id)).into_iter().flat_map(|it| clock::read(id, it)));
            }
        }
        Ok(plan)
    }

    fn add_objects<'a>(
        &mut self,
        records: impl Iterator<Item = &'a Record>,
        program_of: impl Fn(Id) -> Option<Rc<Program>>,
    ) -> Result<(), Obstacle> {
        let mut changed = FxHashMap::<Id, Vec<&Record>>::default();
        for record in records {
            match record.role {
                Role::Unmovable(what) => {
                    return Err(obstacle(format!("it has {what}, which cannot be carried")));
                }
                Role::Changes(id, _) => changed.entry(id).or_default().push(record),
                _ => record.makes.iter().for_each(|&id| changed.entry(id).or_default().push(record)),
            }
            self.objects.push_back(record.command.clone());
            // The new worker knows nothing of what the client's copy holds.
            let slab = record.own_storage().and_then(|storage| storage.slab.as_ref());
            if let Some(slab) = slab.filter(|slab| slab.kind == SlabKind::Coarse) {
                let all = Span { address: slab.address as u64, size: slab.size as u64 };
                self.objects.push_back(encode(&Body::Forget(all)));
            }
        }
        for (id, records) in changed {
            let Some(program) = program_of(id) else { continue };
            if variables::has_any(&program, closure(records.into_iter()).into_values()) {
                return Err(obstacle(
                    "it has a program with program-scope variables, which cannot be carried",
                ));
            }
            let names = program.kernel_names();
            if !names.is_empty() {
                self.objects
                    .push_back(encode(&Body::OrderKernels(OrderKernels { program: Some(id), names })));
            }
        }
        Ok(())
    }
}
