//! Checks of the GPUs, and of what their nodes advertise. Pure.

use std::collections::{BTreeMap, BTreeSet};

use gpuquota_crds::{
    cause::{Cause, causes_in, without_tags},
    foreign,
    names::{GPU_RESOURCE, MEMORY_RESOURCE, PREFIX},
    node::{GpuReport, NodeStatus},
};
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::Node;

use super::{
    finding::{Finding, Outcome, or_ok},
    observe::{Observed, read},
};
use crate::{cluster::Failure, page::count};

/// A silent agent's figures are old, and it is a fault of its own.
fn current(
    seen: &Observed,
) -> Result<impl Iterator<Item = (&String, &NodeStatus)> + Clone, Failure> {
    Ok(read(&seen.gpu_nodes)?.iter().filter(|(_, report)| !report.is_silent()))
}

fn each_gpu(
    seen: &Observed,
    detail: impl Fn(&GpuReport) -> Option<String>,
) -> Result<Vec<String>, Failure> {
    let gpus =
        current(seen)?.flat_map(|(node, report)| report.gpus.iter().map(move |gpu| (node, gpu)));
    Ok(gpus
        .filter_map(|(node, gpu)| Some(format!("{node} {}: {}", gpu.id, detail(gpu)?)))
        .collect())
}

fn allocatable(node: &Node) -> impl Iterator<Item = (&str, Bytes)> {
    let all = node.status.iter().flat_map(|status| status.allocatable.iter().flatten());
    all.filter_map(|(name, amount)| Some((name.as_str(), amount.0.parse().ok()?)))
        .filter(|&(_, amount)| amount > Bytes::ZERO)
}

/// Nodes with the same problem make one finding.
pub(super) fn setup(seen: &Observed) -> Outcome {
    let (mut nodes, mut methods) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    for (name, report) in current(seen)? {
        methods.extend(report.nvidia.iter().map(|it| it.gpu_access.as_str()));
        let of_access =
            report.nvidia.iter().filter_map(|it| Some(("get no GPU", it.problem.as_ref()?)));
        for (effect, problem) in
            of_access.chain(report.limiter_problem.iter().map(|it| ("have no limiter", it)))
        {
            nodes.entry((effect, &problem.cause, &problem.fix)).or_default().push(name.clone());
        }
    }
    let troubles = nodes.into_iter().map(|((effect, cause, fix), nodes)| {
        Finding::fault(format!("containers will probably {effect}: {cause}"), fix).of(nodes)
    });
    let well = match methods.is_empty() {
        true => "no agent reports a problem".into(),
        false => format!("containers get NVIDIA GPUs by {}", Vec::from_iter(methods).join(" or ")),
    };
    or_ok(troubles, well)
}

pub(super) fn health(seen: &Observed) -> Outcome {
    let total: usize = current(seen)?.map(|(_, report)| report.gpus.len()).sum();
    let empty =
        current(seen)?.filter(|(_, report)| report.gpus.is_empty()).map(|(name, report)| {
            report
                .conditions
                .iter()
                .fold(name.clone(), |text, condition| format!("{text}: {}", condition.message))
        });
    // A pool may have nodes without GPUs, but not only those.
    let severity = if total == 0 { Finding::fault } else { Finding::warning };
    let troubles = [
        severity(
            "an agent finds no GPU",
            "install the driver, set the chart's nvidia.driverRoot to where it is, or remove the node's label",
        )
        .of(empty),
        Finding::fault(
            "a GPU is unhealthy",
            "read the node's kernel log, and reset or replace the GPU; it takes pods again once it is healthy",
        )
        .of(each_gpu(seen, |gpu| {
            (!gpu.healthy).then(|| gpu.unavailable.clone().unwrap_or_default())
        })?),
        Finding::warning(
            "processes outside gpuquota's pods hold GPU memory, and nothing limits them",
            "stop them, or add the GPU to the chart's agent.excludeGpus",
        )
        .of(each_gpu(seen, |gpu| {
            (gpu.unmanaged_bytes.min(gpu.usable_bytes) > Bytes::ZERO)
                .then(|| gpu.unmanaged_bytes.ceil_mib().to_string())
        })?),
    ];
    or_ok(troubles, format!("{}, none unhealthy", count(total, "GPU")))
}

pub(super) fn resources(seen: &Observed) -> Outcome {
    let nodes = read(&seen.nodes)?;
    let offering = current(seen)?
        .filter(|(_, report)| report.gpus.iter().any(|gpu| gpu.unavailable.is_none()));
    let offering = offering.filter_map(|(name, report)| Some((name, report, nodes.get(name)?)));
    let amount = |node, resource| {
        allocatable(node)
            .find(|&(name, _)| name == resource)
            .map_or(Bytes::ZERO, |(_, amount)| amount)
    };
    let short = offering.clone().filter_map(|(name, report, node)| {
        let (offered, usable) =
            (amount(node, MEMORY_RESOURCE), report.gpus.iter().map(|gpu| gpu.usable_bytes).sum());
        (offered < usable).then(|| format!("{name}: {offered} of {usable}"))
    });
    let slotless = offering.filter(|(.., node)| amount(node, GPU_RESOURCE) == Bytes::ZERO);
    let troubles = [
        Finding::fault(
            format!("a node advertises less {MEMORY_RESOURCE} than its GPUs have"),
            format!("the leading operator sets it: read `kubectl logs -n {} -l app.kubernetes.io/component=operator`", seen.namespace),
        )
        .of(short),
        Finding::fault(
            format!("a node advertises no {GPU_RESOURCE}, so the kubelet has not reported its agent"),
            "if the agent has just started, wait ten seconds for the kubelet to report it; otherwise set the chart's agent.devicePluginDir to the kubelet's device-plugins directory, and read the agent's log",
        )
        .of(slotless.map(|(name, ..)| name.clone())),
    ];
    or_ok(troubles, "each node advertises its GPU memory and slots")
}

pub(super) fn other_plugins(seen: &Observed) -> Outcome {
    let nodes = read(&seen.nodes)?;
    let (mut same, mut unknown) = (Vec::new(), Vec::new());
    for (name, report) in read(&seen.gpu_nodes)? {
        for (resource, amount) in nodes.get(name).into_iter().flat_map(allocatable) {
            let vendor = foreign::vendor(resource);
            let gpus =
                report.gpus.iter().filter(|gpu| vendor.is_none_or(|vendor| gpu.vendor == vendor));
            let (ours, excluded): (Vec<_>, Vec<_>) =
                gpus.partition(|gpu| gpu.usable_bytes > Bytes::ZERO);
            // GPUs that the chart excludes are there for another plugin.
            if ours.is_empty() || amount.get() <= excluded.len() as u64 {
                continue;
            }
            let entry = format!("{name}: it advertises {resource}");
            if vendor.is_some() {
                same.push(entry);
            } else if !resource.starts_with(PREFIX)
                && resource.rsplit('/').next().is_some_and(|last| last.contains("gpu"))
            {
                unknown.push(entry);
            }
        }
    }
    same.extend(each_gpu(seen, |gpu| {
        let why = gpu.unavailable.as_deref()?;
        causes_in(why).contains(&Cause::HandedOutByOtherPlugin.tag()).then(|| without_tags(why))
    })?);
    let fix = "stop that plugin on these nodes (for the GPU Operator, devicePlugin.enabled=false), or give \
               it its own GPUs with the chart's agent.excludeGpus";
    let troubles = [
        Finding::fault(
            "another device plugin hands out the same GPUs, with no limit and no quota",
            fix,
        )
        .of(same),
        Finding::warning("another device plugin may offer the same GPUs", fix).of(unknown),
    ];
    or_ok(troubles, "none offers these GPUs")
}
