//! What the exchange with other servers needs of the schedule: hearing when commands have finished, and setting proxies.

use telecl_proto::ClResult;
use telecl_proto::limits::WAIT_LIST;
use telecl_proto::v1::notice::Body;
use telecl_proto::v1::{Done, Id, Unreceived};

use super::{Dependencies, DriverQueue, HELD, Schedule, Urgency};
use crate::worker::schedule::watches::Watch;

impl<Q: DriverQueue> Schedule<Q> {
    /// Fails if there is no room for an exchange beside so many `others`.
    pub fn admit_exchange(&mut self, others: usize) -> ClResult {
        self.within_limit(others + 1, HELD, "unfinished exchanges")
    }

    /// Has `take_ended_watches` say when these events have finished, and the zeroing of a `context`'s new memory too.
    pub fn watch(&mut self, wait_for: &[Id], follows: &[Id], context: Option<u64>) -> ClResult<Watch> {
        self.admit_exchange(self.watches.count())?;
        self.within_limit(wait_for.len() + follows.len(), WAIT_LIST, "unfinished events in a wait list")?;
        for &id in wait_for.iter().chain(follows) {
            if self.session.events.get(&id).is_some_and(|event| event.urgency.get() == Urgency::Quiet) {
                self.request_report(Some(id))?;
            }
        }
        let zeroing = context.and_then(|context| self.unfinished_zeroing(context));
        let known = |id| self.session.events.get(id).cloned();
        let mut dependencies = Dependencies::new(wait_for.iter().filter_map(known));
        dependencies.follow(follows.iter().filter_map(known).chain(zeroing));
        Ok(self.watches.add(dependencies))
    }

    /// Each comes with the status that its events would give a command.
    pub fn take_ended_watches(&mut self) -> Vec<(Watch, i32)> {
        std::mem::take(&mut self.watches.ended)
    }

    /// Sets a proxy, and tells the client before it hears of any command that has waited for it.
    pub fn settle_proxy(&mut self, proxy: Id, status: i32) {
        // This fails only for a client that has set or released the event itself.
        if self.set_user_event(Some(proxy), status).is_ok() {
            let done = Done { event: Some(proxy), status, ..Done::default() };
            self.session.notices.push(Body::Done(done), Urgency::Awaited);
        }
    }

    /// Leaves a proxy to the client.
    pub fn return_proxy(&mut self, proxy: Id) {
        self.session.notices.push(Body::Unreceived(Unreceived { proxy: Some(proxy) }), Urgency::Awaited);
    }
}
