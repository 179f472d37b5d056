//! Runs the meter: counts after every tick, saves it, and publishes its batches in a `GpuMeter`.
//!
//! Counting waits for neither the disk nor the API server.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    time::{Duration, Instant},
};

use gpuquota_crds::accounting::{GpuMeter, GpuUsageJournal, JOURNAL_NAME};
use gpuquota_daemon::{api::Collection, errors::brief, metrics::Counter};
use k8s_openapi::jiff::Timestamp;
use kube::{
    Client,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::{
    sync::{Mutex, Notify},
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::warn;

use super::gpu_node::FIELD_MANAGER;
use crate::{
    host::{
        meter_file::{MeterFile, boot_id},
        processes,
    },
    meter::{Meter, rates},
    service::Service,
};

pub(crate) static PUBLICATIONS: Counter<1> = Counter::new(
    "gpuquota_agent_meter_writes_total",
    ["result"],
    "Writes of the node's usage totals to its GpuMeter. The result is `ok` or `error`.",
);

/// After a crash, use since the last save counts as unmeasured.
const SAVE_EVERY: Duration = Duration::from_secs(5);
/// An autoscaler may remove a node soon after its last pod, so a container's end does not wait for the interval.
const SOONEST: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Accounting<'a> {
    service: &'a Service,
    client: Client,
    meter: RefCell<Meter>,
    /// Locked from before a copy of the meter is taken, so that an older copy never replaces a newer.
    file: Mutex<MeterFile>,
    unsaved_change: Notify,
    has_unpublished_change: Cell<bool>,
}

impl<'a> Accounting<'a> {
    pub(crate) fn open(service: &'a Service, client: Client) -> Self {
        let file = MeterFile::in_directory(&service.config.state_dir);
        let (mut meter, alive) = (file.load(), processes::running_pods().unwrap_or_default());
        meter.resume(boot_id(), &alive, Timestamp::now());
        let (meter, file, unsaved_change) = (meter.into(), file.into(), Notify::new());
        Self { service, client, meter, file, unsaved_change, has_unpublished_change: true.into() }
    }

    pub(crate) async fn run(&self) -> Infallible {
        tokio::join!(self.count(), self.keep_saved(), self.keep_published()).0
    }

    /// For an agent that is stopping, perhaps with its node.
    pub(crate) async fn flush(&self) {
        // Publishing saves too, but only once the API server has answered.
        if let Err(error) = self.save().await {
            warn!(%error, "cannot save the usage totals");
        }
        if let Err(error) = self.publish().await {
            warn!(error = brief(&*error), "the latest usage totals wait for the next agent");
        }
    }

    async fn count(&self) -> Infallible {
        let (mut ticks, mut last) = (self.service.ticks(), Instant::now());
        loop {
            // The service outlives this, so its channel cannot close.
            let _ = ticks.changed().await;
            let (rates, now) = (self.service.view(rates), Instant::now());
            if self.meter.borrow_mut().count(rates, now - last, Timestamp::now()) {
                self.unsaved_change.notify_one();
                self.has_unpublished_change.set(true);
            }
            last = now;
        }
    }

    async fn keep_saved(&self) -> Infallible {
        let mut is_failing = false;
        loop {
            let has_changed = timeout(SAVE_EVERY, self.unsaved_change.notified()).await.is_ok();
            if has_changed || is_failing || !self.meter.borrow().is_at_rest() {
                let failure = self.save().await.err();
                if let Some(error) = failure.as_ref().filter(|_| !is_failing) {
                    warn!(%error, "cannot save the usage totals");
                }
                is_failing = failure.is_some();
            }
        }
    }

    /// Gives what it saved.
    async fn save(&self) -> anyhow::Result<Meter> {
        let turn = self.file.lock().await;
        let (file, meter) = (turn.clone(), self.meter.borrow().clone());
        Ok(spawn_blocking(move || file.save(&meter).map(|()| meter)).await??)
    }

    async fn keep_published(&self) -> Infallible {
        let interval = self.service.config.accounting_interval;
        let (mut published, mut is_failing) = (Instant::now(), false);
        loop {
            sleep(SOONEST.min(interval)).await;
            let is_due = self.has_unpublished_change.take() || published.elapsed() >= interval;
            if (is_due || is_failing) && !self.meter.borrow().is_empty() {
                let failure = self.publish().await.err();
                if let Some(error) = failure.as_ref().filter(|_| !is_failing) {
                    warn!(error = brief(&**error), "cannot publish the usage totals");
                }
                PUBLICATIONS.inc([if failure.is_none() { "ok" } else { "error" }]);
                (published, is_failing) = (Instant::now(), failure.is_some());
            }
        }
    }

    async fn publish(&self) -> anyhow::Result<()> {
        if self.meter.borrow().is_empty() {
            return Ok(());
        }
        let name = self.meter.borrow().name.clone();
        let journals = Collection::of::<GpuUsageJournal>(&self.client, None);
        let journal = timeout(TIMEOUT, journals.find::<GpuUsageJournal>(JOURNAL_NAME)).await??;
        let counted = journal.map_or(0, |journal| journal.spec.last_counted(&name));
        self.meter.borrow_mut().seal(counted);
        let spec = self.save().await?.spec(&self.service.config.node_name, Timestamp::now());
        let (meters, params) = (
            Collection::of::<GpuMeter>(&self.client, None),
            PatchParams::apply(FIELD_MANAGER).force(),
        );
        let patch = Patch::Apply(json!(GpuMeter::new(&name, spec)));
        Ok(timeout(TIMEOUT, meters.patch(&name, &params, patch)).await?.map(drop)?)
    }
}
