//! A workload as users name it, and the pods that it owns. Pure.

use std::fmt;

use anyhow::Context;
use gpuquota_crds::workload;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{ApiResource, GroupVersionKind},
};

use crate::cluster::check_name;

/// With each one's short name and group.
const KINDS: [(&str, &str, &str); 5] = [
    ("Pod", "po", ""),
    ("Deployment", "deploy", "apps"),
    ("StatefulSet", "sts", "apps"),
    ("Job", "job", "batch"),
    ("CronJob", "cj", "batch"),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Workload {
    pub kind: String,
    pub name: String,
}

impl Workload {
    pub(crate) fn of(pod: &Pod) -> Self {
        let (kind, name) = workload::of(pod);
        Self { kind, name }
    }

    /// As kubectl takes it: `NAME` is a pod, and `KIND/NAME` may have a short or plural kind and its group.
    pub(crate) fn parse(text: &str) -> anyhow::Result<Self> {
        let (given, name) = text.split_once('/').unwrap_or(("pod", text));
        let given = given.split('.').next().unwrap_or(given).to_lowercase();
        let is_it = |(kind, short, _): &(&str, &str, &str)| {
            given == *short || given.strip_suffix('s').unwrap_or(&given).eq_ignore_ascii_case(kind)
        };
        let (kind, ..) = KINDS.into_iter().find(is_it).context(
            "this takes a pod's NAME, or KIND/NAME of a pod, deployment, statefulset, job or cronjob",
        )?;
        check_name(&kind.to_lowercase(), name)?;
        Ok(Self { kind: kind.into(), name: name.into() })
    }

    pub(crate) fn resource(&self) -> ApiResource {
        let group = KINDS.iter().find(|(kind, ..)| *kind == self.kind).map_or("", |it| it.2);
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", &self.kind))
    }

    /// A CronJob's pod is also its Job's.
    pub(crate) fn owns(&self, pod: &Pod) -> bool {
        Self::of(pod) == *self
            || pod.owner_references().iter().any(|it| it.kind == self.kind && it.name == self.name)
    }

    pub(crate) fn is_bare(&self) -> bool {
        self.kind == "Pod"
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&workload::name(&self.kind, &self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::pod;

    #[test]
    fn a_workload_is_named_as_in_kubectl() {
        let parsed = |text| Workload::parse(text).map(|it| it.to_string()).ok();
        for text in ["deploy/web", "Deployments/web", "deployment.apps/web"] {
            assert_eq!(parsed(text).unwrap(), "deployment/web");
        }
        assert_eq!(
            ["web", "sts/web"].map(|it| parsed(it).unwrap()),
            ["pod/web", "statefulset/web"]
        );
        assert_eq!(["node/a", "job/", "job/a/log"].map(parsed), [None, None, None]);
    }

    #[test]
    fn a_pod_belongs_to_what_a_person_would_edit() {
        let owned = |kind, name| {
            pod("a", "1Gi").owner(kind, name).set("metadata labels pod-template-hash", "5d4f")
        };
        for (pod, expected) in [
            (pod("a", "1Gi"), "pod/a"),
            (owned("ReplicaSet", "my-web-5d4f"), "deployment/my-web"),
            (owned("ReplicaSet", "my-web"), "replicaset/my-web"),
            (owned("StatefulSet", "db"), "statefulset/db"),
            (owned("Job", "nightly-29453760"), "cronjob/nightly"),
            (owned("Job", "train-20260101"), "job/train-20260101"),
        ] {
            assert_eq!(Workload::of(&pod.build()).to_string(), expected);
        }
    }
}
