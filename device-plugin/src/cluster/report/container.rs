//! One container's usage and layers, from its ledger and the driver.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use gpuquota_backend::CgroupLayer;
use gpuquota_crds::{
    cause::Cause,
    node::{ContainerReport, Denial, Enforcement, Excess, Layer},
};
use gpuquota_ledger::Usage;
use gpuquota_size::Bytes;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use crate::state::{Allocation, Holder, MISSING, Reading, Stage};

/// Driver and ledger are read a moment apart, so an exiting process is briefly in only one.
const READINGS_TO_BE_SURE: u32 = 2;
/// The largest whole number that every JSON reader holds exactly.
const MAX_FIGURE: u64 = 1 << 53;
/// The limit that is advised moves in these steps, so that a small change makes no new event.
const ADVICE_STEP: Bytes = Bytes::mib(128);

/// A container's latest report, and what it takes to make the next.
#[derive(Clone, Default)]
pub(super) struct Track {
    pub report: ContainerReport,
    /// Readings in a row in which the driver showed a process that the limiter did not.
    unheld: u32,
    /// What the report's `idle_since` was made from, so that the clocks' drift makes no new report.
    idle_since: Option<Instant>,
}

pub(super) struct Evidence<'a> {
    pub reading: &'a Reading,
    /// Whether the pod's containers that have no grant are charged to this one.
    pub answers_for_pod: bool,
    pub cgroup: Option<CgroupLayer>,
    pub may_kill: bool,
    pub excess_allowance: Bytes,
    pub idle_after: Duration,
    pub setup_fault: Option<Cause>,
    pub now: (Instant, Timestamp),
}

impl Track {
    pub(super) fn resume(report: &ContainerReport) -> Self {
        Self { report: report.clone(), ..Self::default() }
    }

    pub(super) fn next(&self, allocation: &Allocation, evidence: &Evidence) -> Self {
        let (last, id, gpus) = (&self.report, &allocation.id, &evidence.reading.gpus);
        let unreadable = Usage::default();
        let own = allocation.ledger.as_deref().unwrap_or(&unreadable);
        let is_charged = |holder: &&Holder| {
            holder.is(id) || evidence.answers_for_pod && holder.container.is_none()
        };
        let holders: Vec<_> = evidence.reading.holders_in(&id.pod_uid).filter(is_charged).collect();
        let pids: HashSet<_> = holders.iter().flat_map(|holder| &holder.pids).collect();
        let is_unread =
            gpus.iter().any(|gpu| gpu.holders.is_none() && allocation.gpus.contains(&gpu.id));
        let unheld = match pids.len() > own.processes {
            true => self.unheld.saturating_add(1),
            false if is_unread => self.unheld,
            false => 0,
        };

        // The container writes its ledger, and must not spoil its node's report or its quota's peak.
        let count = |count: u64| count.min(MAX_FIGURE).cast_signed();
        let size = |size: Bytes| size.min(Bytes::new(MAX_FIGURE));
        let granted = allocation.gpus.iter().map(|gpu| allocation.held_on(gpu)).sum();
        let limit = allocation.limit().saturating_mul(allocation.gpus.len() as u64);
        let installed = gpus.iter().map(|gpu| gpu.total).sum();
        let possible =
            if allocation.report_only { installed } else { limit.max(granted).min(installed) };
        let measured = holders.iter().map(|holder| holder.used).reduce(Bytes::saturating_add);
        let used = measured.unwrap_or(own.used().min(possible)).ceil_mib();
        let overhead = used.saturating_sub(own.used().saturating_sub(own.overhead())).floor_mib();

        let gpu_fault = allocation.gpus.iter().find_map(|id| match evidence.reading.gpu(id) {
            Some(gpu) => Some(format!("{id}: {}", gpu.free.as_ref().err()?)),
            None => Some(format!("{id}: {MISSING}")),
        });
        let (waiting, waiting_cause) =
            allocation.obstacle().map(|one| (one.message, one.cause)).unzip();
        let (enforcement, layers) =
            self.layers(allocation, evidence, unheld >= READINGS_TO_BE_SURE);
        let has_lasted = |since: &Instant| evidence.now.0 - *since >= evidence.idle_after;
        let idle_since = allocation.idleness.since.filter(has_lasted);
        let mut report = ContainerReport {
            idle_since: match idle_since {
                Some(_) if idle_since == self.idle_since => last.idle_since.clone(),
                since => since.and_then(|since| time_of(since, evidence.now)),
            },
            activity_unknown: allocation.idleness.unknown_since.as_ref().is_some_and(has_lasted),
            // Its use of a GPU, or of the limiter, outweighs what one look inside it showed.
            setup_fault: evidence.setup_fault.filter(|&fault| match fault {
                Cause::GpuNotVisible => holders.is_empty(),
                _ => !own.attached,
            }),
            namespace: allocation.namespace.clone(),
            pod: allocation.pod.clone(),
            pod_uid: id.pod_uid.clone(),
            container: id.container.clone(),
            gpus: allocation.gpus.clone(),
            waiting,
            waiting_cause,
            gpu_fault: gpu_fault.filter(|_| allocation.stage == Stage::Reserved),
            enforcement,
            layers,
            reserved_bytes: allocation.total(),
            granted_bytes: if allocation.stage == Stage::Reserved {
                granted
            } else {
                allocation.total()
            },
            limit_bytes: limit,
            used_bytes: used,
            peak_bytes: used.max(last.peak_bytes).max(own.peak.min(possible).ceil_mib()),
            overhead_bytes: if own.processes > 0 { overhead } else { Bytes::ZERO },
            excess: tolerated_excess(allocation, evidence),
            host_bytes: size(own.host).ceil_mib(),
            stops: allocation.stops,
            last_stop: allocation.last_stop,
            allocations: last.allocations,
            deallocations: last.deallocations,
            denied: last.denied,
            last_denial: last.last_denial,
        };
        if let Some(ledger) = allocation.ledger.as_deref() {
            report.allocations = count(ledger.allocations);
            report.deallocations = count(ledger.deallocations);
            report.denied = count(ledger.denials);
            report.last_denial = (ledger.last_denial).map(|denial| Denial {
                asked_bytes: size(denial.asked),
                limit_bytes: size(denial.limit),
                context: denial.is_context,
            });
        }
        Self { report, unheld, idle_since }
    }

    fn layers(
        &self,
        allocation: &Allocation,
        evidence: &Evidence,
        evades_limiter: bool,
    ) -> (Enforcement, Vec<Layer>) {
        let last = &self.report;
        if allocation.report_only {
            return (Enforcement::ReportOnly, Vec::new());
        }
        let is_attached = allocation.ledger.as_deref().is_some_and(|ledger| ledger.attached);
        if allocation.stage == Stage::Released && last.enforcement != Enforcement::NoGpuUseYet {
            return (last.enforcement, last.layers.clone());
        }
        let is_measured =
            |gpu: &String| evidence.reading.gpu(gpu).is_some_and(|gpu| gpu.holders.is_some());
        let layers = [
            (Layer::Driver, Enforcement::Driver, evidence.cgroup == Some(CgroupLayer::Driver)),
            (Layer::Kernel, Enforcement::Kernel, evidence.cgroup == Some(CgroupLayer::Kernel)),
            (Layer::Limiter, Enforcement::Limiter, is_attached && !evades_limiter),
            (
                Layer::Watchdog,
                Enforcement::WatchdogOnly,
                evidence.may_kill && allocation.gpus.iter().all(is_measured),
            ),
        ];
        let holding: Vec<_> = layers.into_iter().filter(|&(_, _, holds)| holds).collect();
        let strongest =
            holding.first().map_or(Enforcement::NotManaged, |&(_, enforcement, _)| enforcement);
        let has_used_gpu =
            evades_limiter || allocation.stops > 0 || last.enforcement != Enforcement::NoGpuUseYet;
        match strongest {
            Enforcement::NotManaged | Enforcement::WatchdogOnly if !has_used_gpu => {
                (Enforcement::NoGpuUseYet, Vec::new())
            }
            _ => (strongest, holding.into_iter().map(|(layer, ..)| layer).collect()),
        }
    }
}

/// In whole seconds, as the API server keeps it.
fn time_of(earlier: Instant, (now, time): (Instant, Timestamp)) -> Option<Time> {
    Timestamp::from_second(time.checked_sub(now - earlier).ok()?.as_second()).ok().map(Time)
}

/// Beyond the allowance, or without the limiter, it is about to be killed instead.
fn tolerated_excess(allocation: &Allocation, evidence: &Evidence) -> Option<Excess> {
    let gpus = || allocation.gpus.iter().filter_map(|gpu| evidence.reading.gpu(gpu));
    let furthest = gpus().map(|gpu| gpu.excess_of(allocation)).max()?;
    let has_limiter = gpus().any(|gpu| gpu.has_limiter(allocation));
    if !has_limiter || furthest == Bytes::ZERO || furthest > evidence.excess_allowance {
        return None;
    }
    let busiest = gpus().filter_map(|gpu| gpu.used_by(&allocation.id)).max()?;
    let steps = busiest.get().div_ceil(ADVICE_STEP.get()) * allocation.gpus.len() as u64;
    Some(Excess {
        bytes: gpus().map(|gpu| gpu.excess_of(allocation)).sum::<Bytes>().ceil_mib(),
        covering_limit_bytes: ADVICE_STEP.saturating_mul(steps),
    })
}

#[cfg(test)]
mod tests {
    use gpuquota_ledger::GpuUsage;

    use super::*;
    use crate::state::fixtures::{allocation, gpu, holding};

    fn ledger(used: Bytes) -> Usage {
        let (mut usage, mut gpu) = (Usage::default(), GpuUsage::default());
        (gpu.used, gpu.overhead) = (used, Bytes::mib(400));
        (usage.gpus, usage.peak, usage.processes, usage.attached) = (vec![gpu], used, 1, true);
        usage
    }

    fn next(track: &Track, ledger: Usage, measured_mib: Option<u64>, may_kill: bool) -> Track {
        let gpu = holding(gpu(0), measured_mib.map(|mib| ("a", Some("main"), Bytes::mib(mib))));
        let reading = &Reading { gpus: vec![gpu], ..Reading::default() };
        let evidence = Evidence {
            reading,
            answers_for_pod: true,
            cgroup: None,
            may_kill,
            excess_allowance: Bytes::gib(2),
            idle_after: Duration::MAX,
            setup_fault: None,
            now: (Instant::now(), Timestamp::UNIX_EPOCH),
        };
        let one = allocation("a", &["GPU-0"], 4, Stage::Reserved);
        track.next(&Allocation { ledger: Some(ledger.into()), ..one }, &evidence)
    }

    #[test]
    fn the_drivers_figure_wins_over_the_limiters_estimate() {
        let figures = |measured| {
            let report = next(&Track::default(), ledger(Bytes::mib(1424)), measured, true).report;
            assert_eq!(report.layers, [Layer::Limiter, Layer::Watchdog]);
            (report.used_bytes, report.overhead_bytes)
        };
        assert_eq!(figures(Some(1324)), (Bytes::mib(1324), Bytes::mib(300)));
        assert_eq!(figures(None), (Bytes::mib(1424), Bytes::mib(400)));
    }

    #[test]
    fn excess_is_reported_while_it_is_tolerated_with_a_limit_that_would_cover_it() {
        let excess = |ledger, mib| next(&Track::default(), ledger, Some(mib), true).report.excess;
        let full = || ledger(Bytes::gib(4));
        let over = Excess { bytes: Bytes::mib(1112), covering_limit_bytes: Bytes::mib(5248) };
        assert_eq!([4096, 5208, 6145].map(|mib| excess(full(), mib)), [None, Some(over), None]);
        assert_eq!(excess(Usage::default(), 5208), None);
    }

    #[test]
    fn use_that_the_limiter_does_not_see_is_reported_once_it_is_sure() {
        let mut track = Track::default();
        let seen = [(Some(900), true), (Some(900), true), (Some(900), false), (None, true)].map(
            |(measured, may_kill)| {
                track = next(&track, Usage::default(), measured, may_kill);
                track.report.enforcement
            },
        );
        use Enforcement::{NoGpuUseYet, NotManaged, WatchdogOnly};
        assert_eq!(seen, [NoGpuUseYet, WatchdogOnly, NotManaged, WatchdogOnly]);
        assert_eq!(track.report.peak_bytes, Bytes::mib(900));
    }

    #[test]
    fn a_scribbled_ledger_gives_figures_that_the_api_server_accepts() {
        let mut scribbled = ledger(Bytes::new(u64::MAX));
        (scribbled.denials, scribbled.host) = (u64::MAX, Bytes::new(u64::MAX));
        let report = next(&Track::default(), scribbled, Some(500), true).report;
        assert_eq!((report.used_bytes, report.peak_bytes), (Bytes::mib(500), Bytes::gib(4)));
        assert_eq!((report.denied, report.host_bytes), (1 << 53, Bytes::new(1 << 53)));
    }
}
