//! Checks of what a new GPU pod meets in the API server. Pure.

use gpuquota_crds::names::MANAGED_LABEL;
use kube::ResourceExt;

use super::{
    finding::{Finding, Outcome, REAPPLY, Verdict, or_ok},
    observe::{OPERATOR, Observed, lacks_right, read},
};

pub(super) const RESOURCES: [&str; 7] = [
    "clustergpumemoryquotas",
    "clustergpuusagerecords",
    "gpumemoryquotas",
    "gpumeters",
    "gpunodes",
    "gpuusagejournals",
    "gpuusagerecords",
];
const POLICIES: [&str; 2] = ["gpuquota-pods", "gpuquota-agent"];
/// Those without which a GPU pod is in no quota.
const POD_WEBHOOKS: [&str; 2] = ["compat.gpuquota.io", "pods.gpuquota.io"];
/// How the name of any of our webhooks ends, as the API server quotes it.
const WEBHOOK: &str = ".gpuquota.io\"";

fn missing<'a>(wanted: &'a [&str], present: &'a [String]) -> impl Iterator<Item = String> {
    wanted.iter().map(ToString::to_string).filter(|name| !present.contains(name))
}

pub(super) fn crds(seen: &Observed) -> Outcome {
    or_ok(
        [Finding::fault("a CRD is not served", REAPPLY).of(missing(&RESOURCES, &seen.resources))],
        "all are served",
    )
}

pub(super) fn policies(seen: &Observed) -> Outcome {
    let mut absent: Vec<_> = missing(&POLICIES, read(&seen.policies)?)
        .chain(missing(&POLICIES, read(&seen.bound_policies)?))
        .collect();
    absent.sort_unstable();
    absent.dedup();
    let fault = Finding::fault(
        "a ValidatingAdmissionPolicy is missing or not bound, so what it guards can be edited",
        REAPPLY,
    );
    or_ok([fault.of(absent)], "both are bound")
}

pub(super) fn webhook(seen: &Observed) -> Outcome {
    if let Ok(None) = seen.webhook {
        let message = format!(
            "the MutatingWebhookConfiguration {OPERATOR} is missing, so GPU pods skip their quotas"
        );
        return Ok(vec![Finding::fault(message, REAPPLY)]);
    }
    let hooks = seen.webhook.iter().flatten().flat_map(|all| all.webhooks.iter().flatten());
    let open = hooks.filter(|hook| {
        POD_WEBHOOKS.contains(&hook.name.as_str())
            && hook.failure_policy.as_deref() == Some("Ignore")
    });
    let fails_open = Finding::fault(
        "failurePolicy is Ignore, so GPU pods skip their quotas while the operator is down",
        "set it to Fail",
    );
    let called = match &seen.dry_run {
        Ok(pod) if pod.labels().contains_key(MANAGED_LABEL) => None,
        Ok(_) => Some(Finding::fault(
            "the API server accepted a GPU pod without calling the webhook, so GPU pods skip their quotas",
            format!(
                "look for an added selector in the MutatingWebhookConfiguration {OPERATOR}; {REAPPLY}"
            ),
        )),
        Err(failure) if lacks_right(failure) || failure.code.is_none() => {
            Some(Finding::unchecked(failure))
        }
        // A quota's refusal is an answer.
        Err(failure) if failure.message.contains(&format!("{WEBHOOK} denied")) => None,
        Err(failure) if failure.message.contains(WEBHOOK) => Some(
            Finding::fault("no GPU pod can be created", remedy(&failure.message, &seen.namespace))
                .with([failure.to_string()]),
        ),
        Err(failure) => Some(Finding::new(
            Verdict::Unchecked,
            format!("something else refused the dry-run pod: {failure}"),
        )),
    };
    or_ok([called, fails_open.of(open.map(|hook| hook.name.clone()))], "it answers a dry run")
}

fn remedy(failure: &str, namespace: &str) -> String {
    let has = |parts: &[&str]| parts.iter().any(|part| failure.contains(part));
    if has(&["x509", "certificate"]) {
        format!(
            "the operator repairs caBundle by itself: stop whatever overwrites it, and read \
             `kubectl logs -n {namespace} deployment/{OPERATOR}`"
        )
    } else if has(&["no endpoints", "connection refused"]) {
        format!(
            "get an operator pod ready behind the Service: `kubectl get pods,endpointslices -n {namespace}`"
        )
    } else if has(&["deadline exceeded", "i/o timeout", "handshake timeout", "Client.Timeout"]) {
        // Not the word alone, which the URL in every such message has.
        "let the API server reach operator.webhookPort, which is 10250 unless you set it, on the operator's pods. Where it has no route to pods, as on EKS with an overlay network, set operator.hostNetwork=true and another port".into()
    } else {
        format!(
            "check the Service {OPERATOR} in {namespace}, and the webhook's clientConfig; {REAPPLY}"
        )
    }
}

pub(super) fn runtime_class(seen: &Observed) -> Outcome {
    let Some(&class) = seen.operator_flag("--runtime-class")?.last() else {
        return or_ok([], "none is set, so GPU pods use each node's default runtime");
    };
    let Some(handler) = read(&seen.runtime_classes)?.get(class) else {
        return Ok(vec![Finding::fault(
            format!("the RuntimeClass {class} does not exist, so GPU pods are refused"),
            "create it for NVIDIA's runtime, as the GPU Operator does, or correct the chart's runtimeClassName",
        )]);
    };
    let nodes = read(&seen.nodes)?;
    let lacking = read(&seen.gpu_nodes)?.iter().filter_map(|(name, report)| {
        // Older runtimes list no handlers.
        let handlers = nodes
            .get(name)?
            .status
            .as_ref()?
            .runtime_handlers
            .as_ref()
            .filter(|all| !all.is_empty())?;
        let has_handler = handlers.iter().any(|one| one.name.as_ref() == Some(handler));
        (!has_handler && report.gpus.iter().any(|gpu| gpu.vendor == "nvidia")).then(|| name.clone())
    });
    let fault = Finding::fault(
        format!(
            "the container runtime has no handler {handler}, which the RuntimeClass {class} names"
        ),
        "configure NVIDIA's container toolkit on these nodes",
    );
    or_ok([fault.of(lacking)], format!("{class} exists"))
}
