//! One run. Of all that could happen next, in either process, on the device or on a connection, the seed picks one.
//!
//! A thread is stepped only while the real one would be awake, so a lost wake-up shows as a hang.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use opencl_sys::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
use telecl::chunks::Chunks;
use telecl::machine::{Medium, Since, Successor};
use telecl_proto::limits::HEARTBEAT;
use telecl_proto::link::frame;
use telecl_proto::link::lane::{LaneMachine, Throughput};
use telecl_proto::sequence::Sequencer;
use telecl_proto::v1::NoticeBatch;

use crate::client::{Client, RESUME_FOR, buffer_id, queue_id};
use crate::link::{Connection, Health, Side};
use crate::moves::{Move, Stage};
use crate::program::{BUFFERS, HOST_AREAS, Program, Shape};
use crate::worker::{Activity, Worker};

/// With nothing wrong with the link, a pause this long is a hang. It is shorter than a heartbeat, which would hide one.
const HANG: Duration = Duration::from_millis(250);
/// A silent connection must have been replaced within this time.
const HANG_WHILE_SILENT: Duration = Duration::from_secs(3);
/// Far more than any program needs, so a run that takes more is going round in circles.
const MOST_STEPS: usize = 1 << 20;
/// How often the worker wakes by the clock while commands run.
const NAP: Duration = Duration::from_millis(4);
/// Heartbeats and bare acknowledgements are shorter than this, and do not count as progress.
const IDLE_MESSAGE_BYTES: usize = 16;

/// What a run has met with. Tests add these up, to be sure that the faults happen.
#[derive(Default, Debug, PartialEq)]
pub struct Summary {
    pub lost_batches: usize,
    pub lost_lane_messages: usize,
    pub stalls_noticed: usize,
    pub deferred_transfers: usize,
    pub moves: usize,
    /// By how far they had come.
    pub moves_given_up: [usize; Stage::COUNT],
    /// A digest of every step.
    pub digest: u64,
}

/// Connection 0 is the command stream, and the others are lanes.
#[derive(Clone, Copy, Hash)]
enum Next {
    Program,
    Timer,
    Worker,
    Device,
    Receive(usize, Side),
    RunLane(usize, Side),
    NoticeReset(usize),
    Connect(usize),
    Move,
}

struct Lane {
    /// By side.
    machines: [LaneMachine; 2],
    is_awake: [bool; 2],
}

impl Lane {
    fn new(now: Instant) -> Self {
        Self { machines: [(); 2].map(|()| LaneMachine::new(now)), is_awake: [false; 2] }
    }
}

struct Simulation<'a> {
    program: &'a Program,
    random: Rng,
    now: Instant,
    client: Client<'a>,
    worker: Worker,
    connections: Vec<Connection>,
    lanes: Vec<Lane>,
    /// By side, the lane that is woken next.
    next_to_wake: [usize; 2],
    client_timer: Instant,
    worker_stepped: Instant,
    worker_heartbeat: Instant,
    last_progress: Instant,
    /// As with long kernels, the device makes progress only while the program waits.
    is_device_slow: bool,
    /// How many more moves may be started.
    moves_left: usize,
    moving: Option<Move>,
    /// Whether the present move may be given up. That would hide a move that hangs, so only some may.
    may_give_up: bool,
    summary: Summary,
}

/// Runs the program of this seed to its end, and checks what it sees.
pub fn run(seed: u64, shape: Shape) -> Result<Summary> {
    run_with_moves(seed, shape, 0)
}

/// As `run`, and starts up to this many moves on the way.
pub fn run_with_moves(seed: u64, shape: Shape, moves: usize) -> Result<Summary> {
    let mut random = Rng::with_seed(seed);
    let program = Program::random(&mut random, shape);
    let mut simulation = Simulation::new(&program, shape, moves, random);
    let listing = || program.commands.iter().enumerate().map(|(index, it)| format!("\n{index}: {it:?}"));
    simulation
        .run()
        .with_context(|| format!("seed {seed}, with these commands:{}", listing().collect::<String>()))?;
    Ok(Summary { deferred_transfers: simulation.client.deferred_transfers, ..simulation.summary })
}

/// A worker that has the program's queues.
fn new_worker(program: &Program, may_pace: bool, random: &mut Rng) -> Worker {
    let mut worker = Worker::new(random.u64(..));
    worker.has_neighbours = random.bool();
    if may_pace && random.bool() {
        worker.start_pacing();
    }
    for (queue, is_in_order) in program.is_in_order.iter().enumerate() {
        worker.create_queue(
            queue_id(queue),
            if *is_in_order { 0 } else { CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE },
        );
    }
    worker
}

impl<'a> Simulation<'a> {
    fn new(program: &'a Program, shape: Shape, moves: usize, mut random: Rng) -> Self {
        // Only differences between times matter.
        let (now, mut worker) = (Instant::now(), new_worker(program, moves > 0, &mut random));
        (0..BUFFERS).for_each(|buffer| worker.create_buffer(buffer_id(buffer), shape.memory_bytes));
        let mut memory = vec![vec![0; shape.memory_bytes]; BUFFERS + HOST_AREAS];
        memory[BUFFERS..].iter_mut().for_each(|area| random.fill(area));
        let lanes: Vec<_> = (0..random.usize(1..=4)).map(|_| Lane::new(now)).collect();
        let mut client = Client::new(program, memory, worker.device().clone(), now);
        if random.u8(..4) == 0 {
            client.throughput = Some(Throughput::always_slow());
        }
        Self {
            program,
            moves_left: moves,
            moving: None,
            may_give_up: false,
            client,
            connections: (0..=lanes.len()).map(|_| Connection::down()).collect(),
            is_device_slow: random.u8(..3) == 0,
            random,
            now,
            worker,
            lanes,
            next_to_wake: [0; 2],
            client_timer: now,
            worker_stepped: now,
            worker_heartbeat: now,
            last_progress: now,
            summary: Summary::default(),
        }
    }

    fn run(&mut self) -> Result<()> {
        // Each run favours some kinds of step, so that one side or the device gets far ahead of the rest.
        let weights = [(); 8].map(|()| [1, 8, 64][self.random.usize(..3)]);
        let (mut faults, steps_per_fault) = (self.random.usize(..8), self.random.usize(10..100));
        let mut digest = DefaultHasher::new();
        for _ in 0..MOST_STEPS {
            if self.client.has_ended() {
                self.summary.digest = digest.finish();
                let device = self.worker.device();
                let buffers = (0..BUFFERS).map(|buffer| device.buffer(buffer_id(buffer)));
                return self.client.checks.end(&device.log(), buffers.chain(self.client.host_memory()));
            }
            let possible = self.possible_steps();
            let weighted = possible.iter().flat_map(|next| std::iter::repeat_n(*next, weights[next.kind()]));
            match self.random.choice(weighted.collect::<Vec<_>>()) {
                Some(next) => {
                    next.hash(&mut digest);
                    self.take(next)?;
                    self.now += Duration::from_micros(self.random.u64(..20));
                    if faults > 0 && self.random.usize(..steps_per_fault) == 0 {
                        faults -= 1;
                        self.break_a_connection();
                    }
                    self.start_or_give_up_a_move(steps_per_fault);
                }
                None => self.pass_time()?,
            }
            self.carry_out();
        }
        anyhow::bail!("it has not ended after {MOST_STEPS} steps")
    }

    fn possible_steps(&self) -> Vec<Next> {
        let is_worker_awake = match self.worker.activity() {
            Activity::Awake => true,
            Activity::Napping => self.now >= self.worker_stepped + NAP,
            Activity::Asleep => false,
        };
        let mut steps = vec![
            (Next::Program, self.client.can_step()),
            (Next::Timer, self.now >= self.client_timer),
            (Next::Worker, is_worker_awake),
            (Next::Move, self.moving.as_ref().is_some_and(|it| it.can_step(&self.client.machine.borrow()))),
            (
                Next::Device,
                !(self.is_device_slow && self.client.can_step()) && self.worker.device().can_step(),
            ),
        ];
        for (number, connection) in self.connections.iter().enumerate() {
            steps.push((Next::NoticeReset(number), connection.health == Health::Reset));
            steps.push((Next::Connect(number), connection.health == Health::Down));
            for side in [Side::Client, Side::Worker] {
                let is_read = number > 0 || matches!(side, Side::Client) || self.worker.takes_commands();
                steps.push((Next::Receive(number, side), is_read && connection.has_input(side, self.now)));
                let lane = number
                    .checked_sub(1)
                    .filter(|_| connection.health != Health::Down)
                    .map(|it| &self.lanes[it]);
                let is_due = |lane: &Lane| {
                    lane.is_awake[side as usize]
                        || lane.machines[side as usize].until_heartbeat(self.now).is_zero()
                };
                steps.push((Next::RunLane(number, side), lane.is_some_and(is_due)));
            }
        }
        steps.into_iter().filter_map(|(next, is_possible)| is_possible.then_some(next)).collect()
    }

    fn take(&mut self, next: Next) -> Result<()> {
        let now = self.now;
        match next {
            Next::Program => {
                self.last_progress = now;
                self.client.step()?;
            }
            Next::Timer => {
                let machine = self.client.machine.get_mut();
                let stall = machine.handle_timeout(now, false);
                self.client_timer = now + machine.timeout();
                if stall.is_some() {
                    self.notice_stall(0)?;
                }
            }
            Next::Worker => {
                self.worker.step();
                self.worker_stepped = now;
            }
            Next::Device => {
                self.last_progress = now;
                self.worker.device().step(&mut self.random);
            }
            Next::Receive(number, side) => self.receive(number, side)?,
            Next::RunLane(number, side) => self.run_lane(number, side)?,
            Next::NoticeReset(number) => self.give_up(number),
            Next::Connect(number) => self.connect(number),
            Next::Move => self.continue_move()?,
        }
        Ok(())
    }

    fn start_or_give_up_a_move(&mut self, steps_per_fault: usize) {
        let machine = self.client.machine.get_mut();
        if let Some(failed) =
            self.moving.take_if(|_| self.may_give_up && self.random.usize(..steps_per_fault) == 0)
        {
            self.summary.moves_given_up[failed.give_up(machine, &self.worker) as usize] += 1;
        } else if self.moving.is_none() && self.moves_left > 0 && self.random.usize(..steps_per_fault) == 0 {
            (self.moving, self.moves_left) = (Some(Move::start(machine)), self.moves_left - 1);
            self.may_give_up = self.random.bool();
        }
    }

    fn continue_move(&mut self) -> Result<()> {
        self.last_progress = self.now;
        self.moving = match self.moving.take().context("there is no move")? {
            Move::Asked(request) => Move::take_reply(self.client.machine.get_mut(), request)?,
            Move::Settling => {
                let mut destination = new_worker(self.program, true, &mut self.random);
                destination.restore(self.worker.snapshot.take().context("there is no snapshot")?)?;
                Some(Move::Restored(destination.into()))
            }
            Move::Restored(destination) => self.change_worker(*destination).map(|()| None)?,
        };
        Ok(())
    }

    fn change_worker(&mut self, destination: Worker) -> Result<()> {
        destination.device().continue_log(self.worker.device());
        (self.client.device, self.worker) = (destination.device().clone(), destination);
        self.connections.fill_with(Connection::down);
        self.lanes.fill_with(|| Lane::new(self.now));
        let (machine, sequencer) = (self.client.machine.get_mut(), Sequencer::default());
        let successor = Successor {
            sequencer,
            medium: Medium::Network,
            resume_for: RESUME_FOR,
            allowance: None,
            notices: Vec::new(),
        };
        machine
            .change_worker(successor, Since::Pause, self.now)
            .map_err(|reason| anyhow::anyhow!("{reason}"))?;
        machine.disconnect();
        Move::resume(machine);
        self.summary.moves += 1;
        Ok(())
    }

    fn receive(&mut self, number: usize, side: Side) -> Result<()> {
        let message = self.connections[number].receive(side).context("no message has come")?;
        if message.len() >= IDLE_MESSAGE_BYTES {
            self.last_progress = self.now;
        }
        let Some(lane) = number.checked_sub(1).map(|lane| &mut self.lanes[lane]) else {
            return match side {
                Side::Client => self.client.receive(message, self.now),
                Side::Worker => self.worker.receive(message),
            };
        };
        let machine = &mut lane.machines[side as usize];
        machine.note_heard(message.len(), self.now);
        lane.is_awake[side as usize] = true;
        match side {
            Side::Client => machine.receive(message, &Chunks(&self.client))?,
            Side::Worker => machine.receive(message, self.worker.endpoint())?,
        }
        self.client.handle_stored_reads()
    }

    fn run_lane(&mut self, number: usize, side: Side) -> Result<()> {
        let (lane, now) = (&mut self.lanes[number - 1], self.now);
        let machine = &mut lane.machines[side as usize];
        if machine.has_stalled(now) {
            return self.notice_stall(number);
        }
        let (frame, to) = match side {
            Side::Client => (machine.poll_transmit(&Chunks(&self.client), now), Side::Worker),
            Side::Worker => (machine.poll_transmit(self.worker.endpoint(), now), Side::Client),
        };
        lane.is_awake[side as usize] = frame.is_some();
        frame.inspect(|frame| self.connections[number].send(to, frame, now, &mut self.random));
        Ok(())
    }

    fn break_a_connection(&mut self) {
        let number = self.random.usize(..self.connections.len());
        let health = if self.random.u8(..8) == 0 { Health::Silent } else { Health::Reset };
        let connection = &mut self.connections[number];
        if connection.health == Health::Up {
            let Summary { lost_batches, lost_lane_messages, .. } = &mut self.summary;
            *if number == 0 { lost_batches } else { lost_lane_messages } += connection.fail(health);
            self.last_progress = self.now;
        }
    }

    fn notice_stall(&mut self, number: usize) -> Result<()> {
        ensure!(
            self.connections[number].health != Health::Up,
            "connection {number} was given up while it worked"
        );
        self.summary.stalls_noticed += 1;
        self.give_up(number);
        Ok(())
    }

    fn give_up(&mut self, number: usize) {
        self.connections[number] = Connection::down();
        if number == 0 {
            self.client.machine.get_mut().disconnect();
            // The worker may hear of it now, or only when the next connection takes its place.
            if self.random.bool() {
                self.worker.disconnect();
            }
            return;
        }
        if !self.lanes[number - 1].machines[Side::Client as usize].resumes() {
            self.client.machine.get_mut().uploads.repeat_all();
        }
        if !self.lanes[number - 1].machines[Side::Worker as usize].resumes() {
            self.worker.endpoint().repeat_unconfirmed();
        }
        self.lanes.iter_mut().for_each(|lane| lane.is_awake = [true; 2]);
    }

    fn connect(&mut self, number: usize) {
        let (connection, now) = (&mut self.connections[number], self.now);
        (*connection, self.last_progress) = (Connection::up(&mut self.random), now);
        let Some(lane) = number.checked_sub(1).map(|lane| &mut self.lanes[lane]) else {
            self.client.machine.get_mut().connect(Medium::Network, now);
            return self.worker.connect();
        };
        let ([client, worker], patience) = (&mut lane.machines, self.client.machine.get_mut().patience());
        let receipt = client.connect(&Chunks(&self.client), Some(patience), now);
        connection.send(Side::Worker, &receipt, now, &mut self.random);
        connection.send(
            Side::Client,
            &worker.connect(self.worker.endpoint(), None, now),
            now,
            &mut self.random,
        );
        lane.is_awake = [true; 2];
    }

    /// Sends the frames and wakes the threads that both sides have asked for.
    fn carry_out(&mut self) {
        let (machine, stream, now) = (self.client.machine.get_mut(), &mut self.connections[0], self.now);
        while let Some(frame) = machine.poll_transmit() {
            stream.send(Side::Worker, &frame, now, &mut self.random);
        }
        while let Some(frame) = self.worker.poll_transmit() {
            stream.send(Side::Client, &frame, now, &mut self.random);
        }
        if now >= self.worker_heartbeat + HEARTBEAT {
            self.worker_heartbeat = now;
            stream.send(Side::Client, &frame::of(&NoticeBatch::default()), now, &mut self.random);
        }
        if machine.take_timer_change() {
            self.client_timer = now;
        }
        for (side, count) in
            [machine.uploads.take_lanes_to_wake(), self.worker.take_lane_wake_ups()].into_iter().enumerate()
        {
            let (lanes, first) = (self.lanes.len(), self.next_to_wake[side]);
            let connected = (first..first + lanes)
                .filter(|lane| self.connections[1 + lane % lanes].health != Health::Down);
            for lane in connected.take(count) {
                (self.lanes[lane % lanes].is_awake[side], self.next_to_wake[side]) =
                    (true, (lane + 1) % lanes);
            }
        }
    }

    /// Moves the clock on when nothing else can happen.
    fn pass_time(&mut self) -> Result<()> {
        let is_silent = self.connections.iter().any(|connection| connection.health == Health::Silent);
        let (pause, position) = (self.now - self.last_progress, self.client.position());
        ensure!(pause < if is_silent { HANG_WHILE_SILENT } else { HANG }, "it hangs in {position:?}");
        let arrivals = self.connections.iter().filter_map(|connection| connection.next_arrival(self.now));
        self.now = arrivals.fold(self.client_timer.min(self.now + NAP.max(pause / 8)), Instant::min);
        Ok(())
    }
}

impl Next {
    fn kind(self) -> usize {
        match self {
            Self::Program => 0,
            Self::Timer | Self::Move => 1,
            Self::Worker => 2,
            Self::Device => 3,
            Self::Receive(0, _) => 4,
            Self::Receive(..) => 5,
            Self::RunLane(..) => 6,
            Self::NoticeReset(_) | Self::Connect(_) => 7,
        }
    }
}
