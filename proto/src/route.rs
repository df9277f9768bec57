//! Names that both sides rely on, chiefly how a connection names its session, so that the front can
//! pass the socket to the worker.

use aws_lc_rs::digest::{SHA256, digest};
use prost::Message;
use uuid::Uuid;

use crate::v1::{Id, Includes};

/// The name in every front's certificate. Trust comes from the pinned authority, not from DNS, so a
/// server works under any address.
pub const FRONT_NAME: &str = "front.telecl";

/// The name by which another server dials a front. It is in the certificate too.
pub const PEER_NAME: &str = "peer.telecl";

const SESSION_SUFFIX: &str = ".session.telecl";
const OPENING_SUFFIX: &str = ".opening.telecl";

/// What a connection without TLS starts with, before the session's 32 digits.
pub const PREAMBLE_PREFIX: &str = "TELECL/";
pub const PREAMBLE_BYTES: usize = PREAMBLE_PREFIX.len() + 32;

/// Set in the environment of a server's processes. Their loader may find TeleCL's own library, which
/// must then offer no platform, or the server would serve itself.
pub const INSIDE_SERVER: &str = "TELECL_INSIDE_SERVER";

/// How a program's source names the folder in which its headers are staged on the server. It is one
/// identifier, so that it survives a macro that turns a path into a string.
pub const CLIENT_ROOT: &str = "telecl_client_root";

/// The folder in which a worker stages these files, relative to its current folder. `#embed` does not search the
/// `-I` folders, so a client has to spell this name out, and it must stay as it is in release 0.1.0.
pub fn stage_name(includes: &Includes) -> String {
    digest(&SHA256, &includes.encode_to_vec()).as_ref()[..16]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// The length of a session's secret, which is hexadecimal digits.
pub const SECRET_BYTES: usize = 64;

/// The header with a lane's number. A lane replaces any earlier one that has its number.
pub const LANE_HEADER: &str = "telecl-lane";

pub const COMMANDS_PATH: &str = "/telecl.v1.Session/Commands";
pub const LANE_PATH: &str = "/telecl.v1.Session/Lane";

/// The SHA-256 by which a certificate or a secret is recognised.
pub fn fingerprint(bytes: &[u8]) -> [u8; 32] {
    digest(&SHA256, bytes).as_ref().try_into().expect("SHA-256 has 32 bytes")
}

pub fn server_name(session: Id) -> String {
    format!("{session}{SESSION_SUFFIX}")
}

pub fn from_server_name(name: &str) -> Option<Id> {
    Uuid::try_parse(name.strip_suffix(SESSION_SUFFIX)?).ok().map(Id::from)
}

/// What an early connection calls the session that this `OpenRequest.request` is to open. Anyone on the path can read
/// it, and it is a hash so that they cannot open a session of their own under it.
pub fn opening(request: Id) -> Id {
    let hash = fingerprint(&request.encode_to_vec());
    Uuid::from_bytes(std::array::from_fn(|index| hash[index])).into()
}

pub fn opening_server_name(opening: Id) -> String {
    format!("{opening}{OPENING_SUFFIX}")
}

pub fn from_opening_server_name(name: &str) -> Option<Id> {
    Uuid::try_parse(name.strip_suffix(OPENING_SUFFIX)?).ok().map(Id::from)
}

pub fn preamble(session: Id) -> String {
    format!("{PREAMBLE_PREFIX}{session}")
}

pub fn from_preamble(bytes: &[u8]) -> Option<Id> {
    Uuid::try_parse_ascii(bytes.strip_prefix(PREAMBLE_PREFIX.as_bytes())?).ok().map(Id::from)
}
