//! Reading the server's notices and acting on them, on whichever thread is driving the connection.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use bytes::Bytes;
use opencl_sys::{CL_COMPLETE, CL_RUNNING};
use prost::Message;
use telecl_proto::batch::Batch;
use telecl_proto::link::Echo;
use telecl_proto::v1::notice::Body;
use telecl_proto::v1::{Done, Fetch, Id, Notice, command};

use super::{Session, callbacks};
use crate::{guest, stats, trace};

type Broken = Box<dyn std::error::Error>;

const OUTPUT_BACKLOG_BYTES: u64 = 1 << 30;

pub(super) struct Inbox {
    messages: Vec<Bytes>,
    /// Progress that waits behind a read whose chunks are still on the lanes. Taking it in order means
    /// that no event completes before the bytes of a read that it waited for. Each also waits until the given
    /// number of bytes of output have been written.
    progress: VecDeque<(Body, u64)>,
    /// How many bytes of kernels' output have come, and how many of them have been written.
    output_received: u64,
    output_written: u64,
    last_heard: Instant,
    echo: Echo,
}

impl Default for Inbox {
    fn default() -> Self {
        Self {
            messages: Vec::new(),
            progress: VecDeque::new(),
            output_received: 0,
            output_written: 0,
            last_heard: Instant::now(),
            echo: Echo::default(),
        }
    }
}

impl Session {
    /// Reads the socket once, and acts on what has come.
    pub(super) fn receive(&self) {
        self.with_inbox(|inbox| {
            let Some(connection) = self.connection() else { return Ok(()) };
            let mut messages = std::mem::take(&mut inbox.messages);
            let received = connection.link.receive(&mut messages);
            messages.drain(..).try_for_each(|message| self.take_batch(inbox, message))?;
            inbox.messages = messages;
            self.apply_progress(inbox)?;
            match received {
                Ok(()) => inbox.last_heard = Instant::now(),
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {
                    self.disconnect(&connection)
                }
                Err(error) => return Err(error.into()),
            }
            Ok(())
        });
    }

    /// Acts on what was waiting for a read's last chunk.
    pub(super) fn resume_progress(&self) {
        self.with_inbox(|inbox| self.apply_progress(inbox));
    }

    pub(super) fn silence(&self) -> Duration {
        self.inbox.lock().last_heard.elapsed()
    }

    /// Whether the worker says that it has stopped hearing this side.
    pub(super) fn is_unheard(&self) -> bool {
        self.inbox.lock().echo.is_unheard_for(self.stall())
    }

    pub(super) fn note_connected(&self) {
        let mut inbox = self.inbox.lock();
        (inbox.last_heard, inbox.echo) = (Instant::now(), Echo::default());
    }

    pub(super) fn with_inbox(&self, act: impl FnOnce(&mut Inbox) -> Result<(), Broken>) {
        let result = callbacks::deferring(|| act(&mut self.inbox.lock()));
        match result {
            Ok(()) => self.wake(),
            Err(error) => self.lose(error),
        }
    }

    pub(super) fn take_batch(&self, inbox: &mut Inbox, message: Bytes) -> Result<(), Broken> {
        let bytes = message.len();
        let _span = trace::wire("batch in", bytes);
        let batch = Batch::<Notice>::decode(message)?;
        // Only heartbeats say anything of it.
        if batch.sequence == 0 && batch.part.is_none() {
            inbox.echo.note(batch.silent_millis);
        }
        let (mut outbox, mut has_repeated) = (self.outbox.lock(), false);
        let notices = outbox.sequencer.take(batch, bytes, |frame| {
            has_repeated = true;
            self.connection().inspect(|connection| connection.send(frame));
        })?;
        self.unacknowledged.store(outbox.sequencer.kept_bytes(), SeqCst);
        if has_repeated || outbox.sequencer.owes_acknowledgement() {
            self.have_watched(&mut outbox);
        }
        drop(outbox);
        // A notice that this client does not know is one that it can do without.
        for body in notices.into_iter().filter_map(|notice| notice.body) {
            match body {
                Body::Done(_) | Body::Running(_) | Body::Pull(_) => {
                    inbox.progress.push_back((body, inbox.output_received))
                }
                Body::Reply(reply) => {
                    let mut ledger = self.ledger.lock();
                    let slot = ledger.replies.get_mut(&reply.call).ok_or("the server replied to no call")?;
                    *slot = Some(reply);
                }
                Body::Allowance(bytes) => self.allowance.store(bytes, SeqCst),
                Body::Freed(freed) => self.lanes.free(&freed.slots),
                Body::Failure(failure) => {
                    tracing::warn!(
                        "a command failed with {} after its call had returned; TELECL_SYNC=1 finds it",
                        failure.code
                    );
                    self.ledger.lock().failures.entry(failure.queue).or_insert(failure.code.min(-1));
                }
                Body::Patch(patch) => {
                    stats::add_to(stats::PATCHES, |cost| cost.received += patch.encoded_len());
                    // Its slab may have been released meanwhile.
                    let twin = patch.slab.and_then(|slab| self.ledger.lock().twins.get(&slab)?.upgrade());
                    let applied = twin.map_or(Ok(()), |twin| twin.apply(patch.offset as usize, &patch.lines));
                    applied.map_err(|_| "the server sent a malformed patch")?;
                }
                Body::Output(text) => self.print(inbox, text)?,
                Body::ContextMessage(message) => {
                    if let Some(listener) =
                        message.context.and_then(|id| self.ledger.lock().listeners.get(&id).cloned())
                    {
                        callbacks::later(Box::new(move || listener(message)));
                    }
                }
                Body::Refusal(cause) => guest::warn(format_args!("{}: {cause}", self.name)),
                Body::Ended(reason) => return Err(format!("the server ended it: {reason}").into()),
            }
        }
        Ok(())
    }

    /// Leaves the writing to another thread, since a full pipe must not hold up the connection.
    fn print(&self, inbox: &mut Inbox, text: Bytes) -> Result<(), Broken> {
        inbox.output_received += text.len() as u64;
        if inbox.output_received - inbox.output_written > OUTPUT_BACKLOG_BYTES {
            return Err("its kernels have printed over a GiB that stdout has not taken".into());
        }
        let session = self.this.clone();
        guest::OUTPUT.run(Box::new(move || {
            guest::print(&text);
            let Some(session) = session.upgrade() else { return };
            session.with_inbox(|inbox| {
                inbox.output_written += text.len() as u64;
                session.apply_progress(inbox)
            });
        }));
        Ok(())
    }

    fn apply_progress(&self, inbox: &mut Inbox) -> Result<(), Broken> {
        while let Some((body, output)) = inbox.progress.pop_front() {
            if output > inbox.output_written || matches!(&body, Body::Done(done) if self.awaits_chunks(done))
            {
                inbox.progress.push_front((body, output));
                break;
            }
            match body {
                Body::Done(done) => self.finish(done)?,
                Body::Running(running) => {
                    let completion =
                        self.ledger.lock().get(running.event).map(|pending| pending.completion.clone());
                    completion.inspect(|completion| completion.advance(CL_RUNNING, Vec::new()));
                }
                Body::Pull(pull) => self.answer_pull(pull.event),
                _ => {}
            }
        }
        Ok(())
    }

    fn answer_pull(&self, event: Option<Id>) {
        stats::add_to(stats::DEFERRED, |cost| cost.round_trips += 1);
        let transfer = self.ledger.lock().get(event).and_then(|pending| pending.transfer.clone());
        let Some(transfer) = transfer else { return };
        if transfer.is_orphaned.load(SeqCst) {
            transfer.detach();
        }
        let mut ledger = self.ledger.lock();
        if event.is_some_and(|event| ledger.deferred.remove(&event)) {
            // Queued under the lock, so that no later write's chunks get ahead of these.
            return self.lanes.upload(transfer);
        }
        drop(ledger);
        if self.push(0, command::Body::Fetch(Fetch { event })).is_ok() {
            self.flush();
        }
    }

    fn awaits_chunks(&self, done: &Done) -> bool {
        let ledger = self.ledger.lock();
        let transfer = ledger.get(done.event).and_then(|pending| pending.transfer.as_ref());
        transfer.inspect(|transfer| transfer.announce(done.chunks));
        done.status == CL_COMPLETE && transfer.is_some_and(|transfer| !transfer.has_landed())
    }

    fn finish(&self, done: Done) -> Result<(), Broken> {
        let transfer = self.ledger.lock().get(done.event).and_then(|pending| pending.transfer.clone());
        if let Some(read) = transfer.filter(|transfer| done.status == CL_COMPLETE && transfer.is_small_read())
        {
            stats::add_to(read.call, |cost| cost.received += done.data.len());
            read.land(0, &done.runs, done.data[..].into())?;
        }
        let pending = done.event.and_then(|event| self.ledger.lock().remove(event));
        if let Some(pending) = pending {
            pending.end(done.status, done.times);
        }
        Ok(())
    }
}
