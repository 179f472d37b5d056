//! What the configuration of containerd or CRI-O says about handlers and CDI.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::node_root::NodeRoot;

const CONTAINERD: &str = "/etc/containerd/config.toml";
/// k3s and RKE2 run a containerd of their own, which does not read the usual file.
const RANCHER: [&str; 2] = [
    "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
    "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
];
/// In versions 2 and 3 of containerd's configuration.
const CRI_PLUGINS: [&str; 2] = ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"];
const USUAL_CDI_DIRS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];
/// With CRI-O, the toolkit may run as a hook of every container instead of as a handler.
const CRIO_HOOKS: [&str; 2] = ["/run/containers/oci/hooks.d", "/usr/share/containers/oci/hooks.d"];

#[derive(Debug, Default)]
pub(super) struct Runtime {
    pub default_handler: String,
    /// The program behind each handler.
    pub programs: BTreeMap<String, PathBuf>,
    /// Empty where CDI is off.
    pub cdi_dirs: Vec<PathBuf>,
}

impl Runtime {
    pub(super) fn program(&self, handler: &str) -> Option<&Path> {
        self.programs.get(handler).map(AsRef::as_ref)
    }
}

/// `version` is such as `containerd://2.1.4-k3s1`. `None` where no configuration can be read.
pub(super) fn read(node: &NodeRoot, version: &str) -> Option<Runtime> {
    match version.split_once("://")? {
        ("containerd", number) => containerd(node, !number.starts_with("1.")),
        ("cri-o", _) => Some(crio(node)),
        _ => None,
    }
}

fn parse(node: &NodeRoot, path: &Path) -> Option<Value> {
    toml::from_str(&node.read(path)?).ok()
}

fn containerd(node: &NodeRoot, is_version_2: bool) -> Option<Runtime> {
    let mut paths = RANCHER.into_iter().chain([CONTAINERD]).map(Path::new);
    let (path, main) = paths.find_map(|path| Some((path, parse(node, path)?)))?;
    let patterns = main["imports"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let imports =
        patterns.flat_map(|pattern| matching(node, &path.with_file_name("").join(pattern)));
    let imports: Vec<_> = imports.filter_map(|path| parse(node, &path)).collect();
    let mut cri = Value::Null;
    for file in [&main].into_iter().chain(&imports) {
        for table in CRI_PLUGINS.iter().filter_map(|plugin| file["plugins"].get(plugin)) {
            // Before version 2, an import replaces a plugin's whole table.
            if !is_version_2 {
                cri = Value::Null;
            }
            json_patch::merge(&mut cri, table);
        }
    }
    let has_cdi = cri["enable_cdi"].as_bool().unwrap_or(is_version_2);
    Some(Runtime {
        default_handler: cri["containerd"]["default_runtime_name"]
            .as_str()
            .unwrap_or("runc")
            .into(),
        programs: programs(&cri["containerd"]["runtimes"], "/options/BinaryName"),
        cdi_dirs: if has_cdi { cdi_dirs(&cri) } else { Vec::new() },
    })
}

fn crio(node: &NodeRoot) -> Runtime {
    let mut all = Value::Null;
    let paths = [PathBuf::from("/etc/crio/crio.conf")]
        .into_iter()
        .chain(node.files_in("/etc/crio/crio.conf.d".as_ref()));
    paths.filter_map(|path| parse(node, &path)).for_each(|file| json_patch::merge(&mut all, &file));
    let table = &all["crio"]["runtime"];
    let default_handler: String = table["default_runtime"].as_str().unwrap_or("crun").into();
    let mut programs = programs(&table["runtimes"], "/runtime_path");
    let hook = CRIO_HOOKS.iter().find_map(|dir| {
        let hook: Value = node.read(Path::new(dir).join("oci-nvidia-hook.json"))?.parse().ok()?;
        Some((default_handler.clone(), hook["hook"]["path"].as_str()?.into()))
    });
    programs.extend(hook);
    Runtime { default_handler, programs, cdi_dirs: cdi_dirs(table) }
}

fn programs(handlers: &Value, place: &str) -> BTreeMap<String, PathBuf> {
    let all = handlers.as_object().into_iter().flatten();
    all.filter_map(|(name, handler)| Some((name.clone(), handler.pointer(place)?.as_str()?.into())))
        .collect()
}

fn cdi_dirs(table: &Value) -> Vec<PathBuf> {
    serde_json::from_value(table["cdi_spec_dirs"].clone())
        .unwrap_or_else(|_| USUAL_CDI_DIRS.map(Into::into).into())
}

/// Imports have at most a `*` in their last part.
fn matching(node: &NodeRoot, pattern: &Path) -> Vec<PathBuf> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let wanted = name(pattern);
    let Some((start, end)) = wanted.split_once('*') else { return vec![pattern.into()] };
    let mut files = node.files_in(&pattern.with_file_name(""));
    files.retain(|file| name(file).starts_with(start) && name(file).ends_with(end));
    files
}
