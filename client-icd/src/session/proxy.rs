//! A session's part in a merged context: its proxies, and its links to the sessions on other servers.

use std::sync::Arc;

use opencl_sys::CL_SUBMITTED;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{AdoptLink, CreateUserEvent, Id, Receive, Release, SetUserEvent};

use super::callbacks::{self, Callback};
use super::completion::{Completion, when_all_finished};
use super::interface::Session;
use super::pending::OnFinish;
use crate::transport::Worker;

/// How often a link is tried while its sessions keep changing their workers.
const LINKING_TRIES: usize = 3;

/// A user event of the library's own, which stands for something that the session's worker cannot see.
#[derive(Clone)]
pub struct Proxy {
    pub completion: Arc<Completion>,
}

impl Proxy {
    /// One that will be set whatever the program does.
    pub fn new(session: &Arc<Session>) -> Self {
        Self::with_gate(session, None)
    }

    /// One that counts as a user event of the program's, until `ungate`.
    pub fn gated(session: &Arc<Session>) -> Self {
        Self::with_gate(session, Some(session.shell.update(|machine| machine.commands.add_user_event())))
    }

    fn with_gate(session: &Arc<Session>, gate: Option<u64>) -> Self {
        let completion = Completion::new(session, CL_SUBMITTED, gate);
        gate.inspect(|_| completion.begin_blocking());
        let on_finish = OnFinish { kept: vec![Box::new(session.proxies.clone())], ..OnFinish::default() };
        let tracked = completion.tracked(None, on_finish);
        drop(session.shell.update(|machine| machine.track_apart(completion.id, tracked)));
        session.tell(Body::CreateUserEvent(CreateUserEvent { id: Some(completion.id) }));
        completion.fail_if_lost();
        Self { completion }
    }

    pub fn ungate(&self) {
        self.completion.end_blocking();
    }

    /// The worker must not have been left to set it.
    pub fn set(&self, status: i32) {
        let (id, session) = (self.completion.id, &self.completion.session);
        callbacks::deferring(|| session.finish_locally(id, status));
        session.tell(Body::SetUserEvent(SetUserEvent { id: Some(id), status }));
        session.flush();
    }

    /// Leaves it to the worker to set it, and has the courier `retry` if that gives up. The worker may hear of the events
    /// that it `stands_for` before the client does, so nothing that follows it is seen to finish before they have.
    pub fn leave_to_worker(&self, receive: Receive, stands_for: Vec<Arc<Completion>>, retry: Callback) {
        let (id, session, mut retry) = (self.completion.id, self.completion.session.clone(), Some(retry));
        session.shell.update(|machine| {
            machine.hold_end(id, !stands_for.is_empty());
            machine.commands.data(id).map(|pending| std::mem::swap(&mut pending.on_finish.retry, &mut retry))
        });
        session.tell(Body::Receive(Receive { proxy: Some(id), ..receive }));
        session.flush();
        if !stands_for.is_empty() {
            let let_go = move || {
                session.shell.update(|machine| machine.hold_end(id, false));
                session.shell.handle_actions();
            };
            when_all_finished(stands_for, Box::new(let_go));
        }
    }
}

impl Session {
    /// Whether any command may be waiting for a proxy.
    pub fn has_proxies(&self) -> bool {
        Arc::strong_count(&self.proxies) > 1
    }

    pub fn takes_exchanges(&self) -> bool {
        self.shell.worker().takes_exchanges
    }

    /// Why its worker cannot be left to set proxies, if it cannot.
    pub fn obstacle_to_exchange(&self) -> Option<&'static str> {
        if self.keeps_log {
            Some("a checkpoint's log must have all that a server has been given")
        } else {
            (!self.takes_exchanges()).then_some("one of them is too old for that")
        }
    }

    /// How many links to another server its own has the cores for.
    pub fn useful_links(&self) -> usize {
        self.shell.worker().lanes
    }

    /// Has its server dial the other's, and gives the link to both workers. The error is for the user.
    pub fn link_to(&self, other: &Self) -> Result<Id, String> {
        let mut tries = 1..LINKING_TRIES;
        let linked = loop {
            let [own, theirs] = [self, other].map(|session| session.shell.worker());
            match own.link_to(&theirs) {
                Err(_) if tries.next().is_some() && (self.has_left(&own) | other.has_left(&theirs)) => {}
                linked => break linked.map_err(|error| error.to_string())?,
            }
        };
        let link = linked.ok_or("only servers that use TLS make links")?;
        for session in [self, other] {
            session.tell(Body::AdoptLink(AdoptLink { link: Some(link) }));
            session.flush();
        }
        Ok(link)
    }

    /// Whether it has another worker by now. Asking for an answer brings it back if it is parked, and outlasts a move.
    fn has_left(&self, worker: &Arc<Worker>) -> bool {
        self.call(Body::Release(Release::default())).is_ok() && !Arc::ptr_eq(&self.shell.worker(), worker)
    }
}
