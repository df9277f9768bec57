//! The `Front` gRPC service: checks who is calling, then lists devices or opens a session.

use std::sync::Arc;

use telecl_proto::v1::front_server::Front;
use telecl_proto::v1::{Id, Inventory, ListRequest, OpenRequest, Opened, PlatformDescription, Versions};
use telecl_proto::{limits, route, version};
use tonic::{Request, Response, Status};

use super::authority::Authority;
use super::connection::Peer;
use super::identity::Identity;
use super::workers::Workers;
use crate::control::Assignment;

pub struct Service {
    pub authority: Option<Authority>,
    pub platforms: Vec<PlatformDescription>,
    pub workers: Arc<Workers>,
}

impl Service {
    fn identify<T>(&self, request: &Request<T>) -> Result<Identity, Status> {
        let authority = match (request.extensions().get::<Peer>(), &self.authority) {
            (Some(&Peer::Local(uid)), _) => return Ok(Identity::Local(uid)),
            (Some(Peer::Insecure), _) => return Ok(Identity::Anonymous),
            (Some(Peer::Encrypted), Some(authority)) => authority,
            _ => return Err(Status::internal("a connection of no known kind")),
        };
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.strip_prefix("Bearer "));
        let name = token.ok_or("this server needs an invite").and_then(|token| authority.verify(token));
        name.map(Identity::Invited).map_err(|reason| {
            tracing::info!("refused a client: {reason}");
            Status::unauthenticated(reason)
        })
    }
}

fn negotiate(client: Option<Versions>) -> Result<u32, Status> {
    version::negotiate(client.unwrap_or_default(), version::SPOKEN)
        .map_err(|mismatch| Status::failed_precondition(mismatch.to_string()))
}

fn assignment(session: Id, identity: &Identity) -> Result<Assignment, Box<dyn std::error::Error>> {
    let mut secret = [0u8; 32];
    aws_lc_rs::rand::fill(&mut secret)?;
    let mut assignment = Assignment {
        secret: hex::encode(secret),
        is_local: matches!(identity, Identity::Local(_)),
        ..Default::default()
    };
    if let Identity::Invited(_) = identity {
        let made = rcgen::generate_simple_self_signed([route::server_name(session)])?;
        assignment.certificate = made.cert.der().to_vec();
        assignment.key = made.signing_key.serialize_der();
    }
    Ok(assignment)
}

#[tonic::async_trait]
impl Front for Service {
    async fn list(&self, request: Request<ListRequest>) -> Result<Response<Inventory>, Status> {
        let version = negotiate(request.get_ref().versions)?;
        self.identify(&request)?;
        Ok(Response::new(Inventory { version, platforms: self.platforms.clone() }))
    }

    async fn open(&self, request: Request<OpenRequest>) -> Result<Response<Opened>, Status> {
        let version = negotiate(request.get_ref().versions)?;
        let identity = self.identify(&request)?;
        let session = Id::from(uuid::Uuid::new_v4());
        let assignment = assignment(session, &identity)
            .map_err(|error| Status::internal(format!("cannot make the session's keys: {error}")))?;
        self.workers.start_session(session, identity, &assignment).map_err(|error| {
            tracing::warn!("cannot start a session: {error:#}");
            Status::resource_exhausted(error.to_string())
        })?;
        Ok(Response::new(Opened {
            version,
            session: Some(session),
            secret: assignment.secret,
            certificate: assignment.certificate.into(),
            lanes: limits::useful_lanes() as u32,
        }))
    }
}
