//! Telling the client what has happened, in an order that it can rely on: a kernel's output, and its
//! changes to twinned memory, go ahead of the news that it has ended.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use telecl_proto::mirror::runs::{self, Runs};
use telecl_proto::v1::Patch;
use telecl_proto::v1::notice::Body;

use super::handlers::Handlers;
use super::notices::Notices;
use super::outlet::Outlet;
use super::registry::Registry;
use super::schedule::Written;
use crate::driver::Slab;

/// Patches and output wait while this much is unacknowledged.
const KEPT_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Reporter {
    /// What is still to be searched for changes.
    sweep: VecDeque<(Arc<Slab>, Range<usize>)>,
    /// The news that waits for that, each with whether it is quiet.
    held: Vec<(Body, bool)>,
}

impl Reporter {
    /// Sends what is due. Returns whether there is more to do at once.
    pub fn report(&mut self, handlers: &mut Handlers, outlet: &Mutex<Outlet>, napped: bool) -> bool {
        let Handlers { schedule, notices, registry, bulk, account, .. } = handlers;
        if napped {
            schedule.note_started();
        }
        if self.held.is_empty() && self.sweep.is_empty() {
            let written = schedule.take_news(&mut self.held);
            self.sweep = plan_sweep(registry, written);
        }
        let (allowance, mut outlet) = (account.review(), outlet.lock());
        notices.drain(..).for_each(|body| outlet.notices.push(body));
        let has_room = |outlet: &Outlet| {
            outlet.notices.sequencer.kept_bytes() < KEPT_BYTES
                && outlet.link.as_ref().is_some_and(|link| !link.is_write_blocked())
        };
        let mut is_printing = napped || !self.held.is_empty();
        while is_printing && has_room(&outlet) {
            is_printing = outlet.send_output();
        }
        if has_room(&outlet) {
            self.sweep_on(&mut outlet.notices);
        }
        let is_through = self.sweep.is_empty() && (!is_printing || self.held.is_empty());
        if is_through {
            for (body, quiet) in self.held.drain(..) {
                if quiet {
                    outlet.notices.push_quietly(body)
                } else {
                    outlet.notices.push(body)
                }
                // Keeps a run of small reads from growing into one huge message.
                if outlet.notices.sequencer.open_bytes() > 1 << 20 {
                    outlet.flush();
                }
            }
        }
        if let Some(allowance) = allowance {
            outlet.notices.push(Body::Allowance(allowance));
        }
        outlet.notices.add_freed(bulk.take_freed(), || bulk.is_crowded());
        outlet.flush();
        if is_through { schedule.has_news() } else { has_room(&outlet) }
    }

    /// Goes on until the batch is worth sending, or until other commands should have a turn.
    fn sweep_on(&mut self, notices: &mut Notices) {
        while notices.sequencer.open_bytes() < 256 << 10
            && let Some((slab, rest)) = self.sweep.front_mut()
        {
            let send = |offset, lines: Vec<u8>| {
                slab.meter().count_out(lines.len());
                notices.push(Body::Patch(Patch {
                    slab: Some(slab.id),
                    offset: offset as u64,
                    lines: lines.into(),
                }))
            };
            slab.twin.as_ref().and_then(|twin| twin.next_patch(rest, send));
            if rest.start < rest.end {
                return;
            }
            self.sweep.pop_front();
        }
    }
}

fn plan_sweep(registry: &Registry, written: Written) -> VecDeque<(Arc<Slab>, Range<usize>)> {
    let Written { mut spans, kinds } = written;
    if spans.is_empty() && kinds == 0 {
        return VecDeque::new();
    }
    spans.sort_unstable_by_key(|span| span.address);
    let mut spans = spans.into_iter().peekable();
    let mut sweep = VecDeque::new();
    for slab in registry.slabs() {
        let (Some(twin), mut ranges) = (&slab.twin, Runs::new()) else { continue };
        if kinds & slab.kind.bit() != 0 {
            ranges.push(0..slab.size);
        }
        while let Some(span) = spans.next_if(|span| (span.address as usize) < slab.address + slab.size) {
            // Its slab may have been released meanwhile.
            if let Ok(range) = slab.offsets(span.address as usize, span.size as usize) {
                runs::push(&mut ranges, range);
            }
        }
        sweep.extend(ranges.into_iter().map(|range| (slab.clone(), twin.look(range))));
    }
    sweep
}
