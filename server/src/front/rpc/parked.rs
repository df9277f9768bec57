//! A client's access to its own parked session.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use telecl_proto::parked::READ_BYTES;
use telecl_proto::route;
use telecl_proto::v1::{Id, MemoryNeed, ParkedBytes, ParkedSession, ReadParkedRequest};

use crate::front::identity::Identity;
use crate::parked::{Description, Parked};

/// Finds a session for a caller that has its secret.
pub fn find(parked: &Parked, session: Option<Id>, secret: &str) -> Option<Description> {
    parked
        .find(&session?.to_string())
        .filter(|found| found.secret_digest == route::fingerprint(secret.as_bytes()))
}

/// As `find`, for what only the session's own identity may do.
pub fn find_own(parked: &Parked, identity: &Identity, named: &ParkedSession) -> Option<Description> {
    find(parked, named.session, &named.secret).filter(|found| found.session.identity == identity.name())
}

pub fn open(parked: &Parked, identity: &Identity, named: &ParkedSession) -> Option<File> {
    parked.open(&find_own(parked, identity, named)?.session.id).ok()
}

pub fn read(parked: &Parked, identity: &Identity, request: ReadParkedRequest) -> io::Result<ParkedBytes> {
    let Some(found) = request.parked.and_then(|named| find_own(parked, identity, &named)) else {
        return Ok(ParkedBytes::default());
    };
    let (mut file, mut data) = (parked.open(&found.session.id)?, Vec::new());
    file.seek(SeekFrom::Start(request.offset))?;
    file.take(u64::from(request.length).min(READ_BYTES as u64)).read_to_end(&mut data)?;
    let need = |((high, low), bytes)| MemoryNeed { device: Some(Id { high, low }), bytes };
    Ok(ParkedBytes {
        needs: found.memory.into_iter().map(need).collect(),
        data: Some(data.into()),
        age_nanos: found.parked.elapsed().unwrap_or_default().as_nanos() as u64,
    })
}
