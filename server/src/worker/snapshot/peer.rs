//! The worker's end of a link to another server, on which a snapshot's contents go past the client.
//!
//! Only the receiver reports a failure of the link. It notices every one, since it is told how many bytes to expect.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};
use prost::Message;
use telecl_proto::v1::{Id, SnapshotPart};

/// The front's message with the socket may be read after the client's command that names it.
const ARRIVAL_TIME: Duration = Duration::from_secs(1);

/// How many parts may wait for the link.
const UNSENT_PARTS: usize = 32;

/// No part's contents come near this.
const PART_BYTES: u32 = 4 << 20;

/// The latest link that the front has made.
#[derive(Default)]
pub struct PeerLinks {
    /// Its socket is `None` once it has been closed.
    latest: Mutex<Option<(Id, Option<Arc<File>>)>>,
    changed: Condvar,
}

/// Sends contents on a thread of its own, so that the program goes on while the link is full.
pub struct Outlet {
    parts: mpsc::Sender<(SnapshotPart, Arc<()>)>,
    /// Each part that is waiting has a clone of this.
    unsent: Arc<()>,
}

impl PeerLinks {
    pub fn replace(&self, link: Id, socket: File) {
        *self.latest.lock() = Some((link, Some(socket.into())));
        self.changed.notify_all();
    }

    /// Closes the link, once its `Outlet` has sent all.
    pub fn close(&self) {
        self.latest.lock().iter_mut().for_each(|(_, socket)| *socket = None);
    }

    fn find(&self, link: Id) -> io::Result<Arc<File>> {
        let mut latest = self.latest.lock();
        self.changed.wait_while_for(
            &mut latest,
            |latest| latest.as_ref().is_none_or(|it| it.0 != link),
            ARRIVAL_TIME,
        );
        let socket = latest.as_ref().filter(|it| it.0 == link).and_then(|it| it.1.clone());
        socket.ok_or_else(|| io::Error::other("it is closed"))
    }

    pub fn outlet(&self, link: Id) -> io::Result<Outlet> {
        let (socket, (parts, queue)) = (self.find(link)?, mpsc::channel::<(SnapshotPart, _)>());
        let send_all =
            move || queue.iter().try_for_each(|(part, _unsent)| (&*socket).write_all(&part.encode_to_vec()));
        std::thread::Builder::new().name("peer".into()).spawn(send_all)?;
        Ok(Outlet { parts, unsent: Arc::default() })
    }

    /// Puts back in a part what `Outlet::divert` has taken out.
    pub fn receive(&self, link: Id, part: &mut SnapshotPart) -> io::Result<()> {
        let len = Some(std::mem::take(&mut part.peer_bytes)).filter(|&len| len <= PART_BYTES);
        let mut bytes = vec![0; len.ok_or(io::ErrorKind::InvalidInput)? as usize];
        // The parts that are queued behind this one must not each wait for a silent link.
        (&*self.find(link)?).read_exact(&mut bytes).inspect_err(|_| self.close())?;
        part.contents = SnapshotPart::decode(Bytes::from(bytes))?.contents;
        Ok(())
    }
}

impl Outlet {
    pub fn is_full(&self) -> bool {
        Arc::strong_count(&self.unsent) > UNSENT_PARTS
    }

    /// Takes the contents out of a part, and sends them on the link.
    pub fn divert(&self, part: &mut SnapshotPart) {
        let contents =
            SnapshotPart { contents: std::mem::take(&mut part.contents), ..SnapshotPart::default() };
        part.peer_bytes = contents.encoded_len() as u32;
        // The thread has ended if the link has failed.
        let _ = self.parts.send((contents, self.unsent.clone()));
    }
}
