//! The calls to a server's front.

use std::cell::Cell;
use std::fmt;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use prost::Message;
use telecl_proto::placement::PROCESS_HEADER;
use telecl_proto::v1::front_client::FrontClient;
use telecl_proto::v1::lease_request::Wish;
use telecl_proto::v1::{
    ConnectPeerRequest, Fate, FateRequest, Id, Inventory, IssueTicketRequest, LeaseReply, LeaseRequest,
    ListRequest, MemoryNeed, OpenRequest, ParkedBytes, ParkedSession, ProcessId, ReadParkedRequest,
    ReportExitsRequest, Take, Versions,
};
use telecl_proto::version::{SPOKEN, negotiate};
use tokio::time::{Instant, timeout, timeout_at};
use tonic::metadata::MetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use super::dial::Dialled;
use super::early::EarlyConnection;
use super::{
    Address, DialStage, Error, Fault, LISTING_TIME, Lease, OPENING_TIME, Target, Url, Worker, background,
    dial, job,
};
use crate::sys::process;

/// How many times a call is tried if its connection keeps dropping.
const ATTEMPTS: usize = 5;

/// How long one read of a parked session's file may take on a slow link.
const READING_TIME: Duration = Duration::from_secs(30);

/// How long a server may take to make a link to another, or to give up.
const LINKING_TIME: Duration = Duration::from_secs(5);

/// Where one server's front is, and the lease that the program holds there, if any.
#[derive(Clone)]
pub struct Front {
    pub url: Url,
    pub target: Target,
    pub lease: Option<Arc<Lease>>,
    /// Whether the server has said so, when it listed its devices.
    pub takes_early_connections: bool,
    /// The time of the fastest TLS handshake with it so far, which is about one round trip.
    pub handshake_time: Option<Duration>,
}

/// A connection to a front, which is made when it is needed and made again when it has dropped.
pub struct FrontConnection {
    pub front: Front,
    pub progress: Rc<Cell<DialStage>>,
    client: Option<Dialled>,
}

/// What a server is told of a session that comes back from parking.
#[derive(Default)]
pub struct Return {
    /// It is set if that server has the session's file.
    pub parked: Option<ParkedSession>,
    pub needs: Vec<MemoryNeed>,
}

impl Front {
    pub fn new(url: Url, target: Target) -> Self {
        Self { url, target, lease: None, takes_early_connections: false, handshake_time: None }
    }

    /// Starts a session, and returns what is needed to connect to its worker.
    pub fn open(&self) -> Result<Worker, Error> {
        self.open_for(Return::default())
    }

    /// As `open`, for a session that may have been parked.
    pub fn open_for(&self, returning: Return) -> Result<Worker, Error> {
        let (front, request) = (self.clone(), Id::random());
        // Without it, the worker is connected in the ordinary way.
        let early = self.early_address().and_then(|address| EarlyConnection::start(address, request).ok());
        let opened =
            background::run(async move || FrontConnection::new(front).open(request, returning).await);
        let worker = opened.and_then(|opened| opened).map_err(|error| error.of(self))?;
        *worker.early.lock() = early;
        Ok(worker)
    }

    pub fn read_parked(
        &self,
        parked: &ParkedSession,
        offset: u64,
        length: usize,
    ) -> Result<ParkedBytes, Error> {
        let request = ReadParkedRequest { parked: Some(parked.clone()), offset, length: length as u32 };
        self.call(READING_TIME, request, async |client, it| client.read_parked(it).await)
            .map_err(|error| error.of(self))
    }

    pub fn drop_parked(&self, parked: ParkedSession) -> Result<(), Error> {
        self.call(LISTING_TIME, parked, async |client, it| client.drop_parked(it).await).map(drop)
    }

    /// Makes one call, on a connection of its own.
    fn call<M: Clone + Send + 'static, T: Send + 'static>(
        &self,
        patience: Duration,
        message: M,
        call: impl AsyncFn(&mut FrontClient<Channel>, Request<M>) -> Result<Response<T>, Status> + Send + 'static,
    ) -> Result<T, Error> {
        let front = self.clone();
        background::run(async move || {
            within(patience, FrontConnection::new(front).call_with_retries(message, call)).await
        })?
    }

    /// How many round trips it takes to start a session and connect to its worker.
    pub fn round_trips_to_open(&self) -> usize {
        self.url.round_trips_to_call() * if self.early_address().is_some() { 1 } else { 2 }
    }

    fn early_address(&self) -> Option<SocketAddr> {
        let Target::At(Address::Tcp(address)) = self.target else { return None };
        (self.takes_early_connections && self.url.uses_tls()).then_some(address)
    }
}

impl Worker {
    /// Its server, without the program's lease.
    pub fn front(&self) -> Front {
        Front::new(self.url.clone(), Target::At(self.address.clone()))
    }

    /// What its session is known by once it has been parked.
    pub fn parked(&self) -> ParkedSession {
        ParkedSession { session: Some(self.session), secret: self.secret.clone() }
    }

    /// Asks the server to keep this session's devices for a moment after it ends, for the program's next context.
    pub fn keep_place(&self) {
        let Some(lease) = self.lease.as_ref().filter(|lease| lease.is_capped) else { return };
        let (front, id) = (self.front(), lease.id);
        lease.note_kept();
        // If this fails, the next session queues like any other.
        let _ = background::run(async move || {
            FrontConnection::new(front).lease(id, Some(Wish::Take(Take::default()))).await
        });
    }

    /// Asks the front why the session is over, if it is.
    pub fn ask_fate(&self) -> Result<Fate, Error> {
        let request = FateRequest { session: Some(self.session), secret: self.secret.clone() };
        self.front().call(LISTING_TIME, request, async |client, it| client.ask_fate(it).await)
    }

    /// Has its server make a link to that of another worker. Returns the link's id.
    pub fn link_to(&self, other: &Self) -> Result<Option<Id>, Error> {
        if !self.uses_tls() || !other.uses_tls() {
            return Ok(None);
        }
        let (session, secret) = (Some(other.session), other.secret.clone());
        let request = IssueTicketRequest { session, secret, from_session: Some(self.session) };
        let ticket =
            other.front().call(LISTING_TIME, request, async |client, it| client.issue_ticket(it).await)?;
        let request = ConnectPeerRequest { ticket: Some(ticket), secret: self.secret.clone() };
        Ok(self.front().call(LINKING_TIME, request, async |client, it| client.connect_peer(it).await)?.id)
    }
}

impl FrontConnection {
    pub fn new(front: Front) -> Self {
        Self { front, progress: Rc::default(), client: None }
    }

    /// Closes the connection until it is needed again.
    pub fn hang_up(&mut self) {
        self.client = None;
    }

    /// Asks for the server's devices and load. A server that has not finished its TLS handshake by the deadline counts
    /// as silent. If killed programs of this machine still have sessions there, those are ended before the answer.
    pub async fn list(&mut self, deadline: Instant) -> Result<Inventory, Error> {
        let inventory = self.list_once(deadline).await?;
        self.front.takes_early_connections = inventory.takes_early_connections;
        if self.report_exits(&inventory.neighbours).await {
            return self.list_once(Instant::now() + LISTING_TIME).await;
        }
        Ok(inventory)
    }

    /// Tells the server which of these processes are dead. Returns whether any was, and the report arrived.
    async fn report_exits(&mut self, neighbours: &[ProcessId]) -> bool {
        let exited: Vec<_> = neighbours.iter().copied().filter(process::has_exited).collect();
        if exited.is_empty() {
            return false;
        }
        let call = self.call_with_retries(ReportExitsRequest { exited }, async |client, it| {
            client.report_exits(it).await
        });
        // Without the report, their sessions end after `resume_for`.
        within(LISTING_TIME, call).await.is_ok()
    }

    async fn list_once(&mut self, deadline: Instant) -> Result<Inventory, Error> {
        let (progress, request) = (self.progress.clone(), ListRequest { versions: Some(SPOKEN) });
        let mut call = pin!(self.call_with_retries(request, async |client, it| client.list(it).await));
        let inventory = match timeout_at(deadline, &mut call).await {
            Ok(answer) => answer,
            Err(_) if progress.get() != DialStage::Proven => Err(silent(LISTING_TIME)),
            Err(_) => within(OPENING_TIME, call).await,
        }?;
        check_version(inventory.version).map(|()| inventory)
    }

    /// Takes or renews a lease, or queues for one. With no `wish`, it gives the lease up.
    pub async fn lease(&mut self, id: Id, wish: Option<Wish>) -> Result<LeaseReply, Error> {
        let call = self.call_with_retries(LeaseRequest { lease: Some(id), wish }, async |client, it| {
            client.lease(it).await
        });
        let reply = within(LISTING_TIME, call).await;
        reply.inspect_err(|_| self.hang_up())
    }

    async fn open(mut self, request: Id, Return { parked, needs }: Return) -> Result<Worker, Error> {
        static PROGRAM: LazyLock<Id> = LazyLock::new(Id::random);
        let Front { target, lease, .. } = self.front.clone();
        if let Some(lease) = &lease
            && let Some((take, wait)) = lease.wishes()
            && !self.lease(lease.id, Some(take)).await?.is_granted
        {
            self.lease(lease.id, Some(wait)).await?;
            return Err(Fault::Room
                .because("the server cannot give the place or the memory that the program's lease needs"));
        }
        let dialled =
            if let Target::At(Address::Tcp(address)) = target { address.to_string() } else { String::new() };
        let request = OpenRequest {
            versions: Some(SPOKEN),
            dialled,
            lease: Some(lease.as_ref().map_or(*PROGRAM, |lease| lease.id)),
            request: Some(request),
            can_move: true,
            parked,
            needs,
            job: Some(job::describe()),
        };
        let mut has_reported = false;
        let opened = loop {
            let call = self.call_with_retries(request.clone(), async |client, it| client.open(it).await);
            match within(OPENING_TIME, call).await {
                // A program may have been killed since this one listed the devices.
                Err(error) if error.fault == Fault::Room && !has_reported => {
                    let inventory = self.list_once(Instant::now() + LISTING_TIME).await.unwrap_or_default();
                    has_reported = self.report_exits(&inventory.neighbours).await;
                    if !has_reported {
                        return Err(error);
                    }
                }
                opened => break opened?,
            }
        };
        check_version(opened.version)?;
        lease.iter().for_each(|lease| lease.stop_renewing());
        self.report_exits(&opened.neighbours).await;
        let (address, Front { url, handshake_time, .. }) =
            (self.client.ok_or_else(Error::not_telecl)?.address, self.front);
        Worker::new(&url, address, handshake_time.unwrap_or_default(), opened, lease)
    }

    async fn call_with_retries<M: Clone, T>(
        &mut self,
        message: M,
        call: impl AsyncFn(&mut FrontClient<Channel>, Request<M>) -> Result<Response<T>, Status>,
    ) -> Result<T, Error> {
        let mut attempts = 1..=ATTEMPTS;
        loop {
            let attempt = async {
                let request = self.request(message.clone())?;
                Ok(call(self.connected().await?, request).await?.into_inner())
            };
            match attempt.await {
                Err(Error { fault: Fault::Dropped, .. }) if attempts.next() < Some(ATTEMPTS) => {
                    self.hang_up()
                }
                result => return result,
            }
        }
    }

    async fn connected(&mut self) -> Result<&mut FrontClient<Channel>, Error> {
        let connection = match self.client.take() {
            Some(connection) => connection,
            None => dial::connect(&self.front.url, &self.front.target, &self.progress).await?,
        };
        // The name may have other addresses, but all later connections must reach this same server.
        self.front.target = Target::At(connection.address.clone());
        self.front.handshake_time =
            self.front.handshake_time.into_iter().chain(connection.handshake_time).min();
        Ok(&mut self.client.insert(connection).client)
    }

    fn request<M>(&self, message: M) -> Result<Request<M>, Error> {
        let mut request = Request::new(message);
        if let Some(own) = process::own() {
            request
                .metadata_mut()
                .insert_bin(PROCESS_HEADER, MetadataValue::from_bytes(&own.encode_to_vec()));
        }
        if let Url::Invited(invite) = &self.front.url {
            let header = format!("Bearer {}", invite.credential.to_token()).parse();
            request
                .metadata_mut()
                .insert("authorization", header.map_err(|_| Fault::Url.because("the invite is damaged"))?);
        }
        Ok(request)
    }
}

async fn within<T>(patience: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(patience, call).await.unwrap_or_else(|_| Err(silent(patience)))
}

fn silent(patience: Duration) -> Error {
    Fault::Connection.because(format_args!(
        "no answer within {patience:.1?}: check the address, and that telecld is running"
    ))
}

fn check_version(chosen: u32) -> Result<(), Error> {
    let agreed = negotiate(SPOKEN, Versions { oldest: chosen, newest: chosen });
    agreed.map(drop).map_err(|mismatch| Fault::Version.because(mismatch))
}

impl fmt::Display for Front {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.url.place() {
            Ok(name) if name.as_str() != self.target.to_string() => {
                write!(f, "{} at {}", self.url, self.target)
            }
            _ => self.url.fmt(f),
        }
    }
}
