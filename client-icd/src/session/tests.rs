//! The shell over real sockets, with workers played by hand.

use std::io::Read;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prost::Message;
use telecl_proto::link::{self, Kind, Link, Socket, frame};
use telecl_proto::route;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{CommandBatch, Id, Notice, NoticeBatch, Opened, Release, Reply, notice};

use super::connect::connect;
use super::{SessionGuard, lanes};
use crate::transport::{Address, Url, Worker};

const PATIENCE: Duration = Duration::from_secs(10);

struct Played(TcpListener);

impl Played {
    fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").unwrap())
    }

    fn worker(&self, allowance: u64) -> Worker {
        let address = self.0.local_addr().unwrap();
        let url = Url::Insecure(address.to_string().parse().unwrap());
        let (session, allowance) = (Some(Id::default()), Some(allowance));
        let opened = Opened { session, allowance, resume_millis: 15_000, lanes: 1, ..Opened::default() };
        Worker::new(&url, Address::Tcp(address), Duration::ZERO, opened, None).unwrap()
    }

    /// Accepts the connection that `dial` makes.
    fn accept<T: Send>(&self, kind: Kind, dial: impl FnOnce() -> T + Send) -> (Link, T) {
        std::thread::scope(|scope| {
            let dialling = scope.spawn(dial);
            let (mut stream, _) = self.0.accept().unwrap();
            stream.read_exact(&mut vec![0; route::preamble(Id::default()).len()]).unwrap();
            let socket = Socket::new(stream.into());
            let io = Box::new(socket.stream());
            let (called, link) = link::accept(socket, io, |_| true, Instant::now() + PATIENCE).unwrap();
            assert_eq!(called, kind);
            (link, dialling.join().unwrap())
        })
    }

    fn open(&self, allowance: u64) -> (Link, Arc<SessionGuard>) {
        self.accept(Kind::Commands, || {
            SessionGuard::open("test".into(), self.worker(allowance), false, None).unwrap()
        })
    }

    fn attach(&self, session: &SessionGuard, allowance: u64) -> (Link, Result<(), String>) {
        self.accept(Kind::Commands, || {
            let worker = Arc::new(self.worker(allowance));
            let connection = connect(&worker, Duration::ZERO, true, || true)?;
            session.shell.attach(worker, connection).map_err(|error| error.to_string())
        })
    }
}

fn command() -> Body {
    Body::Release(Release { id: Some(Id::default()) })
}

/// Makes a call that this link answers as its first batch. Returns the number of the batch that the call came in.
fn call_through(session: &SessionGuard, link: &Link) -> u64 {
    std::thread::scope(|scope| {
        let calling = scope.spawn(|| session.call(command()));
        let (mut messages, deadline) = (Vec::new(), Instant::now() + PATIENCE);
        let batch = loop {
            assert!(Instant::now() < deadline, "no call has come");
            link.wait(true, None, Some(Duration::from_millis(10)));
            link.receive(&mut messages).unwrap();
            let mut batches = messages.drain(..).map(|message| CommandBatch::decode(message).unwrap());
            if let Some(batch) = batches.find(|batch| !batch.commands.is_empty()) {
                break batch;
            }
        };
        let reply = notice::Body::Reply(Reply { call: batch.commands[0].call, ..Reply::default() });
        let notices = vec![Notice { body: Some(reply) }];
        link.send(frame::of(&NoticeBatch { sequence: 1, acknowledged: batch.sequence, notices })).unwrap();
        assert_eq!(calling.join().unwrap(), Ok(None));
        batch.sequence
    })
}

fn closes(link: &Link) -> bool {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline && link.receive(&mut Vec::new()).is_ok() {
        link.wait(true, None, Some(Duration::from_millis(10)));
    }
    Instant::now() < deadline
}

#[test]
fn a_new_attachment_takes_over_the_commands_the_lanes_and_the_allowance() {
    let (first, second) = (Played::new(), Played::new());
    let (old_commands, session) = first.open(100);
    let (old_lane, ()) = first.accept(Kind::Lane(0), || lanes::start(&session.shell));
    let take_allowance = |bytes| session.shell.update(|machine| machine.take_allowance(bytes));
    assert!(take_allowance(100));
    assert_eq!(call_through(&session, &old_commands), 1);

    let (commands, attached) = second.attach(&session, 200);
    assert_eq!(attached, Ok(()));
    assert!(closes(&old_commands) && closes(&old_lane));
    assert_eq!(call_through(&session, &commands), 1);
    assert_eq!([take_allowance(200), take_allowance(1)], [true, false]);
    let (lane, ()) = second.accept(Kind::Lane(0), || lanes::start(&session.shell));

    drop(session);
    assert!(closes(&commands) && closes(&lane));
}

#[test]
fn an_attachment_is_not_replaced_while_its_worker_may_lack_a_command() {
    let (first, second) = (Played::new(), Played::new());
    let (_commands, session) = first.open(0);
    session.tell(command());
    assert!(second.attach(&session, 0).1.is_err_and(|reason| reason.contains("unfinished commands")));
}
