//! The plain HTTP listener for Prometheus and for health probes. It needs no credential, and changes nothing.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::{Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use prometheus::TextEncoder;

use super::gauges;
use crate::front::devices::Devices;
use crate::front::metrics::Metrics;
use crate::front::network::{Accepted, ConnectionLimit, Listener};
use crate::front::sessions::Sessions;
use crate::front::settings::Live;

const CONNECTION_TIME: Duration = Duration::from_secs(10);
const REQUEST_BYTES: usize = 16 << 10;

pub struct Monitor {
    pub live: Arc<Live>,
    pub devices: Arc<Devices>,
    pub sessions: Arc<Sessions>,
    pub metrics: Arc<Metrics>,
}

impl Monitor {
    pub async fn serve(self: Arc<Self>, listener: Listener) {
        let limit = Arc::new(ConnectionLimit::default());
        loop {
            let Accepted { stream, source } = listener.next().await;
            let Ok(permit) = limit.admit(&stream, source) else { continue };
            let monitor = self.clone();
            let service = hyper::service::service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(monitor.answer(request.uri().path())))
            });
            let served = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(REQUEST_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move { (tokio::time::timeout(CONNECTION_TIME, served).await, permit) });
        }
    }

    fn answer(&self, path: &str) -> Response<String> {
        let (status, text) = match path {
            "/metrics" => match self.render_metrics() {
                Ok(text) => (StatusCode::OK, text),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
            },
            "/readyz" if self.sessions.is_draining() => {
                (StatusCode::SERVICE_UNAVAILABLE, "draining\n".into())
            }
            "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".into()),
            _ => (StatusCode::NOT_FOUND, "there are /metrics, /healthz and /readyz\n".into()),
        };
        let mut response = Response::new(text);
        *response.status_mut() = status;
        let kind = header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        response.headers_mut().insert(header::CONTENT_TYPE, kind);
        response
    }

    /// All gauges and counters, in Prometheus's text format.
    fn render_metrics(&self) -> Result<String> {
        let families =
            [gauges::gather(&self.devices, &self.sessions, &self.live.get())?, self.metrics.gather()]
                .concat();
        Ok(TextEncoder::new().encode_to_string(&families)?)
    }
}
