//! Asking servers for their devices and load, all at once and under one deadline.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use telecl_proto::placement::MOST_ASKED;
use telecl_proto::v1::Inventory;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{Instant, timeout_at};

use super::entry::{Entry, Listed};
use super::names;
use crate::transport::{Address, DialStage, Error, Front, FrontConnection, LISTING_TIME, Target, Url};

/// An address that has not even accepted a connection after this long is not waited for, if other servers suffice.
const GRACE: Duration = Duration::from_millis(250);

/// One round of questions. A server is identified by its index in `servers`.
pub struct Survey {
    /// Each server with the index of its URL.
    pub servers: Vec<(usize, Front)>,
    pub answers: BTreeMap<usize, (FrontConnection, Inventory)>,
    failures: BTreeMap<usize, Error>,
    /// For each URL, why it leads to no server.
    unresolved: Vec<Option<Error>>,
    pending: JoinSet<(usize, FrontConnection, Result<Inventory, Error>)>,
    progress: HashMap<usize, Rc<Cell<DialStage>>>,
    /// Limits the connections that are being made at once, so that a large farm does not use up the program's descriptors.
    permits: Rc<Semaphore>,
    deadline: Instant,
    grace_ends: Instant,
}

impl Survey {
    /// Finds the servers, and asks none yet.
    pub async fn of(urls: &[Result<Url, Error>]) -> Self {
        let now = Instant::now();
        let look_up = |url: Result<Url, Error>| {
            spawn_local(async move { Ok((names::resolve(url.as_ref().map_err(Error::clone)?).await?, url?)) })
        };
        let (mut servers, mut unresolved) = (Vec::new(), Vec::new());
        for (entry, lookup) in urls.iter().cloned().map(look_up).collect::<Vec<_>>().into_iter().enumerate() {
            let found: Result<_, Error> =
                lookup.await.unwrap_or_else(|error| Err(std::io::Error::from(error).into()));
            let add = |(targets, url): (Vec<_>, Url)| {
                servers.extend(targets.into_iter().map(|target| (entry, Front::new(url.clone(), target))))
            };
            unresolved.push(found.map(add).err());
        }
        Self {
            servers,
            unresolved,
            answers: BTreeMap::new(),
            failures: BTreeMap::new(),
            pending: JoinSet::new(),
            progress: HashMap::new(),
            permits: Semaphore::new(MOST_ASKED).into(),
            deadline: now + LISTING_TIME,
            grace_ends: now,
        }
    }

    pub fn ask(&mut self, servers: impl IntoIterator<Item = usize>) {
        self.grace_ends = Instant::now() + GRACE;
        for server in servers {
            let (mut connection, permits, deadline) =
                (FrontConnection::new(self.servers[server].1.clone()), self.permits.clone(), self.deadline);
            self.progress.insert(server, connection.progress.clone());
            self.pending.spawn_local(async move {
                let _permit = permits.acquire().await;
                let answer = connection.list(deadline.max(Instant::now() + GRACE)).await;
                (server, connection, answer)
            });
        }
    }

    /// Waits for the next server to answer. Returns `None` once all have, or once `GRACE` has passed and `can_go_on`
    /// returns `true`.
    pub async fn next(&mut self, can_go_on: impl Fn(&Self) -> bool) -> Option<usize> {
        loop {
            match timeout_at(self.grace_ends.max(Instant::now() + GRACE / 10), self.pending.join_next()).await
            {
                Ok(joined) => {
                    let Ok((server, connection, answer)) = joined? else { continue };
                    self.progress.remove(&server);
                    match answer {
                        Ok(inventory) => {
                            return self
                                .answers
                                .insert(server, (connection, inventory))
                                .is_none()
                                .then_some(server);
                        }
                        Err(error) => drop(self.failures.insert(server, error.of(connection.front))),
                    }
                }
                Err(_) if can_go_on(self) => return None,
                Err(_) => {}
            }
        }
    }

    /// Whether any server is still to answer.
    pub fn is_pending(&self) -> bool {
        !self.progress.is_empty()
    }

    /// Whether any server that is still to answer has accepted its connection.
    pub fn has_answers_coming(&self) -> bool {
        self.progress.values().any(|progress| progress.get() != DialStage::Dialling)
    }

    /// Asks all servers, and waits for them.
    pub async fn complete(mut self) -> Vec<Entry> {
        self.ask(0..self.servers.len());
        let only_spares = |this: &Self| {
            !this.has_answers_coming() && this.progress.keys().all(|&server| this.is_spare(server))
        };
        while let Some(server) = self.next(only_spares).await {
            self.answers.entry(server).and_modify(|(connection, _)| connection.hang_up());
        }
        let (mut entries, mut seen) = (self.entries(), HashSet::new());
        for (server, (connection, inventory)) in self.answers {
            let entry = self.servers[server].0;
            if inventory.instance.is_none_or(|instance| seen.insert((entry, instance))) {
                entries[entry].listed.push(Listed { front: connection.front, inventory });
            }
        }
        entries
    }

    /// Returns one entry for each URL, which holds only its failures.
    pub fn entries(&self) -> Vec<Entry> {
        let entry =
            |error: &Option<Error>| Entry { listed: Vec::new(), failures: Vec::from_iter(error.clone()) };
        let mut entries: Vec<_> = self.unresolved.iter().map(entry).collect();
        for (&server, error) in self.failures.iter().filter(|(server, _)| !self.is_spare(**server)) {
            entries[self.servers[server].0].failures.push(error.clone());
        }
        entries
    }

    /// Hosts often have both IPv4 and IPv6 in DNS, and serve only one. So an address is spare, and its failure is
    /// not reported, if its name has answered only on the other IP version.
    fn is_spare(&self, server: usize) -> bool {
        let kind = |server: usize| match &self.servers[server] {
            (entry, Front { target: Target::At(Address::Tcp(address)), .. }) => {
                (*entry, Some(address.is_ipv6()))
            }
            (entry, _) => (*entry, None),
        };
        let (entry, own) = kind(server);
        let has_answered =
            |is_v6: bool| self.answers.keys().any(|&other| kind(other) == (entry, Some(is_v6)));
        own.is_some_and(|is_v6| !has_answered(is_v6) && has_answered(!is_v6))
    }
}
