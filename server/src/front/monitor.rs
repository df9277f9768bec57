//! The plain HTTP listener for Prometheus and for probes. It needs no credential, and changes nothing.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::listen::Listener;
use super::lobby::Lobby;
use super::metrics;
use super::site::Site;

const CONNECTION_TIME: Duration = Duration::from_secs(10);
const REQUEST_BYTES: usize = 16 << 10;

pub async fn serve(listener: Listener, site: Arc<Site>) {
    let lobby = Arc::new(Lobby::default());
    loop {
        let accepted = listener.next().await;
        let Ok(place) = lobby.enter(&accepted.fd, accepted.source) else { continue };
        let (Ok(stream), site) = (TcpStream::from_std(accepted.fd.into()), site.clone()) else { continue };
        let service = hyper::service::service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(&site, request.uri().path())))
        });
        let served = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { (tokio::time::timeout(CONNECTION_TIME, served).await, place) });
    }
}

fn answer(site: &Site, path: &str) -> Response<String> {
    let (status, text) = match path {
        "/metrics" => match metrics::render(site) {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
        },
        "/readyz" if site.is_draining() => (StatusCode::SERVICE_UNAVAILABLE, "draining\n".into()),
        "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".into()),
        _ => (StatusCode::NOT_FOUND, "there are /metrics, /healthz and /readyz\n".into()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    let kind = header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(header::CONTENT_TYPE, kind);
    response
}
