//! Metrics, probes, gRPC's health and reflection, and the log.

use std::fs;

use anyhow::{Context, Result, ensure};
use telecl_tests::{Server, Transport, direct, eventually, repository, run};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

use crate::protocol::{Bare, connect, with_server};
use crate::{World, holding, tests};

tests! {
    metrics_count_by_device_and_identity_and_pass_promtool
    health_and_probes_show_a_drain
    reflection_describes_the_services
    the_json_log_names_each_session
}

/// A command that runs promtool. If the machine has none, `make test` puts one in `target/tools`.
pub fn promtool(arguments: &str) -> std::process::Command {
    let mut command = direct("sh");
    command.current_dir(repository()).args([
        "-c",
        &format!("PATH=$PATH:target/tools; promtool {arguments}"),
        "sh",
    ]);
    command
}

/// The sum of a metric's series that have all of these labels.
pub fn total(metrics: &str, name: &str, labels: &[&str]) -> f64 {
    let is_wanted = |line: &&str| {
        line.starts_with(&format!("{name}{{")) && labels.iter().all(|label| line.contains(label))
    };
    metrics.lines().filter(is_wanted).filter_map(|line| line.rsplit_once(' ')?.1.parse::<f64>().ok()).sum()
}

fn metrics_count_by_device_and_identity_and_pass_promtool(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "metrics_listen = '127.0.0.1:0'")?;
    let (ann, bob) = (server.invite("ann", &[])?, server.invite("bob", &[])?);
    let _held = holding(world, &ann)?;
    run(&mut world.remote(&bob, "be_counted"))?.success()?;
    run(&mut world.remote(&server.invite("late", &["--valid-for", "0s"])?, "be_counted"))?;
    eventually("bob had gone, and ann had reported", || {
        Ok(server.sessions()?.iter().map(|session| &session["memory_bytes"]).eq([4].iter()))
    })?;

    let response = server.monitor("/metrics")?;
    let metrics = response.split_once("\r\n\r\n").context("no body")?.1;
    let of = |name: &str, who: &str, more: &str| {
        total(metrics, name, &["device=\"1\"", &format!("identity=\"{who}\""), more])
    };
    assert_eq!([of("telecl_sessions", "ann", ""), of("telecl_sessions", "bob", "")], [1.0, 0.0]);
    assert_eq!(of("telecl_memory_bytes", "ann", ""), 4.0);
    assert_eq!(
        ["\"in\"", "\"out\""].map(|way| of("telecl_transferred_bytes_total", "bob", way)),
        [3_000_000.0, 1000.0]
    );
    assert_eq!([of("telecl_errors_total", "ann", ""), of("telecl_errors_total", "bob", "")], [0.0, 1.0]);
    assert!(of("telecl_busy_seconds_total", "bob", "") > 0.0, "{metrics}");
    assert_eq!(total(metrics, "telecl_refusals_total", &["credential"]), 1.0);

    assert!(!metrics.contains(&ann[ann.len() - 20..]), "a credential is in the metrics");

    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, metrics)?;
    run(promtool(r#"check metrics <"$1""#).arg(file.path()))?.success()?;
    run(&mut promtool("check rules deploy/prometheus/alerts.yaml"))?.success()?;
    run(&mut promtool("test rules tests/fixtures/alerts.yaml"))?.success()?;
    let rules = fs::read_to_string(repository().join("deploy/prometheus/alerts.yaml"))?;
    for name in
        rules.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("telecl_"))
    {
        ensure!(metrics.contains(&format!("# TYPE {name} ")), "a rule uses {name}, which is no metric");
    }
    Ok(())
}

fn health_and_probes_show_a_drain(_: &World) -> Result<()> {
    let server = Server::configured(Transport::Insecure, "metrics_listen = '127.0.0.1:0'")?;
    let probes = || {
        ["/healthz", "/readyz", "/"].map(|path| server.monitor(path).unwrap_or_default()[9..12].to_owned())
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let _session = Bare::open(&server, None).await?;
        let mut health = HealthClient::new(connect(&server, String::new()).await?);
        let mut changes =
            health.watch(HealthCheckRequest { service: "telecl.v1.Front".into() }).await?.into_inner();
        assert_eq!(changes.message().await?.map(|it| it.status()), Some(ServingStatus::Serving));
        assert_eq!(probes(), ["200", "200", "404"]);
        server.manage(&["drain"])?.success()?;
        assert_eq!(changes.message().await?.map(|it| it.status()), Some(ServingStatus::NotServing));
        assert_eq!(
            health.check(HealthCheckRequest::default()).await?.get_ref().status(),
            ServingStatus::NotServing
        );
        assert_eq!(probes(), ["200", "503", "404"]);
        Ok(())
    })
}

fn reflection_describes_the_services(_: &World) -> Result<()> {
    with_server(async |server| {
        let asked = [
            MessageRequest::ListServices(String::new()),
            MessageRequest::FileContainingSymbol("telecl.v1.Take".into()),
        ];
        let requests =
            asked.map(|it| ServerReflectionRequest { host: String::new(), message_request: Some(it) });
        let mut client = ServerReflectionClient::new(connect(server, String::new()).await?);
        let mut answers = client.server_reflection_info(tokio_stream::iter(requests)).await?.into_inner();
        let mut next =
            async || anyhow::Ok(answers.message().await?.and_then(|answer| answer.message_response));
        let Some(MessageResponse::ListServicesResponse(list)) = next().await? else {
            anyhow::bail!("no list")
        };
        for name in ["telecl.v1.Front", "grpc.health.v1.Health"] {
            assert!(list.service.iter().any(|service| service.name == name), "{list:?}");
        }
        assert!(matches!(next().await?, Some(MessageResponse::FileDescriptorResponse(_))));
        Ok(())
    })
}

fn the_json_log_names_each_session(world: &World) -> Result<()> {
    let server = Server::configured(Transport::Tls, "log_format = 'json'")?;
    let _client = holding(world, &server.url)?;
    let session = server.sessions()?[0]["id"].clone();
    server.manage(&["end", session.as_str().context("no id")?])?.success()?;
    eventually("its end was logged", || Ok(server.log().contains("session failed")))?;
    let lines =
        server.log().lines().map(serde_json::from_str).collect::<Result<Vec<serde_json::Value>, _>>()?;
    let own: Vec<_> = lines
        .iter()
        .filter(|line| line["session"] == session && line["identity"] == "invite-guest")
        .collect();
    assert_eq!(own.iter().map(|line| &line["level"]).collect::<Vec<_>>(), ["INFO", "WARN"]);
    Ok(())
}
