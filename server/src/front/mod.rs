//! The front: listens, admits clients, and hands each session's sockets to its worker. It loads no driver.

pub mod authority;
pub mod certificates;
mod connection;
pub mod identity;
pub mod invites;
pub mod listen;
mod lobby;
mod manage;
mod patrol;
pub mod quota;
mod route;
mod service;
pub mod sessions;
mod spawn;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use telecl_proto::v1::front_server::FrontServer;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::settings::Settings;
use authority::Authority;
use certificates::Certificates;
use listen::{Address, Listener};
use manage::Manager;
use route::Router;
use service::Service;
use workers::Workers;

/// A request to the front is a few numbers.
const REQUEST_BYTES: usize = 4 << 10;

/// Serves until it has been drained. Workers end when the front does.
pub fn serve(settings: Settings) -> Result<()> {
    // Each session and each waiting connection takes a few descriptors. If this fails, fewer fit.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run(settings))
}

async fn run(settings: Settings) -> Result<()> {
    let uses_tls =
        !settings.insecure && settings.listen.iter().any(|address| matches!(address, Address::Tcp(_)));
    let authority = uses_tls.then(|| Authority::open(&settings.state)).transpose()?;
    let tls = authority.as_ref().map(Authority::front_tls).transpose()?;
    let certificates = settings.certificates.clone().map(Certificates::new).transpose()?;
    if settings.insecure {
        tracing::warn!("--insecure: no TLS and no credentials, so anyone who can connect can run code here");
    }
    let platforms = spawn::describe(&settings).await?;
    settings.quotas.check(&platforms)?;
    let workers = Workers::new(settings, platforms);

    let (drains, mut drain_requests) = mpsc::channel(4);
    drain_on_signals(drains.clone(), workers.settings.drain_for)?;
    tokio::spawn(Manager::bind(workers.clone()).await?.serve(drains));
    tokio::spawn(patrol::keep(workers.clone()));
    let (admitted, incoming) = mpsc::channel(16);
    let router = Arc::new(Router {
        tls,
        certificates,
        workers: workers.clone(),
        service: admitted,
        lobby: Arc::default(),
    });
    let mut listeners = Vec::new();
    for address in &workers.settings.listen {
        listeners.push(Listener::bind(address).await?);
    }
    for listener in listeners {
        tracing::info!("listening on {listener}");
        tokio::spawn(router.clone().serve(listener));
    }

    let service = FrontServer::new(Service { authority, workers: workers.clone() })
        .max_decoding_message_size(REQUEST_BYTES);
    let incoming = ReceiverStream::new(incoming).map(Ok::<_, std::io::Error>);
    let mut server = tonic::transport::Server::builder().max_concurrent_streams(16);
    server = server.initial_connection_window_size(64 << 10).initial_stream_window_size(64 << 10);
    let drained = async {
        let allowed = drain_requests.recv().await.unwrap_or_default();
        manage::drain(&workers, allowed, &mut drain_requests).await
    };
    tokio::select! {
        served = server.serve_with_incoming(service, incoming) => served?,
        () = drained => {}
    }
    tracing::info!("stopping");
    Ok(())
}

/// SIGTERM gives sessions their time. SIGINT, or a second signal, gives them none.
fn drain_on_signals(drains: mpsc::Sender<Duration>, mut allowed: Duration) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => allowed = Duration::ZERO,
                _ = terminate.recv() => {}
            }
            if drains.send(std::mem::take(&mut allowed)).await.is_err() {
                break;
            }
        }
    });
    Ok(())
}
