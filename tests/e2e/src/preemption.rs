//! Pods that are evicted for others of higher priority.

use serde_json::{Value, json};

use crate::harness::{Space, assert_has, condition, pod, urgent, wait_for, wait_for_text, with};

const IDLE: &str = "exec sleep 1h";

#[test]
fn urgent_pods_get_a_gpu_each_though_the_nodes_sum_suffices() {
    let (batch, prod) = (Space::new("batch"), Space::new("prod"));
    batch.start(&[pod("batch-1", "10Gi", IDLE), pod("batch-2", "10Gi", IDLE)]);
    let patient = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "patient"}, "value": 50, "preemptionPolicy": "Never"});
    prod.kubectl("apply -f -").input(&patient).succeeds();
    prod.create(&[with(pod("patient", "11Gi", IDLE), "spec.priorityClassName", json!("patient"))]);
    wait_for_text("[GpusFull]", || condition(&prod.get("pod/patient"), "PodScheduled"));

    prod.start(&[urgent(pod("small", "8Gi", IDLE))]);
    assert_eq!(batch.names(), "batch-1");
    let told = batch.wait_event("batch-2", "GpuQuotaPreempted");
    assert_has(&told, "for a pod of another namespace, which has the higher priority 100");
    prod.start(&[urgent(pod("large", "12Gi", IDLE))]);
    assert_eq!((batch.names(), prod.names()), (String::new(), "large patient small".into()));
}

#[test]
fn a_quota_preempts_only_if_it_says_so_and_honours_budgets_and_grace() {
    let space = Space::new("lower-priority");
    space.quota("q", json!({"total": "4Gi"}));
    let slow = pod("b-slow", "1Gi", "trap 'sleep 3; exit 0' TERM; sleep 1h & wait");
    let slow = with(slow, "spec.terminationGracePeriodSeconds", json!(60));
    let guarded = with(pod("c-guarded", "1Gi", IDLE), "metadata.labels.app", json!("guarded"));
    let slow = with(slow, "metadata.finalizers", json!(["example.com/keep"]));
    // Only the API server knows that the budget guards this one too, and says so with a 429.
    let unready = with(guarded.clone(), "metadata.name", json!("d-unready"));
    let unready =
        with(unready, "spec.readinessGates", json!([{"conditionType": "example.com/never"}]));
    space.start(&[pod("a-old", "1Gi", IDLE), slow, guarded, unready]);
    space.create(&[json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "budget"},
        "spec": {"minAvailable": 2, "selector": {"matchLabels": {"app": "guarded"}}},
    })]);
    space.create(&[urgent(pod("urgent", "1Gi", IDLE))]);
    space.wait_condition("urgent", "Admitted", "free 0 of 4Gi [QuotaFull]");
    assert!(space.pods().iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()));

    space.quota("q", json!({"total": "4Gi", "preemption": "LowerPriority"}));
    space.wait_event("b-slow", "for pod urgent, which has the higher priority 100");
    let ended: Value = space.wait_phase("b-slow", "Succeeded");
    assert_has(&condition(&ended, "DisruptionTarget"), "EvictionByEvictionAPI");
    space.kubectl("patch pod b-slow -p").arg(json!({"metadata": {"finalizers": null}})).succeeds();
    space.wait_phase("urgent", "Running");
    wait_for(|| space.names(), |names| names == "a-old c-guarded d-unready urgent");
}
