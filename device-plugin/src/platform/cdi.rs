//! CDI specs: finding one that names the node's GPUs, or having NVIDIA's toolkit make one.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{
    node_root::NodeRoot,
    settings::{Driver, nvidia},
    toolkit,
};
use crate::host::atomic_file;

pub(super) const OWN_KIND: &str = "gpuquota.io/gpu";
const OWN_FILE: &str = "gpuquota.io-gpu.json";
const RETRY_AFTER: Duration = Duration::from_mins(1);

#[derive(Deserialize)]
struct Spec {
    kind: String,
    devices: Vec<Device>,
}

#[derive(Deserialize)]
struct Device {
    name: Value,
}

impl Spec {
    fn names(&self, gpus: &[String]) -> bool {
        gpus.iter().all(|gpu| self.devices.iter().any(|device| device.name == **gpu))
    }
}

/// Only the toolkit's own kind: a spec that another device plugin left behind is never renewed.
pub(super) fn kind_that_names(
    node: &NodeRoot,
    dirs: &[PathBuf],
    gpus: &[String],
) -> Option<&'static str> {
    let kind = nvidia()?.cdi_kind;
    let files = dirs.iter().flat_map(|dir| node.files_in(dir));
    let files =
        files.filter(|file| file.extension().is_some_and(|it| it == "json" || it == "yaml"));
    // JSON is YAML too.
    let mut specs = files.filter_map(|file| serde_saphyr::from_str::<Spec>(&node.read(file)?).ok());
    specs.any(|spec| spec.kind == kind && spec.names(gpus)).then_some(kind)
}

/// Remembers what its last spec was made for.
#[derive(Default)]
pub(super) struct Generator(Option<(Inputs, Instant, Result<(), String>)>);

type Inputs = (Driver, Vec<String>);

impl Generator {
    /// `None` where the node has no toolkit.
    pub(super) fn keep_current(
        &mut self,
        node: &NodeRoot,
        driver: &Driver,
        gpus: &[String],
        dir: &Path,
    ) -> Option<Result<(), String>> {
        let (command, wanted, path) =
            (toolkit::command(node)?, (driver.clone(), gpus.to_vec()), dir.join(OWN_FILE));
        self.0.take_if(|(made_for, at, outcome)| {
            // A lost GPU is no reason: the toolkit would fail on it, and the spec still serves the rest.
            let (for_driver, for_gpus) = made_for;
            for_driver != driver
                || !gpus.iter().all(|gpu| for_gpus.contains(gpu))
                || if outcome.is_ok() { !path.exists() } else { at.elapsed() >= RETRY_AFTER }
        });
        let (.., outcome) = self.0.get_or_insert_with(|| {
            let outcome = generate(node, &command, driver, gpus, &path);
            (wanted, Instant::now(), outcome.map_err(|error| format!("{error:#}")))
        });
        Some(outcome.clone())
    }
}

/// The toolkit runs in the node's root, so that the paths that it writes are the node's.
fn generate(
    node: &NodeRoot,
    command: &Path,
    driver: &Driver,
    gpus: &[String],
    path: &Path,
) -> anyhow::Result<()> {
    let (vendor, class) = OWN_KIND.split_once('/').unwrap_or_default();
    let mut generate = Command::new("timeout");
    generate.args(["60", "chroot"]).arg(&node.0).arg(command);
    generate.args([
        "cdi",
        "generate",
        "--format=json",
        "--device-name-strategy=uuid",
        "--vendor",
        vendor,
        "--class",
        class,
    ]);
    generate.arg("--driver-root").arg(&driver.root).arg("--dev-root").arg(&driver.device_root);
    generate.arg("--nvidia-cdi-hook-path").arg(command.with_file_name("nvidia-cdi-hook"));
    // It prints by way of a temporary file, and only the root's submounts can be written.
    generate.env("TMPDIR", "/run");
    // The image's library path means nothing on the node.
    let output = generate
        .env_remove("LD_LIBRARY_PATH")
        .stdin(Stdio::null())
        .output()
        .context("running timeout")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    // Its log lines begin with the time, which would make each failure a new one.
    let last = errors.lines().last().map(|line| line.split_once("msg=").map_or(line, |it| it.1));
    ensure!(
        output.status.success(),
        "{} failed: {:.300}",
        command.display(),
        last.unwrap_or_default()
    );
    let spec: Spec = serde_json::from_slice(&output.stdout).context("reading its output")?;
    ensure!(spec.names(gpus), "{} left out a GPU", command.display());
    atomic_file::write(path, &output.stdout).with_context(|| format!("writing {}", path.display()))
}
