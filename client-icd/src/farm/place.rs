//! `TELECL_DEVICES=N`: carries out the chooser's steps over the network, and queues if the farm is full.

use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use humantime::format_duration;
use telecl_proto::placement::{Chooser, MOST_ASKED, SAMPLE, Step, narrow};
use telecl_proto::v1::lease_request::Wish;
use telecl_proto::v1::{DeviceLoad, Id, LeaseReply, Take, Wait};
use tokio::task::JoinSet;

use super::entry::{Listed, is_capped};
use super::lease_renewal;
use super::survey::Survey;
use crate::settings::Settings;
use crate::transport::{Error, Fault, Target, Url, background};
use crate::{condition, guest};

/// How often a client that is waiting asks again, give or take a half. Far down a long queue it asks
/// less often, but often enough to keep its place.
const POLL: Duration = Duration::from_millis(300);
const POLL_PER_PLACE: Duration = Duration::from_millis(25);
const SLOWEST_POLL: Duration = Duration::from_secs(2);

const FULL: &str = "the devices are full, draining or failing";

pub fn place(
    urls: Vec<Result<Url, Error>>,
    wanted: usize,
    settings: Settings,
) -> Result<Vec<Listed>, String> {
    let memory = condition::memory(&settings.conditions);
    let placed = background::run(async move || {
        let lease = Id::random();
        let mut placer = Placer {
            settings,
            wanted,
            lease,
            random: Rng::with_seed(lease.low),
            since_millis: None,
            queues: Vec::new(),
        };
        let (mut round, outcome) = placer.run(&urls).await;
        let mut granted = Vec::new();
        for (server, devices) in round.chooser.taken() {
            if let Some((connection, mut inventory)) = round.survey.answers.remove(server) {
                narrow(&mut inventory.platforms, |device| devices.contains(&device));
                granted.push((connection.front, devices.clone(), inventory));
            }
        }
        let mut leaving = JoinSet::new();
        for (mut connection, _) in
            round.queued.iter().filter_map(|server| round.survey.answers.remove(server))
        {
            leaving.spawn_local(async move { connection.lease(lease, None).await });
        }
        leaving.join_all().await;
        outcome.map(|()| (lease, granted))
    });
    let (lease, granted) = placed.map_err(|error| error.to_string())??;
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

struct Placer {
    settings: Settings,
    wanted: usize,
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
        let started = Instant::now();
        loop {
            let (mut round, is_first) = (self.begin(Survey::of(urls).await), self.since_millis.is_none());
            let is_placed = self.choose(&mut round).await;
            let (fitting, patience) = (self.fitting(&round), format_duration(self.settings.wait));
            let (entries, is_late) = (round.survey.entries(), started.elapsed() >= self.settings.wait);
            let is_refused =
                entries.iter().flat_map(|entry| &entry.failures).all(|it| it.fault == Fault::Credentials);
            let is_hopeless = round.survey.answers.is_empty() && (is_first || is_refused || is_late);
            if is_first || is_hopeless {
                entries.iter().filter_map(|entry| entry.complaint()).for_each(guest::warn);
            }
            if is_placed || is_hopeless {
                return (round, Ok(()));
            } else if is_first && fitting.is_empty() {
                let problem = self.mismatch(&round);
                return (round, Err(problem));
            } else if is_late {
                let advice = "`telecl devices` shows the load, and TELECL_WAIT sets the time";
                return (round, Err(format!("{FULL}, and none came free within {patience}: {advice}")));
            }
            if is_first || self.queues.len() < SAMPLE {
                self.queue_at(&round, fitting);
            }
            let pause = (POLL + POLL_PER_PLACE * round.ahead.unwrap_or(0)).min(SLOWEST_POLL);
            drop(round);
            if is_first {
                guest::warn(format_args!("{FULL}: waiting up to {patience} for a turn"));
                self.since_millis =
                    Some(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64);
            } else {
                tokio::time::sleep(pause.mul_f64(0.5 + self.random.f64())).await;
            }
        }
    }

    /// Starts a round. A program that is waiting asks the servers in whose queues it is, and a few others.
    fn begin(&mut self, survey: Survey) -> Round {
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
                    let take = Take { memory, ..take };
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
                    if !(1..wanted).contains(&existing) {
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
                let roomy =
                    offers.iter().filter(|load| condition::has_memory(&self.settings.conditions, load));
                let (devices, count) = (
                    roomy.filter_map(|load| load.device).collect(),
                    self.wanted.try_into().unwrap_or(u32::MAX),
                );
                let reply = round
                    .request(server, self.lease, Some(Wish::Wait(Wait { devices, count, since_millis })))
                    .await;
                round.ahead = reply.iter().map(|reply| reply.ahead).chain(round.ahead).min();
                offers = self.offers(round, server, reply.unwrap_or_default().loads);
            }
            round.chooser.hear(server, offers);
        }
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
