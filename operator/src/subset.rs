//! The fields that the operator reads of Kubernetes' objects. In a widened object, the rest are unset.
//!
//! Parsing whole objects would take most of the time that a pod costs, and of this crate's build.

use std::collections::BTreeMap;

use gpuquota_crds::node::NodeStatus as AgentReport;
use k8s_openapi::{
    api::core::v1::{
        Affinity, Container, EnvVar, Node, NodeSpec, NodeStatus, PersistentVolumeClaimVolumeSource,
        Pod, PodCondition, PodSchedulingGate, PodSpec, PodStatus, ResourceRequirements, Taint,
        Toleration, TopologySpreadConstraint, Volume, VolumeDevice, VolumeMount,
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{ObjectMeta, OwnerReference, Time},
    },
};
use serde::Deserialize;
use serde_json::Value;

/// A struct with some of `$whole`'s fields, which widens to it. `=>` widens a field that is a subset too.
macro_rules! subset {
    ($name:ident of $whole:ident { $($field:ident: $type:ty $(=> $widen:expr)?,)* }) => {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(crate) struct $name { $(pub $field: Option<$type>,)* }

        #[allow(clippy::needless_update)]
        impl From<$name> for $whole {
            fn from(part: $name) -> Self {
                Self { $($field: { let value = part.$field; $(let value = $widen(value);)? value },)* ..Self::default() }
            }
        }
    };
}

subset!(Metadata of ObjectMeta {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    generation: i64,
    creation_timestamp: Time,
    deletion_timestamp: Time,
    deletion_grace_period_seconds: i64,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<OwnerReference>,
});
subset!(PodFields of Pod {
    metadata: Metadata => required,
    spec: SpecFields => optional,
    status: StatusFields => optional,
});
subset!(SpecFields of PodSpec {
    containers: Vec<ContainerFields> => |all| each(all).unwrap_or_default(),
    init_containers: Vec<ContainerFields> => each,
    node_name: String,
    node_selector: BTreeMap<String, String>,
    affinity: Affinity,
    topology_spread_constraints: Vec<TopologySpreadConstraint>,
    scheduler_name: String,
    scheduling_gates: Vec<PodSchedulingGate>,
    priority: i32,
    preemption_policy: String,
    termination_grace_period_seconds: i64,
    tolerations: Vec<Toleration>,
    overhead: BTreeMap<String, Quantity>,
    volumes: Vec<VolumeFields> => each,
});
subset!(VolumeFields of Volume { persistent_volume_claim: PersistentVolumeClaimVolumeSource, });
subset!(ContainerFields of Container {
    name: String => required,
    resources: ResourceRequirements,
    restart_policy: String,
    env: Vec<VariableFields> => each,
    volume_mounts: Vec<VolumeMount>,
    volume_devices: Vec<VolumeDevice>,
    termination_message_path: String,
});
subset!(VariableFields of EnvVar { name: String => required, });
subset!(StatusFields of PodStatus {
    phase: String,
    conditions: Vec<PodCondition>,
    nominated_node_name: String,
});
subset!(NodeFields of Node {
    metadata: Metadata => required,
    spec: NodeTaints => optional,
    status: NodeResources => optional,
});
subset!(NodeTaints of NodeSpec { taints: Vec<Taint>, });
subset!(NodeResources of NodeStatus {
    capacity: BTreeMap<String, Quantity>,
    allocatable: BTreeMap<String, Quantity>,
});

/// Of any kind of object.
#[derive(Deserialize)]
pub(crate) struct MetadataOnly {
    pub metadata: Metadata,
}

#[derive(Deserialize)]
pub(crate) struct GpuNodeFields {
    pub status: Option<AgentReport>,
}

pub(crate) fn pod(raw: &Value) -> Result<Pod, String> {
    PodFields::deserialize(raw)
        .map(Pod::from)
        .map_err(|error| format!("this is not a pod: {error}"))
}

fn required<Part: Default + Into<Whole>, Whole>(part: Option<Part>) -> Whole {
    part.unwrap_or_default().into()
}

fn optional<Part: Into<Whole>, Whole>(part: Option<Part>) -> Option<Whole> {
    part.map(Into::into)
}

fn each<Part: Into<Whole>, Whole>(parts: Option<Vec<Part>>) -> Option<Vec<Whole>> {
    parts.map(|parts| parts.into_iter().map(Into::into).collect())
}
