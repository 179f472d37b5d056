//! Inventory through NVML, which needs no context.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use nvml_wrapper::{
    Device, Nvml,
    enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus},
    enums::device::{SampleValue, UsedGpuMemory},
    error::NvmlError,
    structs::device::FieldId,
    sys_exports::field_id::{NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, NVML_FI_DEV_REMAPPED_FAILURE},
};

use super::{activity::Samples, cgroup_limits::CgroupLimits};
use crate::{
    Activity, Bytes, CgroupLayer, GpuInfo, GpuUsage, InventoryConfig, ProcessUsage, Vendor,
    error::Result,
    source::{Source, limiting_failed},
};

const LIBRARY: &str = "libnvidia-ml.so.1";
/// Under a driver root: an install folder such as GKE's, then the distributions' layouts and Bottlerocket's.
const LIBRARY_DIRS: [&str; 9] = [
    "lib64",
    "usr/lib64",
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib/x86_64-linux-gnu/nvidia/current",
    "usr/lib/aarch64-linux-gnu/nvidia/current",
    "usr/lib/nvidia/tesla",
    "usr/lib",
    "lib",
];
const SHARED_NODES: [&str; 3] = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];
/// Fields that are zero on a sound GPU. They are states, not events, so they clear on recovery,
/// and no program's error (such as Xid 13 or 31) sets them.
const FAULTS: [(u32, &str); 2] = [
    (NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, "the driver asks for a reset, a drain or a reboot"),
    (NVML_FI_DEV_REMAPPED_FAILURE, "bad memory could not be remapped"),
];

#[derive(Debug)]
struct Driver {
    nvml: Nvml,
    cgroup_limits: Option<CgroupLimits>,
    samples: Samples,
}

pub(super) fn open(config: &InventoryConfig) -> Result<Box<dyn Source>> {
    let library = config.nvidia_driver_root.as_deref().map_or(Ok(LIBRARY.into()), find_library)?;
    match Nvml::builder().lib_path(library.as_os_str()).init() {
        Ok(nvml) => Ok(Box::new(Driver {
            nvml,
            cgroup_limits: CgroupLimits::bind(&library),
            samples: Samples::default(),
        })),
        Err(NvmlError::LibloadingError(cause)) => Err(Vendor::Nvidia.unavailable(cause)),
        Err(error) => Err(Vendor::Nvidia.unavailable(format!("NVML does not start: {error}"))),
    }
}

impl Source for Driver {
    fn gpus(&self) -> Result<Vec<Result<GpuInfo>>> {
        let count = self
            .nvml
            .device_count()
            .map_err(|error| Vendor::Nvidia.failed("counting GPUs", error))?;
        let gpu = |index| {
            let described = self.nvml.device_by_index(index).and_then(|device| describe(&device));
            described
                .map_err(|error| Vendor::Nvidia.failed(format!("describing GPU {index}"), error))?
        };
        Ok((0..count).map(gpu).collect())
    }

    fn usage(&self, gpu: &GpuInfo) -> Result<GpuUsage> {
        ask(&self.nvml, gpu, |device| {
            let (free, processes) = (Bytes::new(device.memory_info()?.free), processes(device));
            let listed: Bytes = processes.iter().flatten().map(|process| process.used).sum();
            let beyond = |free| listed.saturating_sub(gpu.usable.saturating_sub(free));
            // An allocation between the two calls looks the same, until the GPU is asked again.
            let counted_twice = match beyond(free) {
                Bytes::ZERO => Bytes::ZERO,
                first => first.min(beyond(Bytes::new(device.memory_info()?.free))),
            };
            Ok(GpuUsage { free, processes, counted_twice })
        })
    }

    fn fault(&self, gpu: &GpuInfo) -> Result<Option<String>> {
        ask(&self.nvml, gpu, |device| {
            device.memory_info()?;
            // Older drivers and smaller GPUs lack some of the fields, or the call.
            let fields = device.field_values_for(&FAULTS.map(|(field, _)| FieldId(field)));
            let is_set = |sample: &std::result::Result<SampleValue, _>| {
                matches!(
                    sample,
                    Ok(SampleValue::U32(1..) | SampleValue::U64(1..) | SampleValue::I64(1..))
                )
            };
            let mut samples = fields.unwrap_or_default().into_iter().zip(FAULTS);
            let fault = samples
                .find(|(sample, _)| sample.as_ref().is_ok_and(|sample| is_set(&sample.value)));
            Ok(fault.map(|(_, (_, meaning))| meaning.into()))
        })
    }

    fn activity(&self, gpu: &GpuInfo) -> Result<Activity> {
        ask(&self.nvml, gpu, |device| self.samples.activity(&gpu.id, device))
    }

    /// Asks about each pair, since a link's own far end may be a switch.
    fn links(&self, gpu: &GpuInfo) -> Result<Vec<String>> {
        ask(&self.nvml, gpu, |device| {
            let neighbour = |index| {
                let other = self.nvml.device_by_index(index).ok()?;
                let id = other.uuid().ok().filter(|id| *id != gpu.id)?;
                let status = device.p2p_status(&other, P2pCapabilitiesIndex::NvLink).ok()?;
                (status == P2pStatus::Ok).then_some(id)
            };
            Ok((0..self.nvml.device_count()?).filter_map(neighbour).collect())
        })
    }

    fn limit_cgroup(
        &self,
        gpu: &GpuInfo,
        cgroup: &Path,
        limit: Option<Bytes>,
    ) -> Result<Option<CgroupLayer>> {
        let Some(limits) = &self.cgroup_limits else { return Ok(None) };
        let device = self.nvml.device_by_uuid(gpu.id.as_str()).map_err(Into::into);
        device
            .and_then(|device| limits.limit(&device, cgroup, limit))
            .map_err(|error| limiting_failed(gpu, cgroup, error))
    }
}

fn ask<T>(
    nvml: &Nvml,
    gpu: &GpuInfo,
    question: impl FnOnce(&Device) -> std::result::Result<T, NvmlError>,
) -> Result<T> {
    let answer = nvml.device_by_uuid(gpu.id.as_str()).and_then(|device| question(&device));
    answer.map_err(|error| Vendor::Nvidia.failed(format!("reading {}", gpu.id), error))
}

/// Skips links that lead out of `root`: a node's absolute links mean other files in a container.
pub(super) fn find_library(root: &Path) -> Result<PathBuf> {
    let inside = fs::canonicalize(root).ok().and_then(|root| {
        let found = LIBRARY_DIRS.iter().map(|dir| fs::canonicalize(root.join(dir).join(LIBRARY)));
        found.flatten().find(|library| library.starts_with(&root))
    });
    inside
        .ok_or_else(|| Vendor::Nvidia.unavailable(format!("no {LIBRARY} under {}", root.display())))
}

/// The inner error is for a GPU that answers, and is of a kind that is skipped.
fn describe(device: &Device) -> std::result::Result<Result<GpuInfo>, NvmlError> {
    let id = device.uuid()?;
    if device.mig_mode().is_ok_and(|mode| mode.current != 0) {
        return Ok(Err(
            Vendor::Nvidia.skips(&id, "MIG is enabled, and its instances are not shared")
        ));
    }
    let memory = match device.memory_info() {
        Err(NvmlError::NotSupported) => {
            return Ok(Err(Vendor::Nvidia
                .skips(&id, "it has unified memory, of which the driver gives no size")));
        }
        memory => memory?,
    };
    #[cfg(target_os = "linux")]
    let name = format!("nvidia{}", device.minor_number()?);
    #[cfg(not(target_os = "linux"))]
    let name = format!("nvidia{}", device.index()?);
    let shared_nodes = SHARED_NODES.iter().map(PathBuf::from).filter(|node| node.exists());
    let address = device
        .pci_info()
        .map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
    Ok(Ok(GpuInfo {
        id,
        vendor: Vendor::Nvidia,
        model: device.name()?,
        total: Bytes::new(memory.total),
        usable: Bytes::new(memory.total.saturating_sub(memory.reserved)),
        device_nodes: shared_nodes.chain([Path::new("/dev").join(&name)]).collect(),
        other_names: address.into_iter().chain([name]).collect(),
    }))
}

fn processes(device: &Device) -> Option<Vec<ProcessUsage>> {
    let compute = device.running_compute_processes().ok()?;
    let graphics = device.running_graphics_processes().unwrap_or_default();
    let under_mps = device.mps_running_compute_processes().unwrap_or_default();
    // A process that is in several lists has the same figure in each.
    let mut by_pid = BTreeMap::new();
    for process in compute.into_iter().chain(graphics).chain(under_mps) {
        let UsedGpuMemory::Used(used) = process.used_gpu_memory else { return None };
        let (pid, used) = (process.pid, Bytes::new(used));
        by_pid.insert(pid, ProcessUsage { pid, used, shared: Bytes::ZERO });
    }
    Some(by_pid.into_values().collect())
}
