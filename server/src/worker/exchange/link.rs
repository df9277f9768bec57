//! One link to another worker, with a thread for each direction, so that the executor never waits for the network.

use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::task::Waker;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use parking_lot::Mutex;
use prost::Message;
use telecl_proto::limits::{CHUNK_BYTES, HEARTBEAT, STALL};
use telecl_proto::raw::Sink;
use telecl_proto::sys::UnixStream;
use telecl_proto::v1::peer_message::Body;
use telecl_proto::v1::{Delivery, Id, PeerMessage};

use crate::driver::HostMemory;
use crate::sys::unix_socket;
use crate::worker::bulk::{Bulk, Priority};
use crate::worker::peer_links::PeerLinks;

/// No message comes near this, without its data.
const MESSAGE_BYTES: usize = 1024;

/// How many deliveries may wait for the socket, and how many messages for the executor.
const UNSENT_DELIVERIES: usize = 8;
const UNTAKEN_MESSAGES: usize = 16;

/// The link has been closed, has gone silent, or has carried something that makes no sense.
pub struct Closed;

pub struct Arrival {
    pub proxy: Id,
    pub body: Body,
    pub data: HostMemory,
}

/// A frame, and for a delivery a clone of [`Link::unsent`].
type Departure = (Bytes, Option<Arc<()>>);

/// The sending side of the socket, once that has arrived. Whoever holds the lock may write.
#[derive(Default)]
struct Outlet {
    socket: Mutex<Option<Arc<UnixStream>>>,
    /// How many frames have been left to the writing thread, which has not begun them.
    queued: AtomicUsize,
}

/// Dropping it closes the link, once all has been sent.
pub struct Link {
    outlet: Arc<Outlet>,
    departures: mpsc::Sender<Departure>,
    unsent: Arc<()>,
    arrivals: mpsc::Receiver<Arrival>,
}

impl Link {
    /// `waker` is woken for each arrival, when there is room again, and when the link closes. `token` lasts as long as its thread.
    pub fn start(
        sockets: Arc<PeerLinks>,
        id: Id,
        bulk: Arc<Bulk>,
        waker: Waker,
        token: Arc<()>,
    ) -> io::Result<Self> {
        let ((departures, to_send), (arrived, arrivals)) =
            (mpsc::channel(), mpsc::sync_channel(UNTAKEN_MESSAGES));
        let outlet = Arc::<Outlet>::default();
        let shared = outlet.clone();
        let serve = move || {
            let served = sockets.take(id).and_then(|socket| {
                *shared.socket.lock() = Some(socket.clone());
                let (own, waker_of_writer) = (socket.clone(), waker.clone());
                let write = move || {
                    let _ = write_all(&own, &shared, &to_send, &waker_of_writer);
                    own.shutdown(Shutdown::Both)
                };
                std::thread::Builder::new().name("peer-out".into()).spawn(write)?;
                read_all(&socket, &arrived, &bulk, &waker).or_else(|_| socket.shutdown(Shutdown::Both))
            });
            drop((arrived, token));
            waker.wake();
            served
        };
        std::thread::Builder::new().name("peer-in".into()).spawn(serve)?;
        Ok(Self { outlet, departures, unsent: Arc::default(), arrivals })
    }

    pub fn take(&self) -> Result<Option<Arrival>, Closed> {
        match self.arrivals.try_recv() {
            Err(TryRecvError::Disconnected) => Err(Closed),
            taken => Ok(taken.ok()),
        }
    }

    /// Whether it takes more deliveries.
    pub fn has_room(&self) -> bool {
        Arc::strong_count(&self.unsent) <= UNSENT_DELIVERIES
    }

    /// A link that has failed says so at a later `take`.
    pub fn send(&self, proxy: Id, body: Body) {
        let mut frame = head(Some(proxy), Some(body)).freeze();
        // Waking the writing thread would take longer than a rack's round trip.
        let socket = self.outlet.socket.try_lock().filter(|_| self.outlet.queued.load(SeqCst) == 0);
        if let Some(Some(socket)) = socket.as_deref() {
            frame.advance(unix_socket::send_now(socket, &frame));
        }
        if !frame.is_empty() {
            self.queue((frame, None));
        }
    }

    /// Sends these runs of a piece, whose bytes are in `memory`.
    pub fn deliver(&self, proxy: Id, piece: usize, runs: &[std::ops::Range<usize>], mut memory: HostMemory) {
        for run in runs {
            let delivery =
                Delivery { piece: piece as u64, offset: run.start as u32, data_bytes: run.len() as u32 };
            let mut frame = head(Some(proxy), Some(Body::Delivery(delivery)));
            memory = match memory {
                HostMemory::Staged(slot) if runs.len() == 1 && run.start == 0 => {
                    match slot.freeze(&frame, run.len()) {
                        Ok(frame) => return self.send_delivery(frame),
                        Err(slot) => HostMemory::Staged(slot),
                    }
                }
                other => other,
            };
            frame.append(memory.bytes().slice(run.clone()));
            self.send_delivery(frame.freeze());
        }
    }

    fn send_delivery(&self, frame: Bytes) {
        self.queue((frame, Some(self.unsent.clone())));
    }

    fn queue(&self, departure: Departure) {
        self.outlet.queued.fetch_add(1, SeqCst);
        let _ = self.departures.send(departure);
    }
}

/// A frame up to its data.
fn head(proxy: Option<Id>, body: Option<Body>) -> BytesMut {
    let (message, mut head) = (PeerMessage { proxy, body }, BytesMut::new());
    head.put_u32_le(message.encoded_len() as u32);
    head.put_slice(&message.encode_to_vec());
    head
}

fn write_all(
    mut socket: &UnixStream,
    outlet: &Outlet,
    departures: &mpsc::Receiver<Departure>,
    waker: &Waker,
) -> io::Result<()> {
    loop {
        let (next, writing) = (departures.recv_timeout(HEARTBEAT), outlet.socket.lock());
        let (frame, unsent) = match next {
            Ok(departure) => {
                outlet.queued.fetch_sub(1, SeqCst);
                departure
            }
            // The rest of a frame may have been queued just now.
            Err(RecvTimeoutError::Timeout) if outlet.queued.load(SeqCst) > 0 => continue,
            Err(RecvTimeoutError::Timeout) => (head(None, None).freeze(), None),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        socket.write_all(&frame)?;
        drop((frame, writing));
        if unsent.is_some_and(|unsent| Arc::strong_count(&unsent) > UNSENT_DELIVERIES) {
            waker.wake_by_ref();
        }
    }
}

fn read_all(
    socket: &UnixStream,
    arrived: &mpsc::SyncSender<Arrival>,
    bulk: &Bulk,
    waker: &Waker,
) -> io::Result<()> {
    socket.set_read_timeout(Some(STALL))?;
    let (mut socket, mut room) = (BufReader::new(socket), vec![0; CHUNK_BYTES]);
    loop {
        let mut length = [0; 4];
        socket.read_exact(&mut length)?;
        let message = read_up_to(MESSAGE_BYTES, u32::from_le_bytes(length), &mut socket, &mut room)?;
        let PeerMessage { proxy: Some(proxy), body: Some(body) } = PeerMessage::decode(message)? else {
            continue;
        };
        let len = if let Body::Delivery(delivery) = &body { delivery.data_bytes } else { 0 };
        let data = read_up_to(CHUNK_BYTES, len, &mut socket, &mut room)?;
        // A GPU's driver may keep its caller waiting for a copy from memory that is not pinned.
        let data = match (len > 0).then(|| bulk.download_slot(Priority::Ahead)).flatten() {
            Some(mut slot) => {
                slot.bytes_mut().append(data.into());
                HostMemory::Staged(slot)
            }
            None => HostMemory::Received(Bytes::copy_from_slice(data)),
        };
        // With no receiver, the writer closes the link after its last frame.
        if arrived.send(Arrival { proxy, body, data }).is_err() {
            return Ok(());
        }
        waker.wake_by_ref();
    }
}

fn read_up_to<'a>(most: usize, len: u32, socket: &mut impl Read, room: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let bytes = room[..most].get_mut(..len as usize).ok_or(io::ErrorKind::InvalidData)?;
    socket.read_exact(bytes).map(|()| &*bytes)
}
