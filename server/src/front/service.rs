//! The `Front` gRPC service: checks who is calling, then lists devices, leases them or opens a session.

use std::net::SocketAddr;
use std::sync::Arc;

use prost::Message;
use telecl_proto::placement::PROCESS_HEADER;
use telecl_proto::v1::front_server::Front;
use telecl_proto::v1::{
    ClientProcess, Fate, FateRequest, Id, Inventory, LeaseReply, LeaseRequest, ListRequest, OpenRequest,
    Opened, ProcessId, ReportExitsReply, ReportExitsRequest, Versions,
};
use telecl_proto::{limits, route, version};
use tonic::{Request, Response, Status};

use super::authority::Authority;
use super::connection::{Peer, Proof};
use super::departures::LISTING_PATIENCE;
use super::exits::Caller;
use super::identity::{Identity, Pass};
use super::site::Site;
use super::workers::{Arrival, Workers};
use crate::control::Assignment;

pub struct Service {
    pub authority: Option<Authority>,
    pub site: Arc<Site>,
    pub workers: Arc<Workers>,
}

impl Service {
    fn identify<'a, T>(&self, request: &'a Request<T>) -> Result<(Pass, &'a Peer), Status> {
        let peer = request
            .extensions()
            .get::<Peer>()
            .ok_or_else(|| Status::internal("a connection of no known kind"))?;
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.strip_prefix("Bearer "));
        let pass = match (&peer.proof, self.authority.as_ref().zip(token)) {
            (Proof::User(uid), _) => Ok(Pass::unlimited(Identity::Local(*uid))),
            (Proof::NotNeeded, _) => Ok(Pass::unlimited(Identity::Anonymous)),
            (Proof::Certificate(pass), _) => {
                pass.clone().ok_or("the certificate's common name is missing, or is not a valid name")
            }
            (Proof::Invite, Some((authority, token))) => authority.verify(token),
            (Proof::Invite, None) => Err("this server needs an invite"),
        };
        let checked = pass.and_then(|pass| pass.check(&self.site.settings.state).map(|()| (pass, peer)));
        checked.map_err(|reason| {
            self.site.metrics.count_refusal("credential");
            tracing::info!(source = %peer.source, "refused a client: {reason}");
            Status::unauthenticated(reason)
        })
    }

    fn neighbours(&self, caller: Option<&Caller>) -> Vec<ProcessId> {
        caller.map(|caller| self.site.sessions.lock().neighbours(caller)).unwrap_or_default()
    }
}

fn caller_of<T>(request: &Request<T>, pass: &Pass) -> Option<Caller> {
    let process = ClientProcess::decode(request.metadata().get_bin(PROCESS_HEADER)?.to_bytes().ok()?).ok()?;
    ((1..=256).contains(&process.scope.len()) && process.id.is_some())
        .then(|| Caller { identity: pass.identity.clone(), process })
}

fn negotiate(client: Option<Versions>) -> Result<u32, Status> {
    version::negotiate(client.unwrap_or_default(), version::SPOKEN)
        .map_err(|mismatch| Status::failed_precondition(mismatch.to_string()))
}

/// A session's secret, and its worker's share of the keys.
fn keys(session: Id, is_encrypted: bool) -> anyhow::Result<(String, Assignment)> {
    let mut secret = [0u8; route::SECRET_BYTES / 2];
    aws_lc_rs::rand::fill(&mut secret).map_err(|_| anyhow::anyhow!("no random numbers"))?;
    let secret = hex::encode(secret);
    let mut assignment =
        Assignment { secret_digest: route::fingerprint(secret.as_bytes()), ..Default::default() };
    if is_encrypted {
        let made = rcgen::generate_simple_self_signed([route::server_name(session)])?;
        assignment.certificate = made.cert.der().to_vec();
        assignment.key = made.signing_key.serialize_der();
    }
    Ok((secret, assignment))
}

/// A proxy or a tunnel has another port than the server's, or is on the client's own machine. A router
/// that only changes the address leaves the connection whole.
fn is_relayed(dialled: &str, own: Option<SocketAddr>) -> bool {
    dialled.parse::<SocketAddr>().ok().zip(own).is_some_and(|(dialled, own)| {
        dialled.port() != own.port()
            || (dialled.ip().is_loopback() && dialled.ip() != own.ip().to_canonical())
    })
}

#[tonic::async_trait]
impl Front for Service {
    async fn list(&self, request: Request<ListRequest>) -> Result<Response<Inventory>, Status> {
        let version = negotiate(request.get_ref().versions)?;
        let (pass, _) = self.identify(&request)?;
        let loads = self.site.settled_loads_for(&self.site.applicant(&pass.identity, None)).await;
        Ok(Response::new(Inventory {
            version,
            platforms: self.site.platforms_for(&pass.identity),
            loads,
            instance: Some(self.site.instance),
            labels: self.site.settings.options.labels(),
            is_draining: self.site.is_draining(),
            release: env!("CARGO_PKG_VERSION").into(),
            neighbours: self.neighbours(caller_of(&request, &pass).as_ref()),
        }))
    }

    async fn lease(&self, request: Request<LeaseRequest>) -> Result<Response<LeaseReply>, Status> {
        let (pass, _) = self.identify(&request)?;
        let (caller, LeaseRequest { lease, wish }) = (caller_of(&request, &pass), request.into_inner());
        let reply = self.site.lease(&self.site.applicant(&pass.identity, lease), wish);
        if let Some((caller, lease)) = caller.zip(lease) {
            self.site.sessions.lock().note_lease(caller, lease);
        }
        Ok(Response::new(reply))
    }

    async fn open(&self, request: Request<OpenRequest>) -> Result<Response<Opened>, Status> {
        let version = negotiate(request.get_ref().versions)?;
        let ((pass, peer), session) = (self.identify(&request)?, Id::random());
        let (secret, keys) = keys(session, matches!(pass.identity, Identity::Named(_)))
            .map_err(|error| Status::internal(format!("cannot make the session's keys: {error}")))?;
        let (certificate, resume_for) =
            (keys.certificate.clone().into(), self.site.settings.options.resume_for);
        let is_relayed = is_relayed(&request.get_ref().dialled, peer.own_address);
        let assignment =
            Assignment { is_local: matches!(peer.proof, Proof::User(_)), is_relayed, resume_for, ..keys };
        let caller = caller_of(&request, &pass);
        let neighbours = self.neighbours(caller.as_ref());
        let OpenRequest { lease, request, .. } = *request.get_ref();
        let arrival =
            Arrival { session, pass, caller, source: peer.source.to_string(), lease, request, assignment };
        // In a task of its own, which goes on if the client does not.
        let started = tokio::spawn(self.workers.clone().start_session(arrival)).await;
        let allowance = started.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
            tracing::warn!("cannot start a session: {error:#}");
            Status::resource_exhausted(error.to_string())
        })?;
        Ok(Response::new(Opened {
            version,
            session: Some(session),
            secret,
            certificate,
            lanes: limits::useful_lanes() as u32,
            resume_millis: resume_for.as_millis() as u64,
            is_relayed,
            allowance,
            neighbours,
        }))
    }

    async fn report_exits(
        &self,
        request: Request<ReportExitsRequest>,
    ) -> Result<Response<ReportExitsReply>, Status> {
        let (pass, _) = self.identify(&request)?;
        let caller = caller_of(&request, &pass)
            .ok_or_else(|| Status::invalid_argument(format!("a report of exits needs {PROCESS_HEADER}")))?;
        let orphans = self.site.sessions.lock().note_exits(&caller, &request.get_ref().exited);
        self.site
            .await_departures(LISTING_PATIENCE, |sessions| {
                orphans.iter().any(|id| sessions.live.contains_key(id))
            })
            .await;
        Ok(Response::new(ReportExitsReply {}))
    }

    async fn ask_fate(&self, request: Request<FateRequest>) -> Result<Response<Fate>, Status> {
        let FateRequest { session, secret } = request.get_ref();
        let ended = self
            .site
            .sessions
            .lock()
            .fate(session.unwrap_or_default(), route::fingerprint(secret.as_bytes()));
        Ok(Response::new(Fate { ended }))
    }
}
