//! Checks of gpuquota's own pods: the operator, the scheduler and the agents. Pure.

use std::collections::HashMap;

use k8s_openapi::{
    api::{
        coordination::v1::Lease,
        core::v1::{Node, Pod},
    },
    jiff::SignedDuration,
};
use kube::ResourceExt;

use super::{
    finding::{Finding, Outcome, REAPPLY, Verdict, or_ok},
    observe::{Observed, Server, has_holder, read, template},
};
use crate::{
    cluster::Failure,
    page::count,
    usage::{self, condition, container_statuses, message},
};

/// Above the 40 s that the operator allows an agent, so that a small skew of clocks is no fault.
const STALE: SignedDuration = SignedDuration::from_secs(60);

pub(super) fn operator(seen: &Observed) -> Outcome {
    let trouble = elected(seen, &seen.operator, "operator", "no GPU pod is admitted")?;
    or_ok([trouble], "its replicas are ready, and one leads")
}

pub(super) fn scheduler(seen: &Observed) -> Outcome {
    let deployment = read(&seen.scheduler.deployment)?;
    if deployment.is_none() && seen.operator_flag("--replace-scheduler")?.is_empty() {
        let several = read(&seen.gpu_nodes)?.iter().filter(|(_, report)| report.gpus.len() > 1);
        let warning = Finding::warning(
            "it is off, so a pod can be scheduled to these nodes even when no single GPU there has room",
            "set the chart's scheduler.enabled to true",
        );
        return or_ok(
            [warning.of(several.map(|(name, _)| name.clone()))],
            "it is off, and no node has several GPUs",
        );
    }
    let trouble = elected(seen, &seen.scheduler, "scheduler", "GPU pods stay Pending")?;
    let containers = deployment.iter().filter_map(template).flat_map(|pod| &pod.containers);
    let image =
        containers.filter(|one| one.name == "kube-scheduler").find_map(|one| one.image.as_deref());
    let cluster = read(&seen.version)?;
    let skew = image.and_then(|image| skew(image, cluster));
    or_ok(
        [trouble, skew],
        format!("its replicas are ready, one leads, and it matches Kubernetes {cluster}"),
    )
}

/// Kubernetes allows a scheduler one minor version behind its API server, and none ahead.
fn skew(image: &str, cluster: &str) -> Option<Finding> {
    let minor = |version: &str| {
        let rest = version.trim_start_matches('v').strip_prefix("1.")?;
        rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse::<i64>().ok()
    };
    let tag =
        image.split('@').next().and_then(|name| name.rsplit_once(':')).map_or("", |(_, tag)| tag);
    let Some((own, theirs)) = minor(tag).zip(minor(cluster)) else {
        return Some(Finding::new(
            Verdict::Unchecked,
            format!("the version of {image} cannot be told from its tag"),
        ));
    };
    let versions = format!("kube-scheduler is {tag} and the cluster {cluster}");
    let fix = "run `helm upgrade` with scheduler.image.tag empty, or set to the cluster's version";
    match theirs - own {
        0 => None,
        1 => Some(Finding::warning(
            format!("{versions}; the cluster's next upgrade leaves it unsupported"),
            fix,
        )),
        _ => Some(Finding::fault(format!("{versions}, which Kubernetes does not support"), fix)),
    }
}

fn elected(
    seen: &Observed,
    server: &Server,
    component: &str,
    effect: &str,
) -> Result<Option<Finding>, Failure> {
    let namespace = &seen.namespace;
    let Some(deployment) = read(&server.deployment)? else {
        let message =
            format!("there is no Deployment gpuquota-{component} in {namespace}, so {effect}");
        return Ok(Some(Finding::fault(
            message,
            format!("{REAPPLY}; if gpuquota is in another namespace, give -n"),
        )));
    };
    let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
    let ready = deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0);
    let unready = pods_of(seen, component)?
        .filter_map(|pod| Some(format!("{}: {}", pod.name_any(), hindrance(pod)?)));
    let look = look_at(seen, component);
    Ok(if wanted == 0 {
        let fix =
            format!("kubectl scale -n {namespace} deployment/gpuquota-{component} --replicas=2");
        Some(Finding::fault(format!("it is scaled to zero, so {effect}"), fix))
    } else if ready == 0 {
        Some(Finding::fault(format!("no replica is ready, so {effect}"), look).with(unready))
    } else if !read(&server.lease)?.as_ref().is_some_and(|lease| is_held(lease, seen)) {
        Some(Finding::fault(format!("no replica renews its Lease, so {effect}"), look))
    } else {
        (ready < wanted).then(|| {
            Finding::warning(format!("{ready} of {wanted} replicas are ready"), look).with(unready)
        })
    })
}

fn is_held(lease: &Lease, seen: &Observed) -> bool {
    has_holder(lease) && is_fresh(lease, seen)
}

fn is_fresh(lease: &Lease, seen: &Observed) -> bool {
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    renewed.is_some_and(|time| seen.now.duration_since(time.0) < STALE)
}

fn pods_of<'a>(
    seen: &'a Observed,
    component: &'a str,
) -> Result<impl Iterator<Item = &'a Pod>, Failure> {
    let is_one = move |pod: &&Pod| {
        pod.labels().get("app.kubernetes.io/component").is_some_and(|own| own == component)
    };
    Ok(read(&seen.own_pods)?.iter().filter(is_one))
}

fn look_at(seen: &Observed, component: &str) -> String {
    let pods = format!("-n {} -l app.kubernetes.io/component={component}", seen.namespace);
    format!(
        "the cause is in `kubectl describe pods {pods}` or `kubectl logs {pods} --all-containers`"
    )
}

/// Why the pod is not ready.
fn hindrance(pod: &Pod) -> Option<String> {
    if condition(pod, "Ready").is_some_and(|ready| ready.status == "True") {
        return None;
    }
    let waiting = container_statuses(pod)
        .find_map(|one| one.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
    let unplaced = Some(message(pod, "PodScheduled")).filter(|said| !said.is_empty());
    Some(waiting.or(unplaced).unwrap_or("it is not ready").into())
}

fn selected(seen: &Observed) -> Result<Vec<(&String, &Node)>, Failure> {
    let pod =
        read(&seen.agents)?.as_ref().and_then(|set| set.spec.as_ref()?.template.spec.as_ref());
    let has = |node: &Node, (key, value)| node.labels().get(key) == Some(value);
    let is_selected = |node| {
        pod.is_some_and(|pod| pod.node_selector.iter().flatten().all(|label| has(node, label)))
    };
    Ok(read(&seen.nodes)?.iter().filter(|(_, node)| is_selected(node)).collect())
}

pub(super) fn agents(seen: &Observed) -> Outcome {
    let Some(agents) = read(&seen.agents)? else {
        return Ok(vec![Finding::fault(
            format!("there is no DaemonSet gpuquota-agent in {}", seen.namespace),
            REAPPLY,
        )]);
    };
    let nodes = selected(seen)?;
    if nodes.is_empty() {
        let labels = agents
            .spec
            .iter()
            .flat_map(|spec| &spec.template.spec)
            .flat_map(|pod| pod.node_selector.iter().flatten())
            .filter(|(key, _)| *key != "kubernetes.io/os");
        let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
        let fix = format!("kubectl label node NODE {}", labels.join(" "));
        return Ok(vec![Finding::fault(
            "no node is labelled for the agent, so there is no GPU memory",
            fix,
        )]);
    }
    let pods: HashMap<_, _> =
        pods_of(seen, "agent")?.filter_map(|pod| Some((usage::node(pod)?, pod))).collect();
    let absent =
        nodes.iter().filter(|(name, _)| !pods.contains_key(name.as_str())).map(|(name, node)| {
            let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
            taints.fold((*name).clone(), |text, taint| format!("{text}, tainted {}", taint.key))
        });
    let unready = nodes
        .iter()
        .filter_map(|(name, _)| Some(format!("{name}: {}", hindrance(pods.get(name.as_str())?)?)));
    let fix = format!(
        "add the node's taint to the chart's gpuTaints, or else see `kubectl describe -n {} daemonset/gpuquota-agent`: \
         Pod Security must allow privileged pods there",
        seen.namespace
    );
    let troubles = [
        Finding::fault("a labelled node has no agent", fix).of(absent),
        Finding::fault("an agent is not ready", look_at(seen, "agent")).of(unready),
    ];
    or_ok(troubles, format!("ready on {}", count(nodes.len(), "labelled node")))
}

pub(super) fn reports(seen: &Observed) -> Outcome {
    let (reports, leases, nodes) =
        (read(&seen.gpu_nodes)?, read(&seen.agent_leases)?, selected(seen)?);
    // The Lease tells even while the operator, which marks the GpuNode, is down.
    let silent = nodes.iter().filter_map(|&(name, _)| match reports.get(name) {
        None => Some(format!("{name}: it has never reported")),
        Some(report) => (report.is_silent()
            || leases.get(name).is_some_and(|lease| !is_fresh(lease, seen)))
        .then(|| name.clone()),
    });
    let left =
        reports.keys().filter(|name| nodes.binary_search_by_key(name, |(name, _)| name).is_err());
    let fix = format!(
        "check that the node is Ready and reaches the API server, read its agent's log, then delete the agent's \
         pod: `kubectl get pods -n {} -o wide -l app.kubernetes.io/component=agent`",
        seen.namespace
    );
    let troubles = [
        Finding::fault(
            "an agent is not reporting, so its node takes no GPU pods and the usage shown for it is out of date",
            fix,
        )
        .of(silent),
        Finding::warning(
            "a node has a GpuNode and is no longer labelled for the agent",
            "label it again, or `kubectl delete gpunode NODE`",
        )
        .of(left.cloned()),
    ];
    or_ok(troubles, "every agent is reporting")
}
