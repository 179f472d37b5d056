//! Reads every vendor's GPUs when asked. A driver call can hang, so each runs on a thread.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use gpuquota_backend::{InventoryConfig, Vendor};
use gpuquota_crds::node::MAX_NODE_GPUS;
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::{Instant, timeout},
};
use tracing::info;

use super::{driver::Driver, handles::Handles, replacements::Replacements};
use crate::{host::processes::Membership, platform, state::Reading};

pub(crate) const PERIOD: Duration = Duration::from_secs(1);
/// A driver that is starting may take this long before its node is reported without it.
const FIRST_TIMEOUT: Duration = Duration::from_secs(30);
const HUNG_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct Drivers {
    readers: Vec<Reader>,
    replacements: Replacements,
    /// What was last logged: the count of GPUs, their faults, and those skipped.
    said: Option<(usize, Vec<String>, Vec<String>)>,
}

impl Drivers {
    pub(crate) fn new(
        config: &InventoryConfig,
        platform: &platform::Settings,
        membership: Membership,
        handles: &Handles,
    ) -> Self {
        let reader = |&vendor| {
            let (config, platform, handles) = (config.clone(), platform.clone(), handles.clone());
            let open = Box::new(move || {
                Driver::new(vendor, config.clone(), platform.clone(), membership, handles.clone())
            });
            Reader {
                vendor,
                open,
                idle: None,
                busy: None,
                last: Reading::default(),
                unlisted: Vec::new(),
            }
        };
        let readers = Vendor::ALL.iter().map(reader).collect();
        Self { readers, replacements: Replacements::default(), said: None }
    }

    pub(crate) async fn read(&mut self, node_labels: &BTreeMap<String, String>) -> Reading {
        let limit = if self.said.is_none() { FIRST_TIMEOUT } else { PERIOD };
        let mut reading = Reading::default();
        for part in
            join_all(self.readers.iter_mut().map(|reader| reader.read(node_labels, limit))).await
        {
            reading.gpus.extend(part.gpus);
            reading.absent.extend(part.absent);
            reading.skipped.extend(part.skipped);
        }
        let unlisted: Vec<_> = self.readers.iter().flat_map(|one| one.unlisted.clone()).collect();
        self.replacements.drop_replaced(&mut reading.gpus, &unlisted);
        reading.gpus.truncate(MAX_NODE_GPUS);
        let faults = reading.gpus.iter().filter_map(|gpu| gpu.free.clone().err()).collect();
        let news = (reading.gpus.len(), faults, reading.skipped.clone());
        if self.said.replace(news.clone()).as_ref() != Some(&news) {
            match news {
                (0, _, skipped) => {
                    info!(tried = ?reading.absent, ?skipped, "no GPUs; idle until a driver shows some")
                }
                (gpus, faults, skipped) => info!(gpus, ?faults, ?skipped, "found GPUs"),
            }
        }
        reading
    }
}

/// One vendor's driver, which is either here or away on a thread.
struct Reader {
    vendor: Vendor,
    /// Again after a panic.
    open: Box<dyn Fn() -> Driver + Send + Sync>,
    idle: Option<Driver>,
    busy: Option<(Instant, JoinHandle<(Driver, Reading)>)>,
    last: Reading,
    unlisted: Vec<String>,
}

impl Reader {
    async fn read(&mut self, node_labels: &BTreeMap<String, String>, limit: Duration) -> Reading {
        if self.idle.as_ref().is_some_and(Driver::is_dormant) {
            return self.last.clone();
        }
        let (since, call) = self.busy.get_or_insert_with(|| {
            let mut driver = self.idle.take().unwrap_or_else(&self.open);
            let upgrading = is_upgrading(self.vendor, node_labels);
            let call = spawn_blocking(move || {
                let reading = if upgrading { driver.let_go() } else { driver.read() };
                (driver, reading)
            });
            (Instant::now(), call)
        });
        let began = *since;
        let is_hung = match timeout(limit, call).await {
            Ok(Ok((driver, reading))) => {
                self.unlisted.clone_from(&driver.unlisted);
                (self.idle, self.busy, self.last) = (Some(driver), None, reading);
                false
            }
            Ok(Err(_panic)) => self.busy.take().is_some(),
            Err(_) => began.elapsed() >= HUNG_AFTER,
        };
        // Nobody is killed, and no loan taken back, on figures that may be out of date.
        if self.busy.is_some() || began.elapsed() > PERIOD {
            self.last.gpus.iter_mut().for_each(|gpu| gpu.holders = None);
        }
        if is_hung {
            let cause = format!("the {} driver is not answering", self.vendor);
            self.last.gpus.iter_mut().for_each(|gpu| gpu.free = Err(cause.clone()));
            self.last.absent = vec![cause];
        }
        self.last.clone()
    }
}

/// An open handle would keep the old kernel module loaded.
fn is_upgrading(vendor: Vendor, node_labels: &BTreeMap<String, String>) -> bool {
    vendor.conventions().upgrade_label.is_some_and(|(prefix, marker)| {
        node_labels.iter().any(|(name, value)| name.starts_with(prefix) && value.contains(marker))
    })
}
