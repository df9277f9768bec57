//! Which way a crossing goes: over a link between its two servers, or through the client. Links are made when they are
//! first needed, and again when they have closed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use telecl_proto::v1::Id;

use super::crossing::Crossing;
use super::relay;
use crate::lock::{Mutex, rank};
use crate::session::Session;
use crate::{guest, stats};

/// A crossing whose links have closed this often is relayed, since the client's connections lose nothing when they drop.
const TRIES: usize = 3;

/// Two servers that could not be linked are tried again after this time. Their crossings are relayed meanwhile.
const REST: Duration = Duration::from_secs(10);

/// When and why that was, by the servers' names. It outlasts a context, since finding out may take seconds.
static FAILURES: Mutex<BTreeMap<[String; 2], (Instant, String)>> = Mutex::new(BTreeMap::new());

/// The numbers of two sites, the lower first.
type Pair = [usize; 2];

#[derive(Default)]
struct Route {
    links: Vec<Id>,
    /// How many links the thread that makes them is to stop at. It is 0 while there is no such thread.
    wanted: usize,
    /// The crossings that wait for that thread.
    waiting: Vec<Arc<Crossing>>,
    /// Which of the two servers has dialled last.
    dialler: usize,
}

pub struct Routes {
    sessions: Vec<Arc<Session>>,
    routes: Mutex<FxHashMap<Pair, Route>, rank::Object>,
}

enum Way {
    Link(Id),
    Relay(String),
    /// The crossing waits for a link.
    Later,
}

impl Routes {
    pub fn new(sessions: Vec<Arc<Session>>) -> Arc<Self> {
        Arc::new(Self { sessions, routes: Mutex::default() })
    }

    /// Starts a crossing, or starts it again. It never waits.
    pub fn start(self: &Arc<Self>, crossing: Arc<Crossing>) {
        if crossing.proxy.completion.has_finished() {
            return;
        } else if crossing.cargo.is_none() && crossing.waits().all(|wait| wait.has_finished()) {
            return crossing.proxy.set(crossing.status());
        }
        let obstacle = crossing.sides().find_map(|side| side.session.obstacle_to_exchange());
        let is_hopeless =
            crossing.tries.load(Relaxed) >= TRIES || crossing.sides().any(|side| side.session.is_lost());
        if obstacle.is_some() || is_hopeless {
            return relay::start(crossing, obstacle.map(String::from));
        }
        let Some(from) = &crossing.from else { return self.leave_to_workers(crossing, None) };
        let pair = [from.site.min(crossing.to.site), from.site.max(crossing.to.site)];
        match self.choose(pair, &crossing) {
            Way::Link(link) => self.leave_to_workers(crossing, Some((pair, link))),
            Way::Relay(reason) => relay::start(crossing, Some(reason)),
            Way::Later => {}
        }
    }

    fn leave_to_workers(self: &Arc<Self>, crossing: Arc<Crossing>, link: Option<(Pair, Id)>) {
        crossing.tries.fetch_add(1, Relaxed);
        let (routes, again) = (self.clone(), crossing.clone());
        let retry = move || {
            link.inspect(|&(pair, link)| routes.forget(pair, link));
            routes.start(again);
        };
        stats::charging(stats::CROSSINGS, || {
            crossing.leave_to_workers(link.map(|(_, link)| link), Box::new(retry))
        });
    }

    fn choose(self: &Arc<Self>, pair: Pair, crossing: &Arc<Crossing>) -> Way {
        let index = crossing.cargo.as_ref().map_or(0, |cargo| cargo.link);
        let mut routes = self.routes.lock();
        let route = routes.entry(pair).or_default();
        if let Some(&link) = route.links.get(index) {
            return Way::Link(link);
        }
        let names = self.names(pair);
        let failure = FAILURES.lock().get(&names).cloned();
        if failure.as_ref().is_none_or(|(when, _)| when.elapsed() > REST) {
            let routes = self.clone();
            if route.wanted == 0
                && let Err(error) = guest::spawn("link", move || routes.make_links(pair))
            {
                return Way::Relay(format!("the client cannot start a thread: {error}"));
            }
            route.wanted = route.wanted.max(index + 1);
        }
        match (failure, route.links.first()) {
            (Some(_), Some(&link)) => Way::Link(link),
            (Some((_, reason)), None) => Way::Relay(reason),
            (None, _) => {
                route.waiting.push(crossing.clone());
                Way::Later
            }
        }
    }

    fn names(&self, pair: Pair) -> [String; 2] {
        pair.map(|site| self.sessions[site].name())
    }

    fn make_links(self: &Arc<Self>, pair: Pair) {
        let mut goes_on = true;
        while goes_on {
            let first = self.routes.lock().entry(pair).or_default().dialler;
            // A firewall may let only one of the two dial.
            let dial = |dialler: usize| {
                let link = self.sessions[pair[dialler]].link_to(&self.sessions[pair[1 - dialler]]);
                link.map(|link| (link, dialler))
            };
            let (linked, names) =
                (dial(first).or_else(|reason| dial(1 - first).map_err(|_| reason)), self.names(pair));
            let mut routes = self.routes.lock();
            let route = routes.entry(pair).or_default();
            goes_on = match linked {
                Ok((link, dialler)) => {
                    FAILURES.lock().remove(&names);
                    route.links.push(link);
                    route.dialler = dialler;
                    route.links.len() < route.wanted
                }
                Err(reason) => {
                    FAILURES.lock().insert(names, (Instant::now(), reason));
                    false
                }
            };
            route.wanted = if goes_on { route.wanted } else { 0 };
            let waiting = std::mem::take(&mut route.waiting);
            drop(routes);
            waiting.into_iter().for_each(|crossing| self.start(crossing));
        }
    }

    /// Gives up all links of a pair, since what has closed one has probably closed the others.
    fn forget(&self, pair: Pair, link: Id) {
        let mut routes = self.routes.lock();
        let links = &mut routes.entry(pair).or_default().links;
        if links.contains(&link) {
            links.drain(..).for_each(|link| pair.iter().for_each(|&site| self.sessions[site].release(link)));
        }
    }
}

impl Drop for Routes {
    fn drop(&mut self) {
        for (pair, route) in self.routes.get_mut() {
            route
                .links
                .iter()
                .for_each(|&link| pair.iter().for_each(|&site| self.sessions[site].release(link)));
        }
    }
}
