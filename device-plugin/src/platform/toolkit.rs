//! The settings of NVIDIA's container toolkit.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::node_root::NodeRoot;

const CONFIG: &str = "/etc/nvidia-container-runtime/config.toml";
/// The GPU Operator's copy has its own, beside its programs.
const OWN_CONFIG: &str = ".config/nvidia-container-runtime/config.toml";
/// The GPU Operator's, and the package's.
const PROGRAM_DIRS: [&str; 2] = ["/usr/local/nvidia/toolkit", "/usr/bin"];

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Toolkit {
    pub accepts_variable: bool,
    pub accepts_mounts: bool,
    /// It takes a bare UUID for a device of a CDI kind, which under the GPU Operator has none.
    pub is_in_cdi_mode: bool,
}

pub(super) fn is_runtime(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("nvidia-container-runtime") || name == "nvidia-oci"
}

impl Toolkit {
    /// `None` where a handler's program is not NVIDIA's.
    pub(super) fn behind(node: &NodeRoot, program: &Path) -> Option<Self> {
        if !is_runtime(program) {
            return None;
        }
        let text = node.read(program.with_file_name(OWN_CONFIG)).or_else(|| node.read(CONFIG));
        let config: Value = toml::from_str(&text.unwrap_or_default()).unwrap_or_default();
        let mode = program
            .extension()
            .and_then(|it| it.to_str())
            .or(config["nvidia-container-runtime"]["mode"].as_str());
        Some(Self {
            accepts_variable: config["accept-nvidia-visible-devices-envvar-when-unprivileged"]
                != false,
            accepts_mounts: config["accept-nvidia-visible-devices-as-volume-mounts"] == true,
            is_in_cdi_mode: mode == Some("cdi"),
        })
    }
}

/// Where `nvidia-ctk` is on the node.
pub(super) fn command(node: &NodeRoot) -> Option<PathBuf> {
    let mut paths = PROGRAM_DIRS.iter().map(|dir| Path::new(dir).join("nvidia-ctk"));
    paths.find(|path| node.resolve(path).exists())
}
