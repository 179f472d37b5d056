//! Which processes have used a GPU, from NVML's samples of process utilisation.

use std::collections::HashMap;

use nvml_wrapper::{Device, error::NvmlError};
use parking_lot::Mutex;

use crate::Activity;

#[derive(Debug, Default)]
pub(super) struct Samples(Mutex<HashMap<String, Cursor>>);

#[derive(Clone, Copy, Debug, Default)]
struct Cursor {
    /// The time of the newest sample, by the driver's own clock.
    newest: u64,
    /// At the last look the GPU was busy, and no process had a sample.
    was_unexplained: bool,
}

impl Samples {
    pub(super) fn activity(&self, id: &str, device: &Device) -> Result<Activity, NvmlError> {
        let last = self.0.lock().get(id).copied().unwrap_or_default();
        let is_busy = device.utilization_rates().is_ok_and(|rates| rates.gpu > 0);
        let samples = match device.process_utilization_stats(last.newest) {
            Err(NvmlError::NotFound) => Vec::new(),
            samples => samples?,
        };
        // Only a process that has worked gets a sample, even if its figures round to 0%.
        let active: Vec<_> = samples.iter().map(|one| one.pid).filter(|&pid| pid != 0).collect();
        let newest = samples.iter().map(|sample| sample.timestamp).max();
        let was_unexplained = is_busy && active.is_empty();
        // The next look then takes the whole buffer, in case the driver's clock was set back.
        let newest = newest.unwrap_or(if was_unexplained { 0 } else { last.newest });
        self.0.lock().insert(id.into(), Cursor { newest, was_unexplained });
        // A driver that gives no samples for a busy GPU would make every process look idle.
        if was_unexplained && last.was_unexplained {
            return Err(NvmlError::NotSupported);
        }
        // The work of MPS's clients is put down to its server.
        let clients = device.mps_running_compute_processes().unwrap_or_default();
        Ok(Activity { active, unknown: clients.iter().map(|client| client.pid).collect() })
    }
}
