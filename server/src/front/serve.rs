//! `telecld serve`: makes the front's parts, gives each what it needs, and runs them until the server is drained.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::ArgMatches;
use telecl_cli::text::printable;
use telecl_proto::v1::Id;
use tokio::sync::mpsc;

use super::admission::{Admission, Placement};
use super::devices::Devices;
use super::identity::authority::Authority;
use super::identity::certificates::Certificates;
use super::identity::deny_list;
use super::management::{AdminSocket, Commands, Reloader, drain};
use super::metrics::Metrics;
use super::monitoring::Monitor;
use super::network::{Listener, Router};
use super::parking::Parking;
use super::peers::Peers;
use super::process::{self, Spawner, environment};
use super::rpc::{self, Authenticator, Health, Service};
use super::sessions::Sessions;
use super::settings::{Address, Live, Options, Policy, Settings, quota_warnings};
use super::watchdog::Watchdog;
use super::workers::{Launcher, Spares, Trimmer};
use crate::cache::Scratch;
use crate::parked::Parked;
use crate::sys::signals::Hangups;
use crate::sys::unix_socket::Access;
use crate::sys::{cgroup, resource_limits};

/// Serves until the server has been drained. Workers end when the front does. `flags` are read again at a reload.
pub fn serve(settings: Settings, flags: ArgMatches) -> Result<()> {
    // Each session and each waiting connection takes a few descriptors.
    resource_limits::allow_most_descriptors();
    process::runtime()?.block_on(run(settings.into(), flags))
}

async fn run(settings: Arc<Settings>, flags: ArgMatches) -> Result<()> {
    let (Settings { options, state, quotas, .. }, hangups) = (&*settings, Hangups::register()?);
    let uses_tls =
        !options.insecure && options.listen.iter().any(|address| matches!(address, Address::Tcp(_)));
    let authority = uses_tls
        .then(|| Authority::open(state, options.paths.authority.as_deref()))
        .transpose()?
        .map(Arc::new);
    let tls = authority.as_deref().map(Authority::front_tls).transpose()?;
    let certificates = settings.certificates.clone().map(Certificates::new).transpose()?;
    if options.insecure {
        tracing::warn!("--insecure: no TLS and no credentials, so anyone who can connect can run code here");
    }
    options.paths.record(state).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    Scratch::remove_abandoned(state);

    let devices = Arc::new(find_devices(&settings).await?);
    let sessions = Arc::new(Sessions::new(options.limits()));
    tokio::spawn(sessions.clone().keep_turns());
    let metrics = Arc::new(Metrics::new()?);
    let live = Arc::new(Live::new(Policy::new(options, quotas.clone())));
    let spares = Arc::new(Spares::new(Launcher {
        spawner: Spawner::new(&settings),
        live: live.clone(),
        devices: devices.clone(),
        sessions: sessions.clone(),
        metrics: metrics.clone(),
        trimmer: Trimmer::start(options.cache_size)?,
    }));
    let reloader = Arc::new(Reloader {
        flags,
        first: settings.clone(),
        live: live.clone(),
        devices: devices.clone(),
        sessions: sessions.clone(),
        spares: spares.clone(),
    });
    tokio::spawn(reloader.clone().on_each(hangups));

    let (drains, mut drain_requests) = mpsc::channel(4);
    let usual_drain = drain::Drain { allowed: options.drain_for, moves: options.move_on_drain, parks: true };
    drain::request_on_signals(drains.clone(), usual_drain)?;
    let admin_socket = AdminSocket::bind(state).await?;
    if let Some(path) = &options.paths.deny_list {
        deny_list::follow(path.clone(), state.clone())?;
    }
    let watchdog = Watchdog {
        state: state.clone(),
        live: live.clone(),
        devices: devices.clone(),
        sessions: sessions.clone(),
    };
    tokio::spawn(watchdog.run());

    let parking = Arc::new(Parking {
        parked: Parked::new(state.clone()),
        is_on: options.park_after.is_some(),
        lifetime: options.park_for,
        most_bytes: options.park_size,
        devices: devices.clone(),
        sessions: sessions.clone(),
        metrics: metrics.clone(),
    });
    tokio::spawn(parking.clone().run());

    let peers = authority.zip(tls.as_ref()).map(|(authority, tls)| Peers {
        authority,
        certificate_hash: tls.certificate_hash,
        address: options.peer_address.clone(),
        sessions: sessions.clone(),
    });
    let tls = tls.map(|tls| tls.config);
    let (for_service, incoming) = mpsc::channel(16);
    let router =
        Router { tls, certificates, sessions: sessions.clone(), service: for_service, limit: Arc::default() };
    let monitor = Monitor {
        live: live.clone(),
        devices: devices.clone(),
        sessions: sessions.clone(),
        metrics: metrics.clone(),
    };
    let ports = listen(options, Arc::new(router), Arc::new(monitor)).await?;
    tokio::spawn(admin_socket.serve(Arc::new(Commands {
        state: state.clone(),
        devices: devices.clone(),
        sessions: sessions.clone(),
        live: live.clone(),
        ports,
        reloader,
        drains,
        usual_drain,
    })));

    let service =
        service(&settings, peers, spares, Placement { live, devices, sessions: sessions.clone() }, metrics);
    let health = Health::new().await;
    let drained = async {
        let request = drain_requests.recv().await.unwrap_or_default();
        health.set(false).await;
        drain::run(&sessions, &parking, request, &mut drain_requests).await
    };
    tokio::select! {
        served = rpc::serve(service, &health, incoming) => served?,
        () = drained => {}
    }
    tracing::info!("stopping");
    Ok(())
}

/// Asks the drivers for their devices, and logs them with anything that the operator should know about this machine.
async fn find_devices(settings: &Settings) -> Result<Devices> {
    environment::withheld(&settings.options.sandbox_env)
        .inspect(|text| tracing::info!("{}", printable(text)));
    let described = Spawner::new(settings).describe().await;
    let (platforms, sandbox_gaps) =
        described.map_err(|error| anyhow!("{error:#}. `telecld doctor` looks for the cause"))?;
    let devices = Devices::new(platforms);
    devices.check_quotas(&settings.quotas)?;
    (sandbox_gaps.into_iter())
        .chain(quota_warnings::for_uninvited_names(&settings.quotas, &settings.state))
        .chain(cgroup::group_kill_warning())
        .for_each(|text| tracing::warn!("{}", printable(text)));
    devices.all().iter().for_each(|device| tracing::info!("serving {}", printable(device.to_string())));
    Ok(devices)
}

/// Binds every address before it serves any. Returns the TCP ports for clients.
async fn listen(options: &Options, router: Arc<Router>, monitor: Arc<Monitor>) -> Result<Vec<u16>> {
    let mut listeners = Vec::new();
    for address in &options.listen {
        listeners.push(Listener::bind(address, options.socket_access).await?);
    }
    if let Some(address) = &options.metrics_listen {
        let listener = Listener::bind(&Address::Tcp(address.clone()), Access::All).await?;
        tracing::info!("metrics on {listener}");
        tokio::spawn(monitor.serve(listener));
    }
    let ports = listeners.iter().filter_map(Listener::port).collect();
    for listener in listeners {
        tracing::info!("listening on {listener}");
        tokio::spawn(router.clone().serve(listener));
    }
    Ok(ports)
}

/// The `Front` service, with the parts that only it uses.
fn service(
    Settings { options, state, .. }: &Settings,
    peers: Option<Peers>,
    spares: Arc<Spares>,
    placement: Placement,
    metrics: Arc<Metrics>,
) -> Service {
    let Placement { live, devices, sessions } = &placement;
    let admission = Admission {
        live: live.clone(),
        devices: devices.clone(),
        sessions: sessions.clone(),
        metrics: metrics.clone(),
        spares,
        paces: options.move_on_drain || options.park_after.is_some(),
        park_after: options.park_after,
        warned: Default::default(),
    };
    let authority = peers.as_ref().map(|peers| peers.authority.clone());
    Service {
        authenticator: Authenticator { authority, state: state.clone(), metrics },
        admission: Arc::new(admission),
        sessions: sessions.clone(),
        placement,
        instance: Id::random(),
        resume_for: options.resume_for,
        parked: Parked::new(state.clone()),
        peers,
    }
}
