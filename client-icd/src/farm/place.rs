//! `TELECL_DEVICES=N`: carries out the chooser's steps over the network, and queues if the farm is full.

use std::time::{Duration, Instant};

use fastrand::Rng;
use humantime::format_duration;
use telecl_proto::placement::{Chooser, MOST_ASKED, SAMPLE, Step, narrow};
use telecl_proto::v1::lease_request::Wish;
use telecl_proto::v1::{DeviceLoad, Id, Inventory, LeaseReply, Take, Wait};
use tokio::task::JoinSet;

use super::entry::{Listed, is_capped, waiting};
use super::inheritance::Place;
use super::lease_renewal;
use super::survey::Survey;
use crate::settings::Settings;
use crate::transport::{Error, Fault, Front, Target, Url, background, now_millis};
use crate::{condition, guest};

/// How often a client that is waiting asks again, give or take a half. Far down a long queue it asks
/// less often, but often enough to keep its place.
const POLL: Duration = Duration::from_millis(300);
const POLL_PER_PLACE: Duration = Duration::from_millis(25);
const SLOWEST_POLL: Duration = Duration::from_secs(2);

const FULL: &str = "the devices are full, draining or failing";

/// The leases of one server, and what it has said of their devices.
type Grant = (Front, Vec<Id>, Inventory);

/// Leases devices for this program.
pub fn place(
    urls: Vec<Result<Url, Error>>,
    wanted: usize,
    settings: Settings,
) -> Result<Vec<Listed>, String> {
    let memory = condition::memory(&settings.conditions);
    let (Place { lease, .. }, granted) = acquire(urls, wanted, settings, false)?;
    let hold = |(front, devices, inventory)| Listed {
        front: lease_renewal::hold(
            front,
            lease,
            Take { devices, memory, ..Take::default() },
            is_capped(&inventory) || memory > 0,
        ),
        inventory,
    };
    Ok(granted.into_iter().map(hold).collect())
}

/// Leases devices for a program that is about to start.
pub fn place_next_program(
    urls: Vec<Result<Url, Error>>,
    wanted: usize,
    settings: Settings,
) -> Result<Place, String> {
    acquire(urls, wanted, settings, true).map(|(place, _)| place)
}

fn acquire(
    urls: Vec<Result<Url, Error>>,
    wanted: usize,
    settings: Settings,
    is_for_next_program: bool,
) -> Result<(Place, Vec<Grant>), String> {
    let placed = background::run(async move || {
        let (lease, inherited) = (Id::random(), Place::inherited().filter(|_| settings.require));
        let mut placer = Placer {
            settings,
            wanted,
            is_for_next_program,
            lease,
            random: Rng::with_seed(lease.low),
            since_millis: inherited.as_ref().map(|place| place.since_millis),
            inherited,
            queues: Vec::new(),
        };
        let (mut round, outcome) = placer.run(&urls).await;
        let (mut granted, mut servers) = (Vec::new(), Vec::new());
        for (&server, devices) in round.chooser.taken() {
            if let Some((connection, mut inventory)) = round.survey.answers.remove(&server) {
                narrow(&mut inventory.platforms, |device| devices.contains(&device));
                granted.push((connection.front, devices.clone(), inventory));
                servers.push(round.survey.servers[server].1.target.to_string());
            }
        }
        let mut leaving = JoinSet::new();
        for (mut connection, _) in
            round.queued.iter().filter_map(|server| round.survey.answers.remove(server))
        {
            leaving.spawn_local(async move { connection.lease(lease, None).await });
        }
        leaving.join_all().await;
        let since_millis = placer.since_millis.unwrap_or_else(now_millis);
        outcome.map(|()| (Place { lease, since_millis, servers }, granted))
    });
    placed.map_err(|error| error.to_string())?
}

struct Placer {
    settings: Settings,
    wanted: usize,
    is_for_next_program: bool,
    inherited: Option<Place>,
    lease: Id,
    random: Rng,
    /// When the program began to wait, in milliseconds since the Unix epoch.
    since_millis: Option<u64>,
    /// The servers in whose queues the program waits, each with the index of its URL.
    queues: Vec<(usize, Target)>,
}

/// One attempt to place the program. Each round resolves the names again, since servers come and go.
struct Round {
    survey: Survey,
    chooser: Chooser,
    queued: Vec<usize>,
    /// The fewest programs that are ahead of this one in any server's queue.
    ahead: Option<u32>,
}

impl Round {
    async fn request(&mut self, server: usize, lease: Id, wish: Option<Wish>) -> Option<LeaseReply> {
        self.survey.answers.get_mut(&server)?.0.lease(lease, wish).await.ok()
    }
}

impl Placer {
    async fn run(&mut self, urls: &[Result<Url, Error>]) -> (Round, Result<(), String>) {
        let (started, mut is_first) = (Instant::now(), true);
        loop {
            let mut round = self.begin(Survey::of(urls).await);
            let is_placed = self.choose(&mut round).await;
            let (fitting, patience) = (self.fitting(&round), format_duration(self.settings.wait));
            let (entries, is_late) = (round.survey.entries(), started.elapsed() >= self.settings.wait);
            let is_lasting = |error: &Error| matches!(error.fault, Fault::Url | Fault::Credentials);
            let is_refused = entries.iter().flat_map(|entry| &entry.failures).all(is_lasting);
            let gives_up_soon = is_first && !self.settings.require;
            let is_hopeless = round.survey.answers.is_empty() && (gives_up_soon || is_refused || is_late);
            if is_first || is_hopeless {
                entries.iter().filter_map(|entry| entry.complaint()).for_each(guest::warn);
            }
            if is_placed || (is_hopeless && !self.settings.require) {
                return (round, Ok(()));
            } else if is_hopeless {
                return (round, Err("no server can be used, and the job requires a device".into()));
            } else if fitting.is_empty() && (gives_up_soon || (is_late && self.settings.require)) {
                let problem = self.mismatch(&round);
                return (round, Err(problem));
            }
            let lack = self.lack(&round, fitting.len());
            if is_late {
                let advice = "`telecl devices` shows the load, and TELECL_WAIT sets the time";
                return (round, Err(format!("{lack}, and none came free within {patience}: {advice}")));
            }
            if is_first || self.queues.len() < SAMPLE {
                self.queue_at(&round, fitting);
            }
            let pause = (POLL + POLL_PER_PLACE * round.ahead.unwrap_or(0)).min(SLOWEST_POLL);
            drop(round);
            if std::mem::take(&mut is_first) {
                guest::warn(format_args!("{lack}: waiting up to {patience} for a turn"));
                self.since_millis.get_or_insert_with(now_millis);
            } else {
                tokio::time::sleep(pause.mul_f64(0.5 + self.random.f64())).await;
            }
        }
    }

    /// Says why a round has failed in which so many devices would have fitted.
    fn lack(&self, round: &Round, fitting: usize) -> String {
        let inventories = round.survey.answers.values().map(|(_, inventory)| inventory);
        let mut loads: Vec<_> =
            inventories.flat_map(|it| condition::matching(&self.settings.conditions, it)).cloned().collect();
        // The program is in those queues itself.
        loads.iter_mut().for_each(|load| {
            load.waiting = round.ahead.map_or(load.waiting, |ahead| ahead.min(load.waiting))
        });
        match fitting {
            _ if round.survey.answers.is_empty() => "no server answers".into(),
            _ if self.settings.require && fitting < self.wanted => {
                format!("the servers have {fitting} of the {} devices that the job requires", self.wanted)
            }
            _ => format!("{FULL}{}", waiting(&loads)),
        }
    }

    /// Starts a round. A program that is waiting asks the servers in whose queues it is, and a few others.
    fn begin(&mut self, survey: Survey) -> Round {
        if let Some(Place { servers, .. }) = self.inherited.as_ref().filter(|_| self.queues.is_empty()) {
            let all = survey.servers.iter().map(|(entry, front)| (*entry, front.target.clone()));
            self.queues.extend(all.filter(|(_, target)| servers.contains(&target.to_string())));
        }
        let (count, seed) = (survey.servers.len(), self.random.u64(..));
        let find = |(entry, target): &(usize, Target)| {
            survey.servers.iter().position(|(other, front)| (other, &front.target) == (entry, target))
        };
        self.queues.retain(|queue| find(queue).is_some());
        let queued: Vec<_> = self.queues.iter().filter_map(find).collect();
        let chooser = if self.since_millis.is_none() {
            Chooser::new(self.wanted, count, seed)
        } else {
            let others = (0..count).filter(|server| !queued.contains(server));
            let others = self.random.choose_multiple(others, SAMPLE);
            Chooser::among(self.wanted, [queued.clone(), others].concat())
        };
        Round { survey, chooser, queued, ahead: None }
    }

    fn queue_at(&mut self, round: &Round, mut fitting: Vec<usize>) {
        fitting.dedup();
        self.random.shuffle(&mut fitting);
        let new = fitting.into_iter().filter(|server| !round.queued.contains(server));
        let places = new
            .map(|server| &round.survey.servers[server])
            .map(|(entry, front)| (*entry, front.target.clone()));
        self.queues.extend(places);
        self.queues.truncate(SAMPLE.max(self.wanted));
    }

    /// Returns whether the program now has all of its leases. If not, it has none.
    async fn choose(&mut self, round: &mut Round) -> bool {
        let mut wanted = self.wanted;
        loop {
            match round.chooser.step() {
                Step::Ask(servers) => {
                    round.survey.ask(servers);
                    self.gather(round).await;
                }
                Step::Take(server, take) => {
                    let (devices, memory) =
                        (take.devices.clone(), condition::memory(&self.settings.conditions));
                    let take = Take { memory, is_for_next_program: self.is_for_next_program, ..take };
                    let reply =
                        round.request(server, self.lease, Some(Wish::Take(take))).await.unwrap_or_default();
                    let offers = self.offers(round, server, reply.loads);
                    round.chooser.settle(server, reply.is_granted.then_some(devices), offers);
                }
                Step::Done => break,
                Step::Short if round.survey.is_pending() => self.gather(round).await,
                Step::Short => {
                    let is_open = |server: &usize| !round.survey.answers[server].1.is_draining;
                    let existing = self.fitting(round).into_iter().filter(is_open).count();
                    if self.settings.require || !(1..wanted).contains(&existing) {
                        for server in round.chooser.give_up() {
                            round.request(server, self.lease, None).await;
                        }
                        return false;
                    }
                    wanted = existing;
                    round.chooser.want_only(wanted);
                }
            }
        }
        if wanted < self.wanted {
            guest::warn(format_args!(
                "TELECL_DEVICES asks for {} devices, and the servers have {wanted} to give",
                self.wanted
            ));
        }
        true
    }

    /// Waits for answers. Dead servers cause a delay only while those that have answered have too few devices.
    async fn gather(&self, round: &mut Round) {
        loop {
            let (has_enough, has_asked_all) = (round.chooser.has_enough(), round.chooser.has_asked_all());
            let can_go_on =
                |survey: &Survey| if has_enough { !survey.has_answers_coming() } else { !has_asked_all };
            let Some(server) = round.survey.next(can_go_on).await else { return };
            let Some((connection, inventory)) = round.survey.answers.remove(&server) else { continue };
            // Two addresses may lead to one server.
            if round
                .survey
                .answers
                .values()
                .any(|(_, other)| other.instance.is_some() && other.instance == inventory.instance)
            {
                continue;
            }
            let loads = inventory.loads.clone();
            round.survey.answers.insert(server, (connection, inventory));
            let mut offers = self.offers(round, server, loads);
            if let Some(since_millis) = self.since_millis.filter(|_| round.queued.contains(&server)) {
                let reply = self.wait_at(round, server, &offers, since_millis).await;
                round.ahead = reply.iter().map(|reply| reply.ahead).chain(round.ahead).min();
                offers = self.offers(round, server, reply.unwrap_or_default().loads);
            }
            round.chooser.hear(server, offers);
        }
    }

    /// Takes or keeps a place in a server's queue.
    async fn wait_at(
        &self,
        round: &mut Round,
        server: usize,
        offers: &[DeviceLoad],
        since_millis: u64,
    ) -> Option<LeaseReply> {
        let with_memory = |has: bool| {
            let loads =
                offers.iter().filter(|load| condition::has_memory(&self.settings.conditions, load) == has);
            loads.filter_map(|load| load.device).collect()
        };
        let wait = Wait {
            devices: with_memory(true),
            short_of_memory: with_memory(false),
            count: self.wanted.try_into().unwrap_or(u32::MAX),
            since_millis,
            replaces: self.inherited.as_ref().map(|place| place.lease),
        };
        // That release does not know `replaces`.
        if let Some(replaced) = wait.replaces.filter(|_| round.survey.answers[&server].1.release == "0.1.0") {
            round.request(server, replaced, None).await;
        }
        round.request(server, self.lease, Some(Wish::Wait(wait))).await
    }

    /// Keeps the loads of the devices that meet the conditions. A device with too little free memory counts as full.
    fn offers(&self, round: &Round, server: usize, mut loads: Vec<DeviceLoad>) -> Vec<DeviceLoad> {
        let (conditions, answer) = (&self.settings.conditions, round.survey.answers.get(&server));
        let fitting =
            answer.into_iter().flat_map(|(_, inventory)| condition::matching(conditions, inventory));
        let fitting: Vec<_> = fitting.map(|load| load.device).collect();
        loads.retain(|load| fitting.contains(&load.device));
        loads.iter_mut().for_each(|load| load.is_full |= !condition::has_memory(conditions, load));
        loads
    }

    fn mismatch(&self, round: &Round) -> String {
        let inventories: Vec<_> = round.survey.answers.values().map(|(_, inventory)| inventory).collect();
        let problem = condition::mismatch(&self.settings.conditions, &inventories);
        match round.survey.servers.len() {
            count if count > MOST_ASKED => {
                format!(
                    "{problem}. Only {MOST_ASKED} of {count} were asked: give rare devices a name of their own"
                )
            }
            _ => problem,
        }
    }

    /// Returns the server of each device that would meet the conditions if it were idle.
    fn fitting(&self, round: &Round) -> Vec<usize> {
        let answers = round.survey.answers.iter();
        answers
            .flat_map(|(&server, (_, inventory))| {
                condition::matching(&self.settings.conditions, inventory).map(move |_| server)
            })
            .collect()
    }
}
