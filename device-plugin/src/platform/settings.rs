//! What the flags say of the platform, and the search for the driver where they are silent.

use std::path::PathBuf;

use gpuquota_backend::{ContainerRuntime, Vendor};

use super::node_root::NodeRoot;

/// The GPU Operator writes where its driver is here.
const OPERATOR_STATUS: &str = "/run/nvidia/validations/driver-ready";
/// Holds the driver's files and nothing else, so it can be mounted into containers.
pub(super) const GKE_DRIVER: &str = "/home/kubernetes/bin/nvidia";
pub(super) const OPERATOR_DRIVER: &str = "/run/nvidia/driver";
const USUAL_ROOTS: [&str; 3] = [OPERATOR_DRIVER, GKE_DRIVER, "/"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Method {
    /// Choose one of the other methods from the node's configuration
    Auto,
    /// Name the GPUs as CDI devices
    Cdi,
    /// Set NVIDIA_VISIBLE_DEVICES, which NVIDIA's container runtime reads
    Env,
    /// Name the GPUs in mounts, for an NVIDIA runtime that ignores that variable
    VolumeMounts,
    /// Mount the device nodes and the driver's directory, without NVIDIA's runtime
    Direct,
}

#[derive(Clone, clap::Args)]
#[group(id = "platform")]
pub(crate) struct Settings {
    /// How containers are given NVIDIA GPUs; other vendors' GPUs are always given as device nodes
    #[arg(long = "gpu-access", value_enum, default_value_t = Method::Env)]
    pub method: Method,
    /// The path at which the node's / is mounted, to find the driver and the runtime's settings
    #[arg(long, value_name = "DIR", required_if_eq("method", "auto"))]
    pub node_root: Option<PathBuf>,
    /// The path at which the node's NVIDIA driver is mounted in the agent's container
    ///
    /// By default the agent searches under --node-root, or without that, on its own library path.
    #[arg(long, value_name = "DIR")]
    pub nvidia_driver_root: Option<PathBuf>,
    /// The NVIDIA driver's directory on the node, which --gpu-access=direct mounts into containers
    #[arg(long, value_name = "DIR")]
    pub nvidia_driver_dir: Option<PathBuf>,
    /// The RuntimeClass that the webhook gives GPU pods; --gpu-access=auto inspects its runtime
    #[arg(long, value_name = "NAME")]
    pub runtime_class: Option<String>,
    /// The path at which the node's /run/cdi is mounted, so that the agent can write a CDI spec
    #[arg(long, value_name = "DIR")]
    pub cdi_dir: Option<PathBuf>,
}

/// By their paths on the node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Driver {
    pub root: PathBuf,
    /// The directory that has its `dev`.
    pub device_root: PathBuf,
    /// Its real name has the driver's version.
    pub library: PathBuf,
}

pub(super) fn nvidia() -> Option<&'static ContainerRuntime> {
    Vendor::Nvidia.conventions().runtime.as_ref()
}

impl Settings {
    pub(crate) fn node(&self) -> Option<NodeRoot> {
        self.node_root.clone().map(NodeRoot)
    }

    /// Where the agent is to load the driver from. It may arrive, or move, at any time.
    /// If a search of the usual places has found nothing, it also gives the message for that.
    pub(crate) fn driver_as_seen(&self) -> (Option<PathBuf>, Option<String>) {
        let Some(node) = self.node().filter(|_| self.nvidia_driver_root.is_none()) else {
            return (self.nvidia_driver_root.clone(), None);
        };
        let root = self.driver(&node).map(|driver| driver.root);
        let not_found = (root.is_none() && self.nvidia_driver_dir.is_none()).then(|| {
            format!(
                "NVIDIA's driver is in none of {}; if the node has it elsewhere, set the chart's nvidia.driverRoot",
                USUAL_ROOTS.join(", ")
            )
        });
        (Some(node.resolve(&root.unwrap_or_else(|| "/".into()))), not_found)
    }

    pub(super) fn driver(&self, node: &NodeRoot) -> Option<Driver> {
        let status = node.read(OPERATOR_STATUS).unwrap_or_default();
        let stated =
            |key: &str| status.lines().find_map(|line| line.strip_prefix(key)).map(PathBuf::from);
        let usual = stated("NVIDIA_DRIVER_ROOT=").into_iter().chain(USUAL_ROOTS.map(Into::into));
        let roots =
            self.nvidia_driver_dir.clone().map_or_else(|| usual.collect(), |root| vec![root]);
        roots.into_iter().find_map(|root| {
            let library = (nvidia()?.find_driver)(&node.resolve(&root)).ok()?;
            let has_own_devices = node.resolve(&root.join("dev/nvidiactl")).exists();
            let device_root = if has_own_devices { root.clone() } else { "/".into() };
            Some(Driver { root, device_root, library })
        })
    }
}
