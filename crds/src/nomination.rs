//! The record of GPUs that are kept for a pod, and of whom they are taken from.
//!
//! It is written before anybody is evicted, so that the next leader finishes the same plan.

use std::collections::BTreeMap;

use gpuquota_placement::Choice;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::quota::AllowedGpus;

pub const NOMINATION: &str = "record.gpuquota.io/nomination";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Nomination {
    /// `None` once it has lapsed unused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    /// When the place lapses. Without one, nobody is evicted for the pod before this.
    pub until: Timestamp,
    /// How often pods have been evicted for it.
    pub attempts: u32,
    /// Of a gang, only one member lists them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub victims: Vec<Victim>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub node: String,
    pub gpus: Choice,
    /// It also needs the victims' CPU or memory, so no other GPU pod gets the node meanwhile.
    #[serde(default, rename = "keepsNode", skip_serializing_if = "std::ops::Not::not")]
    pub keeps_node: bool,
    /// What its quotas will admit it with.
    #[serde(flatten)]
    pub allowed: AllowedGpus,
}

/// By UID alone, since the pod that bears the record may be another tenant's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Victim {
    pub uid: String,
    /// The cluster quota that takes its total back. `None` where the victim has a lower priority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reclaimed_by: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "version")]
enum Stored {
    #[serde(rename = "1")]
    V1(Nomination),
}

impl Nomination {
    /// `None` also for one of a later version, whose pod then waits as any other does.
    pub fn read(annotations: &BTreeMap<String, String>) -> Option<Self> {
        let Stored::V1(nomination) = serde_json::from_str(annotations.get(NOMINATION)?).ok()?;
        Some(nomination)
    }

    /// The annotation's value.
    pub fn text(self) -> String {
        serde_json::json!(Stored::V1(self)).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Waiting pods carry it, so a change here needs a new version.
    #[test]
    fn version_1_is_written_and_read_as_released() {
        let stored = r#"{"attempts":1,"place":{"avoidModels":["h100"],"gpus":{"main":["GPU-a"]},"keepsNode":true,"maxGpuSize":"16Gi","node":"n"},"until":"2027-01-02T10:00:00Z","version":"1","victims":[{"reclaimedBy":"vision","uid":"u"}]}"#;
        let read = |text: &str| Nomination::read(&[(NOMINATION.into(), text.into())].into());
        let parsed = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(parsed(&read(stored).unwrap().text()), parsed(stored));
        assert_eq!(read(&stored.replace(r#""1""#, r#""2""#)), None);
    }
}
