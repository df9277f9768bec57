//! Writes all of a session to a stream, without its client's help, and restores it from there.
//!
//! The worker reads no commands meanwhile. Those that the client has sent since go to the next worker.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use prost::Message;
use telecl_proto::parked::{Reader, Writer};
use telecl_proto::v1::{Id, ParkedPart, Restore, RestoreParked};

use super::packing::Packer;
use super::parts::{PATIENCE, Parts, Progress};
use super::plan::{Plan, Replica, STUCK};
use super::restore::restore;
use crate::worker::bulk::Bulk;
use crate::worker::engine::{Engine, Quiesced, Quiescing, Transport};
use crate::worker::handlers::SessionObjects;
use crate::worker::schedule::{Held, Rest};

const POLL: Duration = Duration::from_micros(200);

/// The schedule's queues must have been stopped. The engine must not be stepped after this, unless it has failed.
pub fn park(engine: &mut Engine<SessionObjects, impl Transport>, bulk: &Bulk, out: impl Write) -> Result<()> {
    let held = come_to_rest(engine, bulk)?;
    let has_work = held.has_work;
    let (SessionObjects { journal, registry, .. }, mut replica) = (&mut engine.objects, Replica::default());
    let plan =
        Plan::new((journal.as_mut().context("its client cannot move")?, registry), held, &mut replica, false);
    let mut parts = Parts::new(plan.map_err(|obstacle| anyhow!(obstacle.reason))?, Packer::new(true, None));

    let mut writer = Writer::new(out, Id::default())?;
    let (batches, received) = engine.stream().lock().unacknowledged();
    let mut write = |part: ParkedPart| writer.write(&part.encode_to_vec());
    for chunk in bulk.unconfirmed() {
        write(ParkedPart { chunks: vec![chunk], ..ParkedPart::default() })?;
    }
    for batch in batches {
        write(ParkedPart { notice_batches: vec![batch], ..ParkedPart::default() })?;
    }
    write(ParkedPart { received: Some(received), has_work, ..ParkedPart::default() })?;
    let written = loop {
        match parts.fill(&mut replica, bulk) {
            Err(obstacle) => break Err(anyhow!(obstacle.reason)),
            Ok(Progress::Waiting) => std::thread::sleep(POLL),
            Ok(_) => {}
        }
        let Some(part) = parts.take_full() else { continue };
        let is_last = part.is_last;
        match write(ParkedPart { snapshot: Some(part), ..ParkedPart::default() }) {
            Ok(()) if !is_last => {}
            written => break written.map_err(Into::into),
        }
    };
    for mut read in parts.abandon() {
        while !read.has_finished() {
            std::thread::sleep(POLL);
        }
    }
    written.and_then(|()| Ok(writer.finish().map(drop)?))
}

/// Returns once all that has finished has been reported, and all else is held.
fn come_to_rest(engine: &mut Engine<SessionObjects, impl Transport>, bulk: &Bulk) -> Result<Held> {
    let (started, mut quiescing, mut held_before) = (Instant::now(), Quiescing::Draining, None);
    engine.objects.exchange.interrupt(&mut engine.schedule);
    while started.elapsed() < PATIENCE {
        std::thread::sleep(POLL);
        engine.objects.take_mail(&mut engine.schedule).into_iter().for_each(|notice| engine.notify(notice));
        engine.objects.exchange.advance(&mut engine.schedule);
        bulk.pack_queued();
        engine.step(true)?;
        if matches!(quiescing, Quiescing::Draining) {
            held_before = engine.schedule.at_rest(Rest::WithoutClient).map(|held| held.objects.len());
        }
        let quiesced = quiescing.advance(engine, Rest::WithoutClient, engine.objects.is_busy());
        match quiesced.map_err(|code| anyhow!("the driver has failed (error {code})"))? {
            Quiesced::Wholly(Some(held)) if Some(held.objects.len()) == held_before => return Ok(held),
            // A transfer whose last chunk has come meanwhile has let more happen.
            Quiesced::Wholly(_) => quiescing = Quiescing::Draining,
            Quiesced::Stuck => bail!(STUCK),
            Quiesced::NotYet | Quiesced::Nearer => {}
        }
    }
    bail!("its commands are still running or reporting after {PATIENCE:?}")
}

/// The error says what cannot be restored. The worker is of no use after it.
pub fn wake(
    engine: &mut Engine<SessionObjects, impl Transport>,
    file: impl Read,
    command: RestoreParked,
) -> Result<()> {
    let mut reader = Reader::new(file, command.session.unwrap_or_default())?;
    while let Some(ParkedPart { snapshot, .. }) = reader.read_message()? {
        if snapshot.is_some() {
            restore(engine, Restore { part: snapshot, age_nanos: command.age_nanos, peer_link: None })?;
        }
    }
    Ok(())
}
