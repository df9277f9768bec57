//! The thread that talks to the front, sends heartbeats, and ends the process when its session is over.
//! It never calls the driver, so it is never stuck.

use std::convert::Infallible;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use telecl_proto::limits::{HEARTBEAT, RESUME_GRACE};
use telecl_proto::link::{Link, Waker, frame};
use telecl_proto::shared::Arena;
use telecl_proto::v1;

use super::account::{Account, Holdings, ask_front};
use super::bulk::Bulk;
use super::connections::Connections;
use super::timer::Timer;
use crate::control::{Order, Report, Status, Terms};
use crate::driver::process::{exit, is_unanswered};
use crate::sys::control_socket::Control;

const TICK: Duration = Duration::from_millis(200);

/// How long a client has at least for its first connection.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);

/// What the executor needs of its session.
pub struct Setting {
    pub connections: Arc<Connections>,
    pub bulk: Arc<Bulk>,
    pub account: Account,
    pub holdings: Arc<Holdings>,
    pub timer: Option<Arc<Timer>>,
    pub terms: Terms,
}

pub fn keep(control: &Arc<Control>, assigned: &mpsc::Sender<Setting>, waker: &'static Waker) -> ! {
    let Err(error) = watch(control, assigned, waker);
    end(control, &error)
}

/// So that all that the session has used is counted.
pub fn report_last(control: &Control, holdings: &Holdings) {
    // The front may have gone first.
    let _ = control.send(&Report::Status(holdings.status(false)));
}

/// Has the front tell the client why.
pub fn end(control: &Control, error: &anyhow::Error) -> ! {
    // First, since the front kills a worker as soon as it hears that it is ending.
    super::outlet::send_last_output();
    // The front may have gone first.
    let _ = control.send(&Report::Ending(format!("{error:#}")));
    exit(1)
}

fn watch(
    control: &Arc<Control>,
    assigned: &mpsc::Sender<Setting>,
    waker: &'static Waker,
) -> Result<Infallible> {
    let (Order::Assign(assignment), _) = control.receive()? else { bail!("the front assigned no session") };
    let (terms, resume_for, is_relayed) =
        (assignment.terms.clone(), assignment.resume_for, assignment.is_relayed);
    let bulk = Arc::new(Bulk::new(waker, assignment.is_local.then(|| Arena::create().ok()).flatten())?);
    let (connections, holdings) =
        (Connections::new(assignment, bulk.clone(), waker)?, Arc::new(Holdings::default()));
    let (timer, (answered, answers)) = (terms.time_limit.map(Timer::start).transpose()?, mpsc::channel());
    let account = Account::new(&terms, holdings.clone(), ask_front(control.clone(), answers));
    let setting = Setting {
        connections: connections.clone(),
        bulk: bulk.clone(),
        account,
        holdings: holdings.clone(),
        timer: timer.clone(),
        terms,
    };
    assigned.send(setting).or_else(|_| bail!("the worker is ending"))?;

    let (mut heard, mut reads) = (Instant::now() + FIRST_PATIENCE.saturating_sub(resume_for), 0);
    let (mut beaten, mut reported) = (Instant::now(), Status::default());
    loop {
        let link = connections.current();
        if sleep(control, link.as_deref()) {
            match control.receive()? {
                (Order::Connect, Some(connection)) => connections.admit(connection),
                (Order::Answer(answer), _) => answered.send(answer)?,
                _ => {}
            }
        }
        if let Some(verdict) = timer.as_ref().and_then(|timer| timer.verdict()) {
            bail!(verdict);
        }
        link.filter(|link| link.socket().has_hung_up()).inspect(|link| connections.lose(link));
        // In this order, since the flag is set just before the link is.
        let (was_shared, link) = (bulk.is_shared.load(SeqCst), connections.current());
        match &link {
            // No network can break a connection that has carried shared memory.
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
            // Its machine answers for a program that is stopped, as in a debugger.
            Some(link) if !is_relayed && !is_unanswered(link.socket().as_fd(), resume_for) => {}
            _ if heard.elapsed() > resume_for + RESUME_GRACE => {
                bail!("the client was absent for over {resume_for:?}")
            }
            _ => {}
        }
        let status = holdings.status(link.is_some());
        let is_due = beaten.elapsed() >= HEARTBEAT;
        // The front is only slow if this fails, or else its end of the socket closes next.
        if (is_due || status != reported) && control.send(&Report::Status(status.clone())).is_ok() {
            reported = status;
        }
        if is_due {
            beaten = Instant::now();
            // A link that fails here is found to have hung up next time round.
            let heartbeat =
                v1::Control { silent_millis: heard.elapsed().as_millis() as u64, ..Default::default() };
            let _ = link.map(|link| {
                if link.is_write_blocked() { link.flush() } else { link.send(frame::of(&heartbeat)) }
            });
        }
    }
}

/// Returns whether the front has sent something.
fn sleep(control: &Control, link: Option<&Link>) -> bool {
    let mut fds = vec![PollFd::new(control, PollFlags::IN)];
    fds.extend(link.map(|link| PollFd::new(link.socket(), PollFlags::RDHUP)));
    poll(&mut fds, Timespec::try_from(TICK).ok().as_ref()).is_ok() && !fds[0].revents().is_empty()
}
