//! The container resources of HAMi, of Volcano and of the vendors' own plugins.

use gpuquota_crds::foreign::{Meaning, TRANSLATED};

use super::{draft::Draft, numbers, request::ForeignRequest, text::printable};

/// Moves these resources from the container to its request: no node offers them any more.
pub(super) fn take(draft: &mut Draft, request: &mut ForeignRequest) -> Result<(), String> {
    let lists = ["limits", "requests"]
        .map(|list| format!("/spec/{}/{}/resources/{list}", request.list, request.index));
    let mut switched_off = Vec::new();
    let mut has_mebibytes = false;
    for (name, vendor, meaning) in TRANSLATED {
        // Such as the zeros that an earlier pass left for a LimitRange.
        let is_zero = |list: &String| {
            draft.pod.pointer(list).is_none_or(|all| all[name].is_null() || all[name] == "0")
        };
        if request.has_own_form && lists.iter().all(is_zero) {
            let is_stated = draft.pod.pointer(&lists[0]).is_some_and(|all| !all[name].is_null());
            switched_off.extend((is_stated && meaning == Meaning::Count).then_some(vendor));
            continue;
        }
        let [limit, requested] = lists.each_ref().map(|list| draft.take(list, name));
        let Some(text) = limit.as_ref().or(requested.as_ref()) else { continue };
        let field = format!("{}.resources.limits[{name}]", request.field);
        if let Some(requested) = requested.as_ref().filter(|requested| *requested != text) {
            let (requested, limit) = (printable(requested), printable(text));
            return Err(format!(
                "{field}: the request {requested} differs from the limit {limit}: give only the limit"
            ));
        }
        let mut warn = |cause: &str| draft.warnings.push(format!("{field}: {cause}"));
        match meaning {
            // Charts commonly write a count of 0 to mean no GPU.
            Meaning::Count if text == "0" => {
                switched_off.push(vendor);
                continue;
            }
            Meaning::Count => request.gpus.set(&field, numbers::count(text))?,
            _ if switched_off.contains(&vendor) && request.gpus.get().is_none() => {
                warn("has no effect, because the number of GPUs is 0");
                continue;
            }
            Meaning::Mebibytes | Meaning::Percentage if text == "0" => {
                warn("0 counts as not set, and a container with no size gets whole GPUs");
            }
            Meaning::Mebibytes => {
                request.memory.set(&field, numbers::mebibytes(text))?;
                has_mebibytes = true;
            }
            Meaning::Percentage if has_mebibytes => warn("has no effect beside a size in MiB"),
            Meaning::Percentage => request.memory.set(&field, numbers::percentage(text))?,
            // In HAMi and Volcano, no other pod can then have the GPU.
            Meaning::ComputeShare if text == "100" => draft.exclusive = Some(field.clone()),
            Meaning::ComputeShare => warn("is not enforced: pods on one GPU share its compute"),
            Meaning::ComputePriority => {
                warn("has no effect: pods on one GPU share its compute");
                continue;
            }
        }
        request.vendor.set(&field, Ok(vendor))?;
    }
    Ok(())
}
