//! Quotas, by the pods' own specs at every revision. No status is believed.

use std::collections::{BTreeMap, BTreeSet};

use gpuquota_size::Bytes;

use super::evidence::{Evidence, Looks, unless};
use crate::churn::{
    history::Pod,
    workload::{QUOTAS, Quota},
};

struct Admission<'a> {
    pod: &'a Pod,
    quota: &'a Quota,
    /// With this pod.
    reserved: Bytes,
    /// Whether there was a time at which the pod was gated and did not fit.
    had_no_room: bool,
}

fn admissions<'a>(history: &'a [Pod], quota: &'a Quota) -> Vec<Admission<'a>> {
    let is_selected =
        |pod: &&Pod| pod.tenant == quota.tenant && quota.team.is_none_or(|team| pod.team == team);
    let (mut holding, mut kept_out, mut all) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
    for pod in history.iter().filter(is_selected) {
        let size = pod.size();
        let reserved = holding.values().copied().chain([size]).sum();
        if pod.has_ended() {
            holding.remove(&pod.name);
        } else if pod.is_gated {
            kept_out.extend((reserved > quota.total).then_some(&pod.name));
        } else if holding.insert(&pod.name, size).is_none() {
            all.push(Admission { pod, quota, reserved, had_no_room: kept_out.contains(&pod.name) });
        }
    }
    all
}

fn in_all_quotas(evidence: &Evidence) -> impl Iterator<Item = Admission<'_>> {
    QUOTAS.iter().flat_map(|quota| admissions(&evidence.history, quota))
}

pub(super) fn hold(evidence: &Evidence) -> Looks {
    let look = |Admission { pod, quota, reserved, .. }| {
        unless(reserved <= quota.total, || {
            let (Pod { name, revision, .. }, Quota { tenant, total, .. }) = (pod, quota);
            format!("{name} took {tenant}/{} to {reserved} of {total} at {revision}", quota.name())
        })
    };
    in_all_quotas(evidence).map(look).collect()
}

/// Quotas that were never full would prove nothing.
pub(super) fn were_tight(evidence: &Evidence) -> Looks {
    in_all_quotas(evidence).filter(|admission| admission.had_no_room).map(|_| None).collect()
}
