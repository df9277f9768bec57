//! Which servers have the newest bytes of a storage, by ranges, and which unfinished commands still write them there.
//!
//! The table describes the state after all commands that have been planned. A transfer need not wait for the readers of the
//! bytes that it overwrites: it follows a writer on another server, which the program has ordered after those readers.

use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;
use telecl_proto::extent::Layout;
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::v1::Id;

use super::region::Shape;
use crate::lock::{Mutex, rank};
use crate::session::Completion;

/// With more unfinished writers of a range on one server, the next one waits for them, and so stands for them.
const WRITERS: usize = 16;

/// One of a context's devices.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Member {
    /// The number of its server among the context's.
    pub site: usize,
    pub device: Id,
}

/// An object that owns its bytes, or all of a context's SVM.
#[derive(Clone)]
pub struct Storage {
    pub(super) shape: Shape,
    pub(super) copies: Arc<Mutex<Copies, rank::Object>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    /// It reads only the rows of this layout, which has gaps.
    ReadRows(Layout),
    /// It may change any of the bytes, and keeps the others.
    Modify,
    Overwrite,
}

#[derive(Clone)]
pub struct Access {
    pub storage: Storage,
    pub range: Range<usize>,
    pub kind: Use,
}

impl Access {
    /// Leaves out repeats, as the launches of a command buffer have many.
    pub fn distinct(all: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut seen = FxHashMap::default();
        let is_new = |it: &Self| {
            seen.insert((Arc::as_ptr(&it.storage.copies), it.range.clone()), it.kind) != Some(it.kind)
        };
        all.into_iter().filter(is_new).collect()
    }
}

impl Storage {
    pub fn new(shape: Shape) -> Self {
        Self { shape, copies: Arc::default() }
    }

    pub fn is_svm(&self) -> bool {
        matches!(self.shape, Shape::Svm)
    }

    /// Whether no planned command has given any of these bytes a value.
    pub fn is_undefined(&self, range: &Range<usize>) -> bool {
        self.copies.lock().0.overlapping(range).all(|(_, part)| part.holders.is_empty())
    }

    /// Notes that these bytes have no value any more.
    pub fn discard(&self, range: Range<usize>) {
        self.copies.lock().edit(range, |part| (part.holders, part.alike, part.undo) = Default::default());
    }
}

/// A command or a proxy.
#[derive(Clone)]
struct Event(Arc<Completion>);

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.0.id == other.0.id
    }
}

impl Eq for Event {}

#[derive(Clone, PartialEq, Eq)]
struct Holder {
    /// The device that has last been given the bytes.
    member: Member,
    /// The copy is right only if these complete.
    needs: Vec<Event>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// A command, with its in-order queue and its number if it is sure to finish after that queue's earlier ones.
    Command(Option<(Id, u64)>),
    Crossing,
}

#[derive(Clone, PartialEq, Eq)]
struct Writer {
    site: usize,
    origin: Origin,
    event: Event,
}

/// What is known of a range. With no holder, its bytes are undefined.
#[derive(Clone, Default, PartialEq, Eq)]
struct Part {
    holders: Vec<Holder>,
    /// The sites that have an older copy, in which kernels may have changed only a little.
    alike: Vec<usize>,
    writers: Vec<Writer>,
    /// The last writer, if the driver may refuse it, and the holders before it.
    undo: Option<(Event, Vec<Holder>)>,
}

impl Holder {
    fn is_spoilt(&self) -> bool {
        self.needs.iter().any(|need| need.0.has_failed())
    }
}

impl Part {
    fn writers_on(&self, site: usize) -> impl Iterator<Item = &Writer> {
        self.writers.iter().filter(move |writer| writer.site == site && !writer.event.0.has_finished())
    }

    fn is_crowded_on(&self, site: usize) -> bool {
        self.writers_on(site).count() > WRITERS
    }
}

/// A range that a site lacks.
pub(super) struct Gap {
    pub range: Range<usize>,
    /// It is `None` if the bytes have been lost.
    pub source: Option<Member>,
    /// Whether the site may have most of them already.
    pub is_alike: bool,
}

#[derive(Default)]
pub(super) struct Copies(RangeMap<usize, Part>);

impl Copies {
    /// Lists what a site lacks of a range. Undefined bytes between two gaps may be taken along.
    pub fn gaps(&self, range: &Range<usize>, site: usize, is_lost: impl Fn(usize) -> bool) -> Vec<Gap> {
        let (mut gaps, mut can_join) = (Vec::<Gap>::new(), false);
        for (whole, part) in self.0.overlapping(range).filter(|(_, part)| !part.holders.is_empty()) {
            let good = || part.holders.iter().filter(|holder| !holder.is_spoilt());
            if good().any(|holder| holder.member.site == site) {
                can_join = false;
                continue;
            }
            let live = good().filter(|holder| !is_lost(holder.member.site));
            let best = live.min_by_key(|holder| holder.needs.iter().any(|need| !need.0.has_completed()));
            let (source, is_alike) = (best.map(|holder| holder.member), part.alike.contains(&site));
            let range = whole.start.max(range.start)..whole.end.min(range.end);
            match gaps.last_mut() {
                Some(last)
                    if can_join && last.source == source && range.start - last.range.end <= INLINE_BYTES =>
                {
                    (last.range.end, last.is_alike) = (range.end, last.is_alike || is_alike)
                }
                _ => gaps.push(Gap { range, source, is_alike }),
            }
            can_join = true;
        }
        gaps
    }

    /// What must complete for a site's copy of a range to be right.
    pub fn needs(&self, range: &Range<usize>, site: usize) -> Vec<Arc<Completion>> {
        let holders = self.0.overlapping(range).flat_map(|(_, part)| &part.holders);
        let needs = holders.filter(|holder| holder.member.site == site).flat_map(|holder| &holder.needs);
        needs.filter(|need| !need.0.has_completed()).map(|need| need.0.clone()).collect()
    }

    /// What must finish before nothing writes a site's copy of a range any more.
    pub fn writers(&self, range: &Range<usize>, site: usize) -> Vec<Arc<Completion>> {
        let mut latest = FxHashMap::<Id, (u64, &Event)>::default();
        for Writer { origin, event, .. } in
            self.0.overlapping(range).flat_map(|(_, part)| part.writers_on(site))
        {
            let (key, number) =
                if let Origin::Command(Some(place)) = origin { *place } else { (event.0.id, 0) };
            latest
                .entry(key)
                .and_modify(|it| *it = if number > it.0 { (number, event) } else { *it })
                .or_insert((number, event));
        }
        latest.into_values().map(|(_, event)| event.0.clone()).collect()
    }

    /// What a command that writes a range must wait for. The program has not ordered it after any crossing.
    pub fn rivals(&self, range: &Range<usize>, site: usize) -> Vec<Arc<Completion>> {
        let mut rivals = Vec::new();
        for (_, part) in self.0.overlapping(range) {
            let is_crowded = part.is_crowded_on(site);
            let writers =
                part.writers_on(site).filter(|writer| is_crowded || writer.origin == Origin::Crossing);
            rivals.extend(writers.map(|writer| writer.event.0.clone()));
        }
        rivals
    }

    /// Notes a crossing that follows the `writers` of a range on its site. With a `source`, it brings all of the range.
    pub fn note_crossing(
        &mut self,
        range: Range<usize>,
        to: Member,
        source: Option<Member>,
        proxy: &Arc<Completion>,
    ) {
        self.edit(range, |part| {
            part.writers.retain(|writer| writer.site != to.site);
            part.writers.push(Writer {
                site: to.site,
                origin: Origin::Crossing,
                event: Event(proxy.clone()),
            });
            if let Some(member) = source {
                if part.holders.is_empty() {
                    part.holders.push(Holder { member, needs: Vec::new() });
                }
                part.holders.retain(|holder| holder.member.site != to.site);
                part.holders.push(Holder { member: to, needs: vec![Event(proxy.clone())] });
            }
        });
    }

    /// Notes a command that waits for its `rivals`. What it writes is right only if all of `needs` complete.
    pub fn note_write(
        &mut self,
        access: &Access,
        member: Member,
        writer: (Origin, &Arc<Completion>),
        needs: &[Arc<Completion>],
    ) {
        let ((origin, command), site) = (writer, member.site);
        let queue_of =
            |origin| if let Origin::Command(place) = origin { place.map(|(queue, _)| queue) } else { None };
        self.edit(access.range.clone(), |part| {
            let (is_crowded, queue) = (part.is_crowded_on(site), queue_of(origin));
            let is_replaced =
                |earlier: &Writer| is_crowded || (queue.is_some() && queue_of(earlier.origin) == queue);
            part.writers.retain(|earlier| earlier.site != site || !is_replaced(earlier));
            part.writers.push(Writer { site, origin, event: Event(command.clone()) });
            part.alike.extend(part.holders.iter().map(|holder| holder.member.site));
            part.alike.retain(|&other| other != site && access.kind == Use::Modify);
            part.alike.sort_unstable();
            part.alike.dedup();
            part.holders = vec![Holder { member, needs: needs.iter().cloned().map(Event).collect() }];
        });
    }

    /// Call it before `note_write`, with the command if the driver may refuse that.
    pub fn prepare_undo(&mut self, range: Range<usize>, command: Option<&Arc<Completion>>) {
        if command.is_some() || self.0.overlapping(&range).any(|(_, part)| part.undo.is_some()) {
            self.edit(range, |part| part.undo = command.map(|it| (Event(it.clone()), part.holders.clone())));
        }
    }

    /// Gives a range back to the holders that it had before a command which has been refused.
    pub fn undo(&mut self, range: Range<usize>, command: &Completion) {
        self.edit(range, |part| {
            if let Some((_, holders)) = part.undo.take_if(|(writer, _)| writer.0.id == command.id) {
                part.holders = holders;
            }
        });
    }

    /// Changes each part of a range, and forgets there what has finished.
    fn edit(&mut self, range: Range<usize>, change: impl Fn(&mut Part)) {
        let clip = |whole: &Range<usize>| whole.start.max(range.start)..whole.end.min(range.end);
        let known = self.0.overlapping(&range).map(|(whole, part)| (clip(whole), part.clone()));
        let parts: Vec<_> = known.chain(self.0.gaps(&range).map(|gap| (gap, Part::default()))).collect();
        for (range, mut part) in parts {
            part.writers.retain(|writer| !writer.event.0.has_finished());
            part.holders.iter_mut().for_each(|holder| holder.needs.retain(|need| !need.0.has_completed()));
            part.undo.take_if(|(writer, _)| writer.0.has_completed());
            change(&mut part);
            if part == Part::default() { self.0.remove(range) } else { self.0.insert(range, part) }
        }
    }
}
