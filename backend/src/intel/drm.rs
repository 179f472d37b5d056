//! Inventory from the xe and i915 kernel drivers. It needs no part of oneAPI.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::regions::{self, KernelDriver};
use crate::{
    Activity, Bytes, CgroupLayer, GpuInfo, GpuUsage, InventoryConfig, Vendor,
    dmem::Dmem,
    drm_clients::{DrmClients, Vram},
    error::Result,
    kernel_files::{DRM_CLASS, DRM_NODES, drm_device, drm_names, field, numbered, text},
    reserve::Reserves,
    source::Source,
};

const KERNEL_RELEASE: &str = "/proc/sys/kernel/osrelease";

#[derive(Debug)]
struct Drm {
    dmem: Dmem,
    clients: DrmClients,
    reserves: Reserves,
}

struct Card {
    render_node: PathBuf,
    driver: KernelDriver,
    address: String,
    pci_id: String,
}

pub(super) fn open(config: &InventoryConfig) -> Result<Box<dyn Source>> {
    if cards().is_empty() {
        return Err(Vendor::Intel.unavailable(format!("no xe or i915 device in {DRM_CLASS}")));
    }
    Ok(Box::new(Drm {
        dmem: Dmem::new(config),
        clients: DrmClients::default(),
        reserves: Reserves::default(),
    }))
}

/// Before Linux 6.16, xe adds to a client's cycles only when it leaves the engine, so the busiest look idle.
fn counts_running_work(release: &str) -> bool {
    let numbers = release.split(['.', '-']).take(2).map(|part| part.parse().unwrap_or(0));
    numbers.ge([6, 16])
}

/// Those whose render node this process has.
fn cards() -> Vec<Card> {
    let listed = numbered(Path::new(DRM_CLASS), "renderD").unwrap_or_default();
    let nodes =
        listed.iter().map(|(minor, _)| Path::new(DRM_NODES).join(format!("renderD{minor}")));
    nodes.filter(|node| node.exists()).filter_map(Card::at).collect()
}

impl Source for Drm {
    fn gpus(&self) -> Result<Vec<Result<GpuInfo>>> {
        Ok(self.reserves.remember(cards().iter().map(|card| self.describe(card)).collect()))
    }

    fn usage(&self, gpu: &GpuInfo) -> Result<GpuUsage> {
        ask(gpu, |card| self.usage_of(card)).inspect_err(|_| self.reserves.forget(&gpu.id))
    }

    fn activity(&self, gpu: &GpuInfo) -> Result<Activity> {
        ask(gpu, |card| match card.driver {
            KernelDriver::Xe if !counts_running_work(&text(Path::new(KERNEL_RELEASE))?) => {
                Err(io::Error::other("xe does not count work that is still running"))
            }
            _ => Ok(self.clients.activity(&card.address)),
        })
    }

    /// xe fails every ioctl for a GPU that is lost or wedged, and i915 only for one that is lost.
    fn fault(&self, gpu: &GpuInfo) -> Result<Option<String>> {
        ask(gpu, |card| card.vram().map(|_| None))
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

fn ask<T>(gpu: &GpuInfo, question: impl FnOnce(&Card) -> io::Result<T>) -> Result<T> {
    let card = cards().into_iter().find(|card| card.id() == gpu.id);
    let answer =
        card.ok_or_else(|| io::Error::other("it has gone")).and_then(|card| question(&card));
    answer.map_err(|error| Vendor::Intel.failed(format!("reading {}", gpu.id), error))
}

impl Card {
    fn at(render_node: PathBuf) -> Option<Self> {
        let uevent = text(&drm_device(&render_node).join("uevent")).ok()?;
        let driver = match field(&uevent, "DRIVER", '=')? {
            "xe" => KernelDriver::Xe,
            "i915" => KernelDriver::I915,
            _ => return None,
        };
        let [address, pci_id] = ["PCI_SLOT_NAME", "PCI_ID"].map(|key| field(&uevent, key, '='));
        Some(Self {
            render_node,
            driver,
            address: address?.to_lowercase(),
            pci_id: pci_id?.to_lowercase(),
        })
    }

    /// The limiter names it in the same way.
    fn id(&self) -> String {
        format!("PCI-{}", self.address)
    }

    fn vram(&self) -> io::Result<Vram> {
        regions::query(&self.render_node, self.driver)
    }
}

impl Drm {
    fn usage_of(&self, card: &Card) -> io::Result<GpuUsage> {
        let vram = card.vram()?;
        Ok(GpuUsage {
            free: vram.free,
            processes: self.clients.usage(&card.address, vram, &[]).ok(),
            counted_twice: Bytes::ZERO,
        })
    }

    fn describe(&self, card: &Card) -> Result<GpuInfo> {
        let id = card.id();
        let failed = |error| Vendor::Intel.failed(format!("describing {id}"), error);
        let vram = card.vram().map_err(failed)?;
        if vram.total == Bytes::ZERO {
            return Err(Vendor::Intel.skips(&id, "it is integrated, with unified memory"));
        }
        let usable =
            self.reserves.usable(&id, vram.total, || self.usage_of(card)).map_err(failed)?;
        Ok(GpuInfo {
            id,
            vendor: Vendor::Intel,
            // The kernel has no product names.
            model: format!("Intel {}", card.pci_id),
            total: vram.total,
            usable,
            device_nodes: vec![card.render_node.clone()],
            other_names: drm_names(&card.render_node),
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn xes_cycles_are_trusted_from_linux_6_16() {
        let releases = ["6.8.0-51-generic", "6.15.11", "6.16-rc7", "7.0.1", ""];
        assert_eq!(releases.map(super::counts_running_work), [false, false, true, true, false]);
    }
}
