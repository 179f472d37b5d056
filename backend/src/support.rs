//! What each vendor's module provides.

use std::path::{Path, PathBuf};

use crate::{Bytes, InventoryConfig, error::Result, runtime::Runtime, source::Source};

pub(crate) struct Support {
    /// The size of each GPU that the runtime shows this process. Creates no context.
    pub sizes: fn() -> Result<Vec<Bytes>>,
    /// Takes an index that `sizes` has shown to exist.
    pub open: fn(usize) -> Result<Box<dyn Runtime>>,
    pub inventory: fn(&InventoryConfig) -> Result<Box<dyn Source>>,
    pub conventions: Conventions,
}

/// How a vendor's GPUs are handled in Kubernetes. For gpuquota's own servers; not stable.
#[doc(hidden)]
#[derive(Debug)]
pub struct Conventions {
    /// `None` where device nodes are all that a container needs.
    pub runtime: Option<ContainerRuntime>,
    /// A variable that narrows a program's GPUs, and how the identities that it takes begin.
    pub program_variable: Option<(&'static str, &'static str)>,
    /// The start of a node label's name, and a part of its value, while the driver is replaced.
    pub upgrade_label: Option<(&'static str, &'static str)>,
    /// Whether the driver's figure for a process can lack memory that the limiter counts.
    pub undercounts: bool,
    /// Whether Vulkan's memory is charged by the layer, and not at the kernel driver.
    pub needs_vulkan_layer: bool,
}

/// How a vendor's container runtime is asked for GPUs. For gpuquota's own servers; not stable.
#[doc(hidden)]
#[derive(Debug)]
pub struct ContainerRuntime {
    /// Tells it which GPUs to add.
    pub variable: &'static str,
    /// The value of that variable which adds none.
    pub no_gpus: &'static str,
    /// Where it also looks for mounts named after GPUs.
    pub mount_dir: &'static str,
    /// The part of a CDI name before the GPU's identity.
    pub cdi_kind: &'static str,
    /// Where the vendor's images look for the driver's files.
    pub driver_mount: &'static str,
    /// The driver's management library under a root, which shows that the driver is there.
    pub find_driver: fn(&Path) -> Result<PathBuf>,
}

impl Conventions {
    pub(crate) const NONE: Self = Self {
        runtime: None,
        program_variable: None,
        upgrade_label: None,
        undercounts: false,
        needs_vulkan_layer: false,
    };
}
