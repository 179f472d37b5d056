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
    /// By the first of the others that the node's configuration allows
    Auto,
    /// By CDI name
    Cdi,
    /// By the variable that the vendor's container runtime reads
    Env,
    /// By that variable's volume-mount form
    VolumeMounts,
    /// By device nodes and the driver's directory, with no vendor runtime
    Direct,
}

#[derive(Clone, clap::Args)]
#[group(id = "platform")]
pub(crate) struct Settings {
    /// How containers get NVIDIA GPUs; those of other vendors are always given directly
    #[arg(long = "gpu-access", value_enum, default_value_t = Method::Env)]
    pub method: Method,
    /// Where the agent sees the node's root directory, in which it looks for what no flag says
    #[arg(long, value_name = "DIR", required_if_eq("method", "auto"))]
    pub node_root: Option<PathBuf>,
    /// Where the agent sees the node's NVIDIA driver [default: searched for under --node-root, or else on its own library path]
    #[arg(long, value_name = "DIR")]
    pub nvidia_driver_root: Option<PathBuf>,
    /// The same directory on the node. Direct access mounts it into containers
    #[arg(long, value_name = "DIR")]
    pub nvidia_driver_dir: Option<PathBuf>,
    /// The runtime class that GPU pods are given
    #[arg(long, value_name = "NAME")]
    pub runtime_class: Option<String>,
    /// Where the agent sees the node's /run/cdi, so that it can write a CDI spec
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
    pub(crate) fn driver_as_seen(&self) -> Option<PathBuf> {
        self.nvidia_driver_root.clone().or_else(|| {
            let node = self.node()?;
            Some(node.resolve(&self.driver(&node).map_or("/".into(), |driver| driver.root)))
        })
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
