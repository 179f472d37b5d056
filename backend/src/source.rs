//! What an inventory learns from one vendor's driver.

use std::{
    fmt::{Debug, Display},
    path::{Path, PathBuf},
};

use crate::{Bytes, UnifiedGpuError, Vendor, error::Result};

/// Where to look for drivers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct InventoryConfig {
    /// A file system root or install folder that holds the NVIDIA driver, such as a node's root
    /// mounted into a container. `None` leaves the search to the dynamic loader.
    pub nvidia_driver_root: Option<PathBuf>,
    /// The cgroup v2 root whose `dmem.capacity` lists regions. `None` leaves dmem alone.
    /// For gpuquota's own servers; not stable.
    #[doc(hidden)]
    pub dmem_root: Option<PathBuf>,
}

/// What holds a cgroup to its limit. For gpuquota's own servers; not stable.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CgroupLayer {
    /// NVIDIA's driver.
    Driver,
    /// The kernel's dmem controller.
    Kernel,
}

/// What a GPU is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// A lasting identity: the vendor's UUID where there is one, as `GPU-…`, or else `PCI-…` or `KFD-…`.
    pub id: String,
    /// Its maker.
    pub vendor: Vendor,
    /// The product's name.
    pub model: String,
    /// Installed memory.
    pub total: Bytes,
    /// Installed memory less the driver's own reserve. AMD's and Intel's drivers do not state
    /// theirs, so it is taken as the memory in use that no process accounts for, up to 1Gi.
    /// An inventory measures that once, and again after the GPU has been away.
    pub usable: Bytes,
    /// The device nodes that a process needs in order to use it.
    pub device_nodes: Vec<PathBuf>,
    /// What other tools call it, such as its PCI address, `nvidia0` or `card1`.
    pub other_names: Vec<String>,
}

/// What a GPU holds at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuUsage {
    /// Memory that nobody holds.
    pub free: Bytes,
    /// Each process's part, or `None` where the driver does not tell.
    pub processes: Option<Vec<ProcessUsage>>,
    /// How far NVIDIA's figures for the processes add up beyond what the GPU holds, as they do if
    /// the driver lists imported memory under its importer too. Zero for other vendors.
    pub counted_twice: Bytes,
}

/// One process's memory on one GPU, context included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProcessUsage {
    /// Its ID, as the driver reports it: usually in the host's PID namespace.
    pub pid: u32,
    /// What it holds.
    pub used: Bytes,
    /// The part of `used` that other processes' figures may count too. NVIDIA's driver reports none.
    pub shared: Bytes,
}

/// Who has given a GPU work since the last time that this was asked. For gpuquota's own servers; not stable.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// The IDs of the processes that have.
    pub active: Vec<u32>,
    /// Those of which the driver cannot tell.
    pub unknown: Vec<u32>,
}

/// Whether a GPU is fit for new work. A program's own errors never make it unfit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// The driver answers, and reports no fault.
    Healthy,
    /// It is lost or needs attention, for this reason.
    Faulty(String),
}

/// One vendor's inventory.
pub(crate) trait Source: Debug + Send + Sync {
    fn gpus(&self) -> Result<Vec<Result<GpuInfo>>>;
    fn usage(&self, gpu: &GpuInfo) -> Result<GpuUsage>;
    /// The fault that the driver reports, or an error where the GPU does not answer.
    fn fault(&self, gpu: &GpuInfo) -> Result<Option<String>>;
    fn activity(&self, gpu: &GpuInfo) -> Result<Activity> {
        Err(gpu.vendor.failed("reading activity", "the driver does not tell"))
    }
    fn links(&self, _: &GpuInfo) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
    fn limit_cgroup(&self, _: &GpuInfo, _: &Path, _: Option<Bytes>) -> Result<Option<CgroupLayer>> {
        Ok(None)
    }
}

pub(crate) fn limiting_failed(
    gpu: &GpuInfo,
    cgroup: &Path,
    cause: impl Display,
) -> UnifiedGpuError {
    gpu.vendor.failed(format!("setting the limit of {cgroup:?} on {}", gpu.id), cause)
}
