//! Finding out who has made a call.

use std::sync::Arc;

use tonic::{Request, Status};

use crate::front::identity::authority::Authority;
use crate::front::identity::{Identity, Principal};
use crate::front::metrics::Metrics;
use crate::front::network::{Peer, Proof};
use crate::state::StateDir;

pub struct Authenticator {
    /// A server that uses no TLS has no authority.
    pub authority: Option<Arc<Authority>>,
    pub state: StateDir,
    pub metrics: Arc<Metrics>,
}

impl Authenticator {
    /// Returns who has made a call, and from where. It fails if the client has no valid credential.
    pub fn authenticate<'a, T>(&self, request: &'a Request<T>) -> Result<(Principal, &'a Peer), Status> {
        let peer = request
            .extensions()
            .get::<Peer>()
            .ok_or_else(|| Status::internal("a connection of no known kind"))?;
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.strip_prefix("Bearer "));
        let principal = match (&peer.proof, self.authority.as_ref().zip(token)) {
            (Proof::User(uid), _) => Ok(Principal::without_credential(Identity::Local(*uid))),
            (Proof::NotNeeded, _) => Ok(Principal::without_credential(Identity::Anonymous)),
            (Proof::Certificate(principal), _) => {
                principal.clone().ok_or("the certificate's common name is missing, or is not a valid name")
            }
            (Proof::Invite, Some((authority, token))) => authority.verify(token),
            (Proof::Invite, None) => Err("this server needs an invite"),
        };
        let checked =
            principal.and_then(|principal| principal.check(&self.state).map(|()| (principal, peer)));
        checked.map_err(|reason| {
            self.metrics.count_refusal("credential");
            tracing::info!(source = %peer.source, "refused a client: {reason}");
            Status::unauthenticated(reason)
        })
    }
}
