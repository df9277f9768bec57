//! The steps of taking a snapshot. None of them waits for the device, so that the program can go on meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use telecl_proto::v1::reply::Value;
use telecl_proto::v1::{Obstacle, SnapshotPart, TakeSnapshot};

use super::contents::Read;
use super::packing::Packer;
use super::parts::{PATIENCE, Parts, Progress, driver_failed};
use super::peer::Outlet;
use super::plan::{Plan, Replica, STUCK, brief_obstacle, obstacle};
use crate::driver::Event;
use crate::worker::bulk::Bulk;
use crate::worker::engine::{Engine, Quiesced, Quiescing, Transport};
use crate::worker::handlers::SessionObjects;
use crate::worker::peer_links::PeerLinks;
use crate::worker::schedule::Rest;

const UNANSWERED_READS: usize = 64;

enum Phase {
    Quiescing(Quiescing<Event>),
    Reading(Box<Parts>),
}

struct Job {
    request: TakeSnapshot,
    /// The call of the request, until it has been answered.
    call: Option<u64>,
    started: Instant,
    phase: Phase,
}

pub struct Snapshots {
    bulk: Arc<Bulk>,
    links: Arc<PeerLinks>,
    /// It is set from the first snapshot that names a peer link.
    outlet: Option<Outlet>,
    replica: Option<Replica>,
    job: Option<Job>,
    /// The calls of `ReadSnapshot` that have not been answered.
    reads: VecDeque<u64>,
    /// Why the latest snapshot has failed.
    failure: Option<Obstacle>,
    /// The reads of snapshots that were given up, which keep their memory until they have finished.
    abandoned: Vec<Read>,
}

impl Snapshots {
    pub fn new(bulk: Arc<Bulk>, links: Arc<PeerLinks>) -> Self {
        let (outlet, replica, job, reads, failure, abandoned) = Default::default();
        Self { bulk, links, outlet, replica, job, reads, failure, abandoned }
    }

    pub fn start(
        &mut self,
        engine: &mut Engine<SessionObjects, impl Transport>,
        call: u64,
        request: TakeSnapshot,
    ) {
        if request.is_first || self.job.is_some() {
            self.cancel(engine);
        }
        self.answer_late_reads(engine);
        if !request.is_first && self.replica.is_none() {
            return engine.reply(call, Some(Value::Obstacle(obstacle("there is no earlier snapshot"))));
        }
        if let Some(link) = request.peer_link.filter(|_| request.is_first) {
            match Outlet::new(&self.links, link) {
                Ok(outlet) => self.outlet = Some(outlet),
                Err(error) => {
                    return engine.reply(
                        call,
                        Some(Value::Obstacle(obstacle(format!(
                            "its link to the other server has failed: {error}"
                        )))),
                    );
                }
            }
        }
        engine.schedule.stop_queues(!request.runs_backlog);
        self.job = Some(Job {
            request,
            call: Some(call),
            started: Instant::now(),
            phase: Phase::Quiescing(Quiescing::Draining),
        });
        self.failure = None;
    }

    pub fn read(&mut self, call: u64) -> Result<()> {
        ensure!(self.reads.len() < UNANSWERED_READS, "the client has asked for too many parts at once");
        self.reads.push_back(call);
        Ok(())
    }

    pub fn cancel(&mut self, engine: &mut Engine<SessionObjects, impl Transport>) {
        self.fail(engine, obstacle("the snapshot was cancelled"));
    }

    fn fail(&mut self, engine: &mut Engine<SessionObjects, impl Transport>, failure: Obstacle) {
        if let Some(job) = self.job.take() {
            if let Phase::Reading(parts) = job.phase {
                self.abandoned.extend(parts.abandon());
            }
            job.call.inspect(|&call| engine.reply(call, Some(Value::Obstacle(failure.clone()))));
        }
        // A brief obstacle is found before anything has been planned, so the next try can go on from the same replica.
        if !failure.is_brief {
            (self.replica, self.outlet) = (None, None);
            engine.objects.journal.iter_mut().for_each(|journal| journal.tracks_writes = false);
        }
        self.failure = Some(failure);
        engine.schedule.stop_queues(false);
        self.answer_late_reads(engine);
    }

    /// Answers the reads of a snapshot that is over. Returns whether there were any.
    fn answer_late_reads(&mut self, engine: &mut Engine<SessionObjects, impl Transport>) -> bool {
        let has_any = !self.reads.is_empty();
        while let Some(call) = self.reads.pop_front() {
            let end = SnapshotPart { is_last: true, ..SnapshotPart::default() };
            engine.reply(call, Some(self.failure.clone().map_or(Value::SnapshotPart(end), Value::Obstacle)));
        }
        has_any
    }

    /// Does a bounded amount of work. Call it after each step of the engine.
    pub fn advance(&mut self, engine: &mut Engine<SessionObjects, impl Transport>) -> Progress {
        self.abandoned.retain_mut(|read| !read.has_finished());
        let Some(job) = &mut self.job else {
            return if self.answer_late_reads(engine) { Progress::Moved } else { Progress::Idle };
        };
        let replica = self.replica.get_or_insert_default();
        let stepped = match &mut job.phase {
            Phase::Reading(_) if self.reads.is_empty() => return Progress::Idle,
            Phase::Reading(_) if self.outlet.as_ref().is_some_and(Outlet::is_full) => {
                return Progress::Waiting;
            }
            Phase::Reading(parts) => parts.fill(replica, &self.bulk),
            Phase::Quiescing(quiescing) => {
                let quiesced = quiescing.advance(engine, Rest::Gated, engine.objects.is_busy());
                quiesced.map_err(driver_failed).and_then(|quiesced| job.plan(engine, replica, quiesced))
            }
        };
        if let Phase::Reading(parts) = &mut job.phase
            && let Some(mut part) = parts.take_full()
            && let Some(call) = self.reads.pop_front()
        {
            if self
                .job
                .take_if(|_| part.is_last)
                .is_some_and(|job| job.request.is_checkpoint && !job.request.is_ahead)
            {
                engine.objects.count_checkpoint();
            }
            self.outlet.iter().for_each(|outlet| outlet.divert(&mut part));
            engine.reply(call, Some(Value::SnapshotPart(part)));
        }
        stepped.unwrap_or_else(|failure| {
            self.fail(engine, failure);
            Progress::Moved
        })
    }
}

impl Job {
    /// Plans the snapshot, once the session is at rest.
    fn plan(
        &mut self,
        engine: &mut Engine<SessionObjects, impl Transport>,
        replica: &mut Replica,
        quiesced: Quiesced,
    ) -> Result<Progress, Obstacle> {
        let held = match quiesced {
            Quiesced::Wholly(held) => {
                held.ok_or_else(|| obstacle("the client has not stopped sending commands"))?
            }
            Quiesced::Stuck => {
                return Err(brief_obstacle(STUCK));
            }
            Quiesced::Nearer => return Ok(Progress::Moved),
            Quiesced::NotYet if self.started.elapsed() < PATIENCE => return Ok(Progress::Waiting),
            Quiesced::NotYet => {
                return Err(obstacle(format!(
                    "its commands or builds are still running, or waiting for their turns, after {PATIENCE:?}"
                )));
            }
        };
        let SessionObjects { journal, registry, .. } = &mut engine.objects;
        let journal = journal.as_mut().ok_or_else(|| obstacle("the client cannot move"))?;
        journal.tracks_writes = true;
        let plan = Plan::new((journal, registry), held, replica, self.request.is_ahead)?;
        self.call.take().inspect(|&call| engine.reply(call, None));
        let packer = Packer::new(self.request.takes_compressed, self.request.cached.take());
        self.phase = Phase::Reading(Parts::new(plan, packer).into());
        Ok(Progress::Moved)
    }
}
