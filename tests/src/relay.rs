//! A TCP proxy on loopback that can slow, drop or stall the connections that go through it.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::net::{AddressFamily, SocketType, bind, connect, socket};

use crate::Server;

/// A seeded generator, which gives the same numbers in every run.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

pub struct Relay {
    /// The URL that reaches the server through the relay.
    pub url: String,
    pub address: SocketAddr,
    listener: TcpListener,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    accepted: AtomicU64,
    /// Connections up to this number swallow all that is sent, and never close.
    stalled: AtomicU64,
    /// Connections up to this number have been cut.
    cut: AtomicU64,
    /// The connection with this number swallows what its client sends, and still carries the answers.
    muted: AtomicU64,
    /// Bytes a second in each direction, over all connections. 0 is no limit.
    rate: AtomicU64,
    /// For each direction, the time at which the simulated link will have carried all that it has been given.
    busy_until: [Mutex<Option<Instant>>; 2],
    carried: AtomicU64,
    open: Mutex<Vec<TcpStream>>,
    is_dropping: AtomicBool,
    drops: AtomicUsize,
    kept: Mutex<Vec<TcpStream>>,
}

impl Relay {
    pub fn to(server: &Server) -> Result<Self> {
        let mut relay = Self::new()?;
        relay.lead_to(server).map(|()| relay)
    }

    /// A relay that has an address, and leads nowhere yet.
    pub fn new() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        Ok(Self { url: String::new(), address: listener.local_addr()?, listener, state: Arc::default() })
    }

    pub fn lead_to(&mut self, server: &Server) -> Result<()> {
        let (listener, state, target) =
            (self.listener.try_clone()?, self.state.clone(), server.address.parse()?);
        self.url = server.url.replace(&server.address, &self.address.to_string());
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|near| drop(state.join(near, target)))
        });
        Ok(())
    }

    /// From now on, each connection is cut after a seeded random number of bytes.
    pub fn drop_at_random(&self, is_on: bool) {
        self.state.is_dropping.store(is_on, SeqCst);
    }

    pub fn drops(&self) -> usize {
        self.state.drops.load(SeqCst)
    }

    /// How many connections there have been. They are numbered from 1.
    pub fn connections(&self) -> u64 {
        self.state.accepted.load(SeqCst)
    }

    /// Stops the bytes from client to server on one connection.
    pub fn mute(&self, connection: u64) {
        self.state.muted.store(connection, SeqCst);
    }

    pub fn limit_rate(&self, bytes_per_second: u64) {
        self.state.rate.store(bytes_per_second, SeqCst);
    }

    /// The bytes that have been passed on, in both directions.
    pub fn carried(&self) -> u64 {
        self.state.carried.load(SeqCst)
    }

    /// Cuts every connection that exists.
    pub fn cut(&self) {
        let open = std::mem::take(&mut *self.state.open.lock().expect("no thread panics with it"));
        open.iter().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
        self.state.cut.store(self.connections(), SeqCst);
    }

    /// Stalls the connections that exist, and with `for_ever` all later ones too.
    pub fn stall(&self, for_ever: bool) {
        self.state.stalled.store(if for_ever { u64::MAX } else { self.state.accepted.load(SeqCst) }, SeqCst);
    }
}

impl State {
    fn join(self: &Arc<Self>, near: TcpStream, target: SocketAddr) -> Result<()> {
        let number = self.accepted.fetch_add(1, SeqCst) + 1;
        // Each connection to the server has a different source address, like that of a client which has changed
        // networks.
        let far = socket(AddressFamily::INET, SocketType::STREAM, None)?;
        bind(&far, &SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 2 + (number % 200) as u8), 0))?;
        connect(&far, &target)?;
        let (far, mut random) = (TcpStream::from(far), Random(number));
        // Random drops lead to thousands of connections. Keeping those for `cut` would use up the file descriptors.
        if !self.is_dropping.load(SeqCst) {
            self.open.lock().expect("no thread panics with it").extend([near.try_clone()?, far.try_clone()?]);
        }
        for (direction, (from, to)) in
            [(near.try_clone()?, far.try_clone()?), (far, near)].into_iter().enumerate()
        {
            to.set_nodelay(true)?;
            // The cut comes anywhere from inside the TLS handshake to several chunks into the stream.
            let bits = 10 + random.below(13);
            let (state, budget) = (self.clone(), random.below(1 << bits) as usize);
            std::thread::spawn(move || state.pass(number, direction, from, to, budget));
        }
        Ok(())
    }

    /// Waits until the link has carried this many more bytes.
    fn take_time(&self, direction: usize, bytes: usize) {
        let rate @ 1.. = self.rate.load(SeqCst) else { return };
        let mut busy_until = self.busy_until[direction].lock().expect("no thread panics with it");
        let start = busy_until.unwrap_or_else(Instant::now).max(Instant::now());
        let end = *busy_until.insert(start + Duration::from_secs_f64(bytes as f64 / rate as f64));
        drop(busy_until);
        std::thread::sleep(end.saturating_duration_since(Instant::now()));
    }

    fn pass(&self, number: u64, direction: usize, mut from: TcpStream, mut to: TcpStream, mut budget: usize) {
        let (mut bytes, is_stalled) = (vec![0; 64 << 10], || number <= self.stalled.load(SeqCst));
        let room = || if self.rate.load(SeqCst) > 0 { 4 << 10 } else { 64 << 10 };
        while let Ok(count @ 1..) = from.read(&mut bytes[..room()]) {
            self.take_time(direction, count);
            if number <= self.cut.load(SeqCst) {
                break;
            }
            if direction == 0 && number == self.muted.load(SeqCst) {
                continue;
            }
            self.carried.fetch_add(count as u64, SeqCst);
            if self.is_dropping.load(SeqCst) {
                if count > budget {
                    let _ = to.write_all(&bytes[..budget]);
                    self.drops.fetch_add(1, SeqCst);
                    break;
                }
                budget -= count;
            }
            if !is_stalled() && to.write_all(&bytes[..count]).is_err() {
                break;
            }
        }
        if is_stalled() {
            self.kept.lock().expect("no thread panics with it").extend([from, to]);
        } else {
            let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
        }
    }
}
