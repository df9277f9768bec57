//! The connections, lanes and shared memory that tie a session to one worker. They are one value, which the state
//! machine knows nothing of, and which `Shell::attach` replaces.

use std::sync::{Arc, OnceLock, Weak};
use std::thread::JoinHandle;

use rustc_hash::FxHashMap;
use telecl_proto::link::Socket;
use telecl_proto::link::lane::{Throughput, Wakers};
use telecl_proto::shared::Arena;

use super::machine::Medium;
use super::windows::Windows;
use crate::guest;
use crate::lock::Mutex;
use crate::settings::Link;
use crate::transport::{Connection, Worker};

/// What the settings say of the link's speed.
pub static LINK: OnceLock<Link> = OnceLock::new();

pub struct Attachment {
    /// The server, for messages.
    pub name: String,
    pub worker: Arc<Worker>,
    /// The command stream, unless it is being connected again.
    pub connection: Option<Arc<Connection>>,
    /// The lanes whose threads have yet to be started. A session that moves little data never needs them.
    pub unstarted_lanes: usize,
    pub lanes: Arc<Lanes>,
    /// The memory that a worker on this machine shares.
    pub arena: Option<Arc<Arena>>,
    pub windows: Windows,
}

impl Attachment {
    pub fn new(name: String, worker: Arc<Worker>, connection: Connection) -> Self {
        let throughput = match LINK.get() {
            _ if !worker.takes_compressed || connection.arena.is_some() => None,
            Some(Link::Fast) => None,
            Some(Link::Slow) => Some(Throughput::always_slow()),
            Some(Link::Auto) | None => Some(Throughput::measured()),
        };
        Self {
            name,
            worker,
            unstarted_lanes: connection.lanes,
            lanes: Lanes { throughput, ..Lanes::default() }.into(),
            arena: connection.arena.clone(),
            windows: Windows::default(),
            connection: Some(Arc::new(connection)),
        }
    }

    pub fn medium(&self) -> Medium {
        if self.arena.is_some() { Medium::SharedMemory } else { Medium::Network }
    }

    pub fn is_current(&self, connection: &Arc<Connection>) -> bool {
        self.connection.as_ref().is_some_and(|current| Arc::ptr_eq(current, connection))
    }
}

/// What an attachment shares with the threads of its lanes.
#[derive(Default)]
pub struct Lanes {
    pub wakers: Wakers,
    /// Without it, all bytes go as they are.
    pub throughput: Option<Throughput>,
    pub threads: Mutex<Vec<JoinHandle<()>>>,
    sockets: Mutex<LaneSockets>,
}

#[derive(Default)]
struct LaneSockets {
    by_lane: FxHashMap<usize, Weak<Socket>>,
    is_closed: bool,
}

impl Lanes {
    /// Lists a lane's socket before it is connected. Returns `false` if the lanes have been closed.
    pub fn register(&self, lane: usize, socket: &Arc<Socket>) -> bool {
        let mut sockets = self.sockets.lock();
        sockets.by_lane.insert(lane, Arc::downgrade(socket));
        !sockets.is_closed
    }

    /// Breaks each lane's connection, or its attempt to connect. Its thread then makes another.
    pub fn disconnect(&self) {
        self.sockets.lock().by_lane.values().filter_map(Weak::upgrade).for_each(|socket| socket.shut_down());
    }

    /// As `disconnect`, but the threads end.
    pub fn close(&self) {
        self.sockets.lock().is_closed = true;
        self.disconnect();
    }

    /// As `close`, and waits for the threads. Nothing from these lanes reaches the machine afterwards.
    pub fn join(&self) {
        self.close();
        let threads = std::mem::take(&mut *self.threads.lock());
        guest::join(threads);
    }

    pub fn is_closed(&self) -> bool {
        self.sockets.lock().is_closed
    }
}
