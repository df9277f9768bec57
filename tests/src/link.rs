//! A simulated network link on loopback: a TCP proxy whose connections share one delay and one rate in each
//! direction, and which counts the bytes that it carries.
//!
//! It works above TCP, so it has no loss and no slow start. A new connection's first bytes wait for one round trip,
//! as they would for TCP's handshake.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::num::NonZeroU64;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use socket2::{Domain, SockRef, Socket, Type};

use crate::Server;

/// How much waits for the wire, as in a router with a short queue. The rest stays with the sender.
const QUEUE: Duration = Duration::from_millis(2);

/// Connections take turns on the wire in pieces of about this length.
const TURN: Duration = Duration::from_micros(500);

/// The bytes of a TCP segment on Ethernet. With loopback's far larger segments, Linux would give a sender a buffer of
/// megabytes at once.
const SEGMENT: usize = 1448;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shape {
    pub round_trip: Duration,
    /// The rate in each direction.
    pub megabits_per_second: u32,
}

impl Shape {
    pub const RACK: Self = Self { round_trip: Duration::from_micros(100), megabits_per_second: 10_000 };
    pub const OFFICE: Self = Self { round_trip: Duration::from_micros(500), megabits_per_second: 1000 };
    pub const HOME: Self = Self { round_trip: Duration::from_millis(20), megabits_per_second: 100 };

    fn bytes_per_second(self) -> f64 {
        f64::from(self.megabits_per_second) * 1e6 / 8.0
    }

    fn bytes_in(self, time: Duration) -> usize {
        (self.bytes_per_second() * time.as_secs_f64()) as usize
    }

    fn new_socket(self) -> Result<Socket> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_tcp_mss(SEGMENT as u32)?;
        // Linux limits a size that is set, so a fast link's buffers are left to grow by themselves.
        if let queued @ ..0x4_0000 = self.bytes_in(QUEUE) {
            socket.set_recv_buffer_size(queued.max(32 << 10))?;
        }
        Ok(socket)
    }
}

/// Bytes from the client to the server, and back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Carried {
    pub up: u64,
    pub down: u64,
}

impl Carried {
    pub fn total(self) -> u64 {
        self.up + self.down
    }
}

/// It takes no new connection once it is dropped.
pub struct Link {
    /// The URL that reaches the server across the link, if it was made by [`Link::to`].
    pub url: String,
    shape: Shape,
    up: Arc<Wire>,
    down: Arc<Wire>,
    listeners: Vec<TcpListener>,
}

impl Link {
    /// A link to a server that listens on TCP.
    pub fn to(server: &Server, shape: Shape) -> Result<Self> {
        let mut link = Self::new(shape);
        let near = link.forward(([127, 0, 0, 1], 0).into(), server.address.parse()?)?;
        link.url = server.url.replace(&server.address, &near.to_string());
        Ok(link)
    }

    /// A link that leads nowhere yet.
    pub fn new(shape: Shape) -> Self {
        let wire = || Arc::new(Wire { shape, load: Mutex::new(Load { free_at: Instant::now(), bytes: 0 }) });
        Self { url: String::new(), shape, up: wire(), down: wire(), listeners: Vec::new() }
    }

    /// Carries the connections that are made to `near` on to `far`. Returns `near` with the port that it was given.
    pub fn forward(&mut self, near: SocketAddr, far: SocketAddr) -> Result<SocketAddr> {
        let socket = self.shape.new_socket()?;
        socket.bind(&near.into())?;
        socket.listen(1024)?;
        let listener = TcpListener::from(socket);
        let (address, shape, up, down) =
            (listener.local_addr()?, self.shape, self.up.clone(), self.down.clone());
        self.listeners.push(listener.try_clone()?);
        let join = move |client: TcpStream| {
            let (opens_at, socket) = (Instant::now() + shape.round_trip, shape.new_socket()?);
            socket.connect(&far.into())?;
            let server = TcpStream::from(socket);
            up.carry(client.try_clone()?, server.try_clone()?, opens_at)?;
            down.carry(server, client, opens_at)
        };
        // A client whose server cannot be reached finds its connection closed.
        std::thread::spawn(move || {
            listener.incoming().map_while(Result::ok).for_each(|client| _ = join(client))
        });
        Ok(address)
    }

    /// The bytes that have been carried since the link was made, or since this was last called.
    pub fn take_carried(&self) -> Carried {
        let take = |wire: &Wire| std::mem::take(&mut wire.load().bytes);
        Carried { up: take(&self.up), down: take(&self.down) }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // This makes `accept` fail, which ends the listener's thread.
        self.listeners.iter().for_each(|listener| _ = SockRef::from(listener).shutdown(Shutdown::Both));
    }
}

/// One direction of the link.
struct Wire {
    shape: Shape,
    load: Mutex<Load>,
}

struct Load {
    /// When the wire will have sent all that it has been given.
    free_at: Instant,
    bytes: u64,
}

/// Bytes on their way. A piece of no length is the end of its stream.
struct Piece {
    buffer: Vec<u8>,
    length: usize,
    arrives_at: Instant,
}

impl Wire {
    fn load(&self) -> MutexGuard<'_, Load> {
        self.load.lock().expect("no thread panics with it")
    }

    fn carry(self: &Arc<Self>, from: TcpStream, to: TcpStream, opens_at: Instant) -> Result<()> {
        to.set_nodelay(true)?;
        let (wire, (sent, arriving), (delivered, spent)) = (self.clone(), mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || wire.send(from, opens_at, &sent, &spent));
        std::thread::spawn(move || deliver(to, arriving, &delivered));
        Ok(())
    }

    /// Puts bytes behind those that wait for the wire, and returns when the last of them will have left.
    fn book(&self, length: usize) -> Instant {
        let mut load = self.load();
        let duration = Duration::from_secs_f64(length as f64 / self.shape.bytes_per_second());
        load.free_at = load.free_at.max(Instant::now()) + duration;
        load.bytes += length as u64;
        load.free_at
    }

    fn send(&self, mut from: TcpStream, opens_at: Instant, sent: &Sender<Piece>, spent: &Receiver<Piece>) {
        let (delay, turn) = (self.shape.round_trip / 2, self.shape.bytes_in(TURN).clamp(SEGMENT, 256 << 10));
        // A receiver that does not read holds up its sender once this much is on its way.
        let (window, mut on_the_way) = (self.shape.bytes_in(delay + 2 * QUEUE) + 4 * turn, 0);
        wake_promptly();
        sleep_until(opens_at);
        loop {
            let mut buffer = None;
            while let Some(piece) =
                if on_the_way > window { spent.recv().ok() } else { spent.try_recv().ok() }
            {
                on_the_way -= piece.length;
                buffer = Some(piece.buffer);
                if on_the_way <= window {
                    break;
                }
            }
            let mut buffer = buffer.unwrap_or_else(|| vec![0; turn]);
            let length = from.read(&mut buffer).unwrap_or(0);
            let leaves_at = self.book(length);
            on_the_way += length;
            if sent.send(Piece { buffer, length, arrives_at: leaves_at + delay }).is_err() || length == 0 {
                return;
            }
            sleep_until(leaves_at - QUEUE);
        }
    }
}

fn deliver(mut to: TcpStream, arriving: Receiver<Piece>, delivered: &Sender<Piece>) {
    wake_promptly();
    for piece in arriving {
        sleep_until(piece.arrives_at);
        if piece.length == 0 || to.write_all(&piece.buffer[..piece.length]).is_err() {
            break;
        }
        // The sending thread is gone once it has read the stream's end.
        let _ = delivered.send(piece);
    }
    let _ = to.shutdown(Shutdown::Write);
}

/// By default Linux lets a sleep last 50 µs longer, which is the whole delay of a rack's link.
fn wake_promptly() {
    let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
}

fn sleep_until(time: Instant) {
    std::thread::sleep(time.saturating_duration_since(Instant::now()));
}
