//! What the container runtime must add to a container for it to have its GPUs.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use gpuquota_backend::Vendor;
use gpuquota_ledger::{AGENT_PATH, LEDGER_PATH, LIBRARY_PATH, LIMITS_PATH, PRELOAD_PATH};
use gpuquota_vulkan_files::{self as vulkan, MANIFEST_PATHS};
use k8s_openapi::api::core::v1::Container;

use crate::{
    host::StateDirectory,
    platform::Access,
    state::{ContainerId, GpuReading, Node},
};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct ContainerEdits {
    pub env: BTreeMap<String, String>,
    /// By path in the container.
    pub mounts: BTreeMap<PathBuf, Source>,
    pub device_nodes: BTreeSet<PathBuf>,
    pub cdi_names: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Source {
    ReadOnly(PathBuf),
    Writable(PathBuf),
}

/// A prepared container's GPUs, its limiter, and the files that it shares with the agent.
pub(crate) fn of(
    access: &Access,
    directory: &StateDirectory,
    node: &Node,
    id: &ContainerId,
    container: &Container,
) -> ContainerEdits {
    let is_own =
        |gpu: &&GpuReading| node.allocations.get(id).is_some_and(|one| one.gpus.contains(&gpu.id));
    let own: Vec<_> = node.reading.gpus.iter().filter(is_own).collect();
    let security = container.security_context.as_ref();
    let mut edits = edits(access, &own, security.is_some_and(|one| one.privileged == Some(true)));
    let ([library, preload], folder) = (directory.limiters.files(), directory.folder(id));
    edits.mounts.extend([
        (LIBRARY_PATH.into(), Source::ReadOnly(library)),
        (PRELOAD_PATH.into(), Source::ReadOnly(preload)),
        (LIMITS_PATH.into(), Source::ReadOnly(folder.limits_path())),
        (AGENT_PATH.into(), Source::ReadOnly(directory.socket_directory(id))),
        (LEDGER_PATH.into(), Source::Writable(folder.ledger_path())),
    ]);
    if let Some(files) = directory.limiters.vulkan_files() {
        edits.mounts.extend(vulkan_layer(files, &own, container));
    }
    edits
}

/// `gpus` are all one vendor's.
fn edits(access: &Access, gpus: &[&GpuReading], privileged: bool) -> ContainerEdits {
    let mut edits = ContainerEdits::default();
    // The image may ask a vendor's runtime for all GPUs, which it would grant.
    for runtime in Vendor::ALL.iter().filter_map(|vendor| vendor.conventions().runtime.as_ref()) {
        edits.env.insert(runtime.variable.into(), runtime.no_gpus.into());
    }
    let Some(conventions) = gpus.first().map(|gpu| gpu.vendor.conventions()) else { return edits };
    let ids = || gpus.iter().map(|gpu| gpu.id.as_str());
    let list = ids().collect::<Vec<_>>().join(",");
    match (&conventions.runtime, access) {
        (Some(runtime), Access::Env { prefix }) => {
            let names: Vec<_> = ids().map(|id| format!("{prefix}{id}")).collect();
            edits.env.insert(runtime.variable.into(), names.join(","));
        }
        (Some(runtime), Access::VolumeMounts) => {
            edits.env.insert(runtime.variable.into(), runtime.mount_dir.into());
            let marker =
                |id| (Path::new(runtime.mount_dir).join(id), Source::ReadOnly("/dev/null".into()));
            edits.mounts.extend(ids().map(marker));
        }
        (Some(_), Access::Cdi { kind }) => {
            edits.cdi_names.extend(ids().map(|id| format!("{kind}={id}")))
        }
        (runtime, _) => {
            edits.device_nodes.extend(gpus.iter().flat_map(|gpu| gpu.device_nodes.clone()));
            if let (Some(runtime), Access::Direct { driver: Some(dir) }) = (runtime, access) {
                edits.mounts.insert(runtime.driver_mount.into(), Source::ReadOnly(dir.clone()));
            }
        }
    }
    // It can open every GPU, and has a limit of zero on all but its own.
    if let Some((variable, form)) = conventions.program_variable
        && privileged
        && ids().all(|id| id.starts_with(form))
    {
        edits.env.insert(variable.into(), list);
    }
    edits
}

/// The mounts of the Vulkan layer, for GPUs that need it. The manifest keeps out of the container's
/// own volumes: in a read-only one the container would not start, and in any other a file would stay.
fn vulkan_layer(
    [library, manifest]: [PathBuf; 2],
    gpus: &[&GpuReading],
    container: &Container,
) -> Vec<(PathBuf, Source)> {
    let volumes = || container.volume_mounts.iter().flatten();
    let is_clear = |path: &&str| {
        !volumes()
            .any(|volume| Path::new(path).starts_with(Path::new("/").join(&volume.mount_path)))
    };
    let is_needed = gpus.iter().any(|gpu| gpu.vendor.conventions().needs_vulkan_layer);
    match MANIFEST_PATHS.into_iter().find(is_clear) {
        Some(path) if is_needed => vec![
            (vulkan::LIBRARY_PATH.into(), Source::ReadOnly(library)),
            (path.into(), Source::ReadOnly(manifest)),
        ],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::VolumeMount;

    use super::*;
    use crate::state::fixtures::gpu;

    const CDI: Access = Access::Cdi { kind: "nvidia.com/gpu" };

    fn by(access: Access, privileged: bool) -> ContainerEdits {
        edits(&access, &[&gpu(0), &gpu(2)], privileged)
    }

    fn visible(value: &str) -> ContainerEdits {
        let env = [("NVIDIA_VISIBLE_DEVICES".into(), value.into())].into();
        ContainerEdits { env, ..ContainerEdits::default() }
    }

    #[test]
    fn each_method_names_the_gpus_in_its_own_way_and_no_other() {
        assert_eq!(by(Access::Env { prefix: "" }, false), visible("GPU-0,GPU-2"));
        assert_eq!(by(Access::Env { prefix: "k=" }, false), visible("k=GPU-0,k=GPU-2"));

        let cdi_names = vec!["nvidia.com/gpu=GPU-0".into(), "nvidia.com/gpu=GPU-2".into()];
        assert_eq!(by(CDI, false), ContainerEdits { cdi_names, ..visible("void") });

        let dir = "/var/run/nvidia-container-devices";
        let marker = |id| (format!("{dir}/{id}").into(), Source::ReadOnly("/dev/null".into()));
        let mounts = ["GPU-0", "GPU-2"].map(marker).into();
        assert_eq!(by(Access::VolumeMounts, false), ContainerEdits { mounts, ..visible(dir) });

        let mounts = [("/usr/local/nvidia".into(), Source::ReadOnly("/opt/nvidia".into()))].into();
        let device_nodes =
            ["/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia2"].map(Into::into).into();
        assert_eq!(
            by(Access::Direct { driver: Some("/opt/nvidia".into()) }, false),
            ContainerEdits { mounts, device_nodes, ..visible("void") }
        );
    }

    #[test]
    fn other_vendors_gpus_are_given_as_device_nodes_whatever_the_method() {
        let nodes = ["/dev/kfd", "/dev/dri/renderD128"].map(PathBuf::from);
        let amd = GpuReading { vendor: Vendor::Amd, device_nodes: nodes.to_vec(), ..gpu(0) };
        assert_eq!(
            edits(&CDI, &[&amd], false),
            ContainerEdits { device_nodes: nodes.into(), ..visible("void") }
        );
    }

    #[test]
    fn only_nvidias_containers_get_the_vulkan_layer_and_never_inside_a_volume() {
        let manifest_path = |vendor, volumes: &[&str]| {
            let mount =
                |path: &&str| VolumeMount { mount_path: (*path).into(), ..Default::default() };
            let volume_mounts = Some(volumes.iter().map(mount).collect());
            let container = Container { volume_mounts, ..Container::default() };
            let mounts = vulkan_layer(
                ["so", "json"].map(Into::into),
                &[&GpuReading { vendor, ..gpu(0) }],
                &container,
            );
            mounts.last().map(|(path, _)| path.display().to_string())
        };
        for (vendor, volumes, expected) in [
            (Vendor::Nvidia, &["/etc/vulkan/icd.d"][..], Some(MANIFEST_PATHS[0])),
            (Vendor::Nvidia, &["/etc/vulkan/"], Some(MANIFEST_PATHS[1])),
            (Vendor::Nvidia, &["etc/vulkan/implicit_layer.d", "/etc/xdg"], Some(MANIFEST_PATHS[2])),
            (Vendor::Nvidia, &["/etc/vulkan", "/etc/xdg", "/usr/local"], None),
            (Vendor::Amd, &[], None),
            (Vendor::Intel, &[], None),
        ] {
            assert_eq!(manifest_path(vendor, volumes).as_deref(), expected, "{vendor} {volumes:?}");
        }
    }

    #[test]
    fn a_privileged_container_is_pointed_at_its_own_gpus() {
        assert_eq!(by(CDI, true).env["CUDA_VISIBLE_DEVICES"], "GPU-0,GPU-2");
    }
}
