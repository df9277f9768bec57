//! The calls to a server's front. Each has a connection and a thread of its own, which end with it.

use std::future::Future;
use std::io;
use std::net::ToSocketAddrs;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use hyper_util::rt::TokioIo;
use telecl_proto::invite::HostPort;
use telecl_proto::link::Io;
use telecl_proto::route::FRONT_NAME;
use telecl_proto::v1::front_client::FrontClient;
use telecl_proto::v1::{FateRequest, Inventory, ListRequest, OpenRequest, Versions};
use telecl_proto::version::{SPOKEN, negotiate};
use tokio::net::{TcpStream, UnixStream};
use tokio::task::JoinSet;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};

use super::{Error, LISTING_TIME, OPENING_TIME, Resolved, Server, Worker, tls};
use crate::guest;
use crate::settings::Settings;

/// Asks every server for its devices, side by side under one deadline. An error names its server.
pub fn list_all(settings: &Settings) -> Vec<Result<(Server, Inventory), Error>> {
    let start = Instant::now();
    let ask = |(index, url): (usize, &String)| {
        // The URL may hold a secret, so it is named by its place.
        let server = Server::parse(url, &settings.credentials())
            .map_err(|error| Error(format!("entry {} of TELECL_SERVERS: {error}", index + 1)))?;
        Ok(server.ask(LISTING_TIME, |server| async move {
            let (mut front, _) = server.connect(None).await?;
            let inventory =
                front.list(server.request(ListRequest { versions: Some(SPOKEN) })?).await?.into_inner();
            check_version(inventory.version)?;
            Ok((server, inventory))
        }))
    };
    let asked: Vec<Result<_, Error>> = settings.servers.iter().enumerate().map(ask).collect();
    asked.into_iter().map(|question| question?.answer(start)).collect()
}

/// How often a call is made while its connection drops.
const ATTEMPTS: usize = 5;
const DROPPED: &str = "the connection was dropped";

impl Worker {
    /// Why the session is over, or `None` if it is not.
    pub fn ask_fate(&self) -> Result<Option<String>, Error> {
        let (address, request) =
            (self.address.clone(), FateRequest { session: Some(self.session), secret: self.secret.clone() });
        let question =
            self.server.ask(LISTING_TIME, move |server| {
                let (address, request) = (address.clone(), request.clone());
                async move {
                    Ok(server.connect(Some(address)).await?.0.ask_fate(request).await?.into_inner().ended)
                }
            });
        question.answer(Instant::now())
    }
}

struct Question<T> {
    server: Server,
    patience: Duration,
    answer: mpsc::Receiver<Result<T, Error>>,
}

impl<T> Question<T> {
    /// Waits here, not only on the thread, since a name's look-up cannot be cancelled.
    fn answer(self, start: Instant) -> Result<T, Error> {
        let silent = || {
            Error(format!(
                "no answer within {:.1?}: check the address, and that telecld is running",
                self.patience
            ))
        };
        let answer = self
            .answer
            .recv_timeout(self.patience.saturating_sub(start.elapsed()))
            .unwrap_or_else(|_| Err(silent()));
        answer.map_err(|error| Error(format!("{}: {error}", self.server)))
    }
}

impl Server {
    /// Starts a session, and returns the way to its worker.
    pub fn open(&self) -> Result<Worker, Error> {
        let question = self.ask(OPENING_TIME, |server| async move {
            let (mut front, address) = server.connect(None).await?;
            let dialled =
                if let Resolved::Tcp(address) = &address { address.to_string() } else { String::new() };
            let opened = front
                .open(server.request(OpenRequest { versions: Some(SPOKEN), dialled })?)
                .await?
                .into_inner();
            check_version(opened.version)?;
            Worker::new(&server, address, opened)
        });
        question.answer(Instant::now())
    }

    fn ask<T, F>(&self, patience: Duration, call: impl Fn(Self) -> F + Send + 'static) -> Question<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>>,
    {
        let ((reply, answer), server) = (mpsc::channel(), self.clone());
        let failed = reply.clone();
        let spawned = guest::spawn("dial", move || {
            let result = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    let insist = async {
                        for _ in 1..ATTEMPTS {
                            match call(server.clone()).await {
                                Err(Error(text)) if text.starts_with(DROPPED) => continue,
                                result => return result,
                            }
                        }
                        call(server).await
                    };
                    runtime.block_on(async { tokio::time::timeout(2 * patience, insist).await.ok() })
                }
                Err(error) => Some(Err(error.into())),
            };
            // Whoever asked may have given up.
            result.map(|result| reply.send(result));
        });
        if let Err(error) = spawned {
            let _ = failed.send(Err(error.into()));
        }
        Question { server: self.clone(), patience, answer }
    }

    fn request<T>(&self, message: T) -> Result<Request<T>, Error> {
        let mut request = Request::new(message);
        if let Self::Invited(invite) = self {
            let header = format!("Bearer {}", invite.credential.to_token())
                .parse()
                .map_err(|_| Error("the invite is damaged".into()))?;
            request.metadata_mut().insert("authorization", header);
        }
        Ok(request)
    }

    /// To the `known` address, or else to any that its name has.
    async fn connect(&self, known: Option<Resolved>) -> Result<(FrontClient<Channel>, Resolved), Error> {
        if matches!(self, Self::Certified(..) | Self::Invited(_)) {
            guest::expect_handshakes();
        }
        let (io, address): (Box<dyn Io>, _) = match self {
            Self::Unix(path) => (
                Box::new(UnixStream::connect(path).await.map_err(unreachable)?),
                Resolved::Unix(path.clone()),
            ),
            Self::Insecure(address) => {
                dial(address, known).await.map(|(stream, address)| (Box::new(stream) as _, address))?
            }
            Self::Certified(host, credentials) => {
                let (connector, (stream, address)) = (credentials.connector()?, dial(host, known).await?);
                let name = host
                    .as_str()
                    .rsplit_once(':')
                    .map_or("", |(name, _)| name)
                    .trim_matches(['[', ']'])
                    .to_owned();
                let stream = connector.connect(name.try_into().map_err(io::Error::other)?, stream).await;
                (
                    Box::new(stream.map_err(|error| untrusted(error, "TELECL_TLS_CA and the URL name"))?),
                    address,
                )
            }
            Self::Invited(invite) => {
                let (stream, address) = dial(&invite.address, known).await?;
                let name = FRONT_NAME.try_into().map_err(io::Error::other)?;
                (
                    Box::new(tls::pinned(invite.pin)?.connect(name, stream).await.map_err(|error| {
                        untrusted(error, "the invite is for: ask its operator for a new one")
                    })?),
                    address,
                )
            }
        };
        let mut io = Some(TokioIo::new(io));
        let once = tower::service_fn(move |_| {
            std::future::ready(io.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        let channel = Endpoint::from_static("http://front.telecl").connect_with_connector(once).await;
        Ok((
            FrontClient::new(channel.map_err(|_| not_telecl())?).max_decoding_message_size(16 << 20),
            address,
        ))
    }
}

/// Connects to whichever of a name's addresses answers first.
async fn dial(address: &HostPort, known: Option<Resolved>) -> Result<(TcpStream, Resolved), Error> {
    let resolved = match known {
        Some(Resolved::Tcp(known)) => vec![known].into_iter(),
        _ => address
            .as_str()
            .to_socket_addrs()
            .map_err(|error| Error(format!("cannot resolve the name: {error}")))?,
    };
    let mut attempts: JoinSet<_> = resolved
        .map(|address| async move { TcpStream::connect(address).await.map(|stream| (stream, address)) })
        .collect();
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    while let Some(Ok(attempt)) = attempts.join_next().await {
        match attempt {
            Ok((stream, address)) => {
                return Ok(stream.set_nodelay(true).map(|()| (stream, Resolved::Tcp(address)))?);
            }
            Err(error) => failure = error,
        }
    }
    Err(unreachable(failure))
}

fn check_version(chosen: u32) -> Result<u32, Error> {
    negotiate(SPOKEN, Versions { oldest: chosen, newest: chosen })
        .map_err(|mismatch| Error(mismatch.to_string()))
}

fn unreachable(error: io::Error) -> Error {
    let advice = match error.kind() {
        io::ErrorKind::PermissionDenied => "only the socket's owner and group may use it",
        _ => "check the address, and that telecld is running",
    };
    Error(format!("cannot connect: {error}: {advice}"))
}

fn untrusted(error: io::Error, expected: &str) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            Error(format!("this is not the server that {expected}"))
        }
        _ => Error(format!(
            "{DROPPED} before TLS had started ({error}): check the address; a server run with --insecure takes tcp://HOST:PORT"
        )),
    }
}

fn not_telecl() -> Error {
    let advice = "check the address; a server that uses TLS takes an invite from `telecld invite`, or a certificate that it trusts";
    Error(format!("{DROPPED}: {advice}"))
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::Unauthenticated
            | Code::FailedPrecondition
            | Code::ResourceExhausted
            | Code::PermissionDenied => Self(status.message().into()),
            Code::Unimplemented => Self(
                "it does not speak this client's protocol: check the address, or upgrade the server".into(),
            ),
            _ => not_telecl(),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self(error.to_string())
    }
}
