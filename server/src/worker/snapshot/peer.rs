//! The worker's end of a link to another server, on which a snapshot's contents go past the client.
//!
//! Only the receiver reports a failure of the link. It notices every one, since it is told how many bytes to expect.

use std::io::{self, Read, Write};
use std::sync::{Arc, mpsc};

use bytes::Bytes;
use prost::Message;
use telecl_proto::v1::{Id, SnapshotPart};

use crate::worker::peer_links::PeerLinks;

/// How many parts may wait for the link.
const UNSENT_PARTS: usize = 32;

/// No part's contents come near this.
const PART_BYTES: u32 = 4 << 20;

/// Sends contents on a thread of its own, so that the program goes on while the link is full.
pub struct Outlet {
    parts: mpsc::Sender<(SnapshotPart, Arc<()>)>,
    /// Each part that is waiting has a clone of this.
    unsent: Arc<()>,
}

impl Outlet {
    pub fn new(links: &PeerLinks, link: Id) -> io::Result<Self> {
        let (socket, (parts, queue)) = (links.find(link)?, mpsc::channel::<(SnapshotPart, _)>());
        let send_all =
            move || queue.iter().try_for_each(|(part, _unsent)| (&*socket).write_all(&part.encode_to_vec()));
        std::thread::Builder::new().name("peer".into()).spawn(send_all)?;
        Ok(Self { parts, unsent: Arc::default() })
    }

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

/// Puts back in a part what `Outlet::divert` has taken out.
pub fn receive(links: &PeerLinks, link: Id, part: &mut SnapshotPart) -> io::Result<()> {
    let len = Some(std::mem::take(&mut part.peer_bytes)).filter(|&len| len <= PART_BYTES);
    let mut bytes = vec![0; len.ok_or(io::ErrorKind::InvalidInput)? as usize];
    // The parts that are queued behind this one must not each wait for a silent link.
    (&*links.find(link)?).read_exact(&mut bytes).inspect_err(|_| links.close())?;
    part.contents = SnapshotPart::decode(Bytes::from(bytes))?.contents;
    Ok(())
}
