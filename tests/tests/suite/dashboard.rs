//! The Grafana dashboard's queries, against a real Prometheus that scrapes a real server.

use std::fs;
use std::process::{Child, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use telecl_tests::{Server, Transport, direct, eventually, repository, run};

use crate::monitoring::promtool;
use crate::shares::Heavy;
use crate::{World, holding, tests};

tests! {
    each_query_of_the_dashboard_finds_series
}

/// It is killed when this value is dropped.
struct Prometheus(Child);

impl Drop for Prometheus {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn each_query_of_the_dashboard_finds_series(world: &World) -> Result<()> {
    let mut server =
        Server::configured(Transport::Tls, "metrics_listen = '127.0.0.1:0'\npark_after = '300ms'")?;
    let (folder, target) = (tempfile::tempdir()?, server.await_log("metrics on ")?);
    let config = format!(
        "scrape_configs: [{{job_name: t, scrape_interval: 250ms, static_configs: [{{targets: ['{target}']}}]}}]"
    );
    fs::write(folder.path().join("prometheus.yml"), config)?;
    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut command = direct(repository().join("target/tools/prometheus"));
    command.current_dir(&folder).arg("--config.file=prometheus.yml").arg("--storage.tsdb.path=data");
    let spawned = command.arg(format!("--web.listen-address={address}")).stderr(Stdio::null()).spawn();
    let _prometheus = Prometheus(spawned.context("`make test` unpacks Prometheus")?);

    // One session is parked, and another is asked to move.
    let (_idle, heavy) = (holding(world, &server.invite("ann", &[])?)?, Heavy::start(world, &server.url)?);
    server.await_log("it has been parked")?;
    ensure!(!server.manage(&["move", "--all"])?.succeeded(), "there is no other server");

    let dashboard: Value =
        serde_json::from_slice(&fs::read(repository().join("deploy/grafana/telecl.json"))?)?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    let targets: Vec<_> = panels.iter().flat_map(|panel| panel["targets"].as_array()).flatten().collect();
    ensure!(targets.len() >= panels.len(), "a panel has no query");
    let servers = dashboard["templating"]["list"][1]["query"]
        .as_str()
        .and_then(|it| it.strip_prefix("label_values(")?.split_once(','));
    for query in
        targets.iter().map(|target| target["expr"].as_str()).chain([servers.map(|(series, _)| series)])
    {
        let query = query.context("no query")?.replace("$server", ".+").replace("$__rate_interval", "1m");
        eventually(&format!("`{query}` found a series"), || {
            let answer =
                run(promtool(r#"query instant -o json "$1" "$2""#)
                    .args([&format!("http://{address}"), &query]))?;
            ensure!(!answer.stderr.contains("bad_data"), "{query}: {}", answer.stderr);
            Ok(answer.stdout.contains(&target))
        })?;
    }
    heavy.stop()
}
