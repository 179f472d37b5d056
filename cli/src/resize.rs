//! `gpuquota resize`: a new limit for a container, and the wait until it is in force.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use gpuquota_crds::{
    names::{LIMIT_ANNOTATION_PREFIX, MANAGED_LABEL},
    pod_limits,
    pod_request::is_finished,
    record,
    size::{MAX_SIZE, MIN_SIZE},
};
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{Cluster, Connection, duration},
    output::{print, remark},
    selection::{Selection, one_pod, pod_name},
    usage::{Status, Usage},
    workload::Workload,
};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The pod, as NAME or pod/NAME
    #[arg(value_parser = pod_name)]
    pod: String,
    /// The new limit, such as 12Gi; it is split evenly if the container has several GPUs
    #[arg(value_parser = parse_limit)]
    size: Bytes,
    /// The container to resize [default: the only GPU container, or kubectl's default container]
    #[arg(short, long)]
    container: Option<String>,
    /// How long to wait for the new limit to take effect; 0 means do not wait
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

fn parse_limit(text: &str) -> anyhow::Result<Bytes> {
    let size: Bytes = text.parse()?;
    match size.get() {
        _ if size > MAX_SIZE => bail!("the most is {MAX_SIZE}: write a size such as 8Gi"),
        _ if size >= MIN_SIZE => Ok(size),
        bytes @ 1..1_000_000 if text.parse() == Ok(bytes) => {
            let unit = if Bytes::mib(bytes) < MIN_SIZE { "Gi" } else { "Mi" };
            bail!(
                "a plain number is bytes, and the least is {MIN_SIZE}: did you mean {bytes}{unit}?"
            )
        }
        _ => bail!("the least is {MIN_SIZE}: write a size such as 8Gi"),
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cluster = args.connection.open().await?;
    let pod = one_pod(&cluster, &args.pod).await?;
    let before = choose(&pod, args.container.as_deref())?;
    let limit = in_force(&pod, &before, args.size)?;

    let annotations = json!({annotation(&before): args.size.to_string()});
    // With the UID, a new pod of the same name is not changed.
    let patch = json!({"metadata": {"uid": pod.uid(), "annotations": annotations}});
    let api = Selection::default().api::<Pod>(&cluster);
    let patched =
        cluster.ask(api.patch(&args.pod, &PatchParams::default(), &Patch::Merge(patch))).await;
    let patched = patched.context("the limit is unchanged")?;

    let outcome = if before.node.is_none() {
        "will have it when it starts"
    } else if args.timeout.is_zero() {
        "will have it shortly"
    } else {
        wait(&cluster, &patched, &before, limit, args.timeout).await?;
        "has it in force"
    };
    print(&format!(
        "pod/{} resized to {limit}: container {} {outcome}\n",
        args.pod, before.container
    ))?;
    caveats(&pod, &before, limit).iter().for_each(|caveat| remark(caveat));
    Ok(ExitCode::SUCCESS)
}

fn annotation(usage: &Usage) -> String {
    format!("{LIMIT_ANNOTATION_PREFIX}{}", usage.container)
}

fn choose(pod: &Pod, named: Option<&str>) -> anyhow::Result<Usage> {
    let (name, usages) = (pod.name_any(), Usage::of(pod));
    ensure!(!usages.is_empty(), "pod {name} asks for no GPU memory, and cannot be given any");
    ensure!(!is_finished(pod), "pod {name} has finished");
    let find = |name: &str| usages.iter().find(|usage| usage.container == name);
    let chosen = match (named, &usages[..]) {
        (Some(name), _) => find(name),
        (None, [only]) => Some(only),
        (None, _) => pod.annotations().get(DEFAULT_CONTAINER).and_then(|name| find(name)),
    };
    chosen.cloned().ok_or_else(|| {
        let names: Vec<_> = usages.iter().map(|usage| usage.container.as_str()).collect();
        anyhow!(
            "choose a container of pod {name} that has GPU memory, with -c: {}",
            names.join(", ")
        )
    })
}

/// The limit that status will show for this size, or why the pod may not have it.
pub(crate) fn in_force(pod: &Pod, usage: &Usage, size: Bytes) -> anyhow::Result<Bytes> {
    let with = |size: Bytes| {
        let mut pod = pod.clone();
        pod.annotations_mut().insert(annotation(usage), size.to_string());
        pod
    };
    let resized = with(size);
    pod_limits::headroom(&resized, None).map_err(|fault| anyhow!(fault))?;
    let granted =
        pod_limits::in_force(&resized).into_iter().find(|(name, _)| *name == usage.container);
    let granted = granted.map_or(Bytes::ZERO, |(_, per_gpu)| per_gpu.saturating_mul(usage.gpus));
    if granted >= size {
        return Ok(granted);
    }
    let most = pod.annotations().get(record::MAX_LIMIT).and_then(|most| most.parse::<Bytes>().ok());
    let Some(most) = most.filter(|_| pod.labels().contains_key(MANAGED_LABEL)) else {
        bail!("the pod was created without gpuquota's webhook, so it may not borrow: recreate it");
    };
    let reserved: Bytes = Usage::of(pod).iter().map(|usage| usage.reserved_bytes).sum();
    let others = pod_limits::headroom(&with(usage.reserved_bytes), None).unwrap_or_default();
    let room = most.saturating_sub(reserved.saturating_add(others));
    bail!(
        "container {} may have a limit of at most {}: the pod's limits may add up to {most}, {}. \
         That was fixed when it was admitted, so for {size} raise spec.perPod.maxLimit \
         (`kubectl get gmq,cgmq -n {}`) and recreate the pod",
        usage.container,
        usage.reserved_bytes.saturating_add(room),
        match most > reserved {
            true => "its quota's perPod.maxLimit",
            false => "its reservation, since its quota's perPod.maxLimit is unset or no higher",
        },
        usage.namespace,
    )
}

async fn wait(
    cluster: &Cluster,
    patched: &Pod,
    before: &Usage,
    limit: Bytes,
    timeout: Duration,
) -> anyhow::Result<()> {
    let deadline = Instant::now() + timeout;
    let mut pod = patched.clone();
    while let Some(hindrance) = hindrance(patched, &pod, before, limit)? {
        if Instant::now() >= deadline {
            let timeout = humantime::format_duration(timeout);
            bail!(
                "the limit is set, but after {timeout} the pod's status does not show it: {hindrance}"
            );
        }
        sleep(POLL).await;
        pod =
            one_pod(cluster, &before.pod).await.context("the limit is set, but the wait failed")?;
    }
    Ok(())
}

/// Why the limit may not be in force yet. An error where it never will be.
fn hindrance(
    patched: &Pod,
    now: &Pod,
    before: &Usage,
    limit: Bytes,
) -> anyhow::Result<Option<String>> {
    ensure!(now.uid() == patched.uid(), "the pod was replaced before the limit was in force");
    let [set, current] = [patched, now].map(|pod| pod.annotations().get(&annotation(before)));
    ensure!(set == current, "someone else has changed the limit meanwhile");
    let usage = choose(now, Some(&before.container))?;
    Ok(match usage.status {
        Status::AgentUnreachable => {
            Some("its node's agent is not reporting; run `kubectl gpuquota doctor`".into())
        }
        _ if usage.used_bytes.is_none() => Some(format!(
            "the container has not started; run `kubectl gpuquota explain {}`",
            usage.pod
        )),
        _ if usage.limit_bytes == limit => None,
        _ => Some(format!(
            "it shows {}; the agent or the operator may be down, which `kubectl gpuquota doctor` finds",
            usage.limit_bytes
        )),
    })
}

fn caveats(pod: &Pod, usage: &Usage, limit: Bytes) -> Vec<String> {
    let (reserved, workload) = (usage.reserved_bytes, Workload::of(pod));
    let mut caveats = Vec::new();
    if let Some(used) = usage.used_bytes.filter(|&used| used > limit) {
        caveats.push(format!("It uses {used}. It keeps that, and new allocations are refused."));
    }
    if limit > reserved {
        caveats.push(format!(
            "Only its reservation of {reserved} is guaranteed; it can borrow the rest only while its GPU has memory to spare."
        ));
    } else if limit < reserved {
        caveats.push(format!("It still reserves {reserved}, which is fixed for the pod's life."));
    }
    if !workload.is_bare() {
        caveats.push(format!("Other pods of {workload} keep the limit in its template."));
    }
    caveats
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{PodBuilder, pod};

    fn two_containers() -> PodBuilder {
        let container =
            |name| json!({"name": name, "resources": {"limits": {"gpuquota.io/memory": "2Gi"}}});
        pod("a", "").set("spec containers", json!([container("main"), container("side")]))
    }

    fn resize(pod: PodBuilder, size: &str) -> Result<String, String> {
        let pod = pod.build();
        let outcome = in_force(&pod, &choose(&pod, Some("main")).unwrap(), size.parse().unwrap());
        outcome.map(|size| size.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_mistyped_size_gets_the_likely_meaning() {
        for (text, hint) in [
            ("8", "8Gi?"),
            ("8000", "8000Mi?"),
            ("8GB", "8G"),
            ("0", "least is 64Mi"),
            ("2Pi", "most is"),
        ] {
            let message = parse_limit(text).unwrap_err().to_string();
            assert!(message.contains(hint), "{text}: {message}");
        }
    }

    #[test]
    fn several_containers_need_a_choice() {
        let chosen = |pod: PodBuilder| choose(&pod.build(), None).map(|usage| usage.container);
        assert!(chosen(two_containers()).unwrap_err().to_string().ends_with("-c: main, side"));
        let marked =
            two_containers().set(&format!("metadata annotations {DEFAULT_CONTAINER}"), "side");
        assert_eq!(chosen(marked).unwrap(), "side");
    }

    #[test]
    fn the_limit_is_rounded_as_the_agent_does_and_a_refusal_gives_the_most() {
        let three = pod("a", "3Gi").set("spec containers 0 resources limits gpuquota.io/gpu", "3");
        assert_eq!(resize(three, "4Gi").unwrap(), "4098Mi");
        let shared = two_containers()
            .max_limit("10Gi")
            .set("metadata annotations limit.gpuquota.io/side", "3Gi");
        assert_eq!(resize(shared.clone(), "7Gi").unwrap(), "7Gi");
        assert!(resize(shared, "8Gi").unwrap_err().contains("at most 7Gi"));
        assert!(resize(pod("a", "2Gi").max_limit("2Gi"), "3Gi").unwrap_err().contains("is unset"));
        let skipped = pod("a", "2Gi").set("metadata annotations", json!({}));
        assert!(resize(skipped, "3Gi").unwrap_err().contains("without gpuquota's webhook"));
    }

    #[test]
    fn only_a_measured_limit_ends_the_wait() {
        let asked = || pod("a", "2Gi").set("metadata annotations limit.gpuquota.io/main", "4Gi");
        let patched = asked().build();
        let seen = |now: PodBuilder| {
            hindrance(&patched, &now.build(), &Usage::of(&patched)[0], Bytes::gib(4))
        };
        let shown = || asked().memory("WithinLimit", "used=0 limit=4Gi");
        assert_eq!(seen(shown()).unwrap(), None);
        assert!(seen(asked()).unwrap().unwrap().contains("has not started"));
        assert!(
            seen(asked().memory("WithinLimit", "used=0 limit=2Gi"))
                .unwrap()
                .unwrap()
                .contains("shows 2Gi")
        );
        assert!(
            seen(shown().enforced("AgentUnreachable")).unwrap().unwrap().contains("not reporting")
        );
        assert!(seen(shown().set("metadata uid", "new")).is_err());
        assert!(seen(shown().set("metadata annotations limit.gpuquota.io/main", "5Gi")).is_err());
    }
}
