//! What becomes of a pod that names another system's scheduler, which may have gone with it.

use serde_json::json;

use super::draft::Draft;
use crate::config::PodSettings;

/// The review then gives the pod to our scheduler, where that runs.
const DEFAULT: &str = "default-scheduler";
const HAMI: &str = "hami-scheduler";
const KAI: [&str; 2] = ["kai-scheduler", "runai-scheduler"];
/// It is kept: Volcano's Jobs make no pods without it, and it can place by our resources.
const VOLCANO: &str = "volcano";

pub(super) fn translate(draft: &mut Draft, uses_gpu: bool, settings: &PodSettings) {
    let name = draft.pod["spec"]["schedulerName"].as_str().unwrap_or_default().to_owned();
    let is_kai = KAI.contains(&name.as_str());
    let mut warn = |what: &str| draft.warnings.push(format!("spec.schedulerName: {name} {what}"));
    if name == HAMI || is_kai {
        if !uses_gpu {
            return warn(
                "is kept for a pod with no GPU, which stays Pending if that scheduler is not running",
            );
        }
        if is_kai {
            warn("is replaced, so its queues and gangs do not apply");
        }
        draft.pod["spec"]["schedulerName"] = json!(DEFAULT);
    } else if name == VOLCANO && uses_gpu && !settings.replaced_schedulers.contains(&name) {
        warn(
            "is kept, and sees only a node's sum of GPU memory; if that scheduler is not running, \
             remove this field or list it in the chart's scheduler.replaces",
        );
    }
}
