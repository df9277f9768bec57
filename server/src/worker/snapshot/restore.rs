//! Restores one part of a snapshot. The session has no other work until it is whole, so this waits for the driver.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use opencl_sys::{
    CL_DEVICE_NOT_AVAILABLE, CL_INVALID_MEM_OBJECT, CL_INVALID_VALUE, CL_MEM_OBJECT_ALLOCATION_FAILURE,
};
use prost::Message;
use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Command, Compressed, Contents, Obstacle, Release, Restore, notice};
use telecl_proto::{ClResult, check, compressed, ensure};

use super::clock;
use super::packing::fill_from_cache;
use super::peer;
use super::plan::brief_obstacle;
use crate::driver::Event;
use crate::worker::bulk::ContentCache;
use crate::worker::engine::{Engine, Handled, Transport};
use crate::worker::handlers::{SessionObjects, own_queue};
use crate::worker::peer_links::PeerLinks;
use crate::worker::schedule::{Preparation, Work};

/// The call under which the snapshot's commands run. Their replies go to no client.
const CALL: u64 = u64::MAX;

const POLL: Duration = Duration::from_micros(100);

static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];

/// A command of the snapshot has failed.
#[derive(Debug, thiserror::Error)]
#[error("{what} (error {code})")]
pub struct Refused {
    what: &'static str,
    code: i32,
}

impl Refused {
    pub fn lacks_room(&self) -> bool {
        [CL_DEVICE_NOT_AVAILABLE, CL_MEM_OBJECT_ALLOCATION_FAILURE].contains(&self.code)
    }
}

/// Gives a part the contents that have not come with it: those on the peer link, and those in the cache.
pub fn complete(command: &mut Restore, links: &PeerLinks, cache: &dyn ContentCache) -> Result<(), Obstacle> {
    let Some(part) = &mut command.part else { return Ok(()) };
    if part.peer_bytes > 0 {
        let received = peer::receive(links, command.peer_link.unwrap_or_default(), part);
        received
            .map_err(|error| brief_obstacle(format!("the link from the other server has failed: {error}")))?;
    }
    fill_from_cache(&mut part.contents, cache)
        .then_some(())
        .ok_or_else(|| brief_obstacle("its cache has lost a chunk"))
}

/// The error says what cannot be restored. The worker is of no use after it.
pub fn restore(
    engine: &mut Engine<SessionObjects, impl Transport>,
    Restore { part, age_nanos, .. }: Restore,
) -> Result<()> {
    let part = part.context("the snapshot is damaged")?;
    for id in part.released {
        engine.run(CALL, Body::Release(Release { id: Some(id) }))?;
    }
    part.objects.into_iter().try_for_each(|command| run(engine, command, age_nanos))?;
    write_all(engine, part.contents)
        .map_err(|code| Refused { what: "the driver cannot write its memory", code })?;
    let set = |clock| clock::set(&engine.objects.registry, clock, age_nanos);
    part.clocks.into_iter().try_for_each(set).map_err(|_| anyhow!("the snapshot is damaged"))?;
    part.held.into_iter().try_for_each(|command| run(engine, command, age_nanos))
}

fn run(engine: &mut Engine<SessionObjects, impl Transport>, command: Bytes, age_nanos: u64) -> Result<()> {
    let mut body =
        Command::decode(command).ok().and_then(|command| command.body).context("the snapshot is damaged")?;
    if let Body::Enqueue(command) = &mut body {
        command.held_nanos = command.held_nanos.saturating_add(age_nanos);
    }
    let failure = match &body {
        // A build may have failed on the earlier worker too. `OrderKernels` follows each that has given kernels.
        Body::BuildProgram(_) => None,
        Body::OrderKernels(_) => Some("a program does not build as it did"),
        Body::CreateContext(_) | Body::PartitionDevice(_) => Some("its device cannot be had"),
        Body::CreateBuffer(_) | Body::CreateSubBuffer(_) | Body::CreateImage(_) => {
            Some("its memory cannot be allocated")
        }
        Body::CreateSlab(_) => Some("its SVM or USM cannot be allocated at the same address"),
        Body::CreateProgram(_) | Body::SetSpecializationConstant(_) => Some("a program cannot be created"),
        Body::CreateQueue(_) | Body::SetDefaultDeviceQueue(_) | Body::CreateSampler(_) => {
            Some("a queue or a sampler cannot be created")
        }
        Body::CreateAccelerator(_) => Some("an accelerator cannot be created"),
        Body::CreateRecording(_) => Some("a command buffer cannot be kept"),
        Body::Enqueue(_)
        | Body::CreateUserEvent(_)
        | Body::SetUserEvent(_)
        | Body::Release(_)
        | Body::Forget(_) => Some("a waiting command is refused"),
        _ => bail!("the snapshot is damaged"),
    };
    let result = match engine.run(CALL, body)? {
        Handled::Now(outcome) => outcome.map(drop),
        Handled::Later => await_compiler(engine),
    };
    result.err().zip(failure).map_or(Ok(()), |(code, what)| Err(Refused { what, code }.into()))
}

fn await_compiler(engine: &mut Engine<SessionObjects, impl Transport>) -> ClResult {
    let mut result = Ok(());
    while engine.objects.is_compiling() {
        std::thread::sleep(10 * POLL);
        for notice in engine.objects.take_mail(&mut engine.schedule) {
            match notice {
                notice::Body::Reply(reply) if reply.call == CALL => result = check(reply.code),
                // The program has had the driver's messages about these builds.
                notice::Body::ContextMessage(_) => {}
                other => engine.notify(other),
            }
        }
    }
    result
}

fn write_all(engine: &mut Engine<SessionObjects, impl Transport>, all: Vec<Contents>) -> ClResult {
    let writes = all.into_iter().map(|contents| write(engine, contents)).collect::<ClResult<Vec<_>>>()?;
    while engine.objects.emulation.advance().map(|()| engine.objects.emulation.is_busy())? {
        std::thread::sleep(POLL);
    }
    writes.iter().flatten().try_for_each(|write| {
        loop {
            match write.outcome() {
                Some(outcome) => return outcome,
                None if engine.schedule.advance() => {}
                None => std::thread::sleep(POLL),
            }
        }
    })
}

/// Returns the write, unless it has been done at once.
fn write(
    Engine { objects, schedule, .. }: &mut Engine<SessionObjects, impl Transport>,
    Contents { object, offset, data, expanded_bytes, .. }: Contents,
) -> ClResult<Option<Preparation<Event>>> {
    let storage =
        objects.journal.as_mut().and_then(|journal| journal.storage(object, &objects.registry)).cloned();
    let storage = storage.ok_or(CL_INVALID_MEM_OBJECT)?;
    let (level, offset) = storage.level_at(offset as usize).ok_or(CL_INVALID_VALUE)?;
    let extent = level.extent();
    let regular = || extent.piece_at(offset).ok_or(CL_INVALID_VALUE);
    let data = match expanded_bytes as usize {
        0 if data.is_empty() => Bytes::from_static(&ZEROS[..regular()?.extent.bytes()]),
        0 => data,
        stated => {
            let block = Compressed {
                block: data,
                expanded_bytes: stated.min(CHUNK_BYTES) as u64,
                ..Compressed::default()
            };
            compressed::expand_block(&block).map_err(|_| CL_INVALID_VALUE)?.into()
        }
    };
    let piece = if storage.is_linear() {
        extent.slice(offset..offset.saturating_add(data.len()))
    } else {
        regular()
    }?;
    ensure(data.len() == piece.extent.bytes(), CL_INVALID_VALUE)?;
    if let Some(slab) = storage.slab.as_ref().filter(|slab| slab.kind.is_twinned()) {
        let written = match &slab.twin {
            Some(twin) => twin.overwrite(offset, &data),
            None => objects.emulation.overwrite(slab, offset, &data),
        };
        return written.map(|()| None);
    }
    let queue = own_queue(objects, schedule, &storage.context)?;
    schedule.zero(queue, Work::Write { to: level.part(piece)?, data, runs: None, mirror: None }).map(Some)
}
