//! Connections to a session's worker.

use std::io::{self, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustls::pki_types::ServerName;
use telecl_proto::link::{self, Io, Kind, Link, Socket};
use telecl_proto::route;
use telecl_proto::v1::{Id, Opened};
use tokio_rustls::TlsConnector;

use super::{Error, OPENING_TIME, Resolved, Server, tls};
use crate::guest::ParentOnly;

pub struct Worker {
    address: Resolved,
    session: Id,
    secret: String,
    tls: Option<TlsConnector>,
    /// The most lanes that it wants.
    pub lanes: usize,
}

impl Worker {
    pub(super) fn new(server: &Server, address: Resolved, opened: Opened) -> Result<Self, Error> {
        let tls =
            matches!(server, Server::Invited(_)).then(|| tls::pinned(tls::fingerprint(&opened.certificate)));
        Ok(Self {
            address,
            session: opened.session.ok_or_else(|| Error("the server named no session".into()))?,
            secret: opened.secret,
            tls: tls.transpose()?,
            lanes: (opened.lanes as usize).max(1),
        })
    }

    pub(crate) fn connect(&self, kind: Kind) -> io::Result<(Link, ParentOnly)> {
        let deadline = Instant::now() + OPENING_TIME;
        let socket = Socket::new(match &self.address {
            Resolved::Tcp(address) => self.introduce(TcpStream::connect_timeout(address, OPENING_TIME)?)?,
            Resolved::Unix(path) => self.introduce(UnixStream::connect(path)?)?,
        });
        let parent_only = ParentOnly::new(socket.clone());
        let io: Box<dyn Io> = match &self.tls {
            Some(tls) => {
                let name =
                    ServerName::try_from(route::server_name(self.session)).map_err(io::Error::other)?;
                let connecting = tls.connect_with(name, socket.stream(), |tls| {
                    tls.set_buffer_limit(Some(link::TLS_BUFFER_BYTES))
                });
                Box::new(socket.block_on(deadline, connecting)?)
            }
            None => Box::new(socket.stream()),
        };
        Ok((link::connect(socket, io, kind, &self.secret, deadline)?, parent_only))
    }

    /// Names the session, unless the TLS handshake is going to.
    fn introduce(&self, mut stream: impl Write + Into<OwnedFd>) -> io::Result<OwnedFd> {
        if self.tls.is_none() {
            stream.write_all(route::preamble(self.session).as_bytes())?;
        }
        Ok(stream.into())
    }
}
