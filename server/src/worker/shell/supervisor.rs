//! The supervisor: the thread that talks to the front, sends heartbeats, and ends the process when its session is over.
//! It never calls the driver, so it is never stuck.

use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::task::{self, Wake};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::Bytes;
use telecl_proto::content::ContentHash;
use telecl_proto::limits::{HEARTBEAT, RESUME_GRACE};
use telecl_proto::link::lane::Wakers;
use telecl_proto::link::{Waker, frame};
use telecl_proto::shared::Arena;
use telecl_proto::v1;

use super::connections::Connections;
use super::handover::{Channels, Wish};
use super::transport::send_last_output;
use crate::cache::ContentStore;
use crate::control::{Access, Bounds, Order, REST, Report, Status, Terms};
use crate::sys::control_socket::Control;
use crate::sys::tcp_state::is_unanswered;
use crate::sys::worker_process::{exit, wait_for_front};
use crate::worker::bulk::{Bulk, ContentCache};
use crate::worker::peer_links::PeerLinks;
use crate::worker::quota::{Account, Holdings, Timer, ask_front};

const TICK: Duration = Duration::from_millis(200);

/// How long a client has at least for its first connection.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);

/// What the executor needs of its session.
pub struct Session {
    pub connections: Arc<Connections>,
    pub bulk: Arc<Bulk>,
    pub content: Arc<ContentStore>,
    pub account: Account,
    pub holdings: Arc<Holdings>,
    pub timer: Option<Arc<Timer>>,
    pub terms: Terms,
    pub handover: Channels,
    pub updates: mpsc::Receiver<Update>,
    /// This wakes the executor.
    pub wake: task::Waker,
}

/// An order of the front's that changes what the executor may do.
pub enum Update {
    Bounds(Bounds),
    Access(usize, Access),
}

/// Lets the parts of the worker that do no I/O wake the executor.
struct WakeExecutor(&'static Waker);

impl Wake for WakeExecutor {
    fn wake(self: Arc<Self>) {
        self.0.wake();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.wake();
    }
}

impl ContentCache for Arc<ContentStore> {
    fn get(&self, hash: &ContentHash) -> Option<Bytes> {
        ContentStore::get(self, hash)
    }

    fn put(&self, hash: ContentHash, data: Bytes) {
        ContentStore::put(self, hash, data);
    }
}

pub fn run(
    control: &Arc<Control>,
    assigned: &mpsc::Sender<Session>,
    waker: &'static Waker,
    content: Arc<ContentStore>,
) -> ! {
    let Err(error) = watch(control, assigned, waker, content);
    end(control, &error)
}

/// Sends the front a last status, so that all that the session has used is counted.
pub fn report_last(control: &Control, holdings: &Holdings) {
    // The front may have gone first.
    let _ = control.send(&Report::Status(holdings.status(false)));
}

/// Ends the process, and has the front tell the client why.
pub fn end(control: &Control, error: &anyhow::Error) -> ! {
    stop(control, &Report::Ending(format!("{error:#}")))
}

fn stop(control: &Control, reason: &Report) -> ! {
    // This comes first, since the front kills a worker as soon as it hears that it is ending.
    send_last_output();
    // The front may have gone first.
    let _ = control.send(reason);
    exit(1)
}

fn watch(
    control: &Arc<Control>,
    assigned: &mpsc::Sender<Session>,
    waker: &'static Waker,
    content: Arc<ContentStore>,
) -> Result<Infallible> {
    let (Order::Assign(assignment), parked) = control.receive()? else {
        bail!("the front assigned no session")
    };
    let (terms, resume_for, is_relayed) =
        (assignment.terms.clone(), assignment.resume_for, assignment.is_relayed);
    let (wake, lane_wakers) = (task::Waker::from(Arc::new(WakeExecutor(waker))), Arc::new(Wakers::default()));
    let (lanes, arena) = (lane_wakers.clone(), assignment.is_local.then(|| Arena::create().ok()).flatten());
    let bulk =
        Arc::new(Bulk::new(wake.clone(), move |count| lanes.wake(count), arena)?.with_cache(content.clone()));
    let (connections, holdings) =
        (Connections::new(assignment, bulk.clone(), lane_wakers, waker)?, Arc::new(Holdings::default()));
    let (timer, (answered, answers)) =
        (terms.bounds.time_limit.map(Timer::start).transpose()?, mpsc::channel());
    let account =
        Account::new(&terms, holdings.clone(), ask_front(control.clone(), answers, holdings.clone()));
    let ((wished, wishes), park_after) = (mpsc::channel(), terms.park_after);
    let (peer_links, (updated, updates)) = (Arc::<PeerLinks>::default(), mpsc::channel());
    let session = Session {
        connections: connections.clone(),
        bulk: bulk.clone(),
        content,
        account,
        holdings: holdings.clone(),
        timer: timer.clone(),
        terms,
        handover: Channels {
            control: control.clone(),
            wishes,
            parked: parked.map(Into::into),
            peer_links: peer_links.clone(),
        },
        updates,
        wake,
    };
    assigned.send(session).or_else(|_| bail!("the worker is ending"))?;

    let (mut heard, mut reads) = (Instant::now() + FIRST_PATIENCE.saturating_sub(resume_for), 0);
    let (mut last_heartbeat, mut reported) = (Instant::now(), Status::default());
    let wish = |wish| wished.send(wish).map(|()| waker.wake()).or_else(|_| bail!("the worker is ending"));
    let update =
        |update| updated.send(update).map(|()| waker.wake()).or_else(|_| bail!("the worker is ending"));
    let mut used = Instant::now();
    loop {
        let (link, mut has_lapsed) = (connections.current(), false);
        if wait_for_front(control, link.as_ref().map(|link| link.socket()), TICK) {
            match control.receive()? {
                (Order::Connect, Some(connection)) => connections.admit(connection),
                (Order::Peer((high, low)), Some(socket)) => {
                    peer_links.add(v1::Id { high, low }, socket.into())
                }
                (Order::Answer(answer), _) => answered.send(answer)?,
                (Order::Park, Some(out)) => wish(Wish::Park(out.into()))?,
                (Order::Move, _) => wish(Wish::Move)?,
                (Order::Access(device, access), _) => update(Update::Access(device, access))?,
                (Order::Bounds(bounds), _) => {
                    timer.iter().for_each(|timer| timer.extend(bounds.time_limit));
                    update(Update::Bounds(bounds))?
                }
                _ => {}
            }
        }
        if let Some(verdict) = timer.as_ref().and_then(|timer| timer.verdict()) {
            bail!(verdict);
        }
        link.filter(|link| link.socket().has_hung_up()).inspect(|link| connections.lose(link));
        // The flag is read before the link, since it is set just before the link is.
        let (was_shared, link) = (bulk.is_shared.load(SeqCst), connections.current());
        match &link {
            // No network can break a connection that has carried shared memory, so the client has exited.
            None if was_shared => {
                report_last(control, &holdings);
                exit(0)
            }
            Some(link)
                if std::mem::replace(&mut reads, link.socket().reads()) != reads
                    || link.socket().has_input() =>
            {
                heard = Instant::now()
            }
            // The client's machine still answers while its program is stopped, as in a debugger.
            Some(link) if !is_relayed && !is_unanswered(link.socket(), resume_for) => {}
            _ if heard.elapsed() <= resume_for + RESUME_GRACE => {}
            _ if park_after.is_some() => has_lapsed = true,
            _ => stop(control, &Report::Absent(resume_for)),
        }
        if holdings.take_activity() {
            used = Instant::now();
        }
        let is_idle = park_after.is_some_and(|park_after| used.elapsed() >= park_after);
        let is_resting = park_after.is_some() && used.elapsed() >= REST;
        let status = Status { is_resting, is_idle, has_lapsed, ..holdings.status(link.is_some()) };
        let is_due = last_heartbeat.elapsed() >= HEARTBEAT;
        // If this fails, the front is either slow or gone. The next `receive` finds out if it is gone.
        if (is_due || status != reported) && control.send(&Report::Status(status.clone())).is_ok() {
            reported = status;
        }
        if is_due {
            last_heartbeat = Instant::now();
            // A link that fails here is found to have hung up next time round.
            let heartbeat =
                v1::Control { silent_millis: heard.elapsed().as_millis() as u64, ..Default::default() };
            let _ = link.map(|link| {
                if link.is_write_blocked() { link.flush() } else { link.send(frame::of(&heartbeat)) }
            });
        }
    }
}
