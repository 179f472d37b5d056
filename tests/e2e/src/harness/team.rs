use serde_json::{Value, json};

use super::{Run, Space, kubectl, with};

/// A cluster quota for the namespaces whose label `team` is its name, until it is dropped.
pub(crate) struct Team(pub &'static str);

impl Team {
    pub(crate) fn new(name: &'static str, spec: Value, spaces: &[&Space]) -> Self {
        let team = Self(name);
        team.apply(spec).succeeds();
        spaces.iter().for_each(|space| team.add(space));
        team
    }

    pub(crate) fn apply(&self, mut spec: Value) -> Run {
        if spec["namespaceSelector"].is_null() {
            spec = with(spec, "namespaceSelector.matchLabels.team", json!(self.0));
        }
        kubectl("apply -f -").input(&json!({
            "apiVersion": "gpuquota.io/v1alpha1",
            "kind": "ClusterGpuMemoryQuota",
            "metadata": {"name": self.0},
            "spec": spec,
        }))
    }

    pub(crate) fn add(&self, space: &Space) {
        kubectl(&format!("label --overwrite namespace {} team={}", space.name, self.0)).succeeds();
    }

    /// Waits until its status has these fields.
    #[track_caller]
    pub(crate) fn wait(&self, expected: Value) -> Value {
        super::wait_status(|| kubectl("get cgmq -o json").arg(self.0).json(), &expected)
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        kubectl("delete cgmq").arg(self.0).output();
    }
}
