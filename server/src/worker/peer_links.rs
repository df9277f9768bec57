//! The sockets that the front has passed on for links to other servers, until a snapshot or the exchange uses them.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use telecl_proto::sys::UnixStream;
use telecl_proto::v1::Id;

/// The front's message with the socket may be read after the client's command that names it.
const ARRIVAL_TIME: Duration = Duration::from_secs(1);

/// Beyond this many links, the oldest is closed.
const KEPT: usize = 64;

#[derive(Default)]
pub struct PeerLinks {
    /// A socket is `None` once it has been closed.
    links: Mutex<VecDeque<(Id, Option<Arc<UnixStream>>)>>,
    changed: Condvar,
}

impl PeerLinks {
    pub fn add(&self, link: Id, socket: UnixStream) {
        let mut links = self.links.lock();
        if links.len() == KEPT {
            links.pop_front();
        }
        links.push_back((link, Some(socket.into())));
        self.changed.notify_all();
    }

    /// Closes each link that is still here, once its last user has finished.
    pub fn close(&self) {
        self.links.lock().iter_mut().for_each(|(_, socket)| *socket = None);
    }

    /// Waits a moment for the link to arrive.
    pub fn find(&self, link: Id) -> io::Result<Arc<UnixStream>> {
        let mut links = self.links.lock();
        self.changed.wait_while_for(&mut links, |links| links.iter().all(|it| it.0 != link), ARRIVAL_TIME);
        let socket = links.iter().find(|it| it.0 == link).and_then(|it| it.1.clone());
        socket.ok_or_else(|| io::Error::other("it is closed"))
    }

    /// As `find`, for a user that is to be the only one.
    pub fn take(&self, link: Id) -> io::Result<Arc<UnixStream>> {
        self.find(link).inspect(|_| self.links.lock().retain(|it| it.0 != link))
    }
}
