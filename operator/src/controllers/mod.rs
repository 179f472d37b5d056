//! The leader's writes. Each controller takes keys from a queue of its own.

mod admission;
mod capacity;
mod eviction;
mod heartbeat;
mod idle;
mod nominations;
mod pod_status;
mod pod_writes;
mod preemption;
mod quota_status;
mod stranded;
#[cfg(test)]
mod tests;
mod volumes;

use futures::FutureExt;

use crate::term::Term;

/// Runs for ever. `namespace` is gpuquota's own.
pub(crate) async fn run(term: &Term, namespace: &str) {
    let admission = |subject| admission::reconcile(term, subject).boxed_local();
    let preemption = |()| preemption::reconcile(term).boxed_local();
    let quota = |key| quota_status::reconcile(term, key).boxed_local();
    let pod = |key| pod_status::reconcile(term, key).boxed_local();
    let node = |name| capacity::reconcile(term, name).boxed_local();
    let agent = |node| heartbeat::reconcile(term, namespace, node).boxed_local();
    let stranded = |key| stranded::reconcile(term, key).boxed_local();
    tokio::join!(
        term.work.domains.run("namespace", 4, &admission),
        term.work.preemption.run("preemption", 1, &preemption),
        term.work.quotas.run("quota", 4, &quota),
        term.work.pods.run("pod", 16, &pod),
        term.work.nodes.run("node", 4, &node),
        term.heartbeats.deadlines.run("agent", 4, &agent),
        term.work.stranded.run("stranded", 1, &stranded),
        idle::run(term),
    );
}
