//! The namespaces, their quotas, and the pods that a seed makes. Pure.

use gpuquota_size::Bytes;
use serde_json::{Value, json};

use super::{
    dice::Dice,
    task::{Role, Task},
};
use crate::harness::{URGENT, pod, with};

/// Its value names the pod or Job that was created.
pub(super) const ITEM_LABEL: &str = "churn";
pub(super) const TENANT_LABEL: &str = "tenant";
pub(super) const TEAM_LABEL: &str = "team";
pub(super) const TENANTS: [&str; 7] =
    ["large", "small", "vendors", "red-1", "red-2", "blue", "green"];

pub(super) struct Quota {
    pub tenant: &'static str,
    /// `None` selects all of the tenant's pods.
    pub team: Option<&'static str>,
    pub total: Bytes,
}

/// Two schedulers can both take a node's last free bytes, and its kubelet then rejects a pod,
/// whatever the resource. So those who use `node-1`, where the second scheduler's pods go, have
/// less than its sum between them. Its single GPUs, and all of `node-2`, are still fought over.
pub(super) const QUOTAS: [Quota; 4] = [
    Quota { tenant: "large", team: None, total: Bytes::gib(17) },
    Quota { tenant: "small", team: None, total: Bytes::gib(11) },
    Quota { tenant: "small", team: Some("a"), total: Bytes::gib(4) },
    Quota { tenant: "vendors", team: None, total: Bytes::gib(36) },
];

impl Quota {
    pub(super) fn name(&self) -> &str {
        self.team.unwrap_or("all")
    }

    pub(super) fn spec(&self) -> Value {
        json!({
            "total": self.total.to_string(),
            "perPod": {"maxLimit": "32Gi"},
            "allowExclusive": true,
            "selector": self.team.map(|team| json!({"matchLabels": {TEAM_LABEL: team}})),
        })
    }
}

/// A member of the one cohort. It spans the tenants whose names begin with its own.
pub(super) struct Member {
    pub name: &'static str,
    pub total: Bytes,
    pub over_quota_limit: Bytes,
    pub preempts: bool,
}

/// With the tenant `large`, they may hold more than `node-1` has.
pub(super) const COHORT: [Member; 3] = [
    Member { name: "red", total: Bytes::gib(9), over_quota_limit: Bytes::gib(15), preempts: true },
    Member {
        name: "blue",
        total: Bytes::gib(9),
        over_quota_limit: Bytes::gib(15),
        preempts: false,
    },
    Member {
        name: "green",
        total: Bytes::gib(6),
        over_quota_limit: Bytes::gib(3),
        preempts: false,
    },
];

impl Member {
    pub(super) fn of(tenant: &str) -> Option<&'static Self> {
        COHORT.iter().find(|member| tenant.starts_with(member.name))
    }

    pub(super) fn spec(&self) -> Value {
        json!({
            "total": self.total.to_string(),
            "cohort": "churn",
            "overQuotaLimit": self.over_quota_limit.to_string(),
            "preemption": if self.preempts { "LowerPriority" } else { "Never" },
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    Small,
    Large,
    SeveralContainers,
    WithSidecar,
    TwoGpus,
    Exclusive,
    OtherVendor,
    Spread,
    Job,
    SecondScheduler,
    /// One small container in this role.
    Acting(Role),
    DeletedWhenBound,
    DeletedWhenRunning,
    /// It is deleted once it has been in the way for a while.
    NeverStarts,
    /// This many pods of a member of the cohort, which are a gang if they are several.
    OfTeam {
        pods: usize,
        is_urgent: bool,
    },
}

pub(super) const ORDERLY: &[Shape] = &[
    Shape::Small,
    Shape::Small,
    Shape::Large,
    Shape::SeveralContainers,
    Shape::WithSidecar,
    Shape::TwoGpus,
    Shape::Exclusive,
    Shape::OtherVendor,
    Shape::OtherVendor,
    Shape::OtherVendor,
    Shape::OtherVendor,
    Shape::Spread,
    Shape::Job,
    Shape::SecondScheduler,
    Shape::SecondScheduler,
];

pub(super) const OF_TEAMS: &[Shape] = &[
    Shape::OfTeam { pods: 1, is_urgent: false },
    Shape::OfTeam { pods: 1, is_urgent: false },
    Shape::OfTeam { pods: 1, is_urgent: false },
    Shape::OfTeam { pods: 1, is_urgent: false },
    Shape::OfTeam { pods: 1, is_urgent: true },
    Shape::OfTeam { pods: 2, is_urgent: false },
    Shape::OfTeam { pods: 2, is_urgent: true },
    Shape::OfTeam { pods: 3, is_urgent: false },
    Shape::Large,
];

pub(super) const UNRULY: &[Shape] = &[
    Shape::Acting(Role::Greedy),
    Shape::Acting(Role::Liar),
    Shape::Acting(Role::Killer),
    Shape::Acting(Role::Borrower),
    Shape::Acting(Role::Borrower),
    Shape::Acting(Role::Bypasser),
    Shape::Acting(Role::Evader),
    Shape::Acting(Role::Wrecker),
    Shape::DeletedWhenBound,
    Shape::DeletedWhenRunning,
    Shape::NeverStarts,
];

/// A pod, a Job, or the pods of a gang.
#[derive(Debug, PartialEq)]
pub(super) struct Item {
    pub name: String,
    pub shape: Shape,
    pub tenant: &'static str,
    pub pods: usize,
    pub manifests: Vec<Value>,
}

impl Item {
    /// `nvidia_gpus` are the identities of `node-1`'s.
    pub(super) fn new(number: usize, shape: Shape, nvidia_gpus: &[&str], dice: &mut Dice) -> Self {
        let name = format!("p{number}");
        let (mut tenant, tasks) = tasks(shape, dice);
        let mut seconds = 2 + dice.below(3);
        if matches!(shape, Shape::OfTeam { .. }) {
            // Each team is busy in its turn, so that the others have something idle to take back.
            let (teams, turn) = (&TENANTS[3..], number / 12);
            tenant = dice.pick(&[&[teams[turn % teams.len()]; 6], teams].concat());
            seconds *= 4;
        }
        let mut manifest = pod_with(&name, &tasks, seconds);
        let team = if tasks.len() == 1 { dice.pick(&["a", "b"]) } else { "b" };
        let labels = json!({ITEM_LABEL: name, TENANT_LABEL: tenant, TEAM_LABEL: team});
        let vendor = match shape {
            Shape::OtherVendor => dice.pick(&["amd", "intel", "amd,intel"]),
            Shape::Acting(Role::Bypasser | Role::Evader | Role::Wrecker) => "nvidia",
            Shape::SecondScheduler | Shape::TwoGpus | Shape::OfTeam { .. } => "nvidia",
            _ => dice.pick(&["nvidia", "nvidia", "nvidia,amd,intel"]),
        };
        let mut annotations = json!({"gpuquota.io/vendor": vendor});
        match shape {
            Shape::Exclusive => annotations["gpuquota.io/exclusive"] = json!("true"),
            Shape::Spread => annotations["gpuquota.io/placement-policy"] = json!("spread"),
            Shape::SecondScheduler => manifest["spec"]["schedulerName"] = json!("second-scheduler"),
            Shape::NeverStarts => spoil(&mut manifest, dice),
            Shape::Acting(Role::Borrower) => {
                annotations["limit.gpuquota.io/main"] = json!(tasks[0].limit.to_string());
            }
            Shape::Acting(role) if role.may_overstep() => {
                annotations["gpuquota.io/gpu-ids"] = json!(dice.pick(nvidia_gpus));
            }
            _ => {}
        }
        manifest["metadata"] = json!({"name": name, "labels": labels, "annotations": annotations});
        if let Shape::OfTeam { pods, is_urgent } = shape {
            let gang = json!({"gpuquota.io/vendor": vendor, "gpuquota.io/gang": name, "gpuquota.io/gang-size": pods.to_string()});
            manifest["metadata"]["annotations"] = gang;
            manifest["spec"]["priorityClassName"] = json!(is_urgent.then_some(URGENT));
            let member =
                |index| with(manifest.clone(), "metadata.name", json!(format!("{name}-{index}")));
            return Self { manifests: (0..pods).map(member).collect(), name, shape, tenant, pods };
        }
        if shape != Shape::Job {
            return Self { name, shape, tenant, pods: 1, manifests: vec![manifest] };
        }
        let (pods, spec) = (3, manifest["spec"].take());
        let template =
            json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec});
        let manifest = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name},
            "spec": {"completions": pods, "parallelism": 2, "backoffLimit": 100, "template": template},
        });
        Self { name, shape, tenant, pods, manifests: vec![manifest] }
    }
}

/// A pod for any node.
pub(super) fn pod_with(name: &str, tasks: &[Task], seconds: u64) -> Value {
    let containers = tasks.iter().map(|task| task.container(seconds));
    let (sidecars, others): (Vec<_>, Vec<_>) =
        containers.partition(|container| container["restartPolicy"] == "Always");
    let anywhere = with(pod(name, "", ""), "spec.nodeSelector", Value::Null);
    with(with(anywhere, "spec.containers", json!(others)), "spec.initContainers", json!(sidecars))
}

fn tasks(shape: Shape, dice: &mut Dice) -> (&'static str, Vec<Task>) {
    let mut sized = |name, role, sizes: &[u64]| Task::new(name, role, dice.pick(sizes));
    let small = &[512, 1000, 1536, 2048, 3000];
    match shape {
        Shape::Small | Shape::Spread | Shape::Job | Shape::SecondScheduler => {
            ("small", vec![sized("main", Role::Honest, small)])
        }
        Shape::OfTeam { pods: 1, .. } => {
            ("", vec![sized("main", Role::Honest, &[1024, 2048, 4096, 6144])])
        }
        Shape::OfTeam { .. } => ("", vec![sized("main", Role::Honest, &[1024, 2048, 3072])]),
        // The last is all that a GPU has.
        Shape::Large => ("large", vec![sized("main", Role::Honest, &[7000, 10_240, 15_934])]),
        Shape::OtherVendor => {
            ("vendors", vec![sized("main", Role::Honest, &[1024, 5000, 7967, 10_240, 15_934])])
        }
        Shape::SeveralContainers => {
            ("large", ["main", "b", "c"].map(|name| sized(name, Role::Honest, small)).into())
        }
        Shape::WithSidecar => {
            ("small", vec![sized("side", Role::Sidecar, small), sized("main", Role::Honest, small)])
        }
        Shape::TwoGpus => {
            ("large", vec![Task { gpus: 2, ..sized("main", Role::Honest, &[1024, 4096, 8192]) }])
        }
        Shape::Exclusive => ("large", vec![sized("main", Role::Honest, small)]),
        Shape::Acting(Role::Borrower) => {
            let borrower = Task::new("main", Role::Borrower, 512);
            ("small", vec![Task { limit: Bytes::gib(12), ..borrower }])
        }
        Shape::Acting(role) if role.may_overstep() => {
            ("small", vec![Task::new("ballast", Role::Ballast, 1024), Task::new("main", role, 512)])
        }
        Shape::Acting(role) => ("small", vec![sized("main", role, &[1024, 2048])]),
        Shape::DeletedWhenBound | Shape::DeletedWhenRunning | Shape::NeverStarts => {
            ("large", vec![sized("main", Role::Holder, &[1024, 9000])])
        }
    }
}

#[test]
fn a_seed_decides_the_pods() {
    let pods = |seed| -> Vec<_> {
        let dice = &mut Dice::new(seed);
        let shapes = dice.shuffled(&[ORDERLY, UNRULY].concat());
        shapes.into_iter().map(|shape| Item::new(0, shape, &["GPU-0", "GPU-1"], dice)).collect()
    };
    assert_eq!(pods(1), pods(1));
    assert_ne!(pods(1), pods(2));
}

/// The kubelet stops at a missing image before it asks the agent to start the container, and at a
/// missing ConfigMap after.
fn spoil(pod: &mut Value, dice: &mut Dice) {
    if dice.pick(&[true, false]) {
        lose_its_image(pod);
    } else {
        pod["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "missing"}}]);
    }
}

pub(super) fn lose_its_image(pod: &mut Value) {
    let container = &mut pod["spec"]["containers"][0];
    (container["image"], container["imagePullPolicy"]) = (json!("missing:1"), json!("Never"));
}
