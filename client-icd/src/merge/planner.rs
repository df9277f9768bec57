//! Planning a merged context's commands. Every method that changes the plan is called under the context's `Submit` lock.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use opencl_sys::{CL_COMPLETE, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST};
use parking_lot::Condvar;
use rustc_hash::{FxHashMap, FxHashSet};
use telecl_proto::ClResult;
use telecl_proto::limits::{CHUNK_BYTES, INLINE_BYTES};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{CreateQueue, Id};

use super::copies::{Access, Copies, Gap, Member, Origin, Storage, Use};
use super::crossing::{Cargo, Crossing, Side};
use super::gates::{Gates, Obstacles, Order};
use super::region::{Region, Shape};
use super::routes::Routes;
use crate::lock::{Mutex, rank};
use crate::ordering::RemoteQueue;
use crate::session::{Completion, LOST, Proxy, Session, when_all_finished};
use crate::shadow::Shadow;
use crate::stats;

/// A large range is divided among several links, each of which takes a core on both sides. Each gets at least this much.
const STRIPE_BYTES: usize = 8 << 20;

type Events = Vec<Arc<Completion>>;

pub struct Command {
    pub member: Member,
    pub order: Order,
    pub accesses: Vec<Access>,
    /// Whether the driver may refuse it, so that it never comes to exist.
    pub may_be_refused: bool,
}

/// A command that has been sent with a proxy, and is to be planned later.
struct Held {
    command: Command,
    waits: Events,
    gate: Proxy,
}

/// What is to be noted once a command has been sent.
pub struct Admission(Admitted);

impl Admission {
    pub fn is_held(&self) -> bool {
        matches!(self.0, Admitted::Held(..))
    }
}

enum Admitted {
    Held(Held, Obstacles),
    /// With all that it waits for.
    Planned(Command, Events),
    Cancelled,
}

pub struct Planner {
    context: Id,
    sessions: Vec<Arc<Session>>,
    /// The context's coarse-grained SVM.
    pub svm: Storage,
    shadow: Arc<Shadow>,
    gates: Mutex<Gates<(Held, Arc<Completion>)>, rank::Object>,
    user_event_set: Condvar,
    routes: Arc<Routes>,
    /// The queues of the crossings, one for each device that has had any.
    queues: Mutex<FxHashMap<Member, Arc<RemoteQueue>>, rank::Object>,
    planned: AtomicU64,
}

impl Planner {
    pub fn new(context: Id, sessions: Vec<Arc<Session>>, shadow: Arc<Shadow>) -> Self {
        Self {
            context,
            routes: Routes::new(sessions.clone()),
            sessions,
            svm: Storage::new(Shape::Svm),
            shadow,
            gates: Mutex::default(),
            user_event_set: Condvar::new(),
            queues: Mutex::default(),
            planned: 0.into(),
        }
    }

    /// Replaces a command's unfinished `waits` by events of its own server. Call `note_sent` next.
    pub fn admit(&self, command: Command, waits: &mut Events) -> Admission {
        let (all, session) = (std::mem::take(waits), &self.sessions[command.member.site]);
        let is_cancelled = all.iter().any(|wait| wait.is_cancelled());
        let blockers =
            self.gates.lock().blockers(command.order, all.iter().map(|wait| wait.id), is_cancelled);
        waits.extend(all.iter().filter(|wait| is_of(wait, session)).cloned());
        Admission(if let Some(blockers) = blockers {
            let gate = Proxy::gated(session);
            waits.push(gate.completion.clone());
            Admitted::Held(Held { command, waits: all, gate }, blockers)
        } else if is_cancelled {
            waits.push(failed(session, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST));
            Admitted::Cancelled
        } else {
            waits.extend(self.plan(&command, &all));
            Admitted::Planned(command, waits.clone())
        })
    }

    pub fn note_sent(&self, Admission(admitted): Admission, completion: &Arc<Completion>) {
        match admitted {
            Admitted::Held(held, blockers) => self.gates.lock().hold(
                completion.id,
                held.command.order,
                blockers,
                (held, completion.clone()),
            ),
            Admitted::Planned(command, waits) => self.note_writes(&command, completion, &waits),
            Admitted::Cancelled => completion.note_cancelled(),
        }
    }

    /// Notes that the driver has refused a command, so that it has written nothing and holds back no other.
    pub fn note_refused(&self, completion: &Completion, accesses: &[Access]) {
        accesses
            .iter()
            .for_each(|access| access.storage.copies.lock().undo(access.range.clone(), completion));
        self.release(completion.id, true);
    }

    /// Notes that a held command has failed with its server, so that what waits for it fails too.
    pub fn note_lost(&self, completion: &Completion) {
        self.release(completion.id, false);
    }

    pub fn make_user_event(&self) -> Arc<Completion> {
        let event = Completion::of_user_alone(&self.sessions[0]);
        self.gates.lock().add_user_event(event.id);
        event
    }

    pub fn set_user_event(&self, event: &Completion, status: i32) -> ClResult {
        event.set_alone(status)?;
        self.release(event.id, status != CL_COMPLETE);
        self.user_event_set.notify_all();
        Ok(())
    }

    /// It needs no `Submit` lock.
    pub fn forget_user_event(&self, event: &Completion) {
        self.gates.lock().forget_user_event(event.id);
    }

    /// It needs no `Submit` lock.
    pub fn await_user_event(&self, event: &Completion) {
        let mut gates = self.gates.lock();
        while !event.has_finished() {
            gates.wait(&self.user_event_set);
        }
    }

    /// Plans the commands that have waited only for this event.
    fn release(&self, event: Id, cancels: bool) {
        let released = self.gates.lock().release(event, cancels);
        for ((held, completion), is_cancelled) in &released {
            if *is_cancelled || held.waits.iter().any(|wait| wait.is_cancelled()) {
                completion.note_cancelled();
            }
        }
        for ((Held { command, mut waits, gate }, completion), _) in released {
            if completion.is_cancelled() {
                gate.set(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
            } else if completion.has_finished() {
                self.note_writes(&command, &completion, std::slice::from_ref(&completion));
            } else {
                waits.retain(|wait| !wait.has_completed());
                let (site, more) = (command.member.site, self.plan(&command, &waits));
                waits.retain(|wait| is_of(wait, &self.sessions[site]));
                self.note_writes(&command, &completion, &[waits, more.clone()].concat());
                self.start(gate.clone(), None, self.side(site, more, Vec::new()), None);
            }
            gate.ungate();
        }
    }

    /// Starts the crossings that a command needs. Returns what it must wait for, besides those of its `waits` that are
    /// on its own server.
    fn plan(&self, Command { member, accesses, .. }: &Command, waits: &Events) -> Events {
        let mut more = Events::new();
        for (site, session) in self.sessions.iter().enumerate().filter(|(site, _)| *site != member.site) {
            let theirs: Events = waits.iter().filter(|wait| is_of(wait, session)).cloned().collect();
            if !theirs.is_empty() {
                let proxy = Proxy::new(&self.sessions[member.site]);
                more.push(proxy.completion.clone());
                let (from, to) =
                    (self.side(site, theirs, Vec::new()), self.side(member.site, Vec::new(), Vec::new()));
                self.start(proxy, Some(from), to, None);
            }
        }
        accesses.iter().for_each(|access| self.fetch(access, *member, &mut more));
        let mut seen: FxHashSet<_> = waits.iter().map(|wait| wait.id).collect();
        more.retain(|wait| !wait.has_completed() && seen.insert(wait.id));
        more
    }

    /// Brings what a device's server lacks for one access, and adds to what the command `waits` for.
    fn fetch(&self, access: &Access, to: Member, waits: &mut Events) {
        let (mut copies, mut fetches) = (access.storage.copies.lock(), Vec::new());
        if access.kind != Use::Overwrite {
            for gap in copies.gaps(&access.range, to.site, |site| self.sessions[site].is_lost()) {
                match self.divide(access, &gap, to) {
                    Some((from, parts)) => fetches.extend(
                        parts
                            .into_iter()
                            .map(|part| self.prepare(&mut copies, part, [from, to], gap.is_alike)),
                    ),
                    None => fetches.push(Err(LOST)),
                }
            }
            waits.extend(copies.needs(&access.range, to.site));
        }
        if matches!(access.kind, Use::Modify | Use::Overwrite) {
            waits.extend(copies.rivals(&access.range, to.site));
        }
        drop(copies);
        for fetch in fetches {
            match fetch {
                Ok(Fetch { proxy, sides: [from, to], members, part, compares }) => {
                    waits.push(proxy.completion.clone());
                    let cargo = Cargo {
                        region: part.region,
                        compares,
                        link: part.link,
                        queues: members.map(|it| self.queue(it)),
                    };
                    self.start(proxy, Some(from), to, Some(cargo));
                }
                Err(code) => waits.push(failed(&self.sessions[to.site], code)),
            }
        }
    }

    /// The source of a gap, and the parts in which it travels. It is `None` if its bytes have been lost.
    fn divide(&self, access: &Access, gap: &Gap, to: Member) -> Option<(Member, Vec<Part>)> {
        let (from, shape, range) = (gap.source?, access.storage.shape, gap.range.clone());
        if let Use::ReadRows(layout) = access.kind
            && range == access.range
        {
            return Some((
                from,
                vec![Part {
                    region: Region::new(shape, range.start, layout),
                    range,
                    is_whole: false,
                    link: 0,
                }],
            ));
        }
        let links = match shape {
            Shape::Buffer(_) | Shape::Svm if range.len() >= 2 * STRIPE_BYTES => [from, to]
                .map(|it| self.sessions[it.site].useful_links())
                .into_iter()
                .fold(range.len() / STRIPE_BYTES, usize::min),
            _ => 1,
        };
        let stripe = range.len().div_ceil(links).next_multiple_of(CHUNK_BYTES);
        let part = |(link, start): (usize, usize)| {
            let range = start..range.end.min(start + stripe);
            Some(Part { region: Region::of_range(shape, range.clone()).ok()?, range, is_whole: true, link })
        };
        Some((from, range.clone().step_by(stripe).enumerate().map(part).collect::<Option<_>>()?))
    }

    /// Enters one part's crossing in the table.
    fn prepare(
        &self,
        copies: &mut Copies,
        part: Part,
        members: [Member; 2],
        is_alike: bool,
    ) -> ClResult<Fetch> {
        let ([from, to], range) = (members, &part.range);
        let sides = [
            self.side(from.site, copies.needs(range, from.site), copies.writers(range, from.site)),
            self.side(to.site, Vec::new(), copies.writers(range, to.site)),
        ];
        let proxy = Proxy::new(&self.sessions[to.site]);
        copies.note_crossing(range.clone(), to, part.is_whole.then_some(from), &proxy.completion);
        let compares = is_alike && part.is_whole && range.len() > INLINE_BYTES;
        Ok(Fetch { proxy, sides, members, part, compares })
    }

    /// A command that waits for anything may fail because a server is lost, and must then take what it writes with it.
    fn note_writes(&self, command: &Command, completion: &Arc<Completion>, waits: &[Arc<Completion>]) {
        let Command { member, order, accesses, may_be_refused } = command;
        let needs =
            if *may_be_refused || waits.is_empty() { waits } else { std::slice::from_ref(completion) };
        let is_in_order = order.after_all && order.is_barrier && !may_be_refused;
        let origin = Origin::Command(is_in_order.then(|| (order.queue, self.planned.fetch_add(1, Relaxed))));
        for access in accesses.iter().filter(|access| matches!(access.kind, Use::Modify | Use::Overwrite)) {
            let mut copies = access.storage.copies.lock();
            copies.prepare_undo(access.range.clone(), may_be_refused.then_some(completion));
            copies.note_write(access, *member, (origin, completion), needs);
        }
    }

    fn side(&self, site: usize, wait_for: Events, follows: Events) -> Side {
        Side { site, session: self.sessions[site].clone(), wait_for, follows }
    }

    fn start(&self, proxy: Proxy, from: Option<Side>, to: Side, cargo: Option<Cargo>) {
        let crossing = Arc::new(Crossing { proxy, from, to, cargo, tries: 0.into() });
        if crossing.cargo.is_some() || !self.shadow.is_twin_in_use() {
            return self.routes.start(crossing);
        }
        // What it lets run must see the changes that the host and the source have made to twinned memory. The source's
        // reach the client before the news that its events have finished.
        let awaited = crossing.from.iter().flat_map(|from| from.wait_for.clone()).collect();
        crossing.from.iter().for_each(|from| from.session.flush());
        let (shadow, routes) = (self.shadow.clone(), self.routes.clone());
        let go_on = move || {
            stats::charging(stats::CROSSINGS, || shadow.catch_up(crossing.to.site));
            routes.start(crossing);
        };
        when_all_finished(awaited, Box::new(go_on));
    }

    fn queue(&self, member: Member) -> Arc<RemoteQueue> {
        let make = || {
            let queue = RemoteQueue::new(self.sessions[member.site].clone(), 0);
            let (id, context, device) = (Some(queue.id), Some(self.context), Some(member.device));
            queue.session.tell(Body::CreateQueue(CreateQueue {
                id,
                context,
                device,
                ..CreateQueue::default()
            }));
            queue
        };
        self.queues.lock().entry(member).or_insert_with(make).clone()
    }
}

/// What one crossing brings of a range.
struct Part {
    range: Range<usize>,
    region: Region,
    /// Whether the region is all of the range, and not only some rows of it.
    is_whole: bool,
    link: usize,
}

/// A crossing that is in the table, and has yet to be started.
struct Fetch {
    proxy: Proxy,
    sides: [Side; 2],
    members: [Member; 2],
    part: Part,
    compares: bool,
}

/// Whether this session's worker knows the event.
fn is_of(event: &Completion, session: &Arc<Session>) -> bool {
    Arc::ptr_eq(&event.session, session) && !event.is_of_user_alone()
}

/// An event that fails whatever waits for it.
fn failed(session: &Arc<Session>, status: i32) -> Arc<Completion> {
    let proxy = Proxy::new(session);
    proxy.set(status);
    proxy.completion
}
