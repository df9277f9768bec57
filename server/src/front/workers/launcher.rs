//! Starting a worker, with the tasks that follow it until it has gone.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::task::spawn_blocking;

use super::ending;
use super::reports::Reports;
use super::trimmer::Trimmer;
use crate::front::devices::Devices;
use crate::front::identity::Identity;
use crate::front::metrics::Metrics;
use crate::front::process::{Spawned, Spawner, Worker, reap, relay_log};
use crate::front::sessions::Sessions;
use crate::front::settings::Live;
use crate::sys::child_process;

pub struct Launcher {
    pub spawner: Spawner,
    pub live: Arc<Live>,
    pub devices: Arc<Devices>,
    pub sessions: Arc<Sessions>,
    pub metrics: Arc<Metrics>,
    pub trimmer: Trimmer,
}

impl Launcher {
    /// Returns once the process exists, which is before it has loaded the drivers.
    pub async fn launch(&self, identity: &Identity) -> Result<Arc<Worker>> {
        let quota = &self.live.quota_of(identity);
        // A worker enforces the memory quota itself, unless a kernel can take control of it.
        let memory = quota.memory.filter(|_| self.devices.allows_native_code(quota));
        let Spawned { mut child, control, cache, scratch } = self.spawner.worker(identity, memory).await?;
        let mut register = || {
            let stderr = child.stderr.take().context("the worker has no stderr")?;
            anyhow::Ok((control.async_receiver()?, child_process::async_reader(stderr)?))
        };
        let (receiver, stderr) = match register() {
            Ok(streams) => streams,
            Err(error) => {
                child.kill()?;
                reap(child).await?;
                return Err(error);
            }
        };
        let worker = Arc::new(Worker::new(child.id(), identity.clone(), control));
        tokio::spawn(relay_log(worker.clone(), stderr));
        let reports = Reports {
            worker: worker.clone(),
            live: self.live.clone(),
            devices: self.devices.clone(),
            sessions: self.sessions.clone(),
            metrics: self.metrics.clone(),
        };
        let trimmer = self.trimmer.clone();
        tokio::spawn(async move {
            reports.follow(receiver).await;
            ending::conclude(
                &reports.worker,
                child,
                cache.clone(),
                &reports.devices,
                &reports.sessions,
                &reports.metrics,
            )
            .await;
            trimmer.request(cache);
            spawn_blocking(|| drop(scratch));
        });
        Ok(worker)
    }
}
