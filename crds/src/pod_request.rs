//! What a pod's containers ask for. The webhook, the operator and the agent all read it here.

pub use gpuquota_placement::ContainerRequest;
use gpuquota_size::{Bytes, ParseSizeError};
use k8s_openapi::api::core::v1::{Container, Pod};
use serde_json::Value;

use crate::{
    names::{GPU_RESOURCE, MEMORY_RESOURCE, PERCENT_RESOURCE, PREFIX},
    size::{MAX_SIZE, MIN_SIZE},
};

pub const MAX_CONTAINER_GPUS: u64 = 16;

/// One container of a pod, whether or not it asks for a GPU.
#[derive(Clone, Copy)]
pub struct DeclaredRequest<'a> {
    pub container: &'a Container,
    /// `initContainers` or `containers`.
    pub list: &'static str,
    pub index: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {fault}")]
pub struct RequestError {
    field: String,
    fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Unreadable(ParseSizeError),
    #[error("no such resource: use {MEMORY_RESOURCE}, {PERCENT_RESOURCE} or {GPU_RESOURCE}")]
    UnknownResource,
    #[error("the request {request} differs from the limit {limit}: give only the limit")]
    RequestDiffers { request: String, limit: String },
    #[error("{0:?} is not a number of GPUs: write a whole number from 1 to {MAX_CONTAINER_GPUS}")]
    BadCount(String),
    #[error("{0:?} is not a percentage: write a whole number from 1 to 100")]
    BadPercent(String),
    #[error("the container also asks for {MEMORY_RESOURCE}: keep one of the two")]
    SizeAndPercent,
    #[error("{size} bytes is under the minimum of {MIN_SIZE} a GPU: did you mean {hint}?")]
    ForgottenUnit { size: u64, hint: String },
    #[error("{size} is under the minimum of {MIN_SIZE} a GPU: ask for at least {least}")]
    TooSmall { size: Bytes, least: Bytes },
    #[error("{0} is above the maximum of {MAX_SIZE}: write a size such as 8Gi")]
    TooLarge(Bytes),
    #[error("is missing, and no GpuMemoryQuota gives this pod a default: add it, such as 4Gi")]
    NoDefault,
    #[error(
        "an init container that runs once cannot have GPU memory, because the kubelet would fail \
         the pod at its next restart: move the work into a container or a sidecar"
    )]
    RunOnceInit,
}

/// Every container of the pod, in the order in which the kubelet gives them devices.
pub fn requests(pod: &Pod) -> impl Iterator<Item = DeclaredRequest<'_>> {
    let lists = pod.spec.iter().flat_map(|spec| {
        let init = spec.init_containers.as_deref().unwrap_or_default();
        [("initContainers", init), ("containers", &spec.containers)]
    });
    lists.flat_map(|(list, containers)| {
        containers.iter().enumerate().map(move |(index, container)| DeclaredRequest {
            container,
            list,
            index,
        })
    })
}

/// What the containers that ask for a percentage ask for, summed over their GPUs.
pub fn percent(shares: impl IntoIterator<Item = ContainerRequest>) -> u64 {
    shares.into_iter().filter_map(|share| Some(u64::from(share.percent?) * share.gpus)).sum()
}

/// The sum over the containers that ask for a size, or `None` where none can be given memory.
pub fn reservation(pod: &Pod) -> Option<Bytes> {
    let shares = requests(pod).filter_map(|declared| declared.share(None).ok().flatten());
    shares.map(ContainerRequest::total).reduce(Bytes::saturating_add)
}

/// Puts `share` into a container's `resources`, as both its limits and its requests.
pub fn write(resources: &mut Value, share: ContainerRequest) {
    let (name, amount) = amount(share);
    for list in ["limits", "requests"] {
        resources[list][name] = amount.as_str().into();
        resources[list][GPU_RESOURCE] = share.gpus.to_string().into();
    }
}

/// The resource that asks for `share`, and how much of it.
pub fn amount(share: ContainerRequest) -> (&'static str, String) {
    match share.percent {
        Some(percent) => (PERCENT_RESOURCE, percent.to_string()),
        None => (MEMORY_RESOURCE, share.total().to_string()),
    }
}

/// Whether the pod has ended for good.
pub fn is_finished(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
}

impl<'a> DeclaredRequest<'a> {
    /// The container's path in the pod, for messages.
    pub fn field(&self) -> String {
        format!("spec.{}[{}]", self.list, self.index)
    }

    /// Whether the kubelet will ask the device plugin for this container's slots.
    pub fn needs_slots(&self) -> bool {
        self.quantity(GPU_RESOURCE).is_ok_and(|count| count.is_some_and(|count| count != "0"))
    }

    /// The container's memory, split over its GPUs and rounded up. `None` asks for no GPU.
    pub fn share(&self, default: Option<Bytes>) -> Result<Option<ContainerRequest>, RequestError> {
        self.check_resource_names()?;
        let (memory, count) = (self.quantity(MEMORY_RESOURCE)?, self.quantity(GPU_RESOURCE)?);
        let percent = self.quantity(PERCENT_RESOURCE)?;
        // Charts commonly write a count of 0 to mean no GPU.
        if memory.or(percent).is_none() && matches!(count, None | Some("0")) {
            return Ok(None);
        }
        let in_memory = |fault| self.error(MEMORY_RESOURCE, fault);
        if self.list == "initContainers"
            && self.container.restart_policy.as_deref() != Some("Always")
        {
            return Err(in_memory(Fault::RunOnceInit));
        }
        let count = count.unwrap_or("1");
        let gpus = count.parse().ok().filter(|gpus| (1..=MAX_CONTAINER_GPUS).contains(gpus));
        let gpus = gpus.ok_or_else(|| self.error(GPU_RESOURCE, Fault::BadCount(count.into())))?;
        if let Some(text) = percent {
            let percent = match text.parse() {
                _ if memory.is_some() => Err(Fault::SizeAndPercent),
                Ok(percent @ 1..=100) => Ok(Some(ContainerRequest::relative(gpus, percent))),
                _ => Err(Fault::BadPercent(text.into())),
            };
            return percent.map_err(|fault| self.error(PERCENT_RESOURCE, fault));
        }
        let total = match memory {
            Some(text) => text.parse().map_err(Fault::Unreadable),
            None => default.ok_or(Fault::NoDefault),
        };
        total.and_then(|total| split(total, gpus)).map(Some).map_err(in_memory)
    }

    fn quantity(&self, resource: &str) -> Result<Option<&'a str>, RequestError> {
        let Some(resources) = &self.container.resources else { return Ok(None) };
        let [limit, request] = [&resources.limits, &resources.requests]
            .map(|list| Some(list.as_ref()?.get(resource)?.0.as_str()));
        match (limit, request) {
            (Some(limit), Some(request)) if limit.parse::<Bytes>() != request.parse() => {
                let fault = Fault::RequestDiffers { request: request.into(), limit: limit.into() };
                Err(self.error(resource, fault))
            }
            _ => Ok(limit.or(request)),
        }
    }

    fn check_resource_names(&self) -> Result<(), RequestError> {
        let lists = self.container.resources.iter().flat_map(|all| [&all.limits, &all.requests]);
        let unknown = lists.flatten().flat_map(|list| list.keys()).find(|name| {
            name.starts_with(PREFIX)
                && ![MEMORY_RESOURCE, PERCENT_RESOURCE, GPU_RESOURCE].contains(&name.as_str())
        });
        unknown.map_or(Ok(()), |name| Err(self.error(name, Fault::UnknownResource)))
    }

    fn error(&self, resource: &str, fault: Fault) -> RequestError {
        let field = format!("{}.resources.limits[{}]", self.field(), resource.escape_debug());
        RequestError { field, fault }
    }
}

fn split(total: Bytes, gpus: u64) -> Result<ContainerRequest, Fault> {
    let least = MIN_SIZE.saturating_mul(gpus);
    match total.get() {
        _ if total > MAX_SIZE => Err(Fault::TooLarge(total)),
        size @ 1..1_000_000 => {
            let unit = if Bytes::mib(size) < MIN_SIZE { "Gi" } else { "Mi" };
            Err(Fault::ForgottenUnit { size, hint: format!("{size}{unit}") })
        }
        _ if total < least => Err(Fault::TooSmall { size: total, least }),
        _ => Ok(ContainerRequest::even(total, gpus)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(spec: Value) -> Pod {
        serde_json::from_value(json!({"spec": spec})).unwrap()
    }

    fn share_of(limits: Value) -> Result<Option<ContainerRequest>, RequestError> {
        let pod = pod(json!({"containers": [{"name": "main", "resources": {"limits": limits}}]}));
        requests(&pod).next().unwrap().share(None)
    }

    #[test]
    fn memory_is_split_evenly_and_rounded_up() {
        for (memory, gpus, per_gpu) in [("8Gi", 1, 8192), ("16G", 1, 15259), ("1Gi", 3, 342)] {
            let share = share_of(json!({MEMORY_RESOURCE: memory, GPU_RESOURCE: gpus.to_string()}));
            assert_eq!(share, Ok(Some(ContainerRequest::sized(gpus, Bytes::mib(per_gpu)))));
        }
    }

    #[test]
    fn a_count_of_zero_alone_asks_for_nothing() {
        assert_eq!(share_of(json!({GPU_RESOURCE: "0"})), Ok(None));
    }

    #[test]
    fn refusals_name_the_field_and_the_fix() {
        for (limits, expected) in [
            (json!({MEMORY_RESOURCE: "8000"}), "did you mean 8000Mi?"),
            (json!({MEMORY_RESOURCE: "8"}), "did you mean 8Gi?"),
            (json!({MEMORY_RESOURCE: "3k"}), "did you mean 3000Mi?"),
            (json!({MEMORY_RESOURCE: "0"}), "at least 64Mi"),
            (json!({MEMORY_RESOURCE: "-1"}), "negative"),
            (json!({MEMORY_RESOURCE: "2Pi"}), "above the maximum"),
            (json!({MEMORY_RESOURCE: "100Mi", GPU_RESOURCE: "2"}), "at least 128Mi"),
            (json!({MEMORY_RESOURCE: "1Gi", GPU_RESOURCE: "0"}), "from 1 to 16"),
            (json!({MEMORY_RESOURCE: "1Gi", GPU_RESOURCE: "500m"}), "from 1 to 16"),
            (json!({GPU_RESOURCE: "1"}), "no GpuMemoryQuota gives this pod a default"),
            (json!({PERCENT_RESOURCE: "0"}), "from 1 to 100"),
            (json!({PERCENT_RESOURCE: "101"}), "from 1 to 100"),
            (json!({PERCENT_RESOURCE: "500m"}), "from 1 to 100"),
            (json!({PERCENT_RESOURCE: "50", MEMORY_RESOURCE: "1Gi"}), "keep one of the two"),
            (json!({"gpuquota.io/mem": "1Gi"}), "no such resource"),
        ] {
            let message = share_of(limits).unwrap_err().to_string();
            assert!(message.starts_with("spec.containers[0].resources.limits[gpuquota.io/"));
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn sidecars_count_and_run_once_init_containers_are_refused() {
        let resources = json!({"limits": {MEMORY_RESOURCE: "1Gi"}});
        let pod = pod(json!({
            "initContainers": [
                {"name": "once", "resources": resources},
                {"name": "sidecar", "restartPolicy": "Always", "resources": resources},
            ],
            "containers": [{"name": "main", "resources": resources}, {"name": "plain"}],
        }));
        assert_eq!(
            requests(&pod).next().unwrap().share(None).unwrap_err().fault,
            Fault::RunOnceInit
        );
        assert_eq!(reservation(&pod), Some(Bytes::gib(2)));
    }
}
