//! The GPUs that take no new pods although they are sound.

use std::collections::BTreeMap;

use gpuquota_crds::{cause::Cause, gpu_selector::is_named, node::NodeSpec};
use gpuquota_size::Bytes;

use crate::state::GpuReading;

/// A device that another plugin has given to a container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HandedOut {
    pub resource: String,
    pub device_id: String,
}

pub(crate) struct Exclusions {
    /// The names in the chart's values.
    configured: Vec<String>,
    handed_out: Vec<HandedOut>,
    /// That of the node's `GpuNode`.
    pub spec: NodeSpec,
}

impl Exclusions {
    pub(crate) fn new(configured: Vec<String>) -> Self {
        Self { configured, handed_out: Vec::new(), spec: NodeSpec::default() }
    }

    /// One that the values exclude also offers no memory, so the scheduler does not count on it.
    pub(crate) fn apply(&self, gpus: &mut [GpuReading]) {
        for gpu in gpus {
            gpu.exclusion = self.reason(gpu);
            gpu.cordon = self.spec.cordon(&gpu.id).cloned();
            if self.is_configured(gpu) {
                gpu.usable = Bytes::ZERO;
            }
        }
    }

    /// Returns the reason of each of `gpus` that is now excluded, if anything has changed.
    pub(crate) fn update(
        &mut self,
        handed_out: Vec<HandedOut>,
        gpus: &[GpuReading],
    ) -> Option<BTreeMap<String, String>> {
        let has_changed = std::mem::replace(&mut self.handed_out, handed_out) != self.handed_out;
        let reasons = gpus.iter().filter_map(|gpu| Some((gpu.id.clone(), self.reason(gpu)?)));
        has_changed.then(|| reasons.collect())
    }

    fn reason(&self, gpu: &GpuReading) -> Option<String> {
        if self.is_configured(gpu) {
            return Some("it is excluded in the chart's values".into());
        }
        let is_it =
            |device: &&HandedOut| names(gpu).any(|name| stands_for(&device.device_id, name));
        let device = self.handed_out.iter().find(is_it)?;
        let tag = Cause::HandedOutByOtherPlugin.tag();
        Some(format!("another device plugin has handed it out as {} {tag}", device.resource))
    }

    fn is_configured(&self, gpu: &GpuReading) -> bool {
        let is_other_name =
            |one: &String| gpu.other_names.iter().any(|it| one.eq_ignore_ascii_case(it));
        self.configured.iter().any(|one| is_named(&gpu.id, one) || is_other_name(one))
    }
}

fn names(gpu: &GpuReading) -> impl Iterator<Item = &String> {
    gpu.other_names.iter().chain([&gpu.id])
}

/// Plugins that share a GPU number its replicas: `GPU-…::1`, `nvidia0/vgpu1`, `card0-1`.
fn stands_for(device_id: &str, name: &str) -> bool {
    device_id.strip_prefix(name).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::fixtures::gpu;

    #[test]
    fn other_plugins_names_for_a_gpu_are_recognised() {
        for (device_id, excluded) in
            [("GPU-1", true), ("GPU-1::3", true), ("nvidia1/vgpu0", true), ("nvidia10", false)]
        {
            let mut gpu = gpu(1);
            let device =
                HandedOut { resource: "nvidia.com/gpu".into(), device_id: device_id.into() };
            Exclusions { handed_out: vec![device], ..Exclusions::new(Vec::new()) }
                .apply(std::slice::from_mut(&mut gpu));
            assert_eq!(
                (gpu.unavailable().is_some(), gpu.usable),
                (excluded, Bytes::gib(16)),
                "{device_id}"
            );
        }
    }

    #[test]
    fn a_cordoned_gpu_takes_no_new_pods_and_still_serves_its_own() {
        let (mut gpus, mut exclusions) = ([gpu(0), gpu(1)], Exclusions::new(Vec::new()));
        let cordons = serde_json::json!({"cordons": {"gpu-1": {"reason": "fan"}}});
        exclusions.spec = serde_json::from_value(cordons).unwrap();
        exclusions.apply(&mut gpus);
        assert_eq!(gpus[0].why_closed(), None);
        assert_eq!(gpus[1].why_closed().unwrap(), "it is cordoned (fan) [Cordoned]");
        assert_eq!((gpus[1].unavailable(), gpus[1].usable), (None, Bytes::gib(16)));
    }

    #[test]
    fn an_excluded_gpu_offers_nothing() {
        let mut gpus = [gpu(0), gpu(1), GpuReading { id: "GPU-2f-3e".into(), ..gpu(2) }];
        Exclusions::new(vec!["nvidia1".into(), "GPU-2f".into()]).apply(&mut gpus);
        assert_eq!(gpus.map(|gpu| gpu.usable), [Bytes::gib(16), Bytes::ZERO, Bytes::ZERO]);
    }
}
