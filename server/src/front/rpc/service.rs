//! The `Front` gRPC service: checks who is calling, then lists devices, leases them or opens a session.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use telecl_cli::text::{cut, printable};
use telecl_proto::limits::JOB_TEXT_BYTES;
use telecl_proto::placement::PROCESS_HEADER;
use telecl_proto::v1::front_server::Front;
use telecl_proto::v1::lease_request::Wish;
use telecl_proto::v1::{
    Cause, ClientProcess, ConnectPeerRequest, DropParkedReply, Fate, FateRequest, Id, Inventory,
    IssueTicketRequest, Job, LeaseReply, LeaseRequest, ListRequest, OpenRequest, Opened, ParkedBytes,
    ParkedSession, PeerLink, ProcessId, ReadParkedRequest, ReportExitsReply, ReportExitsRequest, Ticket,
    Versions,
};
use telecl_proto::{limits, route, version};
use tokio::task::spawn_blocking;
use tonic::{Request, Response, Status};

use super::authenticator::Authenticator;
use super::{parked, session_keys};
use crate::admin::JobLabel;
use crate::control::Assignment;
use crate::front::admission::{Admission, NewSession, Placement};
use crate::front::identity::{Identity, Principal};
use crate::front::network::Proof;
use crate::front::peers::Peers;
use crate::front::sessions::departures::LONGEST_LISTING_WAIT;
use crate::front::sessions::{Caller, Origin, Sessions, exits};
use crate::parked::Parked;

pub struct Service {
    pub authenticator: Authenticator,
    pub placement: Placement,
    pub admission: Arc<Admission>,
    pub sessions: Arc<Sessions>,
    /// A random id of this run of the server, by which a client recognizes it under several addresses.
    pub instance: Id,
    pub resume_for: Duration,
    pub parked: Parked,
    /// A server that uses no TLS has no links to others.
    pub peers: Option<Peers>,
}

impl Service {
    fn peers(&self) -> Result<&Peers, Status> {
        self.peers.as_ref().ok_or_else(|| Status::failed_precondition("the server uses no TLS"))
    }

    fn neighbours(&self, caller: Option<&Caller>) -> Vec<ProcessId> {
        caller.map(|caller| exits::neighbours(&self.sessions.lock(), caller)).unwrap_or_default()
    }
}

/// The process that has made a call, if the client has named it.
fn caller_of<T>(request: &Request<T>, principal: &Principal) -> Option<Caller> {
    let process = ClientProcess::decode(request.metadata().get_bin(PROCESS_HEADER)?.to_bytes().ok()?).ok()?;
    ((1..=256).contains(&process.scope.len()) && process.id.is_some())
        .then(|| Caller { identity: principal.identity.clone(), process })
}

fn label_of(Job { host, program, tag }: Job) -> Result<JobLabel, Status> {
    if tag.len() > JOB_TEXT_BYTES {
        return Err(Status::invalid_argument(format!("a job's tag may have {JOB_TEXT_BYTES} bytes")));
    }
    let [host, program, job] = [host, program, tag].map(|text| printable(cut(&text, JOB_TEXT_BYTES)));
    Ok(JobLabel { host, program, job })
}

fn negotiate(client: Option<Versions>) -> Result<u32, Status> {
    version::negotiate(client.unwrap_or_default(), version::SPOKEN)
        .map_err(|mismatch| Status::failed_precondition(mismatch.to_string()))
}

/// Whether a proxy or a tunnel is in the way, judging by the address that the client has `dialled`. Either has
/// another port than the server's `own`, or is on the client's machine. A router that only translates the address
/// does not count, since the TCP connection still reaches from end to end.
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
        let (principal, _) = self.authenticator.authenticate(&request)?;
        let loads = self.placement.settled_loads_for(&principal.identity).await;
        Ok(Response::new(Inventory {
            version,
            platforms: self.placement.platforms_for(&principal.identity),
            loads,
            instance: Some(self.instance),
            labels: self.placement.live.get().labels.clone(),
            is_draining: self.sessions.is_draining(),
            release: env!("CARGO_PKG_VERSION").into(),
            neighbours: self.neighbours(caller_of(&request, &principal).as_ref()),
            takes_early_connections: true,
        }))
    }

    async fn lease(&self, request: Request<LeaseRequest>) -> Result<Response<LeaseReply>, Status> {
        let (principal, _) = self.authenticator.authenticate(&request)?;
        let (caller, LeaseRequest { lease, wish }) = (caller_of(&request, &principal), request.into_inner());
        let is_for_next_program = matches!(&wish, Some(Wish::Take(take)) if take.is_for_next_program);
        let reply = self.placement.lease(&principal.identity, lease, wish);
        if let Some((mut caller, lease)) = caller.zip(lease) {
            caller.process.id.iter_mut().filter(|_| is_for_next_program).for_each(|id| id.image = 0);
            exits::note_lease(&mut self.sessions.lock(), caller, lease);
        }
        Ok(Response::new(reply))
    }

    async fn open(&self, request: Request<OpenRequest>) -> Result<Response<Opened>, Status> {
        let version = negotiate(request.get_ref().versions)?;
        let ((principal, peer), session) = (self.authenticator.authenticate(&request)?, Id::random());
        let label = label_of(request.get_ref().job.clone().unwrap_or_default())?;
        let (secret, keys) =
            session_keys::generate(session, matches!(principal.identity, Identity::Named(_)))
                .map_err(|error| Status::internal(format!("cannot make the session's keys: {error}")))?;
        let (certificate, resume_for) = (keys.certificate.clone().into(), self.resume_for);
        let is_relayed = is_relayed(&request.get_ref().dialled, peer.own_address);
        let assignment =
            Assignment { is_local: matches!(peer.proof, Proof::User(_)), is_relayed, resume_for, ..keys };
        let caller = caller_of(&request, &principal);
        let neighbours = self.neighbours(caller.as_ref());
        let open = |named| parked::open(&self.parked, &principal.identity, named);
        let parked = request.get_ref().parked.as_ref().and_then(open);
        let OpenRequest { lease, request, can_move, needs, .. } = request.get_ref().clone();
        let opening = request.map(route::opening);
        let origin =
            Origin { source: peer.source.to_string(), label, caller, request, opening, is_relayed, can_move };
        let new = NewSession { id: session, principal, origin, lease, assignment, parked, needs };
        // tonic drops this future if the client hangs up, so the start has a task of its own.
        let started = tokio::spawn(self.admission.clone().start_session(new)).await;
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
            takes_compressed: true,
            has_content_cache: true,
            prediction_scope: self.placement.devices.prediction_scope().to_vec().into(),
            takes_packed_launches: true,
            takes_snapshots: can_move,
            takes_exchanges: true,
            takes_recordings: true,
            may_park: can_move && self.admission.park_after.is_some(),
        }))
    }

    async fn report_exits(
        &self,
        request: Request<ReportExitsRequest>,
    ) -> Result<Response<ReportExitsReply>, Status> {
        let (principal, _) = self.authenticator.authenticate(&request)?;
        let caller = caller_of(&request, &principal)
            .ok_or_else(|| Status::invalid_argument(format!("a report of exits needs {PROCESS_HEADER}")))?;
        let orphans = exits::note_exits(&mut self.sessions.lock(), &caller, &request.get_ref().exited);
        self.sessions
            .wait_while(LONGEST_LISTING_WAIT, |table| orphans.iter().any(|id| table.live.contains_key(id)))
            .await;
        Ok(Response::new(ReportExitsReply {}))
    }

    async fn ask_fate(&self, request: Request<FateRequest>) -> Result<Response<Fate>, Status> {
        let FateRequest { session, secret } = request.get_ref();
        let secret_digest = route::fingerprint(secret.as_bytes());
        let fate = self.sessions.lock().fate(session.unwrap_or_default(), secret_digest);
        // The session may have been parked by an earlier run of the server.
        let is_parked = fate.ended.is_some() && parked::find(&self.parked, *session, secret).is_some();
        Ok(Response::new(if is_parked {
            Fate { ended: Some("it has been parked".into()), cause: Cause::Parked.into() }
        } else {
            fate
        }))
    }

    async fn read_parked(
        &self,
        request: Request<ReadParkedRequest>,
    ) -> Result<Response<ParkedBytes>, Status> {
        let ((principal, _), parked) = (self.authenticator.authenticate(&request)?, self.parked.clone());
        let read =
            spawn_blocking(move || parked::read(&parked, &principal.identity, request.into_inner())).await;
        Ok(Response::new(read.unwrap_or_else(|error| Err(error.into()))?))
    }

    async fn drop_parked(
        &self,
        request: Request<ParkedSession>,
    ) -> Result<Response<DropParkedReply>, Status> {
        let ((principal, _), parked) = (self.authenticator.authenticate(&request)?, self.parked.clone());
        if let Some(found) = parked::find_own(&parked, &principal.identity, request.get_ref()) {
            // Removing a large file takes a while.
            let _ = spawn_blocking(move || parked.remove(&found.session.id)).await;
        }
        Ok(Response::new(DropParkedReply {}))
    }

    async fn issue_ticket(&self, request: Request<IssueTicketRequest>) -> Result<Response<Ticket>, Status> {
        let (principal, peer) = self.authenticator.authenticate(&request)?;
        let issued = self.peers()?.issue(&principal.identity, peer.own_address, request.get_ref().clone());
        issued.map(Response::new).map_err(|error| Status::failed_precondition(error.to_string()))
    }

    async fn connect_peer(&self, request: Request<ConnectPeerRequest>) -> Result<Response<PeerLink>, Status> {
        let (Principal { identity, .. }, _) = self.authenticator.authenticate(&request)?;
        let link = self.peers()?.connect(&identity, request.into_inner()).await.map_err(|error| {
            tracing::info!(%identity, "a client must relay to its other server: {error:#}");
            Status::failed_precondition(format!("{error:#}"))
        })?;
        Ok(Response::new(PeerLink { id: Some(link) }))
    }
}
