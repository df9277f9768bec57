//! The threads that keep the lanes connected, one for each.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use telecl_proto::link::Kind;
use telecl_proto::link::lane::{Endpoint, Lane, Throughput};
use telecl_proto::shared::Arena;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Chunk, Goodbye};

use super::attachment::{Attachment, Lanes};
use super::chunks::{Chunks, Owner};
use super::machine::{Machine, reconnect};
use super::pending::Pending;
use super::shell::Shell;
use crate::guest;
use crate::sys::fork::ParentOnly;
use crate::transport::{Connection, Worker};

/// What a lane's thread keeps of the session and its attachment.
struct LaneThread {
    number: usize,
    shell: Arc<Shell>,
    worker: Arc<Worker>,
    lanes: Arc<Lanes>,
    arena: Option<Arc<Arena>>,
}

/// Starts connecting the lanes, the first time. It does not wait for them.
pub fn start(shell: &Arc<Shell>) {
    let mut state = shell.state.lock();
    let attachment = &mut state.attachment;
    let thread = |number| LaneThread::new(number, shell, attachment);
    let threads: Vec<_> = (0..attachment.unstarted_lanes).map(thread).collect();
    attachment.unstarted_lanes = 0;
    let lanes = attachment.lanes.clone();
    drop(state);
    for thread in threads {
        // Made on the lane's own thread, these descriptors could take a number that the program is about to open.
        let (socket, lane) = (thread.worker.socket().ok(), Lane::new());
        let started = lane.and_then(|lane| guest::spawn("lane", move || thread.run(lane, socket)));
        if let Err(error) = started.map(|thread| lanes.threads.lock().push(thread)) {
            guest::warn(format_args!("cannot start a thread for transfers: {error}"));
            // The caller may hold locks, so the background thread is left to notice that the worker has gone.
            let _ = shell.update(|machine| machine.post(Body::Goodbye(Goodbye {})));
        }
    }
}

/// Takes a chunk of the attachment's worker that has come by other means.
pub fn deliver(shell: &Arc<Shell>, chunk: Chunk) -> io::Result<()> {
    let lane = LaneThread::new(0, shell, &shell.state.lock().attachment);
    Chunks(&lane).deliver(chunk)
}

impl LaneThread {
    fn new(number: usize, shell: &Arc<Shell>, Attachment { worker, lanes, arena, .. }: &Attachment) -> Self {
        Self {
            number,
            shell: shell.clone(),
            worker: worker.clone(),
            lanes: lanes.clone(),
            arena: arena.clone(),
        }
    }

    /// Connects the lane, and again whenever it closes or has been silent for the machine's `patience`, which is 1.5 to
    /// 4 s. Its transfers only pause meanwhile. A lane loses the session in just the two cases below.
    fn run(&self, mut lane: Lane, mut first_socket: Option<ParentOnly>) {
        let (shell, mut last_worked) = (&self.shell, Instant::now());
        let patience = shell.state.lock().machine.patience();
        while shell.is_open() && !self.lanes.is_closed() {
            let Ok(connection) = self.connect(first_socket.take()) else {
                // While the command stream is down too, the background thread decides when to give up. So that time
                // is not counted here, and the pauses between attempts stay short.
                if shell.connection().is_none() {
                    last_worked = last_worked.max(Instant::now() - Duration::from_secs(1));
                } else if last_worked.elapsed() > 2 * self.worker.resume_for {
                    // The chunks that it lost are sent again only on this lane, so the others cannot stand in for it.
                    shell.lose("no connection for transfers can be made, though the one for commands works");
                }
                std::thread::park_timeout(reconnect::pause(last_worked.elapsed()));
                continue;
            };
            let Err(error) = lane.serve(&connection.link, &self.lanes.wakers, &Chunks(self), Some(patience));
            // Every failure of the socket is one of these two. Any other error means that the worker broke the protocol.
            if ![io::ErrorKind::ConnectionAborted, io::ErrorKind::TimedOut].contains(&error.kind()) {
                shell.lose(error);
            }
            if !lane.resumes() {
                shell.update(|machine| machine.uploads.repeat_all());
            }
            last_worked = Instant::now();
        }
    }

    fn connect(&self, socket: Option<ParentOnly>) -> io::Result<Connection> {
        let socket = socket.map_or_else(|| self.worker.socket(), Ok)?;
        if !self.lanes.register(self.number, socket.socket()) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        self.worker.connect(Kind::Lane(self.number), socket)
    }
}

impl Owner for &LaneThread {
    type Pending = Pending;

    fn with_machine<T>(&self, call: impl FnOnce(&mut Machine<Pending>) -> T) -> T {
        self.shell.update(call)
    }

    fn arena(&self) -> Option<&Arena> {
        self.arena.as_deref()
    }

    fn throughput(&self) -> Option<&Throughput> {
        self.lanes.throughput.as_ref()
    }

    fn has_content_cache(&self) -> bool {
        self.worker.has_content_cache
    }

    fn note_read_stored(&self) {
        self.shell.handle_actions();
    }
}
