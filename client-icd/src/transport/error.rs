//! Why a server cannot be used.

use std::io;

use tonic::{Code, Status};

/// The kinds of failure, in the order in which an attempt to use a server would meet them.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Fault {
    Url,
    Name,
    Connection,
    /// The connection was lost on the way, so another attempt may work.
    Dropped,
    Trust,
    Version,
    Credentials,
    /// The server is full or draining.
    Room,
}

/// A sentence for the user, saying what failed and what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    pub fault: Fault,
    text: String,
}

impl Fault {
    pub fn because(self, text: impl ToString) -> Error {
        Error { fault: self, text: text.to_string() }
    }
}

impl Error {
    /// Puts the name of the server or URL that the error is about in front of its text.
    pub fn of(self, whom: impl std::fmt::Display) -> Self {
        self.fault.because(format_args!("{whom}: {self}"))
    }

    pub(super) fn unreachable(error: io::Error) -> Self {
        let advice = match error.kind() {
            io::ErrorKind::PermissionDenied => "only the socket's owner and group may use it",
            _ => "check the address, and that telecld is running",
        };
        Fault::Connection.because(format_args!("cannot connect: {error}: {advice}"))
    }

    pub(super) fn of_handshake(error: io::Error, expected: &str) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                Fault::Trust.because(format_args!("this is not the server that {expected}"))
            }
            _ => Fault::Dropped.because(format_args!(
                "the connection was dropped before TLS had started ({error}): check the address; a server run with --insecure takes tcp://HOST:PORT"
            )),
        }
    }

    pub(super) fn not_telecl() -> Self {
        Fault::Dropped.because(
            "the connection was dropped: check the address; a server that uses TLS takes an invite from `telecld invite`, or a certificate that it trusts",
        )
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::Unauthenticated | Code::PermissionDenied => Fault::Credentials.because(status.message()),
            Code::FailedPrecondition => Fault::Version.because(status.message()),
            Code::ResourceExhausted => Fault::Room.because(status.message()),
            Code::Unimplemented => Fault::Version.because(
                "it does not speak this client's protocol: check the address, or upgrade the server",
            ),
            _ => Self::not_telecl(),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Fault::Connection.because(error)
    }
}
