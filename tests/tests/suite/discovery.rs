//! Finding a farm's servers from one name and one invite, through a real DNS server in a namespace.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use telecl_tests::{Dialogue, Namespace, Server, Transport, built, eventually, run};
use tempfile::TempDir;

use crate::{World, says, tests};

tests! {
    twelve_clients_spread_over_three_servers_in_a_namespace
    a_name_gives_each_server_once_and_in_order_in_a_namespace
    a_revocation_reaches_the_whole_farm_in_a_namespace
}

/// An address in the tests' namespace that never answers.
const DEAD: &str = "10.9.0.9";

/// Three servers that share only an authority and a deny list. The last listens on IPv6.
struct Farm {
    servers: Vec<Server>,
    _dns: Dialogue,
    namespace: Namespace,
    _folder: TempDir,
}

impl Farm {
    fn start(world: &World) -> Result<Self> {
        let (namespace, folder) = (Namespace::new()?, tempfile::tempdir()?);
        let shared = folder.path().display();
        fs::copy(world.server.state().join("authority.pem"), folder.path().join("authority.pem"))?;
        namespace.shell(&format!(
            "cd '{shared}'
             printf 'nameserver 127.0.0.1\\nsearch test\\n' >resolv.conf; mount --bind resolv.conf /etc/resolv.conf
             echo 'hosts: files dns' >nsswitch.conf; mount --bind nsswitch.conf /etc/nsswitch.conf
             ip link add near type veth peer name far; ip address add 10.9.0.1/24 dev near
             ip link set near up; ip link set far up; ip neighbour add {DEAD} lladdr 02:00:00:00:00:09 dev near"
        ))?;
        let mut records = vec![
            format!("host-record=farm.test,{DEAD}"),
            // These give a host that has two addresses and serves only on IPv4, and a server that has two names.
            "host-record=dual.test,127.0.0.2,fd00::2".into(),
            "srv-host=_twice._tcp.farm.test,a.test,7463".into(),
            "srv-host=_twice._tcp.farm.test,dual.test,7463".into(),
        ];
        let mut servers = Vec::new();
        for (name, address) in [("a", "127.0.0.2"), ("b", "127.0.0.3"), ("c", "::1")] {
            records.push(format!("host-record=farm.test,{name}.test,{address}"));
            records.push(format!("srv-host=_telecl._tcp.farm.test,{name}.test,7463"));
            let config = format!(
                "authority = '{shared}/authority.pem'\ndeny_list = '{shared}/deny-list'\nlabels.host = '{name}'"
            );
            let address = std::net::SocketAddr::new(address.parse()?, 7463).to_string();
            servers.push(Server::launch(
                &address,
                Transport::Tls,
                None,
                namespace.command(built("telecld")),
                &config,
            )?);
        }
        let script = r#"PATH=$PATH:/usr/sbin exec dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/#/ "$@""#;
        let mut dnsmasq = namespace.command("sh");
        let dns = Dialogue::start(
            dnsmasq.args(["-c", script, "sh"]).args(records.iter().map(|record| format!("--{record}"))),
        )?;
        eventually("DNS answered", || Ok(namespace.shell("getent hosts a.test").is_ok()))?;
        Ok(Self { servers, _dns: dns, namespace, _folder: folder })
    }

    /// A `telecl` command that has the first server's invite, with this name as its address.
    fn telecl(&self, name: &str) -> Command {
        let (mut command, first) = (self.namespace.command(built("telecl")), &self.servers[0]);
        command.env("TELECL_SERVERS", first.url.replace(&first.address, name));
        command
    }

    fn scenario(&self, world: &World, name: &str, scenario: &str) -> Command {
        let mut command = self.telecl(name);
        command.args(["run", "--devices", "1"]).arg(world.scenarios()).arg(scenario);
        command
    }
}

fn twelve_clients_spread_over_three_servers_in_a_namespace(world: &World) -> Result<()> {
    let farm = Farm::start(world)?;
    let start = |_| Dialogue::start(&mut farm.scenario(world, "farm.test:7463", "work_that_shows_any_slip"));
    let mut clients = (0..12).map(start).collect::<Result<Vec<_>>>()?;
    clients.iter_mut().try_for_each(|client| client.expect("working"))?;
    let counts: Vec<_> = farm.servers.iter().map(|server| server.workers().len()).collect();
    ensure!(counts.iter().all(|count| (3..=5).contains(count)), "they landed {counts:?}");
    clients.iter_mut().try_for_each(Dialogue::resume)?;
    clients.into_iter().try_for_each(|client| client.finish()?.success().map(drop))
}

fn a_name_gives_each_server_once_and_in_order_in_a_namespace(world: &World) -> Result<()> {
    let farm = Farm::start(world)?;
    let hosts = |name: &str| {
        let output = run(farm.telecl(name).args(["devices", "--json"]))?;
        let devices: Vec<serde_json::Value> = serde_json::from_str(&output.stdout)?;
        let mut hosts =
            devices.iter().map(|device| device["labels"]["host"].as_str()).collect::<Option<Vec<_>>>();
        hosts.iter_mut().for_each(Vec::dedup);
        anyhow::Ok((hosts.context("a device has no label")?.concat(), devices.len(), output))
    };
    // The DNS server rotates its answers.
    for name in ["farm.test:7463", "farm:7463", "_telecl._tcp.farm.test", "_telecl._tcp.farm"] {
        let (hosts, _, output) = hosts(name)?;
        assert_eq!(hosts, "abc", "{name}: {}", output.stderr);
        assert_eq!(
            output.stderr.contains(&format!("at {DEAD}:7463: no answer within 1.7s")),
            name.contains(':')
        );
    }
    let alone = hosts("a.test:7463")?.1;
    for name in ["dual.test:7463", "_twice._tcp.farm.test"] {
        let (hosts, count, output) = hosts(name)?;
        assert_eq!((hosts.as_str(), count, output.stderr.as_str()), ("a", alone, ""));
    }
    says(&hosts("fram.test:7463")?.2, "fram.test:7463: cannot resolve the name")?;
    says(
        &hosts("_telecl._tcp.fram.test")?.2,
        "_telecl._tcp.fram.test: cannot resolve the name: it has no SRV record",
    )?;
    run(farm
        .scenario(world, "_telecl._tcp.farm.test", "devices_are_found_by_type")
        .env("TELECL_MATCH", "label.host=b"))?
    .success()?;
    assert_eq!(farm.servers.iter().map(|server| server.workers().len()).collect::<Vec<_>>(), [0, 1, 0]);
    Ok(())
}

fn a_revocation_reaches_the_whole_farm_in_a_namespace(world: &World) -> Result<()> {
    let farm = Farm::start(world)?;
    let mut client = Dialogue::start(&mut farm.scenario(world, "c.test:7463", "work_that_shows_any_slip"))?;
    client.expect("working")?;
    farm.servers[0].manage(&["revoke", "guest"])?.success()?;
    says(&client.finish()?, "has been revoked")?;
    eventually("all three refused it", || {
        Ok(run(farm.telecl("_telecl._tcp.farm.test").arg("devices"))?
            .stderr
            .matches("has been revoked")
            .count()
            == 3)
    })?;
    let again =
        farm.servers[0].invite("guest", &[])?.replace(&farm.servers[0].address, "_telecl._tcp.farm.test");
    run(farm.telecl("").arg("devices").env("TELECL_SERVERS", again))?.success().map(drop)
}
