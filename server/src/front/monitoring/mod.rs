//! Metrics and health checks over plain HTTP.

mod gauges;
mod http;

pub use http::Monitor;
