//! A namespace's LimitRanges and ResourceQuotas on the names that translation takes out of a pod. Pure.
//!
//! The API server applies a LimitRange's defaults before the webhook, and checks its bounds after it.

use std::collections::BTreeMap;

use gpuquota_crds::{foreign, pod_request::requests};
use gpuquota_size::Bytes;
use k8s_openapi::{
    api::core::v1::{Container, LimitRange, LimitRangeItem, Pod, ResourceQuota},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;
use serde_json::{Value, json};

type Amounts = Option<BTreeMap<String, Quantity>>;

fn translated(amounts: &Amounts) -> impl Iterator<Item = (&String, u64)> {
    let ours = amounts.iter().flatten().filter(|(name, _)| foreign::meaning(name).is_some());
    ours.filter_map(|(name, amount)| Some((name, amount.0.parse::<Bytes>().ok()?.get())))
}

/// Holds the pod as it was `given` to the ranges. Where they have such names, it leaves a zero in `pod`
/// for each that was taken out: the API server would refuse the pod, or give it the default a second time.
pub(crate) fn apply_limit_ranges(
    ranges: &[LimitRange],
    given: &Pod,
    pod: &mut Value,
) -> Result<(), String> {
    let mut has_old_names = false;
    for range in ranges {
        for item in range.spec.iter().flat_map(|spec| &spec.limits) {
            check(item, given)
                .map_err(|fault| format!("LimitRange {}: {fault}", range.name_any()))?;
            let mut named =
                [&item.max, &item.default, &item.default_request].into_iter().flat_map(translated);
            has_old_names |= named.next().is_some();
        }
    }
    for declared in requests(given).filter(|_| has_old_names) {
        for (name, _) in stated(declared.container) {
            let resources = &mut pod["spec"][declared.list][declared.index]["resources"];
            (resources["limits"][name], resources["requests"][name]) = (json!("0"), json!("0"));
        }
    }
    Ok(())
}

fn stated(container: &Container) -> impl Iterator<Item = (&String, u64)> {
    container
        .resources
        .iter()
        .flat_map(|all| translated(&all.limits).chain(translated(&all.requests)))
}

fn check(item: &LimitRangeItem, given: &Pod) -> Result<(), String> {
    let floors = translated(&item.min).chain(translated(&item.max_limit_request_ratio));
    if let Some((name, _)) = floors.into_iter().find(|(_, least)| *least > 0) {
        return Err(format!(
            "no translated pod can meet a min or a ratio for {name}, since no node offers that resource; have the rule removed, or moved to gpuquota.io/memory"
        ));
    }
    for (name, most) in translated(&item.max) {
        let amounts = requests(given).map(|declared| {
            let own = stated(declared.container).filter(|(key, _)| *key == name);
            own.map(|(_, amount)| amount).max().unwrap_or(0)
        });
        let asked = match item.type_.as_str() {
            "Container" => amounts.max().unwrap_or(0),
            "Pod" => amounts.fold(0, u64::saturating_add),
            _ => 0,
        };
        if asked > most {
            let kind = item.type_.to_lowercase();
            return Err(format!(
                "a {kind} may have at most {most} of {name}, and this one asks for {asked}"
            ));
        }
    }
    Ok(())
}

pub(crate) fn quota_warnings(quotas: &[ResourceQuota]) -> impl Iterator<Item = String> {
    quotas.iter().filter_map(|quota| {
        let (key, ..) = foreign::bounds(quota).next()?;
        Some(format!(
            "ResourceQuota {} does not count translated pods in {key}; `kubectl gpuquota doctor` prints \
             the GpuMemoryQuota that replaces it",
            quota.name_any()
        ))
    })
}
