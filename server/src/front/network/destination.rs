//! Finding out whom a new connection is for, from its first bytes. The bytes are only peeked at, so they stay in the
//! socket for whoever serves it.

use std::io;
use std::time::Duration;

use telecl_proto::route::{self, PREAMBLE_BYTES, PREAMBLE_PREFIX};
use telecl_proto::v1::Id;
use tokio::io::Interest;
use tokio::net::TcpStream;

const HELLO_BYTES: usize = 16 << 10;

pub enum Destination {
    /// The front, under the TLS server name that clients with an invite use, or without TLS.
    Front,
    /// The front, under any other TLS server name, as from a client that expects the operator's own certificate.
    FrontByHostName,
    /// The front, from another server that has a ticket.
    Peer,
    Session(Id),
    /// A session that may not exist yet, by its [`route::opening`].
    Opening(Id),
}

/// The destination of a TLS connection, which is in the server name of its ClientHello.
pub async fn of_tls(stream: &TcpStream) -> io::Result<Destination> {
    peek(stream, read_hello).await
}

/// The destination of a connection without TLS. One for a session starts with a preamble that names the session.
pub async fn of_plain(stream: &TcpStream) -> io::Result<Destination> {
    peek(stream, read_preamble).await
}

/// Peeks until `read` finds the destination. It gives `None` while too few bytes have arrived.
async fn peek(
    stream: &TcpStream,
    read: fn(&[u8]) -> io::Result<Option<Destination>>,
) -> io::Result<Destination> {
    let mut pause = Duration::from_millis(1);
    let mut bytes = vec![0; HELLO_BYTES];
    loop {
        let count = stream.peek(&mut bytes).await?;
        if let Some(destination) = read(&bytes[..count])? {
            return Ok(destination);
        }
        // Peeked bytes keep the socket readable, so readiness cannot say when more have come.
        if count == 0 || stream.ready(Interest::READABLE).await?.is_read_closed() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(Duration::from_millis(100));
    }
}

fn read_hello(mut bytes: &[u8]) -> io::Result<Option<Destination>> {
    let mut acceptor = rustls::server::Acceptor::default();
    while !bytes.is_empty() {
        acceptor.read_tls(&mut bytes)?;
        if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            return Ok(Some(match accepted.client_hello().server_name() {
                Some(route::FRONT_NAME) => Destination::Front,
                Some(route::PEER_NAME) => Destination::Peer,
                Some(name) => (route::from_server_name(name).map(Destination::Session))
                    .or_else(|| route::from_opening_server_name(name).map(Destination::Opening))
                    .unwrap_or(Destination::FrontByHostName),
                None => Destination::FrontByHostName,
            }));
        }
    }
    Ok(None)
}

fn read_preamble(bytes: &[u8]) -> io::Result<Option<Destination>> {
    if bytes.iter().zip(PREAMBLE_PREFIX.as_bytes()).any(|(got, expected)| got != expected) {
        return Ok(Some(Destination::Front));
    }
    let Some(preamble) = bytes.get(..PREAMBLE_BYTES) else { return Ok(None) };
    route::from_preamble(preamble)
        .map(|session| Some(Destination::Session(session)))
        .ok_or_else(|| io::Error::other("a malformed preamble"))
}
