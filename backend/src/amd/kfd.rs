//! Inventory from the files of the kernel's compute driver, KFD. It needs no part of ROCm.

use std::{
    collections::HashSet,
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::processes;
use crate::{
    Activity, Bytes, CgroupLayer, GpuInfo, GpuUsage, InventoryConfig, Vendor,
    dmem::Dmem,
    drm_clients::{DrmClients, Vram},
    error::Result,
    kernel_files::{
        DRM_NODES, drm_device, drm_names, field, is_off_the_bus, number, numbered, text,
    },
    reserve::Reserves,
    source::Source,
};

const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
const COMPUTE_NODE: &str = "/dev/kfd";
/// The kinds of memory bank that are the GPU's own.
const VRAM_HEAPS: [u64; 2] = [1, 2];

/// What stands for a name on chips that the driver has no name for.
const PLACEHOLDERS: [&str; 3] = ["", "ip discovery", "ip_discovery"];

#[derive(Debug)]
struct Kfd {
    dmem: Dmem,
    clients: DrmClients,
    reserves: Reserves,
}

/// A GPU's entry in the topology.
struct Node {
    path: PathBuf,
    gpu_id: u64,
    properties: String,
}

pub(super) fn open(config: &InventoryConfig) -> Result<Box<dyn Source>> {
    nodes().map_err(|error| Vendor::Amd.unavailable(error))?;
    Ok(Box::new(Kfd {
        dmem: Dmem::new(config),
        clients: DrmClients::default(),
        reserves: Reserves::default(),
    }))
}

/// CPUs are nodes too, and a container is refused the files of GPUs that it was not given.
fn nodes() -> io::Result<Vec<Node>> {
    let nodes = numbered(Path::new(NODES), "")?.into_iter().filter_map(|(_, path)| {
        let gpu_id = number(&path.join("gpu_id")).ok().filter(|&gpu_id| gpu_id != 0)?;
        Some(Node { properties: text(&path.join("properties")).ok()?, gpu_id, path })
    });
    Ok(nodes.collect())
}

impl Source for Kfd {
    fn gpus(&self) -> Result<Vec<Result<GpuInfo>>> {
        let nodes = nodes().map_err(|error| Vendor::Amd.failed("listing GPUs", error))?;
        let mut seen = HashSet::new();
        let partitioned: HashSet<_> =
            nodes.iter().map(Node::id).filter(|id| !seen.insert(id.clone())).collect();
        let describe = |node: &Node| match node.id() {
            id if partitioned.contains(&id) || node.is_partitioned() => {
                Err(Vendor::Amd.skips(&id, "it is split into compute partitions"))
            }
            id if node.is_unified() => Err(Vendor::Amd.skips(&id, "it has unified memory")),
            id => node
                .describe(self)
                .map_err(|error| Vendor::Amd.failed(format!("describing {id}"), error)),
        };
        let present = nodes.iter().filter(|node| node.render_node().exists());
        Ok(self.reserves.remember(present.map(describe).collect()))
    }

    fn usage(&self, gpu: &GpuInfo) -> Result<GpuUsage> {
        ask(gpu, |node| node.usage(&self.clients)).inspect_err(|_| self.reserves.forget(&gpu.id))
    }

    /// ROCm's queues bypass the kernel's scheduler, so its work is in no engine time.
    fn activity(&self, gpu: &GpuInfo) -> Result<Activity> {
        ask(gpu, |node| {
            let mut activity = self.clients.activity(&node.pci_address()?);
            activity.unknown.extend(processes::of_kfd()?);
            Ok(activity)
        })
    }

    fn fault(&self, gpu: &GpuInfo) -> Result<Option<String>> {
        ask(gpu, |node| {
            // Its files go when it is unplugged or unbound.
            node.memory_info("used")?;
            if is_off_the_bus(&drm_device(&node.render_node())) {
                return Ok(Some("it has fallen off the bus".into()));
            }
            // The driver reserves a bad page as soon as it can, and marks it P or F until then.
            let pages = text(&drm_device(&node.render_node()).join("ras/gpu_vram_bad_pages"));
            let unreserved =
                pages.is_ok_and(|pages| pages.lines().any(|page| page.ends_with(['P', 'F'])));
            Ok(unreserved.then(|| "bad memory has not been set aside".into()))
        })
    }

    fn limit_cgroup(
        &self,
        gpu: &GpuInfo,
        cgroup: &Path,
        limit: Option<Bytes>,
    ) -> Result<Option<CgroupLayer>> {
        self.dmem.limit(gpu, cgroup, limit)
    }
}

fn ask<T>(gpu: &GpuInfo, question: impl FnOnce(&Node) -> io::Result<T>) -> Result<T> {
    let node = nodes().and_then(|nodes| {
        let found = nodes.into_iter().find(|node| node.id() == gpu.id);
        found.ok_or_else(|| io::Error::other("it has left the driver's topology"))
    });
    node.and_then(|node| question(&node))
        .map_err(|error| Vendor::Amd.failed(format!("reading {}", gpu.id), error))
}

impl Node {
    fn property(&self, key: &str) -> u64 {
        property(&self.properties, key)
    }

    /// ROCm's UUID where the GPU has one. The limiter names it in the same way.
    fn id(&self) -> String {
        match self.property("unique_id") {
            0 => format!("KFD-{}", self.gpu_id),
            unique => format!("GPU-{unique:016x}"),
        }
    }

    fn render_node(&self) -> PathBuf {
        Path::new(DRM_NODES).join(format!("renderD{}", self.property("drm_render_minor")))
    }

    fn vram(&self) -> Bytes {
        let banks = numbered(&self.path.join("mem_banks"), "").unwrap_or_default();
        let banks = banks.iter().filter_map(|(_, bank)| text(&bank.join("properties")).ok());
        let own = banks.filter(|bank| VRAM_HEAPS.contains(&property(bank, "heap_type")));
        own.map(|bank| Bytes::new(property(&bank, "size_in_bytes"))).sum()
    }

    /// Older kernels give all partitions one identity instead.
    fn is_partitioned(&self) -> bool {
        let mode = text(&drm_device(&self.render_node()).join("current_compute_partition"));
        mode.is_ok_and(|mode| ["DPX", "TPX", "QPX", "CPX"].contains(&mode.as_str()))
    }

    /// A recent APU lists system memory as its own, which is then more than its VRAM.
    fn is_unified(&self) -> bool {
        let vram = self.vram();
        // In a container, the limiter puts a file with no name, and a smaller size, in this one's place.
        let total = File::open(drm_device(&self.render_node()).join("mem_info_vram_total"));
        let is_true_size =
            total.and_then(|file| file.metadata()).is_ok_and(|file| file.nlink() > 0);
        self.property("cpu_cores_count") > 0
            || vram == Bytes::ZERO
            || is_true_size && self.memory_info("total").is_ok_and(|total| vram > total)
    }

    fn memory_info(&self, figure: &str) -> io::Result<Bytes> {
        number(&drm_device(&self.render_node()).join(format!("mem_info_vram_{figure}")))
            .map(Bytes::new)
    }

    fn describe(&self, kfd: &Kfd) -> io::Result<GpuInfo> {
        let (render_node, total) = (self.render_node(), self.memory_info("total")?);
        // Only data-centre cards state a product name; the topology has the chip's.
        let names = [drm_device(&render_node).join("product_name"), self.path.join("name")];
        let name = names
            .iter()
            .find_map(|path| text(path).ok().filter(|name| !PLACEHOLDERS.contains(&name.as_str())));
        Ok(GpuInfo {
            id: self.id(),
            vendor: Vendor::Amd,
            model: name.unwrap_or_else(|| format!("AMD {:04x}", self.property("device_id"))),
            total,
            usable: kfd
                .reserves
                .usable(&self.id(), total, || self.usage(&kfd.clients))?
                .min(self.vram()),
            other_names: drm_names(&render_node),
            device_nodes: vec![COMPUTE_NODE.into(), render_node],
        })
    }

    fn pci_address(&self) -> io::Result<String> {
        let uevent = text(&drm_device(&self.render_node()).join("uevent"))?;
        Ok(field(&uevent, "PCI_SLOT_NAME", '=').unwrap_or_default().into())
    }

    fn usage(&self, clients: &DrmClients) -> io::Result<GpuUsage> {
        let total = self.memory_info("total")?;
        let free = total.saturating_sub(self.memory_info("used")?);
        let address = self.pci_address()?;
        let drawing = |pids: &[u32]| clients.usage(&address, Vram { total, free }, pids);
        Ok(GpuUsage {
            free,
            processes: processes::on(self.gpu_id, drawing).ok(),
            counted_twice: Bytes::ZERO,
        })
    }
}

fn property(properties: &str, key: &str) -> u64 {
    field(properties, key, ' ').and_then(|value| value.parse().ok()).unwrap_or(0)
}
