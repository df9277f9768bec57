//! The invite URL: `telecl://HOST:PORT/v1.PIN.CREDENTIAL`.
//!
//! It has no character that a shell or a comma-separated list treats specially.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use prost::Message;

use crate::v1::Credential;

pub const SCHEME: &str = "telecl://";
const FORMAT: &str = "v1";

#[derive(Clone, PartialEq)]
pub struct Invite {
    pub address: HostPort,
    /// The SHA-256 of the authority's certificate.
    pub pin: [u8; 32],
    pub credential: Credential,
}

/// No variant quotes the URL, which is a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InviteError {
    #[error("the invite is cut short or damaged: copy the whole line that `telecld invite` printed")]
    Damaged,
    #[error("the invite is from a newer TeleCL: upgrade the client")]
    Newer,
    #[error("the invite's address is wrong: {0}")]
    Address(#[from] BadAddress),
}

impl Invite {
    pub fn to_url(&self) -> String {
        let (pin, token) = (BASE64.encode(self.pin), self.credential.to_token());
        format!("{SCHEME}{}/{FORMAT}.{pin}.{token}", self.address)
    }
}

impl FromStr for Invite {
    type Err = InviteError;

    fn from_str(url: &str) -> Result<Self, InviteError> {
        use InviteError::{Damaged, Newer};
        let (address, path) =
            url.strip_prefix(SCHEME).and_then(|rest| rest.split_once('/')).ok_or(Damaged)?;
        let (format, rest) = path.split_once('.').ok_or(Damaged)?;
        if format != FORMAT {
            let numbered = format.strip_prefix('v').is_some_and(|n| n.parse::<u32>().is_ok());
            return Err(if numbered { Newer } else { Damaged });
        }
        let (pin, token) = rest.split_once('.').ok_or(Damaged)?;
        Ok(Self {
            address: address.parse()?,
            pin: BASE64.decode(pin).ok().and_then(|pin| pin.try_into().ok()).ok_or(Damaged)?,
            credential: Credential::from_token(token).ok_or(Damaged)?,
        })
    }
}

impl Credential {
    /// The form that stands in an invite and in the `authorization` header.
    pub fn to_token(&self) -> String {
        BASE64.encode(self.encode_to_vec())
    }

    pub fn from_token(token: &str) -> Option<Self> {
        let credential = Self::decode(BASE64.decode(token).ok()?.as_slice()).ok()?;
        (!credential.signature.is_empty()).then_some(credential)
    }
}

/// A host name or IP address with a port, or the name of SRV records, not yet resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "expected HOST:PORT, such as gpu1.example:7463 or [::1]:7463, or an SRV name such as _telecl._tcp.example"
)]
pub struct BadAddress;

impl HostPort {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the name if it is that of SRV records. Those have ports of their own.
    pub fn service(&self) -> Option<&str> {
        self.0.split(':').next().filter(|name| name.starts_with('_') && name.contains("._tcp."))
    }

    /// Returns the name that the server's certificate must have: the host, or a service's domain.
    pub fn host(&self) -> &str {
        let split = self.service().and_then(|name| name.split_once("._tcp."));
        let host = || self.0.rsplit_once(':').map_or("", |(host, _)| host).trim_matches(['[', ']']);
        split.map_or_else(host, |(_, domain)| domain)
    }
}

impl FromStr for HostPort {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, BadAddress> {
        let is_name = |host: &str| {
            !host.is_empty()
                && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        };
        let parsed = Self(text.into());
        let is_valid = match text.rsplit_once(':') {
            Some((host, port)) => is_name(host) && port.parse::<u16>().is_ok(),
            None => is_name(text) && parsed.service().is_some(),
        };
        if is_valid || text.parse::<std::net::SocketAddr>().is_ok() { Ok(parsed) } else { Err(BadAddress) }
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
