//! Every version of every pod of the run, in the API server's order.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Write},
    process::Child,
    sync::Mutex,
    thread,
    time::{Duration, UNIX_EPOCH},
};

use gpuquota_size::Bytes;
use serde_json::Value;

use super::{
    task::{self, Task},
    waiting::wait_for,
    workload::{ITEM_LABEL, TEAM_LABEL, TENANT_LABEL},
};
use crate::harness::{condition, items, kubectl, node_files::cluster_folder, text};

/// Stands for a rejection where the runtime has lost a running container, as it does in a reboot.
pub(super) const CUT_SHORT: &str = "its container was lost";

#[derive(Clone, Debug, Default)]
pub(super) struct Container {
    pub task: Task,
    pub has_started: bool,
    pub exit_code: Option<i64>,
    pub output: String,
}

/// One version of a pod. No two pods of a run have the same name.
#[derive(Clone, Debug, Default)]
pub(super) struct Pod {
    pub revision: u64,
    /// When it was heard of, since 1970.
    pub seen: Duration,
    pub name: String,
    pub uid: String,
    pub item: String,
    pub tenant: String,
    pub team: String,
    pub is_exclusive: bool,
    pub priority: i64,
    /// 1 for a pod of no gang. A gang is an item.
    pub gang_size: usize,
    /// Behind the gate, or sent back to the queue.
    pub is_gated: bool,
    pub is_evicted: bool,
    /// The UIDs of the pods that the operator has chosen to evict for it.
    pub victims: Vec<String>,
    /// A nomination keeps quota and GPUs for it.
    pub has_place: bool,
    /// The GPU that the extender chose for a pod of one container.
    pub gpu: String,
    pub is_terminating: bool,
    pub is_deleted: bool,
    pub is_stuck: bool,
    pub node: String,
    pub phase: String,
    /// Why the kubelet would not have it, or [`CUT_SHORT`].
    pub rejection: Option<String>,
    pub memory: String,
    pub enforced: String,
    pub containers: Vec<Container>,
}

impl Pod {
    fn new(pod: &Value) -> Self {
        let (metadata, spec, status) = (&pod["metadata"], &pod["spec"], &pod["status"]);
        let label = |key| text(&metadata["labels"][key]).to_owned();
        let container = |spec: &Value| {
            let variable = items(&spec["env"]).iter().find(|one| one["name"] == task::VARIABLE)?;
            let status = statuses(pod).find(|one| one["name"] == spec["name"]);
            let state = status.map_or(&Value::Null, |status| &status["state"]);
            // The kubelet also calls a container that it never started terminated.
            let ended = Some(&state["terminated"]).filter(|end| end["startedAt"].is_string());
            Some(Container {
                task: Task::parse(text(&variable["value"]))?,
                has_started: state["running"].is_object() || ended.is_some(),
                exit_code: ended.and_then(|end| end["exitCode"].as_i64()),
                output: text(&state["terminated"]["message"]).into(),
            })
        };
        let containers = items(&spec["initContainers"]).iter().chain(items(&spec["containers"]));
        let reason = status["reason"].as_str();
        let rejection = reason.map(|reason| format!("{reason}: {}", text(&status["message"])));
        let is_lost = statuses(pod).any(|one| one["state"]["terminated"]["reason"] == "Unknown");
        let annotation = |key: &str| text(&metadata["annotations"][key]);
        let nomination: Value =
            annotation("record.gpuquota.io/nomination").parse().unwrap_or_default();
        Self {
            revision: revision(pod),
            seen: UNIX_EPOCH.elapsed().unwrap(),
            uid: text(&metadata["uid"]).into(),
            priority: spec["priority"].as_i64().unwrap_or(0),
            gang_size: annotation("gpuquota.io/gang-size").parse().unwrap_or(1),
            is_evicted: condition(pod, "DisruptionTarget").starts_with("True"),
            has_place: nomination["place"].is_object(),
            victims: items(&nomination["victims"])
                .iter()
                .map(|one| text(&one["uid"]).into())
                .collect(),
            gpu: annotation("record.gpuquota.io/gpus").trim_start_matches("main=").into(),
            name: text(&metadata["name"]).into(),
            item: label(ITEM_LABEL),
            tenant: label(TENANT_LABEL),
            team: label(TEAM_LABEL),
            is_exclusive: metadata["annotations"]["gpuquota.io/exclusive"] == "true",
            is_gated: !items(&spec["schedulingGates"]).is_empty()
                || !annotation("record.gpuquota.io/requeued").is_empty(),
            is_terminating: metadata["deletionTimestamp"].is_string(),
            is_deleted: false,
            is_stuck: is_stuck(pod),
            node: text(&spec["nodeName"]).into(),
            phase: text(&status["phase"]).into(),
            rejection: rejection.or_else(|| is_lost.then(|| CUT_SHORT.into())),
            memory: condition(pod, "gpuquota.io/Memory"),
            enforced: condition(pod, "gpuquota.io/Enforced"),
            containers: containers.map(|spec| container(spec).unwrap()).collect(),
        }
    }

    pub(super) fn size(&self) -> Bytes {
        self.containers.iter().map(|container| container.task.total()).sum()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.is_deleted || matches!(&*self.phase, "Succeeded" | "Failed")
    }
}

/// The last version of each pod.
pub(super) fn latest(history: &[Pod]) -> BTreeMap<&str, &Pod> {
    history.iter().map(|pod| (&*pod.name, pod)).collect()
}

/// Sidecars' too.
pub(super) fn statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    let status = &pod["status"];
    items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]))
}

fn revision(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

/// Waits for an API server that is away.
fn get(path: &str) -> Value {
    let answer = wait_for(|| kubectl("get --raw").arg(path).output(), |out| out.starts_with('{'));
    serde_json::from_str(&answer).unwrap()
}

/// The cluster's clock: it orders events however late they are heard of.
pub(super) fn current_revision() -> u64 {
    revision(&get("/api/v1/namespaces?limit=1"))
}

pub(super) struct Recorder {
    pub history: Mutex<Vec<Pod>>,
    start: u64,
    /// An error once the recording has been stopped.
    watch: Mutex<Result<Option<Child>, ()>>,
}

impl Recorder {
    pub(super) fn new() -> Self {
        Self { history: Mutex::default(), start: current_revision(), watch: Mutex::new(Ok(None)) }
    }

    /// Records until `stop` is called.
    pub(super) fn record(&self) {
        let mut log = File::create(cluster_folder().join("logs/pod-history.jsonl")).unwrap();
        let mut seen = self.start;
        while let Some(events) = self.watch_from(seen) {
            // A line that the API server's death cut short is sent again by the next watch.
            for event in events.lines().map_while(|line| line.ok()?.parse::<Value>().ok()) {
                writeln!(log, "{event}").unwrap();
                let object = &event["object"];
                match text(&event["type"]) {
                    "ERROR" if object["code"] == 410 => seen = self.catch_up(seen, object),
                    "ERROR" => {}
                    "BOOKMARK" => seen = revision(object),
                    kind => {
                        seen = revision(object);
                        let pod = Pod { is_deleted: kind == "DELETED", ..Pod::new(object) };
                        self.history.lock().unwrap().push(pod);
                    }
                }
            }
            thread::sleep(Duration::from_secs(1));
        }
    }

    pub(super) fn stop(&self) {
        end(std::mem::replace(&mut *self.watch.lock().unwrap(), Err(())).ok().flatten());
    }

    fn watch_from(&self, seen: u64) -> Option<impl BufRead + use<>> {
        let mut watch = self.watch.lock().unwrap();
        let watch = watch.as_mut().ok()?;
        let path = format!("{}&watch=1&allowWatchBookmarks=1", pods_at(seen));
        let mut child = kubectl("get --raw").arg(path).spawn();
        let events = child.stdout.take().map(BufReader::new);
        end(watch.replace(child));
        events
    }

    /// A restarted API server has no events from before its start. etcd still has every revision,
    /// so those in between are listed one by one.
    fn catch_up(&self, seen: u64, refusal: &Value) -> u64 {
        // "too old resource version: 700 (712)"
        let oldest = text(&refusal["message"]).rsplit(['(', ')']).nth(1).unwrap().parse().unwrap();
        for revision in seen + 1..=oldest {
            let list = get(&format!("{}&resourceVersionMatch=Exact", pods_at(revision)));
            let listed: Vec<_> = items(&list["items"]).iter().map(Pod::new).collect();
            let mut history = self.history.lock().unwrap();
            let changes = changes(&history, listed, revision);
            history.extend(changes);
        }
        oldest
    }
}

fn pods_at(revision: u64) -> String {
    format!("/api/v1/pods?labelSelector={ITEM_LABEL}&resourceVersion={revision}")
}

fn end(watch: Option<Child>) {
    if let Some(mut watch) = watch {
        watch.kill().unwrap();
        watch.wait().unwrap();
    }
}

/// What `revision` did, given the history before it and all the pods at it.
fn changes(history: &[Pod], listed: Vec<Pod>, revision: u64) -> Vec<Pod> {
    let is_gone = |pod: &&Pod| !pod.is_deleted && listed.iter().all(|one| one.name != pod.name);
    let gone = latest(history).into_values().filter(is_gone);
    let mut changes: Vec<_> =
        gone.map(|pod| Pod { revision, is_deleted: true, ..pod.clone() }).collect();
    changes.extend(listed.into_iter().filter(|pod| pod.revision == revision));
    changes
}

#[test]
fn a_list_shows_what_its_revision_changed() {
    let pod = |name: &str, revision| Pod { name: name.into(), revision, ..Pod::default() };
    let changed = |listed: &[Pod]| -> Vec<_> {
        let changes = changes(&[pod("a", 1), pod("b", 2)], listed.into(), 3);
        changes.into_iter().map(|pod| (pod.name, pod.revision, pod.is_deleted)).collect()
    };
    assert_eq!(changed(&[pod("a", 1), pod("b", 2)]), []);
    assert_eq!(changed(&[pod("a", 3), pod("b", 2)]), [("a".into(), 3, false)]);
    assert_eq!(changed(&[pod("a", 1)]), [("b".into(), 3, true)]);
}

pub(super) fn is_stuck(pod: &Value) -> bool {
    statuses(pod).map(|status| &status["state"]["waiting"]).any(|waiting| {
        waiting["reason"] == "ErrImageNeverPull"
            || text(&waiting["message"]).contains(r#"configmap "missing" not found"#)
    })
}
