//! Turns the GPU requests of HAMi, NVIDIA's plugins, KAI and Volcano into ours.
//!
//! Only `inventory_cache` does I/O. What is translated leaves the pod, so a second pass changes nothing.

mod annotations;
mod draft;
mod inventory;
mod inventory_cache;
pub(crate) mod namespace_rules;
mod numbers;
mod request;
mod resources;
mod scheduler;
mod selector;
#[cfg(test)]
mod tests;
mod text;
mod unsupported;

use gpuquota_crds::{gpu_selector, names::LIMIT_ANNOTATION_PREFIX, pod_request::requests};
use gpuquota_size::Bytes;
use serde_json::Value;

use self::{draft::Draft, request::ForeignRequest};
pub(crate) use self::{
    inventory::Inventory, inventory_cache::InventoryCache, unsupported::note_warnings,
};
use crate::{config::PodSettings, subset};

/// A pod with other systems' forms taken out, and what they asked for.
pub(crate) struct Reading {
    draft: Draft,
    requests: Vec<ForeignRequest>,
}

pub(crate) struct Translated {
    pub pod: Value,
    pub warnings: Vec<String>,
    /// What each translated container now asks for.
    pub outcomes: Vec<String>,
    /// The field that asks for GPUs with no other pod on them. Only quotas can allow that.
    pub exclusive: Option<String>,
}

impl Reading {
    pub(crate) fn of(raw: &Value, settings: &PodSettings) -> Result<Self, String> {
        let pod = subset::pod(raw)?;
        let mut draft = Draft { pod: raw.clone(), warnings: Vec::new(), exclusive: None };
        let mut requests: Vec<_> = requests(&pod).map(ForeignRequest::of).collect();
        for request in &mut requests {
            resources::take(&mut draft, request)?;
        }
        annotations::take(&mut draft, &mut requests)?;
        let uses_gpu = requests.iter().any(|request| request.is_made() || request.has_own_form);
        requests.retain(ForeignRequest::is_made);
        requests.iter().try_for_each(ForeignRequest::check_not_mixed)?;
        if uses_gpu {
            selector::translate(&mut draft, &requests)?;
        }
        scheduler::translate(&mut draft, uses_gpu, settings);
        unsupported::warn(&mut draft, &pod);
        Ok(Self { draft, requests })
    }

    /// Whether `translate` will look at its inventory.
    pub(crate) fn needs_gpu_size(&self) -> bool {
        self.requests.iter().any(ForeignRequest::is_relative)
    }

    pub(crate) fn translate(
        self,
        inventory: &Inventory,
        configured_size: Option<Bytes>,
    ) -> Result<Translated, String> {
        let Self { mut draft, requests } = self;
        let mut gpu_size = None;
        if requests.iter().any(ForeignRequest::is_relative) {
            let pod = subset::pod(&draft.pod)?;
            let selector = gpu_selector::read(&pod).map_err(|error| error.to_string())?;
            let eligible = inventory.eligible(&selector, &pod.spec.unwrap_or_default());
            let needs_bytes = requests.iter().filter(|it| it.is_relative()).any(|it| {
                it.percent(&mut Vec::new()).is_err()
                    || draft.annotation(&format!("{LIMIT_ANNOTATION_PREFIX}{}", it.name)).is_some()
            });
            let (size, warning) = inventory::gpu_size(&eligible, configured_size, needs_bytes);
            draft.warnings.extend(warning);
            gpu_size = size;
        }
        let outcomes = requests.iter().map(|request| draft.write(request, gpu_size));
        let outcomes = outcomes.collect::<Result<_, _>>()?;
        Ok(Translated {
            pod: draft.pod,
            warnings: draft.warnings,
            outcomes,
            exclusive: draft.exclusive,
        })
    }
}
