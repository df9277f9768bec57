//! Finding the servers behind a URL's name in DNS.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};
use std::time::Duration;

use hickory_resolver::TokioResolver;
use tokio::net::lookup_host;
use tokio::time::timeout;

use crate::guest;
use crate::transport::{Address, Error, Fault, Target, Url, background};

/// How long a look-up may take. It leaves the servers some of `LISTING_TIME` to answer in.
const LOOKUP_TIME: Duration = Duration::from_millis(1300);

/// Returns the servers in sorted order, since DNS servers rotate their answers.
pub async fn resolve(url: &Url) -> Result<Vec<Target>, Error> {
    let name = match url.place() {
        Ok(name) => name,
        Err(socket) => return Ok(vec![Target::At(Address::Unix(socket.clone()))]),
    };
    let lookup = async {
        match name.service() {
            Some(service) => services(service).await,
            None => hosts(name.as_str()).await,
        }
    };
    let found = timeout(LOOKUP_TIME, lookup)
        .await
        .unwrap_or_else(|_| Err(format!("DNS did not answer within {LOOKUP_TIME:?}")));
    found.map_err(|cause| {
        let advice =
            "check its spelling, and that DNS has it (a headless Service has it only while a pod is ready)";
        Fault::Name.because(format_args!("cannot resolve the name: {cause}: {advice}")).of(url)
    })
}

/// Looks the names up on the calling thread if it may hold the dynamic loader's lock. A first look-up loads
/// libraries and symbols, which a thread of ours could not do until the program's constructor had returned.
pub fn prepare(urls: &[Result<Url, Error>]) {
    let names = urls.iter().flatten().filter_map(|url| url.place().ok());
    let names: Vec<_> = names.filter(|name| name.host().parse::<IpAddr>().is_err()).collect();
    if names.is_empty() || !guest::is_loader_locked() {
        return;
    }
    // The real look-up reports any failure.
    for name in names {
        let _ = (name.host(), 0).to_socket_addrs();
        let _ = name.service().map(|service| background::block_on(services(service)));
    }
}

/// Looks up a host's addresses through the C library, so that /etc/hosts and the like are honoured.
async fn hosts(name: &str) -> Result<Vec<Target>, String> {
    // RFC 6761 reserves this name, and a bare root file system has no /etc/hosts.
    let mut addresses = match name.strip_prefix("localhost:").and_then(|port| port.parse().ok()) {
        Some(port) => vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()],
        None => lookup_host(name).await.map_err(|error| error.to_string())?.collect::<Vec<_>>(),
    };
    addresses.sort();
    addresses.dedup();
    Ok(addresses.into_iter().map(|address| Target::At(Address::Tcp(address))).collect())
}

async fn services(name: &str) -> Result<Vec<Target>, String> {
    let mut builder =
        TokioResolver::builder_tokio().map_err(|error| format!("the system's DNS settings: {error}"))?;
    builder.options_mut().timeout = LOOKUP_TIME / 2;
    let records = match builder.build().srv_lookup(name).await {
        Err(error) if !error.is_no_records_found() => return Err(error.to_string()),
        records => records.into_iter().flat_map(|records| records.into_iter()),
    };
    // A record whose target is the DNS root says that there is no such service.
    let offered = records.filter(|record| !record.target().is_root());
    let mut found: Vec<_> = offered
        .map(|record| (record.priority(), record.target().to_lowercase().to_ascii(), record.port()))
        .collect();
    found.sort();
    found.dedup();
    let targets: Vec<_> = found.into_iter().map(|(_, host, port)| Target::Host(host, port)).collect();
    if targets.is_empty() { Err("it has no SRV record".into()) } else { Ok(targets) }
}
