//! `gpuquota nodes`: how each GPU's memory is divided.

use std::process::ExitCode;

use anyhow::{anyhow, bail};
use gpuquota_crds::{
    GpuNode,
    cause::without_tags,
    gpu_selector::short_id,
    node::{ContainerReport, Enforcement, GpuReport, Layer, NodeStatus},
};
use gpuquota_size::Bytes;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::ListParams};
use serde::Serialize;

use crate::{
    cluster::Connection,
    output::{Output, remark},
    page::{
        Page, Screen, Table, Text, Tone,
        bar::{Part, bar, legend},
        plain,
    },
    selection::{NOT_INSTALLED, node_name},
};

const BAR_WIDTH: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show only these nodes, each as NAME or node/NAME
    #[arg(value_name = "NODE", value_parser = node_name)]
    nodes: Vec<String>,
    /// Show only nodes that match this label selector, such as pool=a100
    #[arg(short = 'l', long, conflicts_with = "nodes")]
    selector: Option<String>,
    /// Leave out the column headings, the legend and the notes
    #[arg(long)]
    no_headers: bool,
    /// Accepted as in kubectl, where it means nothing for nodes
    #[arg(short = 'A', long, hide = true)]
    all_namespaces: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct NodeView {
    name: String,
    /// Why it has no GPUs, why their figures are old, or why it takes no pods.
    problem: Option<String>,
    gpus: Vec<GpuView>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct GpuView {
    id: String,
    vendor: String,
    model: String,
    health: Health,
    /// Why it takes no new pods.
    problem: Option<String>,
    /// Those that hold every container that has used it. `None` until one has.
    layers: Option<Vec<Layer>>,
    containers: usize,
    usable_bytes: Bytes,
    used_bytes: Bytes,
    reserved_bytes: Bytes,
    lent_bytes: Bytes,
    unmanaged_bytes: Bytes,
    free_bytes: Bytes,
    /// The part of its use that is within reservations.
    #[serde(skip)]
    used_of_reserved: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum Health {
    Healthy,
    Unhealthy,
    /// Sound, but it takes no new pods.
    Barred,
    Cordoned,
    NodeCordoned,
    /// Sound, and one pod has it to itself.
    Exclusive,
    Unknown,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cluster = args.connection.open().await?;
    let api = Api::<GpuNode>::all(cluster.client.clone());
    let listed = cluster.list(&api, ListParams::default(), |node| Some(NodeView::of(&node))).await;
    let mut nodes = listed.map_err(|failure| match failure.code {
        Some(404) => anyhow!(NOT_INSTALLED),
        Some(403) => anyhow!("{failure}: `top` needs rights in your namespace only"),
        _ => failure.into(),
    })?;
    if let Some(name) = args.nodes.iter().find(|name| nodes.iter().all(|node| node.name != **name))
    {
        bail!("no agent has reported from a node {name}: check its name, or run `doctor`");
    }
    nodes.retain(|node| args.nodes.is_empty() || args.nodes.contains(&node.name));
    let api = Api::<Node>::all(cluster.client.clone());
    let params = ListParams::default().fields("spec.unschedulable=true");
    match cluster.list(&api, params, |node| node.metadata.name).await {
        Ok(names) => {
            nodes.iter_mut().filter(|node| names.contains(&node.name)).for_each(NodeView::cordon)
        }
        Err(failure) => remark(&format!("gpuquota: cordoned nodes are not marked: {failure}")),
    }
    if let Some(selector) = &args.selector {
        // A GpuNode does not have its node's labels.
        let params = ListParams::default();
        let names = cluster.list(&api, params.labels(selector), |node| node.metadata.name).await?;
        nodes.retain(|node| names.contains(&node.name));
    }
    let page = |screen| page(&nodes, args.output.is_wide(), !args.no_headers, screen);
    args.output.show("NodeUsageList", &nodes, "No GPU nodes found.", page)?;
    Ok(ExitCode::SUCCESS)
}

impl NodeView {
    fn cordon(&mut self) {
        self.problem.get_or_insert_with(|| "the node is cordoned, so it takes no new pods".into());
        let sound = |gpu: &&mut GpuView| matches!(gpu.health, Health::Healthy | Health::Exclusive);
        self.gpus.iter_mut().filter(sound).for_each(|gpu| gpu.health = Health::NodeCordoned);
    }

    fn of(node: &GpuNode) -> Self {
        let status = node.status.clone().unwrap_or_default();
        let ready = status.conditions.iter().find(|condition| condition.type_ == "Ready");
        let said = ready.map_or("its agent has not reported", |ready| &ready.message);
        Self {
            name: node.name_any(),
            problem: (status.is_silent() || status.gpus.is_empty()).then(|| said.into()),
            gpus: status.gpus.iter().map(|gpu| GpuView::of(gpu, &status)).collect(),
        }
    }
}

impl GpuView {
    fn of(gpu: &GpuReport, node: &NodeStatus) -> Self {
        let is_here = |one: &&ContainerReport| one.waiting.is_none() && one.gpus.contains(&gpu.id);
        let containers: Vec<_> = node.containers.iter().filter(is_here).collect();
        // The report has a container's total, so one with several GPUs counts evenly on them.
        let sum = |size: fn(&ContainerReport) -> Bytes| {
            let shares = containers.iter().map(|one| size(one).get() / one.gpus.len() as u64);
            shares.map(Bytes::new).sum::<Bytes>().ceil_mib()
        };
        let seen = containers.iter().filter(|one| one.enforcement != Enforcement::NoGpuUseYet);
        let layers = seen.map(|one| one.layers.clone()).reduce(|mut common, layers| {
            common.retain(|layer| layers.contains(layer));
            common
        });
        let taken = [gpu.reserved_bytes, gpu.lent_bytes, gpu.unmanaged_bytes].into_iter().sum();
        Self {
            id: gpu.id.clone(),
            vendor: gpu.vendor.clone(),
            model: gpu.model.clone(),
            health: match gpu {
                _ if node.is_silent() => Health::Unknown,
                GpuReport { healthy: false, .. } => Health::Unhealthy,
                _ if gpu.is_cordoned() => Health::Cordoned,
                GpuReport { unavailable: Some(_), .. } => Health::Barred,
                GpuReport { exclusive: true, .. } => Health::Exclusive,
                _ => Health::Healthy,
            },
            problem: gpu.unavailable.as_deref().map(without_tags),
            layers,
            containers: containers.len(),
            usable_bytes: gpu.usable_bytes,
            used_bytes: sum(|one| one.used_bytes),
            reserved_bytes: gpu.reserved_bytes,
            lent_bytes: gpu.lent_bytes,
            unmanaged_bytes: gpu.unmanaged_bytes,
            free_bytes: if gpu.exclusive {
                Bytes::ZERO
            } else {
                gpu.usable_bytes.saturating_sub(taken)
            },
            used_of_reserved: sum(|one| one.used_bytes.min(one.reserved_bytes)),
        }
    }

    fn bar(&self, screen: Screen) -> Text {
        // All of a GPU that is held exclusively is kept for its pod.
        let rest = [self.lent_bytes, self.unmanaged_bytes, self.free_bytes].into_iter().sum();
        let kept = self.usable_bytes.saturating_sub(rest).max(self.reserved_bytes);
        let parts = [
            (Part::Used, self.used_of_reserved),
            (Part::Reserved, kept.saturating_sub(self.used_of_reserved)),
            (Part::Lent, self.lent_bytes),
            (Part::Unmanaged, self.unmanaged_bytes),
            (Part::Free, self.free_bytes),
        ];
        bar(&parts, BAR_WIDTH, screen)
    }

    fn layers(&self) -> Text {
        let Some(layers) = &self.layers else { return plain("-") };
        let names: Vec<_> =
            layers.iter().map(|layer| format!("{layer:?}").to_lowercase()).collect();
        match layers[..] {
            [] => Tone::Bad.on("none"),
            [Layer::Watchdog] => Tone::Warning.on(names.join(",")),
            _ => plain(names.join(",")),
        }
    }
}

fn page(nodes: &[NodeView], wide: bool, headings: bool, screen: Screen) -> Page {
    let rows: Vec<_> =
        nodes.iter().flat_map(|node| node.gpus.iter().map(move |gpu| (&node.name, gpu))).collect();
    let mut table = Table::new(&rows);
    table.column("NODE", |(node, _)| plain(node));
    table.column("GPU", |(_, gpu)| plain(if wide { &gpu.id } else { short_id(&gpu.id) }));
    table.column("VENDOR", |(_, gpu)| plain(&gpu.vendor));
    table.column("MEMORY", |(_, gpu)| gpu.bar(screen));
    table.column("USED", |(_, gpu)| plain(gpu.used_bytes));
    table.column("RESERVED", |(_, gpu)| plain(gpu.reserved_bytes));
    table.column("LENT", |(_, gpu)| plain(gpu.lent_bytes));
    table.column("UNMANAGED", |(_, gpu)| plain(gpu.unmanaged_bytes.ceil_mib()));
    table.column("FREE", |(_, gpu)| plain(gpu.free_bytes.floor_mib()));
    table.column("HEALTH", |(_, gpu)| {
        let tone = match gpu.health {
            Health::Healthy => Tone::Plain,
            Health::Exclusive => Tone::Notable,
            _ => Tone::Bad,
        };
        tone.on(format!("{:?}", gpu.health))
    });
    table.column("LAYERS", |(_, gpu)| gpu.layers());
    if wide {
        table.column("USABLE", |(_, gpu)| plain(gpu.usable_bytes.floor_mib()));
        table.column("CONTAINERS", |(_, gpu)| plain(gpu.containers));
        table.column("MODEL", |(_, gpu)| plain(&gpu.model));
    }
    let mut page = Page::default();
    page.table(table, headings);
    if !headings {
        return page;
    }
    page.gap();
    let key = [
        (Part::Used, "used"),
        (Part::Reserved, "reserved, not used"),
        (Part::Lent, "lent"),
        (Part::Unmanaged, "unmanaged"),
        (Part::Free, "free"),
    ];
    page.line(legend(&key, screen));
    for node in nodes {
        let own = node.problem.iter().map(|problem| format!("{}: {problem}", node.name));
        let of_gpus = node.gpus.iter().filter_map(|gpu| {
            Some(format!("{} {}: {}", node.name, short_id(&gpu.id), gpu.problem.as_ref()?))
        });
        own.chain(of_gpus).for_each(|note| page.line(Tone::Warning.on(note)));
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{gpu_node, set_ready};

    fn container(gpus: &[&str], used: u64, reserved: u64, layers: &[Layer]) -> ContainerReport {
        ContainerReport {
            gpus: gpus.iter().map(|&id| id.into()).collect(),
            used_bytes: Bytes::gib(used),
            reserved_bytes: Bytes::gib(reserved),
            enforcement: Enforcement::Limiter,
            layers: layers.into(),
            ..ContainerReport::default()
        }
    }

    #[test]
    fn each_gpu_shows_its_parts_its_weakest_layers_and_its_trouble() {
        let both = [Layer::Limiter, Layer::Watchdog];
        let busy = gpu_node("a", |status| {
            status.containers = vec![
                container(&["GPU-0"], 6, 2, &[Layer::Watchdog]),
                container(&["GPU-0", "GPU-1"], 4, 12, &both),
            ];
            let [first, second] = &mut status.gpus[..] else { unreachable!() };
            [first.reserved_bytes, first.lent_bytes] = [8, 4].map(Bytes::gib);
            [second.reserved_bytes, second.unmanaged_bytes] = [6, 2].map(Bytes::gib);
            (second.healthy, second.unavailable) = (false, Some("it is lost".into()));
        });
        let silent = gpu_node("b", |status| {
            status.gpus.pop();
            set_ready(status, "AgentUnreachable", "no word for 40s");
        });
        let nodes = [&busy, &silent].map(NodeView::of);
        let expected = "\
NODE  GPU    VENDOR  MEMORY                USED  RESERVED  LENT  UNMANAGED  FREE  HEALTH     LAYERS
a     GPU-0  nvidia  #####-----+++++.....  8Gi   8Gi       4Gi   0          4Gi   Healthy    watchdog
a     GPU-1  nvidia  ##-----xxx..........  2Gi   6Gi       0     2Gi        8Gi   Unhealthy  limiter,watchdog
b     GPU-0  nvidia  ....................  0     0         0     0          16Gi  Unknown    -

# used  - reserved, not used  + lent  x unmanaged  . free
a GPU-1: it is lost
b: no word for 40s
";
        assert_eq!(page(&nodes, false, true, Screen::default()).draw(Screen::default()), expected);
    }
}
