//! `gpuquota drain`: cordons one GPU, and evicts its pods.

use std::{
    collections::{BTreeSet, HashSet},
    process::ExitCode,
    time::Duration,
};

use anyhow::bail;
use gpuquota_crds::{gpu_selector::short_id, pod_request::is_finished, workload};
use gpuquota_daemon::api::Collection;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{Cluster, duration},
    cordon::{self, Target},
    output::print,
    page::{clean, count},
};

const POLL: Duration = Duration::from_secs(1);
const TOO_MANY_REQUESTS: u16 = 429;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also evict pods that no controller will replace
    #[arg(long)]
    force: bool,
    /// How long to wait for the pods to be gone, such as 10m; 0 means no timeout
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    cordon: cordon::Args,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let target = &args.cordon.target;
    let cluster = target.connection.open_without_retries().await?;
    let (gpu, start) = (args.cordon.cordon(&cluster).await?, Instant::now());
    let mut said = HashSet::new();
    let mut say = |line: String| match said.insert(line.clone()) {
        true => print(&(clean(&line) + "\n")),
        false => Ok(()),
    };
    let mut first = None;
    loop {
        let mut pods = pods_on(&cluster, target, &gpu).await?;
        // A replacement that is tied to the node waits for the GPU, and would be evicted for ever.
        let first: &HashSet<_> = first.get_or_insert_with(|| pods.iter().map(Pod::uid).collect());
        pods.retain(|pod| first.contains(&pod.uid()));
        if pods.is_empty() {
            say(format!("{} {} drained", target.node, short_id(&gpu)))?;
            return Ok(ExitCode::SUCCESS);
        }
        say(format!("{} left on it", count(pods.len(), "pod")))?;
        let staying = || pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let bare: Vec<_> = staying().filter(|pod| !has_controller(pod)).map(name).collect();
        if !args.force && !bare.is_empty() {
            bail!(
                "no controller would replace {}: add --force to evict such pods too; the GPU stays cordoned",
                bare.join(", ")
            );
        }
        for pod in staying() {
            say(evict(&cluster, pod).await?)?;
        }
        if !args.timeout.is_zero() && start.elapsed() >= args.timeout {
            let left: Vec<_> = pods.iter().map(name).collect();
            bail!("gave up waiting for {}; the GPU stays cordoned", left.join(", "));
        }
        sleep(POLL).await;
    }
}

fn has_controller(pod: &Pod) -> bool {
    workload::controller(pod).is_some()
}

fn name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

/// Those that hold the GPU or wait for it, by its agent's word.
async fn pods_on(cluster: &Cluster, target: &Target, gpu: &String) -> anyhow::Result<Vec<Pod>> {
    let status = target.read(cluster).await?.status.unwrap_or_default();
    if status.is_silent() {
        bail!(
            "the agent of {} is not reporting, so the GPU's pods are not known: run `doctor`",
            target.node
        );
    }
    let containers = status.containers.iter().filter(|one| one.gpus.contains(gpu));
    let listed: BTreeSet<_> = containers.map(|it| (&it.namespace, &it.pod, &it.pod_uid)).collect();
    let mut pods = Vec::new();
    for (namespace, name, uid) in listed {
        let api = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
        let pod = cluster.ask(api.get_opt(name)).await?;
        pods.extend(pod.filter(|pod| pod.metadata.uid.as_ref() == Some(uid) && !is_finished(pod)));
    }
    Ok(pods)
}

/// Gives a line of progress.
async fn evict(cluster: &Cluster, pod: &Pod) -> anyhow::Result<String> {
    let pods = Collection::of::<Pod>(&cluster.client, pod.metadata.namespace.as_deref());
    match cluster.ask(pods.evict(&pod.name_any(), &pod.uid().unwrap_or_default(), false)).await {
        Err(failure) if failure.code == Some(TOO_MANY_REQUESTS) => {
            Ok(format!("waiting to evict pod {}: {failure}", name(pod)))
        }
        Err(failure) if !failure.is_not_found() => {
            bail!("cannot evict pod {}: {failure}", name(pod))
        }
        _ => Ok(format!("evicting pod {}", name(pod))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::pod;

    #[test]
    fn a_controller_may_itself_be_a_pod_as_a_spark_driver_is() {
        let pods = [pod("a", "1Gi"), pod("a", "1Gi").owner("Pod", "driver")];
        assert_eq!(pods.map(|pod| has_controller(&pod.build())), [false, true]);
    }
}
