//! The gRPC server around the `Front` service, with the standard services for health and reflection.

use anyhow::Result;
use telecl_proto::v1::front_server::{FrontServer, SERVICE_NAME};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::body::Body;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tower::ServiceExt;
use tower::util::BoxCloneService;

use super::service::Service;
use crate::front::network::Connection;

/// The limit on a request's size. A request to the front holds only a few numbers, or a list of ids.
const REQUEST_BYTES: usize = 16 << 10;

/// What the standard health service reports.
pub struct Health(HealthReporter);

impl Health {
    pub async fn new() -> Self {
        let health = Self(HealthReporter::new());
        health.set(true).await;
        health
    }

    pub async fn set(&self, is_serving: bool) {
        let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", SERVICE_NAME] {
            self.0.set_service_status(service, status).await;
        }
    }
}

pub async fn serve(service: Service, health: &Health, incoming: mpsc::Receiver<Connection>) -> Result<()> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(telecl_proto::v1::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let health = HealthServer::new(HealthService::from_health_reporter(health.0.clone()));
    let (front, newer, older) =
        (FrontServer::new(service), reflection().build_v1()?, reflection().build_v1alpha()?);
    let services = [
        ("/grpc.health.v1.", BoxCloneService::new(health.max_decoding_message_size(REQUEST_BYTES))),
        ("/grpc.reflection.v1.", BoxCloneService::new(newer.max_decoding_message_size(REQUEST_BYTES))),
        ("/grpc.reflection.v1alpha.", BoxCloneService::new(older.max_decoding_message_size(REQUEST_BYTES))),
    ];
    let front = BoxCloneService::new(front.max_decoding_message_size(REQUEST_BYTES));
    let route = tower::service_fn(move |request: http::Request<Body>| {
        let named = services.iter().find(|(start, _)| request.uri().path().starts_with(start));
        named.map_or(&front, |(_, service)| service).clone().oneshot(request)
    });
    let server = tonic::transport::Server::builder()
        .max_concurrent_streams(16)
        .initial_connection_window_size(64 << 10)
        .initial_stream_window_size(64 << 10);
    Ok(server.serve_with_incoming(route, ReceiverStream::new(incoming).map(Ok::<_, std::io::Error>)).await?)
}
