//! Starting a call of the `Session` service, from either end.

use std::future::{Future, poll_fn};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, TE};
use tokio::io::{AsyncRead, AsyncWrite};

use super::call::{Call, Drive, Incoming};
use super::frame::Deframer;
use super::socket::{Socket, closed};
use super::wire::{Link, Wire};
use crate::limits::{CHUNK_BYTES, LANES, MESSAGE_BYTES};
use crate::route::{COMMANDS_PATH, LANE_HEADER, LANE_PATH};

/// HTTP/2's flow-control window, so large that it never holds a sender back. TCP and the staging slots do that.
const WINDOW_BYTES: u32 = 1 << 30;

/// An HTTP/2 frame of this size fits a chunk with its header, so the chunk arrives in one piece and is not copied.
pub(super) const FRAME_BYTES: usize = CHUNK_BYTES + 1024;

const GRPC: &str = "application/grpc";

/// A [`super::Stream`], or TLS over one.
pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

/// The two methods of the `Session` service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Commands,
    /// The lane's number is below [`LANES`].
    Lane(usize),
}

impl Kind {
    fn path(self) -> &'static str {
        match self {
            Self::Commands => COMMANDS_PATH,
            Self::Lane(_) => LANE_PATH,
        }
    }

    fn link(self, socket: Arc<Socket>, drive: Drive, send: h2::SendStream<Bytes>, receive: Incoming) -> Link {
        socket.allow_read(false);
        let deframer = Deframer::new(if self == Self::Commands { MESSAGE_BYTES } else { FRAME_BYTES });
        Link { socket, wire: Wire::Grpc(Call { drive: Some(drive), send, receive, deframer }.into()) }
    }
}

/// Starts a gRPC call to a worker, and waits until it is accepted. `io` is the stream of `socket`, or TLS over that.
pub fn connect(
    socket: Arc<Socket>,
    io: Box<dyn Io>,
    kind: Kind,
    secret: &str,
    deadline: Instant,
) -> io::Result<Link> {
    let (mut drive, send, mut receive) = start_call(&socket, io, kind, secret, deadline)?;
    let accepted = poll_fn(|context| {
        let is_open = drive(context).is_pending();
        match receive.poll(context) {
            Poll::Pending if !is_open => Poll::Ready(Err(closed())),
            polled => polled.map_ok(drop),
        }
    });
    socket.block_on(deadline, accepted)?;
    Ok(kind.link(socket, drive, send, receive))
}

/// As [`connect`], but messages may follow the call at once. If the worker refuses it, the link closes.
pub fn connect_without_waiting(
    socket: Arc<Socket>,
    io: Box<dyn Io>,
    kind: Kind,
    secret: &str,
    deadline: Instant,
) -> io::Result<Link> {
    let (drive, send, receive) = start_call(&socket, io, kind, secret, deadline)?;
    let link = kind.link(socket, drive, send, receive);
    link.flush().map(|()| link)
}

fn start_call(
    socket: &Socket,
    io: Box<dyn Io>,
    kind: Kind,
    secret: &str,
    deadline: Instant,
) -> io::Result<(Drive, h2::SendStream<Bytes>, Incoming)> {
    let request = http::Request::post(format!("http://session.telecl{}", kind.path()))
        .header(CONTENT_TYPE, GRPC)
        .header(TE, "trailers")
        .header(AUTHORIZATION, format!("Bearer {secret}"))
        .header(LANE_HEADER, if let Kind::Lane(number) = kind { number } else { 0 })
        .body(())
        .map_err(io::Error::other)?;
    socket.block_on(deadline, async {
        let (mut client, mut connection) = h2::client::Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES as u32)
            .handshake::<_, Bytes>(io)
            .await
            .map_err(io::Error::other)?;
        let (response, send) = client.send_request(request, false).map_err(io::Error::other)?;
        let drive: Drive = Box::new(move |context| Pin::new(&mut connection).poll(context));
        Ok((drive, send, Incoming::Awaited(response)))
    })
}

/// Accepts a client's gRPC call, if `admits` returns `true` for the secret that the client presents.
pub fn accept(
    socket: Arc<Socket>,
    io: Box<dyn Io>,
    admits: impl FnOnce(&[u8]) -> bool,
    deadline: Instant,
) -> io::Result<(Kind, Link)> {
    let (mut connection, (request, mut respond)) = socket.block_on(deadline, async {
        let mut connection = h2::server::Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES as u32)
            .max_concurrent_streams(1)
            .max_header_list_size(8 << 10)
            .handshake::<_, Bytes>(io)
            .await
            .map_err(io::Error::other)?;
        let call = connection.accept().await.ok_or_else(closed)?.map_err(io::Error::other)?;
        Ok((connection, call))
    })?;
    let secret =
        request.headers().get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let number =
        request.headers().get(LANE_HEADER).and_then(|number| number.to_str().ok()?.parse::<usize>().ok());
    let kind = [Kind::Commands, Kind::Lane(number.unwrap_or(0) % LANES)]
        .into_iter()
        .find(|kind| kind.path() == request.uri().path())
        .filter(|_| admits(secret.unwrap_or_default()))
        .ok_or_else(|| {
            io::Error::new(io::ErrorKind::PermissionDenied, "not a call that this session expects")
        })?;
    let response = http::Response::builder().header(CONTENT_TYPE, GRPC).body(()).map_err(io::Error::other)?;
    let send = respond.send_response(response, false).map_err(io::Error::other)?;
    let link = kind.link(
        socket,
        Box::new(move |context| connection.poll_closed(context)),
        send,
        Incoming::Open(request.into_body()),
    );
    link.flush()?;
    Ok((kind, link))
}
