//! The counters for Prometheus. Gauges are not stored: `monitoring` computes them for each request.

use anyhow::Result;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{CounterVec, Opts, Registry};

use super::devices::Device;
use super::identity::Identity;
use crate::admin::Totals;
use crate::control::Move;

/// The labels of a figure for one device.
pub const PER_DEVICE: &[&str] = &["device", "model"];
/// The labels of a figure for one identity on one device.
pub const PER_IDENTITY: &[&str] = &["device", "model", "identity"];

/// Why a client can be refused, for `telecl_refusals_total`.
const REASONS: [&str; 7] =
    ["credential", "draining", "server_full", "quota", "device_full", "memory", "worker"];

pub struct Metrics {
    registry: Registry,
    busy: CounterVec,
    held: CounterVec,
    bytes: CounterVec,
    errors: CounterVec,
    started: CounterVec,
    failed: CounterVec,
    refusals: CounterVec,
    moves: CounterVec,
    moved_bytes: CounterVec,
    move_pauses: CounterVec,
    parkings: CounterVec,
}

/// Adds a new metric to a registry, and returns it.
pub fn register<T: Collector + Clone + 'static>(
    registry: &Registry,
    made: prometheus::Result<T>,
) -> Result<T> {
    let metric = made?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let counter =
            |name, help, labels| register(&registry, CounterVec::new(Opts::new(name, help), labels));
        let directed = [PER_IDENTITY, &["direction"]].concat();
        let metrics = Self {
            busy: counter("telecl_busy_seconds_total", "Device time that sessions have had.", PER_IDENTITY)?,
            held: counter(
                "telecl_held_seconds_total",
                "Time for which sessions have waited for a turn.",
                PER_IDENTITY,
            )?,
            bytes: counter(
                "telecl_transferred_bytes_total",
                "Bytes written (in) and read (out).",
                &directed,
            )?,
            errors: counter(
                "telecl_errors_total",
                "Commands that ended with an OpenCL error.",
                PER_IDENTITY,
            )?,
            started: counter("telecl_sessions_started_total", "Sessions that were started.", &["identity"])?,
            failed: counter(
                "telecl_sessions_failed_total",
                "Sessions that did not end by a goodbye.",
                &["identity"],
            )?,
            refusals: counter("telecl_refusals_total", "Clients that were refused.", &["reason"])?,
            moves: counter(
                "telecl_moves_total",
                "Sessions that were asked to move away, by whether they moved or stayed.",
                &["identity", "outcome"],
            )?,
            moved_bytes: counter(
                "telecl_moved_bytes_total",
                "Bytes of sessions that moved away.",
                &["identity"],
            )?,
            move_pauses: counter(
                "telecl_move_pause_seconds_total",
                "Time for which those sessions were paused.",
                &["identity"],
            )?,
            parkings: counter(
                "telecl_parkings_total",
                "Sessions that were due to be parked, by whether they were parked or stayed.",
                &["identity", "outcome"],
            )?,
            registry,
        };
        // Each counter is shown from 0, or else Prometheus would miss its first increase.
        REASONS.iter().for_each(|reason| metrics.refusals.with_label_values(&[reason]).reset());
        Ok(metrics)
    }

    pub fn gather(&self) -> Vec<MetricFamily> {
        self.registry.gather()
    }

    pub fn count_start(&self, identity: &Identity) {
        self.started.with_label_values(&[identity.name()]).inc();
        self.failed.with_label_values(&[identity.name()]).inc_by(0.0);
    }

    pub fn count_failure(&self, identity: &Identity) {
        self.failed.with_label_values(&[identity.name()]).inc();
    }

    pub fn count_refusal(&self, reason: &'static str) {
        debug_assert!(REASONS.contains(&reason));
        self.refusals.with_label_values(&[reason]).inc();
    }

    /// `done` is `None` for a session that has stayed.
    pub fn count_move(&self, identity: &Identity, done: Option<&Move>) {
        let identity = identity.name();
        self.moves
            .with_label_values(&[identity.as_str(), if done.is_some() { "moved" } else { "stayed" }])
            .inc();
        if let Some(done) = done {
            self.moved_bytes.with_label_values(&[&identity]).inc_by(done.bytes as f64);
            self.move_pauses.with_label_values(&[&identity]).inc_by(done.pause.as_secs_f64());
        }
    }

    pub fn count_parking(&self, identity: &Identity, is_parked: bool) {
        self.parkings
            .with_label_values(&[identity.name().as_str(), if is_parked { "parked" } else { "stayed" }])
            .inc();
    }

    /// Adds what a session has used since it last reported.
    pub fn count_use(&self, device: &Device, identity: &Identity, added: &Totals) {
        let (number, identity) = (device.number.to_string(), identity.name());
        let labels = [number.as_str(), &device.name, &identity];
        self.busy.with_label_values(&labels).inc_by(added.device_seconds);
        self.held.with_label_values(&labels).inc_by(added.held_seconds);
        self.errors.with_label_values(&labels).inc_by(added.errors as f64);
        for (direction, bytes) in [("in", added.bytes_in), ("out", added.bytes_out)] {
            self.bytes.with_label_values(&[&labels[..], &[direction]].concat()).inc_by(bytes as f64);
        }
    }
}
