//! What the extender tells Prometheus.

use std::time::Instant;

use gpuquota_daemon::metrics::{Column, Counter, Metrics};

static REQUESTS: Counter<2> = Counter::new(
    "gpuquota_extender_requests_total",
    ["verb", "result"],
    "Calls from kube-scheduler to the extender. The verb is filter, prioritize, preempt or bind. \
     The result is ok, error, or refused, which usually means that no GPU had room.",
);
static REQUEST_SECONDS: Counter<1> = Counter::new(
    "gpuquota_extender_request_seconds_total",
    ["verb"],
    "Time that the extender has spent answering kube-scheduler's calls.",
);

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Ok,
    Refused,
    Error,
}

impl Outcome {
    pub(super) fn of(found_room: bool) -> Self {
        if found_room { Self::Ok } else { Self::Refused }
    }
}

/// Counts a call that began at `start`.
pub(super) fn answered(verb: &'static str, outcome: Outcome, start: Instant) {
    let result = match outcome {
        Outcome::Ok => "ok",
        Outcome::Refused => "refused",
        Outcome::Error => "error",
    };
    REQUESTS.inc([verb, result]);
    REQUEST_SECONDS.add([verb], start.elapsed());
}

pub(super) fn all(unplaced: impl Fn() -> usize + Send + Sync + 'static) -> Metrics {
    for verb in ["filter", "prioritize", "preempt", "bind"] {
        REQUESTS.start(["ok", "refused", "error"].map(|result| [verb, result]));
        REQUEST_SECONDS.start([[verb]]);
    }
    let pods = Column::gauge(
        "gpuquota_extender_unplaced_pods",
        "Pending pods that fit some node's total free GPU memory, but do not fit on the \
         individual GPUs of any node.",
        |count: &usize| *count,
    );
    let metrics = Metrics::default().counter(&REQUESTS).counter(&REQUEST_SECONDS);
    metrics.table([], [pods], move || vec![([], unplaced())])
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reference_is_current() {
        super::all(|| 0).check_reference("Extender").unwrap();
    }
}
