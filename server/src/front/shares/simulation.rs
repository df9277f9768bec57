//! Tests of the real policy against a model of workers and of a device. The device divides its time equally among
//! the sessions that have work in it, as a GPU's driver and Linux both do.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use super::arbiter::Arbiter;
use super::ledger::Claim;
use crate::admin::Priority::{self, High, Low, Normal};
use crate::control::{Access, DEMAND_INTERVAL, Demand};

/// How long a message takes between a worker and the front. All times here are in seconds.
const LATENCY: f64 = 0.0001;

/// A program that makes a burst of launches, waits for them, rests, and does so again.
#[derive(Clone)]
struct Program {
    identity: usize,
    weight: f64,
    priority: Priority,
    kernel: f64,
    burst: usize,
    rest: f64,
}

fn heavy(identity: usize, weight: f64, priority: Priority, kernel: f64) -> Program {
    Program { identity, weight, priority, kernel, burst: usize::MAX, rest: 0.0 }
}

#[derive(Default)]
struct Worker {
    access: Access,
    /// The launches that it holds, and the time that each of those in the driver still needs.
    held: usize,
    in_driver: VecDeque<f64>,
    /// When its latest burst was enqueued or its next one will be, and when a launch last ended.
    burst_at: f64,
    progressed: f64,
    reported: Option<Demand>,
    report_at: f64,
    busy: f64,
    received: f64,
    /// How long each burst has taken.
    waits: Vec<f64>,
    is_stopped: bool,
}

enum Message {
    Order(Access),
    Report(Option<Demand>, f64),
}

struct Model {
    arbiter: Arbiter,
    programs: Vec<Program>,
    workers: Vec<Worker>,
    messages: VecDeque<(f64, usize, Message)>,
    random: Rng,
    now: f64,
}

impl Model {
    fn new(programs: Vec<Program>, seed: u64) -> Self {
        let mut arbiter = Arbiter::default();
        for (session, it) in (0..).zip(&programs) {
            arbiter.join(
                session,
                Claim::new(session, &it.identity.to_string(), it.weight, it.priority),
                Duration::ZERO,
            );
        }
        // Programs take a moment to start.
        let workers = programs.iter().map(|_| Worker { burst_at: 0.01, ..Worker::default() }).collect();
        Self { arbiter, programs, workers, messages: VecDeque::new(), random: Rng::with_seed(seed), now: 0.0 }
    }

    /// Returns each session's part of that time.
    fn run(&mut self, seconds: f64) -> Vec<f64> {
        self.workers.iter_mut().for_each(|worker| (worker.received, worker.waits) = (0.0, Vec::new()));
        let end = self.now + seconds;
        while self.now < end {
            self.deliver();
            let next = (0..self.workers.len()).map(|session| self.step(session)).fold(end, f64::min);
            let deadline = self.arbiter.deadline().map(|time| time.as_secs_f64());
            let message = self.messages.front().map(|message| message.0);
            self.pass_time(message.into_iter().chain(deadline).fold(next, f64::min));
        }
        self.workers.iter().map(|worker| worker.received / seconds).collect()
    }

    fn deliver(&mut self) {
        let now = Duration::from_secs_f64(self.now);
        while self.messages.front().is_some_and(|message| message.0 <= self.now)
            && let Some((_, session, message)) = self.messages.pop_front()
        {
            match message {
                Message::Order(access) => {
                    (self.workers[session].access, self.workers[session].reported) = (access, None)
                }
                Message::Report(demand, busy) => {
                    self.arbiter.hear(session as u64, demand, Duration::from_secs_f64(busy), now)
                }
            }
        }
        if self.arbiter.deadline().is_some_and(|deadline| deadline <= now) {
            self.arbiter.tick(now);
        }
        let orders = self.arbiter.take_orders().into_iter();
        self.messages
            .extend(orders.map(|(session, it)| (self.now + LATENCY, session as usize, Message::Order(it))));
    }

    /// Returns when the worker next has something to do, unless a launch ends first.
    fn step(&mut self, session: usize) -> f64 {
        let (worker, program, now) = (&mut self.workers[session], &self.programs[session], self.now);
        if worker.is_stopped {
            return f64::MAX;
        }
        let is_resting = worker.held == 0 && worker.in_driver.is_empty();
        if is_resting && worker.burst_at <= now {
            worker.held = program.burst;
        }
        let depth = match worker.access {
            Access::Alone => 8,
            Access::Open => 1 + usize::from(program.kernel <= 0.02),
            Access::Closed => 0,
        };
        while worker.held > 0 && worker.in_driver.len() < depth {
            worker.progressed = if worker.in_driver.is_empty() { now } else { worker.progressed };
            worker.in_driver.push_back(program.kernel * (0.5 + self.random.f64()));
            worker.held -= 1;
        }
        let demand = match (worker.in_driver.is_empty(), worker.held) {
            (true, 0) => Demand::Idle,
            (true, _) => Demand::Waiting,
            _ if now > worker.progressed + 0.1 => Demand::RunningLong,
            _ => Demand::Running,
        };
        let is_alone = worker.access == Access::Alone;
        if (!is_alone && worker.reported != Some(demand)) || (demand.is_running() && worker.report_at <= now)
        {
            self.messages.push_back((
                now + LATENCY,
                session,
                Message::Report((!is_alone).then_some(demand), worker.busy),
            ));
            (worker.reported, worker.report_at) = (Some(demand), now + DEMAND_INTERVAL.as_secs_f64());
        }
        match demand {
            Demand::Idle => worker.burst_at,
            Demand::Waiting => f64::MAX,
            _ => worker.report_at,
        }
    }

    fn pass_time(&mut self, until: f64) {
        let fronts = || self.workers.iter().filter_map(|worker| worker.in_driver.front());
        let running = fronts().count() as f64;
        // The arbiter counts whole nanoseconds.
        let passed = fronts().map(|left| left * running).fold(until - self.now, f64::min).max(1e-8);
        self.now += passed;
        for (worker, program) in self.workers.iter_mut().zip(&self.programs) {
            let Some(left) = worker.in_driver.front_mut() else { continue };
            *left -= passed / running;
            (worker.received, worker.busy) = (worker.received + passed / running, worker.busy + passed);
            if *left < 1e-9 {
                worker.in_driver.pop_front();
                worker.progressed = self.now;
            }
            if worker.held == 0 && worker.in_driver.is_empty() {
                worker
                    .waits
                    .push(self.now - std::mem::replace(&mut worker.burst_at, self.now + program.rest));
            }
        }
    }
}

/// Each session's part of a minute, after two seconds in which the sessions have started.
fn parts(programs: Vec<Program>) -> Vec<f64> {
    let mut model = Model::new(programs, 1);
    model.run(2.0);
    model.run(60.0)
}

#[track_caller]
fn assert_near(got: &[f64], due: &[f64]) {
    let is_near = |(got, due): (&f64, &f64)| (got / due - 1.0).abs() <= 0.05;
    assert!(got.iter().zip(due).all(is_near), "{got:.3?} is not within 5% of {due:.3?}");
}

#[test]
fn each_of_a_hundred_identities_gets_its_due_and_none_starves() {
    let (mut random, mut programs) = (Rng::with_seed(0), Vec::new());
    let weights: Vec<_> = (0..100).map(|_| f64::from(random.u8(1..=4))).collect();
    for (identity, &weight) in weights.iter().enumerate() {
        for _ in 0..random.usize(1..=3) {
            // Kernels take from 2 ms to half a second. A worker gives the driver shorter ones in groups.
            programs.push(heavy(identity, weight, Normal, 0.002 * 250f64.powf(random.f64().powi(2))));
        }
    }
    let mut model = Model::new(programs.clone(), 0);
    model.run(60.0);
    let (before, parts) = (model.arbiter.times(0).used, model.run(5000.0));
    let of = |identity| {
        programs.iter().zip(&parts).filter(move |(it, _)| it.identity == identity).map(|(_, part)| part)
    };
    let due: Vec<_> = weights.iter().map(|weight| weight / weights.iter().sum::<f64>()).collect();
    assert_near(&(0..100).map(|identity| of(identity).sum()).collect::<Vec<_>>(), &due);
    for (identity, due) in due.iter().enumerate() {
        let least = 0.8 * due / of(identity).count() as f64;
        assert!(of(identity).all(|&part| part > least), "a session of {identity} is starved");
    }
    assert!(parts.iter().sum::<f64>() > 0.97, "the device is left idle");
    assert_near(&[(model.arbiter.times(0).used - before).as_secs_f64()], &[parts[0] * 5000.0]);
}

#[test]
fn more_sessions_do_not_get_an_identity_more() {
    for (kernel, weight) in [(0.007, 1.0), (0.007, 3.0), (0.05, 3.0), (0.4, 3.0)] {
        let programs =
            [vec![heavy(0, weight, Normal, kernel)], vec![heavy(1, 1.0, Normal, kernel); 4]].concat();
        let parts = parts(programs);
        assert_near(&[parts[0], parts[1..].iter().sum()], &[weight / (weight + 1.0), 1.0 / (weight + 1.0)]);
    }
}

#[test]
fn each_priority_gets_ten_times_the_next_whatever_the_weights() {
    let programs =
        vec![heavy(0, 1.0, High, 0.005), heavy(1, 50.0, Normal, 0.005), heavy(2, 1000.0, Low, 0.005)];
    assert_near(&parts(programs), &[100.0 / 111.0, 10.0 / 111.0, 1.0 / 111.0]);
}

#[test]
fn short_pauses_do_not_cost_a_session_its_priority() {
    for (burst, kernel, rest) in [(12, 0.007, 0.003), (1, 0.002, 0.0003)] {
        for others_kernel in [0.007, 0.08, 0.4] {
            let pausing = Program { burst, rest, ..heavy(0, 1.0, High, kernel) };
            let parts = parts(vec![pausing, heavy(1, 1.0, Normal, others_kernel)]);
            assert!(
                parts[0] > 0.72 && (0.08..0.16).contains(&parts[1]),
                "{parts:.3?} with {kernel} and {others_kernel}"
            );
        }
    }
}

#[test]
fn a_raised_weight_shortens_the_wait_for_an_earlier_debt() {
    let mut model = Model::new(vec![heavy(0, 0.01, Normal, 1.0), heavy(1, 1.0, Normal, 0.005)], 1);
    model.run(30.0);
    model.arbiter.join(0, Claim::new(0, "0", 100.0, Normal), Duration::from_secs_f64(model.now));
    let parts = model.run(10.0);
    assert!(parts[0] > 0.9, "{parts:?}");
}

#[test]
fn idle_time_is_lent() {
    let resting = Program { burst: 4, rest: 0.18, ..heavy(0, 9.0, Normal, 0.005) };
    let parts = parts(vec![resting, heavy(1, 1.0, Normal, 0.005)]);
    assert!(parts[0] > 0.08 && parts[0] + parts[1] > 0.98, "{parts:?}");
}

#[test]
fn a_light_session_runs_beside_just_one_of_many_heavy_ones() {
    for priority in [High, Normal, Low] {
        let light = Program { burst: 1, rest: 0.005, ..heavy(0, 1.0, priority, 0.0002) };
        let mut model = Model::new([vec![light], vec![heavy(1, 1.0, Normal, 0.007); 4]].concat(), 1);
        model.run(2.0);
        model.run(20.0);
        let waits = &mut model.workers[0].waits;
        waits.sort_by(f64::total_cmp);
        // Its longest kernel takes this long at half the device's speed.
        assert!(waits[waits.len() * 99 / 100] <= 0.00061, "{priority:?}: {}", waits[waits.len() * 99 / 100]);
    }
}

#[test]
fn an_endless_kernel_keeps_only_its_own_share() {
    let parts = parts(vec![heavy(0, 1.0, Normal, 1e6), heavy(1, 1.0, Normal, 0.005)]);
    assert_near(&parts, &[0.5, 0.5]);
}

#[test]
fn a_stopped_worker_keeps_no_turn_whether_it_was_running_or_waiting() {
    for moment in 0..20 {
        let programs =
            vec![heavy(0, 100.0, High, 0.005), heavy(1, 1.0, Normal, 0.005), heavy(2, 1.0, Normal, 0.005)];
        let mut model = Model::new(programs, moment);
        model.run(1.0 + 0.013 * moment as f64);
        model.workers[moment as usize % 2].is_stopped = true;
        model.run(0.5);
        let used: f64 = model.run(2.0).iter().sum();
        assert!(used > 0.95, "at moment {moment}, the device is used for {used}");
    }
}

#[test]
fn a_session_is_freed_once_the_others_have_been_idle_for_a_while() {
    let once = Program { burst: 100, rest: 1e6, ..heavy(1, 1.0, Normal, 0.005) };
    let mut model = Model::new(vec![heavy(0, 1.0, Normal, 0.005), once], 1);
    model.run(0.5);
    assert_ne!(model.workers[0].access, Access::Alone);
    model.run(2.5);
    assert_eq!(model.workers[0].access, Access::Alone);
    assert_near(&[0, 1].map(|session| model.arbiter.times(session).used.as_secs_f64()), &[2.45, 0.5]);
}
