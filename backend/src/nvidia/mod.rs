//! All that the backend knows about NVIDIA.

mod activity;
mod cgroup_limits;
mod cuda;
mod nvml;

use crate::{ContainerRuntime, Conventions, support::Support};

pub(crate) static SUPPORT: Support = Support {
    sizes: cuda::sizes,
    open: cuda::open,
    inventory: nvml::open,
    conventions: Conventions {
        undercounts: false,
        needs_vulkan_layer: true,
        runtime: Some(ContainerRuntime {
            variable: "NVIDIA_VISIBLE_DEVICES",
            no_gpus: "void",
            mount_dir: "/var/run/nvidia-container-devices",
            cdi_kind: "nvidia.com/gpu",
            driver_mount: "/usr/local/nvidia",
            find_driver: nvml::find_library,
        }),
        program_variable: Some(("CUDA_VISIBLE_DEVICES", "GPU-")),
        // The GPU Operator writes paused-for-driver-upgrade and paused-for-mig-change.
        upgrade_label: Some(("nvidia.com/gpu.deploy.", "paused-for-")),
    },
};
