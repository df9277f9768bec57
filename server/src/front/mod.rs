//! The front: listens, admits clients, and hands each session's sockets to its worker. It loads no driver.

pub mod authority;
pub mod certificates;
pub mod cgroup;
mod connection;
pub mod deny_list;
mod departures;
pub mod environment;
mod exits;
mod grpc;
pub mod identity;
pub mod invites;
pub mod listen;
mod lobby;
mod manage;
mod metrics;
mod monitor;
mod patrol;
mod process;
pub mod quota;
mod route;
mod service;
mod sessions;
pub mod settings;
mod site;
pub mod spawn;
mod usage;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use telecl_cli::text::printable;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::cache::Scratch;
use authority::Authority;
use certificates::Certificates;
use listen::{Access, Address, Listener};
use manage::Manager;
use route::Router;
use service::Service;
use settings::Settings;
use site::Site;
use workers::Workers;

pub fn runtime() -> Result<Runtime> {
    // The other threads start workers, and a worker is killed when the thread that started it ends.
    let for_ever = Duration::from_secs(u32::MAX.into());
    let mut builder = tokio::runtime::Builder::new_current_thread();
    Ok(builder.enable_all().max_blocking_threads(4).thread_keep_alive(for_ever).build()?)
}

/// Serves until it has been drained. Workers end when the front does.
pub fn serve(settings: Settings) -> Result<()> {
    // Each session and each waiting connection takes a few descriptors. If this fails, fewer fit.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    runtime()?.block_on(run(settings))
}

async fn run(settings: Settings) -> Result<()> {
    let Settings { options, state, .. } = &settings;
    let uses_tls =
        !options.insecure && options.listen.iter().any(|address| matches!(address, Address::Tcp(_)));
    let authority =
        uses_tls.then(|| Authority::open(state, options.places.authority.as_deref())).transpose()?;
    let tls = authority.as_ref().map(Authority::front_tls).transpose()?;
    let certificates = settings.certificates.clone().map(Certificates::new).transpose()?;
    if options.insecure {
        tracing::warn!("--insecure: no TLS and no credentials, so anyone who can connect can run code here");
    }
    options.places.record(state).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    Scratch::sweep(state);
    environment::withheld(&options.sandbox_env).inspect(|text| tracing::info!("{}", printable(text)));
    let (platforms, gaps) = spawn::describe(&settings)
        .await
        .map_err(|error| anyhow!("{error:#}. `telecld doctor` looks for the cause"))?;
    settings.quotas.check(&platforms)?;
    gaps.into_iter()
        .chain(settings.quotas.doubts(state))
        .chain(cgroup::group_kill_warning())
        .for_each(|text| tracing::warn!("{}", printable(text)));
    let site = Site::new(settings, platforms)?;
    site.devices
        .iter()
        .for_each(|device| tracing::info!("serving #{} {}", device.number, printable(&device.name)));

    let (drains, mut drain_requests) = mpsc::channel(4);
    drain_on_signals(drains.clone(), site.settings.options.drain_for)?;
    tokio::spawn(Manager::bind(site.clone()).await?.serve(drains));
    deny_list::follow(site.clone())?;
    tokio::spawn(patrol::keep(site.clone()));
    let (admitted, incoming) = mpsc::channel(16);
    listen(Arc::new(Router {
        tls,
        certificates,
        site: site.clone(),
        service: admitted,
        lobby: Arc::default(),
    }))
    .await?;

    let service = Service { authority, site: site.clone(), workers: Workers::new(site.clone()) };
    let health = grpc::Health::new().await;
    let drained = async {
        let allowed = drain_requests.recv().await.unwrap_or_default();
        health.set(false).await;
        manage::drain(&site, allowed, &mut drain_requests).await
    };
    tokio::select! {
        served = grpc::serve(service, &health, incoming) => served?,
        () = drained => {}
    }
    tracing::info!("stopping");
    Ok(())
}

/// Binds every address before it serves any.
async fn listen(router: Arc<Router>) -> Result<()> {
    let (options, mut listeners) = (&router.site.settings.options, Vec::new());
    for address in &options.listen {
        listeners.push(Listener::bind(address, options.socket_access).await?);
    }
    if let Some(address) = &options.metrics_listen {
        let listener = Listener::bind(&Address::Tcp(address.clone()), Access::All).await?;
        tracing::info!("metrics on {listener}");
        tokio::spawn(monitor::serve(listener, router.site.clone()));
    }
    for listener in listeners {
        tracing::info!("listening on {listener}");
        tokio::spawn(router.clone().serve(listener));
    }
    Ok(())
}

/// A stream that has a byte for each time that this signal arrives.
fn signals(signal: libc::c_int) -> Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(signal, writer.into_std()?)?;
    Ok(reader)
}

/// SIGTERM gives sessions their time. SIGINT, or a second signal, gives them none.
fn drain_on_signals(drains: mpsc::Sender<Duration>, mut allowed: Duration) -> Result<()> {
    let (mut interrupt, mut terminate) = (signals(libc::SIGINT)?, signals(libc::SIGTERM)?);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.read_u8() => allowed = Duration::ZERO,
                _ = terminate.read_u8() => {}
            }
            if drains.send(std::mem::take(&mut allowed)).await.is_err() {
                break;
            }
        }
    });
    Ok(())
}
