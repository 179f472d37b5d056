//! The CPU and host memory that pods ask for and nodes have.

use std::collections::BTreeMap;

use gpuquota_preemption::Compute;
use gpuquota_size::Bytes;
use k8s_openapi::{
    api::core::v1::{Container, PodSpec},
    apimachinery::pkg::api::resource::Quantity,
};

pub(crate) fn of_list(list: Option<&BTreeMap<String, Quantity>>) -> Compute {
    let text = |name| list.and_then(|list| list.get(name)).map_or("0", |quantity| &quantity.0);
    let number = |text: &str| text.parse::<Bytes>().unwrap_or_default();
    let cpu = text("cpu");
    let millicores = cpu.strip_suffix('m').map_or_else(|| number(cpu).saturating_mul(1000), number);
    Compute { millicores: millicores.get(), memory: number(text("memory")) }
}

/// As kube-scheduler counts it, but that an init container is not added to the sidecars before it.
pub(crate) fn of_pod(pod: &PodSpec) -> Compute {
    let asked =
        |one: &Container| of_list(one.resources.as_ref().and_then(|it| it.requests.as_ref()));
    let init = pod.init_containers.iter().flatten();
    let sidecars = init.clone().filter(|one| one.restart_policy.as_deref() == Some("Always"));
    let running = pod.containers.iter().chain(sidecars).map(asked).sum();
    [init.map(asked).fold(running, Compute::max), of_list(pod.overhead.as_ref())].into_iter().sum()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sidecars_add_up_and_init_containers_count_alone() {
        let asking = |cpu, memory, restarts: Option<&str>| json!({"name": "", "restartPolicy": restarts, "resources": {"requests": {"cpu": cpu, "memory": memory}}});
        let pod = json!({
            "initContainers": [asking("1", "8Gi", None), asking("250m", "1Gi", Some("Always"))],
            "containers": [asking("2", "1Gi", None)],
            "overhead": {"cpu": "10m"},
        });
        let asked = of_pod(&serde_json::from_value(pod).unwrap());
        assert_eq!(asked, Compute { millicores: 2260, memory: Bytes::gib(8) });
    }
}
