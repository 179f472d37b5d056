//! Which processes have used a GPU, from NVML's samples of process utilisation.

use std::collections::HashMap;

use nvml_wrapper::{Device, error::NvmlError};
use parking_lot::Mutex;

use crate::Activity;

/// The time of each GPU's newest sample, by the driver's own clock.
#[derive(Debug, Default)]
pub(super) struct Samples(Mutex<HashMap<String, u64>>);

impl Samples {
    pub(super) fn activity(&self, id: &str, device: &Device) -> Result<Activity, NvmlError> {
        // After a failure the next look takes the whole buffer, in case that clock was set back.
        let seen = self.0.lock().remove(id).unwrap_or(0);
        let is_busy = device.utilization_rates().is_ok_and(|rates| rates.gpu > 0);
        let samples = match device.process_utilization_stats(seen) {
            Err(NvmlError::NotFound) => Vec::new(),
            samples => samples?,
        };
        // Only a process that has worked gets a sample, even if its figures round to 0%.
        let active: Vec<_> = samples.iter().map(|one| one.pid).filter(|&pid| pid != 0).collect();
        // A driver that gives no samples for a busy GPU would make every process look idle.
        if is_busy && active.is_empty() {
            return Err(NvmlError::NotSupported);
        }
        let newest = samples.iter().map(|sample| sample.timestamp).max();
        self.0.lock().insert(id.into(), newest.unwrap_or(seen));
        // The work of MPS's clients is put down to its server.
        let clients = device.mps_running_compute_processes().unwrap_or_default();
        Ok(Activity { active, unknown: clients.iter().map(|client| client.pid).collect() })
    }
}
