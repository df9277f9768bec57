//! The emulation of one context.
//!
//! The device runs its steps in one order, and their effects on the replicas are applied in that order too. So a search
//! never takes a patch of the host's for a change of the device's, nor the lack of one.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use opencl_sys::{CL_COMPLETE, CL_INVALID_VALUE};
use telecl_proto::mirror::PAGE;
use telecl_proto::mirror::patch::LINE;
use telecl_proto::v1::Patch;
use telecl_proto::{ClResult, check, ensure};

use super::edits::Edits;
use super::kernels::Kernels;
use super::replica::Replica;
use super::search::{Pages, Search};
use crate::driver::{Context, Event, EventArgs, Queue, Transfer};
use crate::worker::bulk::Bulk;

/// Searching a gap of so many pages costs the device less than another launch would.
const GAP_PAGES: usize = 64;

/// While the device has more steps than this to do, the worker takes no more patches.
const MOST_STEPS: usize = 256;

pub struct Emulator {
    kernels: Kernels,
    /// The edits that the device has not been given yet.
    open: Option<Edits>,
    steps: VecDeque<Step>,
    /// What the next command that uses SVM must wait for.
    latest: Option<Rc<Event>>,
    /// The searches that have not been started.
    wanted: VecDeque<Vec<Pages>>,
    is_searching: bool,
    /// How many pages all searches have found, with wrapping.
    counted: u32,
    /// Several devices do not share coarse-grained memory while they run, so there all of its users take turns.
    takes_turns: bool,
}

enum Step {
    Write {
        /// It has no lines if it only keeps its slab.
        edits: Edits,
        transfer: Option<Transfer>,
        end: Rc<Event>,
    },
    Search(Search),
}

impl Emulator {
    /// Starts with the slab of this replica.
    pub fn new(context: &Context, bulk: Arc<Bulk>, first: &Rc<Replica>) -> ClResult<Self> {
        let (kernels, key) = Kernels::new(context.for_own_use(), bulk)?;
        let (open, steps, latest, wanted, is_searching, counted) = Default::default();
        let takes_turns = context.devices.len() > 1;
        let mut emulator = Self { kernels, open, steps, latest, wanted, is_searching, counted, takes_turns };
        emulator.end_write(Edits::new(first.clone()), Some(key)).map(|()| emulator)
    }

    pub fn clear(&mut self, replica: &Rc<Replica>) -> ClResult {
        self.begin_step()?;
        self.kernels.clear(replica)?;
        self.end_write(Edits::new(replica.clone()), None)
    }

    /// Takes a changed line of the host's. `bytes` has one byte for each bit of the mask.
    pub fn edit(&mut self, replica: &Rc<Replica>, at: usize, mask: u64, bytes: &[u8]) -> ClResult {
        ensure(at.is_multiple_of(LINE) && at < replica.slab.size, CL_INVALID_VALUE)?;
        if self.open.as_ref().is_some_and(|open| !open.takes(replica, at)) {
            self.flush()?;
        }
        self.open.get_or_insert_with(|| Edits::new(replica.clone())).add(at, mask, bytes);
        Ok(())
    }

    /// Gives the device the open edits.
    pub fn flush(&mut self) -> ClResult {
        let Some(edits) = self.open.take() else { return Ok(()) };
        self.begin_step()?;
        let transfer = self.kernels.scatter(&edits)?;
        self.end_write(edits, Some(transfer))
    }

    fn begin_step(&mut self) -> ClResult {
        let precedent = self.takes_turns.then(|| self.precedent()).flatten();
        precedent.into_iter().try_for_each(|event| self.kernels.fence(&[event]).map(drop))
    }

    fn end_write(&mut self, edits: Edits, transfer: Option<Transfer>) -> ClResult {
        let end = self.latest.insert(self.kernels.fence(&[])?).clone();
        self.steps.push_back(Step::Write { edits, transfer, end });
        Ok(())
    }

    /// What a command of the program's that uses SVM must wait for, to see the host's changes.
    pub fn precedent(&mut self) -> Option<Rc<Event>> {
        self.latest.take_if(|event| event.status() <= CL_COMPLETE);
        self.latest.clone()
    }

    /// Notes that such a command has been put in this queue.
    pub fn note_user(&mut self, queue: &Queue) -> ClResult {
        if self.takes_turns {
            self.latest = queue.marker(EventArgs { wait_list: &[], with_event: true })?.map(Rc::new);
            queue.flush()?;
        }
        Ok(())
    }

    /// Adds bytes of a slab to the search that is about to start. Each slab's must come together, in ascending order.
    pub fn want(&mut self, replica: &Rc<Replica>, bytes: Range<usize>) {
        let pages = bytes.start / PAGE..bytes.end.div_ceil(PAGE);
        if self.wanted.is_empty() {
            self.wanted.push_back(Vec::new());
        }
        match self.wanted[0].last_mut() {
            Some((last, known)) if Rc::ptr_eq(last, replica) && pages.start <= known.end + GAP_PAGES => {
                known.end = known.end.max(pages.end)
            }
            _ => self.wanted[0].push((replica.clone(), pages)),
        }
    }

    pub fn is_searching(&self) -> bool {
        self.is_searching || !self.wanted.is_empty()
    }

    /// Searches on, and passes on the patches that it finds. Returns `false` if it must wait for the device.
    pub fn search(&mut self, found: impl FnMut(Patch)) -> ClResult<bool> {
        if !self.is_searching
            && let Some(areas) = self.wanted.pop_front()
        {
            self.is_searching = true;
            self.flush()?;
            self.begin_step()?;
            let search = Search::start(&mut self.kernels, areas, self.counted)?;
            if self.takes_turns {
                self.latest = Some(search.read.event.clone());
            }
            self.steps.push_back(Step::Search(search));
        }
        self.reap()?;
        let Some(Step::Search(search)) = self.steps.front_mut() else { return Ok(false) };
        let Some(has_finished) = search.go_on(&self.kernels, &mut self.counted, found)? else {
            return Ok(false);
        };
        if has_finished {
            self.wanted.extend(search.leftovers());
            self.steps.pop_front();
            self.is_searching = false;
        }
        Ok(true)
    }

    /// Applies the writes that the device has finished, as far as no search comes before them.
    pub fn reap(&mut self) -> ClResult {
        while let Some(Step::Write { edits, transfer, end }) = self.steps.front_mut()
            && end.status() <= CL_COMPLETE
            && transfer.as_mut().is_none_or(|transfer| transfer.reclaim().is_some())
        {
            check(end.status().min(transfer.as_ref().map_or(CL_COMPLETE, |it| it.event.status())))?;
            edits.apply_to_replica();
            self.steps.pop_front();
        }
        Ok(())
    }

    pub fn is_busy(&self) -> bool {
        self.open.is_some() || !self.steps.is_empty()
    }

    /// Whether its search can go on only once the device has.
    pub fn awaits_device(&self) -> bool {
        self.is_searching && self.steps.front().is_some_and(Step::is_running)
    }

    pub fn is_backed_up(&self) -> bool {
        self.steps.iter().nth_back(MOST_STEPS).is_some_and(Step::is_running)
    }
}

impl Step {
    fn is_running(&self) -> bool {
        let (Self::Write { end, .. } | Self::Search(Search { read: Transfer { event: end, .. }, .. })) = self;
        end.status() > CL_COMPLETE
    }
}
