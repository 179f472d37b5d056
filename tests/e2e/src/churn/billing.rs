//! What `report` says of a run, beside the simulated drivers' own integral.

use std::{process, thread, time::Duration};

use serde_json::Value;

use super::waiting::wait_for;
use crate::harness::{cluster, items, kubectl, text};

/// Three times the local cluster's `accounting.interval`.
const SETTLE: Duration = Duration::from_secs(30);

/// In byte-seconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bill {
    pub held: f64,
    pub used: f64,
    pub unmeasured: f64,
}

/// Once every pod of the run has ended.
pub(super) fn read(held: f64) -> Bill {
    thread::sleep(SETTLE);
    let has_batches = |meter: &Value| !items(&meter["spec"]["batches"]).is_empty();
    wait_for(
        || kubectl("get gpumeters -o json").json(),
        |all| !items(&all["items"]).iter().any(has_batches),
    );
    let report = cluster::control("exec dist/bin/gpuquota report -o json").json();
    let is_ours = |row: &&Value| text(&row["namespace"]).ends_with(&format!("-{}", process::id()));
    let sum = |field: &str| {
        items(&report["items"]).iter().filter(is_ours).filter_map(|row| row[field].as_f64()).sum()
    };
    Bill { held, used: sum("usedByteSeconds"), unmeasured: sum("unmeasuredByteSeconds") }
}

impl Bill {
    /// Prints the comparison, and says whether it is within 1%. Where agents were down, the bill may
    /// lack what they did not see, and must still count nothing twice.
    pub(super) fn judge(self, agents_were_up: bool) -> bool {
        let [error, unmeasured] =
            [self.used - self.held, self.unmeasured].map(|it| 100.0 * it / self.held);
        let hours = self.held / 3600.0 / f64::from(1 << 30);
        println!(
            "Billed use is {error:+.2}% from the drivers' {hours:.2} GiB-hours; unmeasured is {unmeasured:.2}% of that"
        );
        error <= 1.0 && (error >= -1.0 || !agents_were_up)
    }
}
