//! All that ties a session to one worker. The state machine knows none of it, so it can be replaced as a whole.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use telecl_proto::link::Socket;
use telecl_proto::link::lane::Wakers;
use telecl_proto::shared::Arena;

use super::machine::Medium;
use super::windows::Windows;
use crate::transport::{Connection, Worker};

pub struct Attachment {
    pub worker: Arc<Worker>,
    /// The command stream, unless it is being connected again.
    pub connection: Option<Arc<Connection>>,
    /// The lanes whose threads have yet to be started. A session that moves little data never needs them.
    pub unstarted_lanes: usize,
    pub lane_wakers: Arc<Wakers>,
    /// Each lane's socket, from before it is connected.
    pub lane_sockets: FxHashMap<usize, Weak<Socket>>,
    /// The memory that a worker on this machine shares.
    pub arena: Option<Arc<Arena>>,
    pub windows: Windows,
}

impl Attachment {
    pub fn new(worker: Arc<Worker>, connection: Connection) -> Self {
        Self {
            worker,
            unstarted_lanes: connection.lanes,
            lane_wakers: Arc::default(),
            lane_sockets: FxHashMap::default(),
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

    /// Breaks each lane's connection, or its attempt to connect.
    pub fn shut_down_lanes(&self) {
        self.lane_sockets.values().filter_map(Weak::upgrade).for_each(|socket| socket.shut_down());
    }
}
