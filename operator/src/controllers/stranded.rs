//! Tells a pod that names our scheduler that the chart runs none. Nothing else would.

use gpuquota_daemon::watch::Key;
use kube::runtime::events::{Event, EventType};

use crate::term::Term;

pub(super) async fn reconcile(term: &Term, key: Key) -> kube::Result<()> {
    let Some(pod) = term.live_pod(&key).filter(|pod| pod.awaits_our_scheduler()) else {
        return Ok(());
    };
    let note = "the scheduler gpuquota is switched off, and a pod's scheduler cannot be changed: \
                recreate the pod without that schedulerName, or set the chart's scheduler.enabled";
    let event = Event {
        type_: EventType::Warning,
        reason: "SchedulerMissing".into(),
        action: "Schedule".into(),
        note: Some(note.into()),
        secondary: None,
    };
    term.budget.spend().await;
    term.publish(&event, &pod).await
}
