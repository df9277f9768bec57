//! The front: listens, admits clients, and hands each session's sockets to its worker. It loads no driver.

pub mod authority;
mod connection;
pub mod identity;
pub mod listen;
mod route;
mod service;
mod workers;

use std::sync::Arc;

use anyhow::Result;
use telecl_proto::v1::front_server::FrontServer;
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;

use crate::settings::Settings;
use authority::Authority;
use listen::{Address, Listener};
use route::Router;
use service::Service;
use workers::Workers;

/// A request to the front is a few numbers.
const REQUEST_BYTES: usize = 64 << 10;

/// Serves until SIGINT or SIGTERM. Workers end when the front does.
pub fn serve(settings: Settings) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run(settings))
}

async fn run(Settings { listen, insecure, state }: Settings) -> Result<()> {
    let uses_tls = !insecure && listen.iter().any(|address| matches!(address, Address::Tcp(_)));
    let authority = uses_tls.then(|| Authority::open(&state)).transpose()?;
    let tls = authority.as_ref().map(Authority::front_tls).transpose()?;
    if insecure {
        tracing::warn!("--insecure: no TLS and no credentials, so anyone who can connect can run code here");
    }
    let workers = Arc::new(Workers::new(state));
    let platforms = workers.describe().await?;

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (admitted, incoming) = tokio::sync::mpsc::channel(16);
    let router = Arc::new(Router::new(tls, workers.clone(), admitted));
    let mut listeners = Vec::new();
    for address in &listen {
        listeners.push(Listener::bind(address).await?);
    }
    for listener in listeners {
        tracing::info!("listening on {listener}");
        tokio::spawn(router.clone().serve(listener));
    }

    let service =
        FrontServer::new(Service { authority, platforms, workers }).max_decoding_message_size(REQUEST_BYTES);
    let incoming = ReceiverStream::new(incoming).map(Ok::<_, std::io::Error>);
    let server = tonic::transport::Server::builder().max_concurrent_streams(16);
    tokio::select! {
        served = server.serve_with_incoming(service, incoming) => served?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    tracing::info!("stopping");
    Ok(())
}
