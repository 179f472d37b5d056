//! `gpuquota cordon` and `uncordon`: one GPU goes out of service, or comes back.

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use anyhow::{anyhow, bail};
use gpuquota_crds::{
    GpuNode,
    gpu_selector::{is_named, short_id},
    node::{Cordon, GpuReport},
};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    cluster::{Cluster, Connection},
    output::print,
    page::clean,
    selection::{node_name, require_install},
};

/// A sound agent reports a cordon within a second or two.
const CONFIRMED_WITHIN: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Target {
    /// The node that has the GPU, as NAME or node/NAME
    #[arg(value_parser = node_name)]
    pub node: String,
    /// The GPU's ID as the `nodes` command prints it, short or in full, such as GPU-e28e9361
    gpu: String,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(clap::Args)]
#[group(id = "Cordon")]
pub(crate) struct Args {
    /// Why the GPU is cordoned, such as a ticket number; the `nodes` command shows it
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    pub target: Target,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.cordon(&args.target.connection.open().await?).await?;
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn undo(target: Target) -> anyhow::Result<ExitCode> {
    target.set(&target.connection.open().await?, None).await?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// Gives the GPU's full identity, once its agent has confirmed the cordon.
    pub(crate) async fn cordon(&self, cluster: &Cluster) -> anyhow::Result<String> {
        self.target.set(cluster, Some(Cordon { reason: self.reason.clone() })).await
    }
}

impl Target {
    pub(crate) async fn read(&self, cluster: &Cluster) -> anyhow::Result<GpuNode> {
        let api = Api::<GpuNode>::all(cluster.client.clone());
        match cluster.ask(api.get(&self.node)).await {
            Err(failure) if failure.is_not_found() => {
                require_install(cluster).await?;
                bail!(
                    "no agent has reported from a node {}: check its name, or run `doctor`",
                    self.node
                )
            }
            node => Ok(node?),
        }
    }

    async fn set(&self, cluster: &Cluster, cordon: Option<Cordon>) -> anyhow::Result<String> {
        let mut node = self.read(cluster).await?;
        let id = identify(&node, &self.gpu).map_err(|cause| anyhow!("{}: {cause}", self.node))?;
        // Whatever spelling of it a manifest has used.
        let spellings = node.spec.cordons.keys().filter(|given| is_named(&id, given));
        let mut changes: BTreeMap<_, _> = spellings.map(|given| (given, None)).collect();
        changes.insert(&id, cordon.as_ref());
        let (api, patch) =
            (Api::<GpuNode>::all(cluster.client.clone()), json!({"spec": {"cordons": changes}}));
        cluster.ask(api.patch(&self.node, &PatchParams::default(), &Patch::Merge(patch))).await?;

        let deadline = Instant::now() + CONFIRMED_WITHIN;
        while gpus(&node).any(|gpu| gpu.id == id && gpu.is_cordoned() != cordon.is_some()) {
            if Instant::now() > deadline {
                bail!(
                    "the change is stored, but the agent of {} has not confirmed it: \
                     it is down, or older than this command; run `doctor`",
                    self.node
                );
            }
            sleep(POLL).await;
            node = self.read(cluster).await?;
        }
        let state = if cordon.is_some() { "cordoned" } else { "uncordoned" };
        print(&format!("{} {} {state}\n", self.node, clean(short_id(&id))))?;
        Ok(id)
    }
}

fn gpus(node: &GpuNode) -> impl Iterator<Item = &GpuReport> {
    node.status.iter().flat_map(|status| &status.gpus)
}

/// A GPU that has been taken out of the node is still known by its cordon.
fn identify(node: &GpuNode, given: &str) -> Result<String, String> {
    let named: Vec<_> = gpus(node).map(|gpu| &*gpu.id).filter(|id| is_named(id, given)).collect();
    match named[..] {
        [id] => Ok(id.into()),
        [] => node.spec.cordons.keys().find(|id| is_named(id, given)).cloned().ok_or_else(|| {
            let known: Vec<_> = gpus(node).map(|gpu| short_id(&gpu.id)).collect();
            format!("there is no GPU {given:?} among [{}]", known.join(", "))
        }),
        _ => Err(format!("{given:?} could be {}: give one in full", named.join(" or "))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::gpu_node;

    #[test]
    fn a_gpu_is_named_in_full_or_by_a_short_form_that_only_it_has() {
        let mut node = gpu_node("a", |status| {
            let gpu = |id: &str| GpuReport { id: id.into(), ..GpuReport::default() };
            status.gpus = ["GPU-a-1", "GPU-a-2", "GPU-b-1"].map(gpu).into();
        });
        node.spec.cordons.insert("GPU-gone-1".into(), Cordon::default());
        let found = ["gpu-B", "GPU-a-2", "GPU-gone"].map(|given| identify(&node, given).unwrap());
        assert_eq!(found, ["GPU-b-1", "GPU-a-2", "GPU-gone-1"]);
        assert!(identify(&node, "GPU-a").unwrap_err().contains("GPU-a-1 or GPU-a-2"));
        assert!(identify(&node, "0").unwrap_err().contains("among [GPU-a, GPU-a, GPU-b]"));
    }
}
