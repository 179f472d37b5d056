//! The API objects that each release stored open whole. `make release-fixtures` records them.
#![cfg(test)]

use std::{collections::BTreeMap, fs, path::PathBuf};

use gpuquota_crds::{
    ClusterGpuMemoryQuota, GpuMemoryQuota, GpuNode,
    accounting::{ClusterGpuUsageRecord, GpuMeter, GpuUsageJournal, GpuUsageRecord},
    record, usage_message,
};
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

fn releases() -> Vec<PathBuf> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/upgrade/fixtures");
    let all: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!all.is_empty());
    all
}

fn read<T: DeserializeOwned>(path: PathBuf) -> Vec<T> {
    let objects: Vec<T> = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    assert!(!objects.is_empty(), "{path:?}");
    objects
}

/// As the API server stores it.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// Those that have cluster quotas and usage totals.
fn releases_after_0_2_0() -> Vec<PathBuf> {
    releases().into_iter().filter(|release| !release.ends_with("0.2.0")).collect()
}

/// Every object must have `part`, since an empty one would prove nothing.
fn assert_written_back<T: Serialize + DeserializeOwned>(
    releases: &[PathBuf],
    file: &str,
    part: &str,
) {
    assert!(!releases.is_empty());
    for mut stored in releases.iter().flat_map(|release| read::<Value>(release.join(file))) {
        let object: T = serde_json::from_value(stored.clone()).unwrap();
        // This default is not written, and the API server fills it in again.
        stored["spec"]
            .as_object_mut()
            .unwrap()
            .retain(|name, it| name != "preemption" || it != "Never");
        assert!(stored[part].is_object());
        assert_eq!(without_nulls(serde_json::to_value(object).unwrap()), without_nulls(stored));
    }
}

#[test]
fn quotas_are_written_back_the_same() {
    assert_written_back::<GpuMemoryQuota>(&releases(), "gpumemoryquotas.json", "status");
    let later = releases_after_0_2_0();
    assert_written_back::<ClusterGpuMemoryQuota>(&later, "clustergpumemoryquotas.json", "status");
}

#[test]
fn usage_totals_are_written_back_the_same() {
    let later = releases_after_0_2_0();
    assert_written_back::<GpuMeter>(&later, "gpumeters.json", "spec");
    assert_written_back::<GpuUsageJournal>(&later, "gpuusagejournals.json", "spec");
    assert_written_back::<ClusterGpuUsageRecord>(&later, "clustergpuusagerecords.json", "spec");
    assert_written_back::<GpuUsageRecord>(&later, "gpuusagerecords.json", "spec");
}

#[test]
fn gpu_nodes_are_written_back_the_same() {
    assert_written_back::<GpuNode>(&releases(), "gpunodes.json", "status");
}

#[test]
fn pods_records_are_written_back_the_same() {
    for release in releases() {
        let pods = read::<Pod>(release.join("pods.json"));
        for pod in &pods {
            let mut stored = pod.annotations().clone();
            stored.retain(|key, _| key.starts_with(record::RECORD_PREFIX));
            let changes = record::at_admission(&record::terms(&stored)).into_iter();
            let mut written: BTreeMap<String, _> =
                changes.filter_map(|(key, value)| Some((key.into(), value?))).collect();
            let choice = record::choice(&stored);
            if !choice.is_empty() {
                written.extend(record::at_binding(&choice));
            }
            // These are only ever compared, or only there to change the pod.
            let marks = [record::at_retry(""), record::at_revocation("")];
            for key in marks
                .iter()
                .flat_map(BTreeMap::keys)
                .map(String::as_str)
                .chain([record::QUOTAS_SEEN])
            {
                stored.remove(key);
            }
            assert_eq!(written, stored, "{}", pod.name_any());
        }

        let of = |name| pods.iter().find(|pod| pod.name_any() == name).unwrap().annotations();
        let borrower = of("borrower-nvidia");
        assert_eq!(record::terms(borrower).quotas, ["q"]);
        assert_eq!(record::choice(borrower)["main"], [borrower["gpuquota.io/gpu-ids"].clone()]);
        assert_eq!([8, 9].map(|gib| record::allows(borrower, Bytes::gib(gib))), [true, false]);
        let queued = of("first-amd");
        assert!(
            queued.contains_key(record::QUOTAS_SEEN) && record::terms(queued).quotas.is_empty()
        );
    }
}

#[test]
fn pods_conditions_are_read_as_their_nodes_figures() {
    for release in releases() {
        let (pods, mut compared) = (read::<Pod>(release.join("pods.json")), 0);
        let nodes = read::<GpuNode>(release.join("gpunodes.json"));
        let reports = nodes.into_iter().flat_map(|node| node.status.unwrap().containers);
        for mut report in reports.filter(|report| report.waiting.is_none()) {
            // The message of 0.2.0 has no key for it.
            report.last_denial.take_if(|_| release.ends_with("0.2.0"));
            let pod = pods.iter().find(|pod| pod.name_any() == report.pod).unwrap();
            let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
            let memory = conditions.find(|one| one.type_ == "gpuquota.io/Memory").unwrap();
            let message = memory.message.as_deref().unwrap();
            assert!(usage_message::shows(message, &report), "{message} is not {report:?}");
            compared += 1;
        }
        assert!(compared > 0);
    }
}
