//! What one run of one container shows. Pure.

use gpuquota_crds::{
    accounting::{OTHER, RecordSpec, Series},
    names::{AGENT_UNREACHABLE, ENFORCED_CONDITION},
};
use gpuquota_size::Bytes;
use k8s_openapi::{
    api::core::v1::Pod,
    jiff::{Timestamp, tz::TimeZone},
};
use kube::ResourceExt;

use crate::{
    records::Period,
    usage::{Status, Usage, condition, container_statuses},
    workload::Workload,
};

/// A process's context and the kernels that it loads, on one GPU. An H100's context alone is 524Mi.
const CONTEXT: Bytes = Bytes::mib(768);

pub(super) struct Sample {
    pub usage: Usage,
    /// As kubectl names it.
    pub workload: String,
    /// It stands for the runs in a usage record, and not for one pod.
    pub is_stored: bool,
    pub uid: Option<String>,
    pub created: Option<Timestamp>,
    pub observed_seconds: i64,
    /// It ran to its end, so its peak is its true peak.
    pub succeeded: bool,
}

impl Sample {
    /// One for each container that has been measured.
    pub(super) fn of(pod: &Pod, now: Timestamp) -> Vec<Self> {
        let measured = |usage: &Usage| {
            usage.peak_bytes.is_some() && usage.status != Status::WaitingForGpuMemory
        };
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let sample = |usage: Usage| Self {
            observed_seconds: observed_seconds(pod, &usage, now).unwrap_or(0),
            workload: Workload::of(pod).to_string(),
            is_stored: false,
            uid: pod.uid(),
            created: pod.creation_timestamp().map(|time| time.0),
            succeeded: phase == Some("Succeeded"),
            usage,
        };
        Usage::of(pod).into_iter().filter(measured).map(sample).collect()
    }

    /// One for each of the record's workloads that ran in the period.
    pub(super) fn stored(record: &RecordSpec, period: Period) -> Vec<Self> {
        let in_period = period.days_of(record);
        let sample = |Series { key, days, sizing }: &Series| {
            let last_day = days.0.keys().rev().find_map(|&day| in_period(day))?;
            let usage = Usage {
                namespace: record.namespace.clone(),
                container: key.container.clone(),
                status: Status::Finished,
                gpus: sizing.gpus.max(1),
                reserved_bytes: sizing.reserved_bytes,
                limit_bytes: sizing.limit_bytes,
                peak_bytes: Some(sizing.peak_bytes),
                denied: sizing.refused_bytes.is_some().into(),
                asked: sizing.refused_bytes,
                ..Usage::default()
            };
            Some(Self {
                usage,
                workload: key.workload.clone(),
                is_stored: true,
                uid: None,
                created: last_day.to_zoned(TimeZone::UTC).ok().map(|time| time.timestamp()),
                observed_seconds: sizing.seconds.try_into().ok()?,
                succeeded: false,
            })
        };
        record
            .series
            .iter()
            .filter(|series| series.key.workload != OTHER)
            .filter_map(sample)
            .collect()
    }

    pub(super) fn peak(&self) -> Bytes {
        self.usage.peak_bytes.unwrap_or_default()
    }

    pub(super) fn is_running(&self) -> bool {
        self.usage.status != Status::Finished
    }

    pub(super) fn was_starved(&self) -> bool {
        self.usage.denied > 0 || self.usage.killed > 0
    }

    /// Whether it looks like a program that takes a set share of the GPU and keeps it: vLLM takes
    /// nine tenths, TensorFlow nearly all, and JAX three quarters beside its context.
    pub(super) fn fills(&self) -> bool {
        let Usage { reserved_bytes: reserved, used_bytes: used, gpus, .. } = self.usage;
        let (peak, three_quarters) = (self.peak(), percent_of(reserved, 75));
        let like_jax = three_quarters..=three_quarters.saturating_add(CONTEXT.saturating_mul(gpus));
        let has_share =
            peak <= reserved && (peak >= percent_of(reserved, 85) || like_jax.contains(&peak));
        has_share && (!self.is_running() || used >= Some(percent_of(peak, 90)))
    }
}

pub(super) fn percent_of(size: Bytes, percent: u64) -> Bytes {
    Bytes::new(size.get().saturating_mul(percent) / 100)
}

/// A peak covers all of a container's restarts, and nothing since its agent fell silent.
fn observed_seconds(pod: &Pod, usage: &Usage, now: Timestamp) -> Option<i64> {
    let status = container_statuses(pod).find(|status| status.name == usage.container)?;
    let state = status.state.as_ref()?;
    let start = match (&state.running, &state.terminated) {
        _ if status.restart_count > 0 => &pod.status.as_ref()?.start_time,
        (Some(running), _) => &running.started_at,
        (_, ended) => &ended.as_ref()?.started_at,
    };
    let silent = condition(pod, ENFORCED_CONDITION)
        .filter(|one| one.reason.as_deref() == Some(AGENT_UNREACHABLE));
    let ends = [
        state.terminated.as_ref().and_then(|ended| ended.finished_at.as_ref()),
        silent.and_then(|silent| silent.last_transition_time.as_ref()),
    ];
    let end = ends.into_iter().flatten().map(|time| time.0).min().unwrap_or(now);
    Some(end.duration_since(start.as_ref()?.0).as_secs().max(0))
}
