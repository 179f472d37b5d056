use std::{cell::Cell, process, thread};

use serde_json::{Value, json};

use super::{Run, cluster, condition, items, kubectl, text, wait_for, wait_for_text};

thread_local!(static OPEN: Cell<usize> = const { Cell::new(0) });

/// One test's namespace. Dropping its last one leaves the GPUs empty for the next test.
pub(crate) struct Space {
    pub name: String,
}

impl Space {
    pub(crate) fn new(purpose: &str) -> Self {
        let space = Self { name: format!("{purpose}-{}", process::id()) };
        OPEN.set(OPEN.get() + 1);
        kubectl("create namespace").arg(&space.name).succeeds();
        wait_for_text("default", || space.kubectl("get serviceaccounts -o name").succeeds());
        space
    }

    pub(crate) fn kubectl(&self, words: &str) -> Run {
        kubectl(&format!("-n {} {words}", self.name))
    }

    pub(crate) fn try_create(&self, object: &Value) -> Run {
        self.kubectl("create -f -").input(object)
    }

    #[track_caller]
    pub(crate) fn create(&self, objects: &[Value]) {
        self.try_create(&json!({"apiVersion": "v1", "kind": "List", "items": objects})).succeeds();
    }

    /// From several clients, so that the requests overlap.
    pub(crate) fn create_at_once(&self, objects: &[Value]) {
        thread::scope(|scope| {
            for part in objects.chunks(objects.len().div_ceil(5)) {
                scope.spawn(|| self.create(part));
            }
        });
    }

    pub(crate) fn try_quota(&self, name: &str, spec: Value) -> Run {
        self.kubectl("apply -f -").input(&json!({
            "apiVersion": "gpuquota.io/v1alpha1",
            "kind": "GpuMemoryQuota",
            "metadata": {"name": name},
            "spec": spec,
        }))
    }

    #[track_caller]
    pub(crate) fn quota(&self, name: &str, spec: Value) {
        self.try_quota(name, spec).succeeds();
    }

    #[track_caller]
    pub(crate) fn get(&self, what: &str) -> Value {
        self.kubectl(&format!("get {what} -o json")).json()
    }

    pub(crate) fn pods(&self) -> Vec<Value> {
        items(&self.get("pods")["items"]).to_vec()
    }

    /// Waits until the pod's condition `gpuquota.io/KIND` has `expected` in it.
    #[track_caller]
    pub(crate) fn wait_condition(&self, pod: &str, kind: &str, expected: &str) -> String {
        wait_for_text(expected, || {
            condition(&self.get(&format!("pod/{pod}")), &format!("gpuquota.io/{kind}"))
        })
    }

    /// Waits until the quota's status has these fields.
    #[track_caller]
    pub(crate) fn wait_quota(&self, name: &str, expected: Value) -> Value {
        super::wait_status(|| self.get(&format!("gmq/{name}")), &expected)
    }

    /// `pod` may be followed by `-c CONTAINER`.
    #[track_caller]
    pub(crate) fn wait_logs(&self, pod: &str, expected: &str) -> String {
        wait_for_text(expected, || self.kubectl(&format!("logs {pod}")).output())
    }

    #[track_caller]
    pub(crate) fn wait_phase(&self, pod: &str, phase: &str) -> Value {
        wait_for(|| self.get(&format!("pod/{pod}")), |pod| pod["status"]["phase"] == phase)
    }

    #[track_caller]
    pub(crate) fn wait_event(&self, pod: &str, expected: &str) -> String {
        wait_for_text(expected, || self.kubectl(&format!("events --for pod/{pod}")).output())
    }

    pub(crate) fn exec(&self, pod: &str, script: &str) -> Run {
        self.kubectl(&format!("exec {pod} -- sh -c")).arg(script)
    }

    /// The names of its pods.
    pub(crate) fn names(&self) -> String {
        self.kubectl("get pods -o jsonpath={.items[*].metadata.name}").succeeds()
    }

    /// Creates the pods, each when the last one runs.
    #[track_caller]
    pub(crate) fn start(&self, pods: &[Value]) {
        for pod in pods {
            self.create(std::slice::from_ref(pod));
            self.wait_phase(text(&pod["metadata"]["name"]), "Running");
        }
    }

    /// The GPUs that the extender chose for a pod, once it runs.
    #[track_caller]
    pub(crate) fn chosen(&self, pod: &str) -> String {
        text(&self.wait_phase(pod, "Running")["metadata"]["annotations"]["record.gpuquota.io/gpus"])
            .into()
    }

    /// The names of the pods that are past the gate.
    pub(crate) fn admitted(&self) -> Vec<String> {
        let pods = self.pods();
        let admitted = pods.iter().filter(|pod| items(&pod["spec"]["schedulingGates"]).is_empty());
        admitted.map(|pod| text(&pod["metadata"]["name"]).into()).collect()
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.kubectl("get gmq,pods,events -o wide").output());
        }
        self.kubectl("delete pods --all --wait=false").output();
        kubectl("delete namespace --wait=false").arg(&self.name).output();
        OPEN.set(OPEN.get() - 1);
        if !thread::panicking() && OPEN.get() == 0 {
            // So every test also shows that nothing is left behind.
            for node in ["node-1", "node-2"] {
                // The files first: a pod that has only just started is in no report yet.
                let files = || cluster::on_node(node, "ls /var/lib/gpuquota/containers").succeeds();
                wait_for(files, String::is_empty);
                wait_for(
                    || cluster::gpu_node(node),
                    |node| items(&node["status"]["containers"]).is_empty(),
                );
            }
        }
    }
}
