//! What a run has gathered, and what a check makes of it.

use crate::churn::{
    faults::Outage,
    history::{Container, Pod, latest},
    sample::Sample,
    workload::Item,
};

#[derive(Default)]
pub(in crate::churn) struct Evidence {
    pub items: Vec<Item>,
    pub history: Vec<Pod>,
    pub samples: Vec<Sample>,
    pub outages: Vec<Outage>,
    /// Each GPU, after the last pod.
    pub at_the_end: Vec<Sample>,
}

impl Evidence {
    /// The last versions of the pods that were left to run. A Job's controller can make one pod too
    /// many, and then deletes it; the Job must still have all of its completions.
    pub(super) fn left_to_run(&self) -> impl Iterator<Item = &Pod> {
        let is_surplus = |pod: &&Pod| {
            pod.name != pod.item
                && pod.is_terminating
                && matches!(&*pod.phase, "Pending" | "Running")
        };
        let surplus: Vec<_> = self.history.iter().filter(is_surplus).map(|pod| &pod.name).collect();
        let pods = latest(&self.history).into_values();
        pods.filter(move |pod| {
            pod.rejection.is_none() && !pod.is_evicted && !surplus.contains(&&pod.name)
        })
    }

    /// Their containers that ran to their end.
    pub(super) fn ended(&self) -> impl Iterator<Item = (&Pod, &Container)> {
        let pods = self.left_to_run();
        pods.flat_map(|pod| pod.containers.iter().map(move |container| (pod, container)))
            .filter(|(_, container)| container.exit_code.is_some())
    }
}

/// One for each thing that a check looked at: nothing, or what is wrong with it.
pub(super) type Looks = Vec<Option<String>>;

pub(super) fn unless(holds: bool, fault: impl FnOnce() -> String) -> Option<String> {
    (!holds).then(fault)
}
