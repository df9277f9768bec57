//! Making a connection to a server's front.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use hyper_util::rt::TokioIo;
use telecl_proto::link::Io;
use telecl_proto::route::FRONT_NAME;
use telecl_proto::v1::front_client::FrontClient;
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tonic::transport::{Channel, Endpoint};

use super::{Address, Error, Fault, Target, Url, tls};
use crate::sys::socket::connect_unix;

/// The largest answer that a front may give.
const ANSWER_BYTES: usize = 16 << 20;

/// How far a connection has come.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum DialStage {
    #[default]
    Dialling,
    /// The server's machine has accepted the connection.
    Connected,
    /// The server has finished its TLS handshake, which shows that it is running.
    Proven,
}

pub(super) struct Dialled {
    pub client: FrontClient<Channel>,
    pub address: Address,
    /// How long the TLS handshake took, if there was one.
    pub handshake_time: Option<Duration>,
}

pub(super) async fn connect(
    url: &Url,
    target: &Target,
    progress: &Cell<DialStage>,
) -> Result<Dialled, Error> {
    let (mut io, address): (Box<dyn Io>, _) = match target {
        Target::At(Address::Unix(path)) => {
            (Box::new(connect_unix(path).await.map_err(Error::unreachable)?), Address::Unix(path.clone()))
        }
        Target::At(Address::Tcp(address)) => first_of([*address]).await?,
        Target::Host(host, port) => {
            let found = lookup_host((host.as_str(), *port)).await;
            first_of(
                found
                    .map_err(|error| Fault::Name.because(format_args!("cannot resolve the name: {error}")))?,
            )
            .await?
        }
    };
    progress.set(DialStage::Connected);
    let trusted = match url {
        Url::Invited(invite) => {
            Some((tls::pinned(invite.pin)?, FRONT_NAME, "the invite is for: ask its operator for a new one"))
        }
        Url::Certified(name, credentials) => {
            let connector = credentials.connector().map_err(|error| Fault::Url.because(error))?;
            Some((connector, name.host(), "TELECL_TLS_CA and the URL name"))
        }
        Url::Insecure(_) | Url::Unix(_) => None,
    };
    let (started, mut handshake_time) = (Instant::now(), None);
    if let Some((connector, name, expected)) = trusted {
        let name = name.to_owned().try_into().map_err(|error| Fault::Url.because(error))?;
        io = Box::new(
            connector.connect(name, io).await.map_err(|error| Error::of_handshake(error, expected))?,
        );
        progress.set(DialStage::Proven);
        handshake_time = Some(started.elapsed());
    }
    let mut io = Some(TokioIo::new(io));
    let once = tower::service_fn(move |_| {
        std::future::ready(io.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    let channel = Endpoint::from_static("http://front.telecl").connect_with_connector(once).await;
    let client =
        FrontClient::new(channel.map_err(|_| Error::not_telecl())?).max_decoding_message_size(ANSWER_BYTES);
    Ok(Dialled { client, address, handshake_time })
}

/// Connects to whichever of one host's addresses answers first.
async fn first_of(addresses: impl IntoIterator<Item = SocketAddr>) -> Result<(Box<dyn Io>, Address), Error> {
    let attempt = |address| async move { TcpStream::connect(address).await.map(|stream| (stream, address)) };
    let mut attempts: JoinSet<_> = addresses.into_iter().map(attempt).collect();
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    while let Some(Ok(attempt)) = attempts.join_next().await {
        match attempt {
            Ok((stream, address)) => {
                stream.set_nodelay(true)?;
                return Ok((Box::new(stream), Address::Tcp(address)));
            }
            Err(error) => failure = error,
        }
    }
    Err(Error::unreachable(failure))
}
