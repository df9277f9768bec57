//! The real chooser and boards, joined in memory on a clock of their own.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};
use std::time::{Duration, Instant};

use fastrand::Rng;
use telecl_proto::placement::{
    Applicant, Board, Chooser, LEASE_TIME, Limits, MOST_ASKED, Refusal, SAMPLE, Step,
};
use telecl_proto::v1::{DeviceLoad, Id, Take, Wait};

const UNLIMITED: Limits = Limits { sessions: usize::MAX, device_sessions: usize::MAX };

fn id(number: u64) -> Id {
    Id { high: 0, low: number }
}

fn applicant(number: u64) -> Applicant<u8> {
    Applicant { who: 0, quota: usize::MAX, lease: Some(id(number)) }
}

struct Server {
    board: Board<u8>,
    devices: Vec<DeviceLoad>,
}

impl Server {
    fn new(devices: u64, limits: Limits) -> Self {
        let device =
            |number| DeviceLoad { device: Some(id(number)), memory_size: 64 << 30, ..DeviceLoad::default() };
        Self { board: Board::new(limits), devices: (0..devices).map(device).collect() }
    }

    fn loads(&self, applicant: &Applicant<u8>) -> Vec<DeviceLoad> {
        let mut loads = self.devices.clone();
        self.board.describe(applicant, &mut loads);
        loads
    }

    fn take(&mut self, applicant: &Applicant<u8>, take: &Take, now: Instant) -> bool {
        self.board.expire(now);
        self.board.take(applicant, take, &self.loads(applicant), now)
    }

    fn sessions(&self) -> u32 {
        self.loads(&applicant(0))[0].sessions
    }
}

/// Carries out one of a job's steps, and returns it.
fn advance(farm: &mut [Server], job: u64, chooser: &mut Chooser, now: Instant) -> Step {
    let (step, applicant) = (chooser.step(), applicant(job));
    match &step {
        Step::Ask(servers) => {
            servers.iter().for_each(|&server| chooser.hear(server, farm[server].loads(&applicant)))
        }
        Step::Take(server, take) => {
            let granted = farm[*server].take(&applicant, take, now).then(|| take.devices.clone());
            chooser.settle(*server, granted, farm[*server].loads(&applicant));
        }
        Step::Done | Step::Short => {}
    }
    step
}

fn place(farm: &mut [Server], job: u64, wanted: usize) -> (Chooser, usize) {
    let (mut chooser, mut asked) = (Chooser::new(wanted, farm.len(), job), 0);
    loop {
        match advance(farm, job, &mut chooser, Instant::now()) {
            Step::Ask(servers) => asked += servers.len(),
            Step::Take(..) => {}
            Step::Done | Step::Short => return (chooser, asked),
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Step,
    Open(usize),
    End(usize),
}

/// 16,000 jobs run at a time. The first all start in one second, and later ones in bursts of 200 as others end.
/// Each step takes up to 50 ms, so loads are stale by the time that they are acted on.
#[test]
fn a_thousand_servers_stay_evenly_loaded() {
    const SERVERS: usize = 1000;
    const JOBS: u64 = 100_000;
    const AT_ONCE: u64 = 16 * SERVERS as u64;
    const BURST: u64 = 200;
    let (mut random, start) = (Rng::with_seed(1), Instant::now());
    let mut farm: Vec<_> = (0..SERVERS).map(|_| Server::new(1, UNLIMITED)).collect();
    let mut events: BinaryHeap<_> =
        (0..AT_ONCE).map(|job| Reverse((random.u64(..1000), job, Event::Step))).collect();
    let (mut choosing, mut needs) = (HashMap::<u64, (Chooser, HashSet<usize>)>::new(), HashMap::new());
    let (mut started, mut opened, mut ended, mut most_asked, mut worst) = (AT_ONCE, 0, 0, 0, 0.0f64);
    while let Some(Reverse((millis, job, event))) = events.pop() {
        let now = start + Duration::from_millis(millis);
        match event {
            Event::Step => {
                let (chooser, asked) =
                    choosing.entry(job).or_insert_with(|| (Chooser::new(1, SERVERS, job), HashSet::new()));
                let next = match advance(&mut farm, job, chooser, now) {
                    Step::Ask(servers) => {
                        asked.extend(servers);
                        Some(Event::Step)
                    }
                    Step::Take(..) => Some(Event::Step),
                    Step::Done => chooser.taken().keys().next().map(|&server| Event::Open(server)),
                    Step::Short => None,
                };
                most_asked = most_asked.max(asked.len());
                events.push(Reverse((millis + random.u64(1..50), job, next.expect("there is always room"))));
            }
            Event::Open(server) => {
                choosing.remove(&job);
                farm[server].board.open(applicant(job), id(job)).unwrap();
                let (device, need) =
                    (&mut farm[server].devices[0], (random.u64(..2 << 30), random.u32(..100)));
                (device.memory_used, device.busy_thousandths) =
                    (device.memory_used + need.0, device.busy_thousandths + need.1);
                needs.insert(job, need);
                // Most take seconds, some minutes, and a few an hour.
                let longest = match random.u8(..100) {
                    ..70 => 20_000,
                    70..95 => 300_000,
                    95.. => 3_600_000,
                };
                events.push(Reverse((millis + random.u64(3000..longest), job, Event::End(server))));
                opened += 1;
                if opened >= AT_ONCE && opened % 100 == 0 && started < JOBS {
                    let counts: Vec<_> = farm.iter().map(Server::sessions).collect();
                    let mean = f64::from(counts.iter().sum::<u32>()) / SERVERS as f64;
                    assert!(mean > 15.0, "{mean} sessions to a device");
                    worst = worst.max(f64::from(*counts.iter().max().unwrap()) / mean);
                }
            }
            Event::End(server) => {
                farm[server].board.close(id(job));
                let (device, need) = (&mut farm[server].devices[0], needs.remove(&job).unwrap());
                (device.memory_used, device.busy_thousandths) =
                    (device.memory_used - need.0, device.busy_thousandths - need.1);
                ended += 1;
                if ended % BURST == 0 && started < JOBS {
                    events.extend((started..started + BURST).map(|job| Reverse((millis, job, Event::Step))));
                    started += BURST;
                }
            }
        }
    }
    println!("the busiest device had at most {worst:.3} times the mean");
    assert_eq!((ended, most_asked), (JOBS, SAMPLE));
    assert!((1.0..=1.25).contains(&worst), "the busiest device had {worst} times the mean");
}

#[test]
fn a_burst_that_sees_the_same_loads_spreads_evenly() {
    for seed in 0..200 {
        let (mut random, now) = (Rng::with_seed(seed), Instant::now());
        let mut farm: Vec<_> = (0..3).map(|_| Server::new(1, UNLIMITED)).collect();
        let mut jobs: Vec<_> = (0..12).map(|job| (job, Chooser::new(1, 3, random.u64(..)))).collect();
        jobs.iter_mut().for_each(|(job, chooser)| drop(advance(&mut farm, *job, chooser, now)));
        while !jobs.is_empty() {
            let next = random.usize(..jobs.len());
            let (job, chooser) = &mut jobs[next];
            if advance(&mut farm, *job, chooser, now) == Step::Done {
                jobs.swap_remove(next);
            }
        }
        assert!(farm.iter().all(|server| server.board.holders() == 4), "seed {seed}");
    }
}

#[test]
fn the_search_widens_past_full_servers_but_only_so_far() {
    let mut farm: Vec<_> = (0..20_000).map(|_| Server::new(1, Limits { sessions: 0, ..UNLIMITED })).collect();
    let (chooser, asked) = place(&mut farm, 1, 1);
    assert_eq!((chooser.taken().len(), asked), (0, MOST_ASKED));
    farm.truncate(MOST_ASKED);
    farm[77] = Server::new(1, UNLIMITED);
    assert!(place(&mut farm, 2, 1).0.taken().contains_key(&77));
}

#[test]
fn sessions_memory_and_busy_time_all_count() {
    let burdens: [fn(&mut Server); 3] = [
        |server| {
            assert!(server.take(
                &applicant(99),
                &Take { devices: vec![id(0)], ceiling: None, ..Take::default() },
                Instant::now()
            ))
        },
        |server| server.devices[0].memory_used = 1 << 30,
        |server| server.devices[0].busy_thousandths = 100,
    ];
    for (seed, burden) in (0..30).zip(burdens.into_iter().cycle()) {
        let mut farm = [Server::new(2, UNLIMITED), Server::new(1, UNLIMITED)];
        burden(&mut farm[0]);
        let taken = place(&mut farm, seed, 2).0.taken().clone();
        assert_eq!(Vec::from_iter(taken), [(0, vec![id(1)]), (1, vec![id(0)])]);
    }
}

#[test]
fn room_goes_to_whoever_has_waited_longest() {
    let (mut server, now) = (Server::new(1, Limits { device_sessions: 1, ..UNLIMITED }), Instant::now());
    let (take, wait) = (Take { devices: vec![id(0)], ceiling: None, ..Take::default() }, |since_millis| {
        Wait { devices: vec![id(0)], count: 1, since_millis, ..Wait::default() }
    });
    assert!(server.take(&applicant(1), &take, now));
    server.board.wait(&applicant(2), wait(20), now);
    server.board.wait(&applicant(3), wait(10), now);
    // One that its quota keeps out holds up nobody.
    server.board.wait(&Applicant { who: 1, quota: 0, lease: Some(id(4)) }, wait(5), now);
    assert!(!server.take(&applicant(3), &take, now));
    server.board.release(&applicant(1));
    assert_eq!([5, 2, 3].map(|job| server.take(&applicant(job), &take, now)), [false, false, true]);
    // Those that have gone silent lose their lease, or their place.
    assert!(server.take(&applicant(5), &take, now + LEASE_TIME));
}

#[test]
fn a_lease_is_its_identitys_alone_and_outlasts_a_drain() {
    let (mut server, now) = (Server::new(1, Limits { device_sessions: 1, ..UNLIMITED }), Instant::now());
    let other = || Applicant { who: 1, ..applicant(1) };
    assert!(server.take(
        &applicant(1),
        &Take { devices: vec![id(0)], ceiling: None, ..Take::default() },
        now
    ));
    server.board.release(&other());
    assert_eq!(
        server.board.open(other(), id(7)).and(server.board.claim(id(7), &[id(0)])),
        Err(Refusal::DeviceFull)
    );
    server.board.is_draining = true;
    assert_eq!(server.board.open(other(), id(8)), Err(Refusal::Draining));
    assert_eq!(server.board.open(applicant(1), id(9)).and(server.board.claim(id(9), &[id(0)])), Ok(()));
}
