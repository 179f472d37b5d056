mod cohorts;
mod gangs;
mod gpus;
mod leaders;
mod queue;

use std::{
    collections::BTreeSet,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use gpuquota_size::Bytes;

use super::*;

const NOW: SystemTime = SystemTime::UNIX_EPOCH;
const KINDS: [(&str, u64); 2] = [("tesla t4", 16), ("nvidia h100", 80)];

/// Each has the label of its own name.
static NAMESPACES: LazyLock<[(&str, Labels); 4]> = LazyLock::new(|| {
    ["ns", "a", "b", "c"].map(|name| (name, [(name.into(), "yes".into())].into()))
});

/// Labels stand for what the operator knows besides a pod's standing.
impl Pod for Standing {
    fn standing(&self) -> &Standing {
        self
    }

    fn version(&self) -> &str {
        "1"
    }

    fn shows_admission(&self) -> bool {
        false
    }

    fn is_bound(&self) -> bool {
        self.labels.contains_key("bound")
    }
}

struct Gpus;

impl Fleet<Standing> for Gpus {
    fn kinds(&self, pod: &Standing) -> Vec<GpuKind> {
        let is_named =
            |model: &str| pod.models.is_empty() || pod.models.iter().any(|it| model.contains(it));
        let kinds = KINDS
            .into_iter()
            .filter(|(model, _)| is_named(model) && !pod.labels.contains_key("no-nodes"))
            .filter(|(model, _)| model.contains("t4") || !pod.labels.contains_key("t4-nodes"));
        kinds.map(|(model, gib)| GpuKind { usable: Bytes::gib(gib), model: model.into() }).collect()
    }

    fn has_model(&self, model: &str) -> bool {
        KINDS.iter().any(|(name, _)| name.contains(model))
    }

    fn seating(&self, pod: &Standing) -> Option<Seating> {
        let (model, gib) = KINDS.into_iter().find(|(model, _)| pod.labels.contains_key(*model))?;
        Some(Seating {
            reserved: pod.request.on(Bytes::gib(gib)).reservation,
            models: vec![model.into()],
        })
    }

    fn is_leaving(&self, pod: &Standing) -> bool {
        pod.labels.contains_key("leaving")
    }

    fn has_no_place(&self, pod: &Standing) -> bool {
        pod.labels.contains_key("no-place")
    }
}

/// Pods of one age queue in order of name. One called `a/x` is in the namespace `a`.
fn gated(name: &str, gib: u64) -> Standing {
    let size = Bytes::gib(gib);
    Standing {
        namespace: name.split_once('/').map_or("ns", |(namespace, _)| namespace).into(),
        name: name.into(),
        uid: name.into(),
        stage: Stage::Gated { other_gates: Vec::new() },
        request: Request { reservation: size, limit: size, ..Request::default() },
        models: Vec::new(),
        avoided_models: Vec::new(),
        labels: [].into(),
        admitted_by: Vec::new(),
        admitted_by_cluster: Vec::new(),
        allowance: Allowance::default(),
        provisional_since: None,
        nomination: None,
        gang: None,
        priority: 0,
        may_preempt: true,
        is_unschedulable: false,
        has_our_scheduler: true,
        created: NOW,
    }
}

fn admitted(name: &str, gib: u64) -> Standing {
    Standing { stage: Stage::Admitted, ..gated(name, gib) }
}

fn labelled(mut pod: Standing, label: &str) -> Standing {
    pod.labels.insert(label.into(), "yes".into());
    pod
}

fn total(gib: u64) -> Quota {
    let bounds = Bounds { total: Some(Bytes::gib(gib)), ..Bounds::default() };
    Quota { name: "all".into(), scope: Scope::Namespace("ns".into()), bounds, ..Quota::default() }
}

fn having(label: &str) -> Selector {
    Selector(vec![LabelRule { key: label.into(), values: None, is_negated: false }])
}

fn team(label: &str, gib: u64) -> Quota {
    Quota { name: label.into(), selector: having(label), ..total(gib) }
}

fn claim(uid: &str, version: &str) -> (String, Claim) {
    (uid.into(), Claim { version: version.into(), ..Claim::default() })
}

fn snapshot<'a>(
    quotas: &'a [Quota],
    pods: &'a [Standing],
    now: SystemTime,
) -> Snapshot<'a, Standing> {
    let namespaces = NAMESPACES.iter().map(|(name, labels)| (*name, labels)).collect();
    let (quotas, pods) = (Vec::from_iter(quotas), Vec::from_iter(pods));
    Snapshot { namespaces, quotas, pods, lost: Vec::new(), fleet: &Gpus, now }
}

fn plan_at<'a>(quotas: &'a [Quota], pods: &'a [Standing], now: SystemTime) -> Plan<'a, Standing> {
    plan(&snapshot(quotas, pods, now))
}

fn names<'a>(plan: &Plan<'a, Standing>) -> Vec<&'a str> {
    plan.admissions.iter().map(|admission| admission.pod.name.as_str()).collect()
}

/// The admitted pods' names.
fn admits(quotas: &[Quota], pods: &[Standing]) -> String {
    names(&plan_at(quotas, pods, NOW)).join(" ")
}

fn claims<'a>(usage: &Usage<'a, Standing>) -> Vec<&'a str> {
    usage.claims.iter().map(|(pod, _)| pod.name.as_str()).collect()
}

fn says<'a>(plan: &'a Plan<Standing>, name: &str) -> &'a str {
    let admitted = plan.admissions.iter().map(|one| (one.pod, &one.verdict));
    let mut all = plan.verdicts.iter().map(|(pod, verdict)| (*pod, verdict)).chain(admitted);
    let (Verdict::Admitted { message, .. } | Verdict::Queued { message, .. }) =
        all.find(|(pod, _)| pod.name == name).unwrap().1;
    message
}

/// For each way of the pod's demand: what is short, and whom its quotas let it evict.
fn ways(quotas: &[Quota], pods: &[Standing], name: &str) -> Vec<String> {
    let plan = plan_at(quotas, pods, NOW);
    let own = plan.demands.iter().filter(|demand| demand.pods[0].name == name);
    let describe = |way: Way<Standing>| {
        let victims: Vec<_> = way.evictable.iter().map(|one| one.pod.name.as_str()).collect();
        let rivals = way
            .outranked
            .map(|all| Vec::from_iter(all.iter().map(|pod| pod.name.as_str())).join(" "));
        format!(
            "{:?} [{}] {}",
            way.shortfalls,
            victims.join(" "),
            rivals.map_or("anywhere".into(), |it| format!("[{it}]"))
        )
    };
    own.flat_map(|demand| plan.ways(demand)).map(describe).collect()
}
