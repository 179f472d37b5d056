//! The annotations with which KAI and NVIDIA's GPU fractioning ask for memory. Sizes are per GPU.

use super::{
    draft::Draft,
    numbers::{self, Amount},
    request::ForeignRequest,
    text::{annotation_field, printable},
};

type Read = fn(&str) -> Result<Amount, String>;

#[derive(Clone, Copy)]
enum Bound {
    Request,
    Limit,
}

const POD_KEYS: [(&str, Read); 2] =
    [("gpu-memory", numbers::mebibytes), ("gpu-fraction", numbers::fraction)];
/// What stands before and after the container's name.
const CONTAINER_KEYS: [(&str, &str, Bound, Read); 3] = [
    ("nvidia.com/container.", ".gpu-memory.request", Bound::Request, numbers::quantity),
    ("nvidia.com/container.", ".gpu-memory.limit", Bound::Limit, numbers::quantity),
    ("kai.scheduler/container.", ".gpu-memory.portion.limit", Bound::Limit, numbers::fraction),
];
const CONTAINER_NAME: &str = "gpu-fraction-container-name";
const DEVICES: &str = "gpu-fraction-num-devices";

/// One annotation that sizes a container.
struct Sizing {
    key: String,
    /// `None` is the pod's choice, or else its first container.
    container: Option<String>,
    bound: Bound,
    read: Read,
}

impl Sizing {
    fn of(key: &str) -> Option<Self> {
        let for_pod = POD_KEYS.iter().find(|(known, _)| *known == key);
        let (container, bound, read) = match for_pod {
            Some(&(_, read)) => (None, Bound::Request, read),
            None => CONTAINER_KEYS.iter().find_map(|&(before, after, bound, read)| {
                Some((Some(key.strip_prefix(before)?.strip_suffix(after)?.into()), bound, read))
            })?,
        };
        Some(Self { key: key.into(), container, bound, read })
    }
}

/// Moves these annotations from the pod to the requests of the containers that they name.
pub(super) fn take(draft: &mut Draft, requests: &mut [ForeignRequest]) -> Result<(), String> {
    let annotations = draft.pod["metadata"]["annotations"].as_object().into_iter().flatten();
    let sizings: Vec<_> = annotations.filter_map(|(key, _)| Sizing::of(key)).collect();
    if sizings.is_empty() {
        return Ok(());
    }
    let chosen = draft.take_annotation(CONTAINER_NAME);
    let devices = draft.take_annotation(DEVICES);
    for Sizing { key, container, bound, read } in sizings {
        let field = annotation_field(&key);
        let request = match (&container, &chosen) {
            (Some(named), Some(chosen)) if named != chosen => {
                let other = annotation_field(CONTAINER_NAME);
                return Err(format!("{field}: {other} names another container; remove that"));
            }
            (Some(name), _) => named(requests, name, &key)?,
            (None, Some(name)) => named(requests, name, CONTAINER_NAME)?,
            (None, None) => (requests.iter_mut().find(|request| request.list == "containers"))
                .ok_or("spec.containers: the pod has no container")?,
        };
        let amount = read(&draft.take_annotation(&key).unwrap_or_default());
        match bound {
            Bound::Request => request.memory.set(&field, amount)?,
            Bound::Limit => request.limit.set(&field, amount)?,
        }
        // Beside another vendor's resource it is only a size.
        request
            .vendor
            .set(&field, Ok(request.vendor.get().map_or("nvidia", |(vendor, _)| vendor)))?;
        if let Some(devices) = &devices {
            request.gpus.set(&annotation_field(DEVICES), numbers::count(devices))?;
        }
    }
    Ok(())
}

fn named<'a>(
    requests: &'a mut [ForeignRequest],
    name: &str,
    key: &str,
) -> Result<&'a mut ForeignRequest, String> {
    requests.iter_mut().find(|request| request.name == name).ok_or_else(|| {
        format!("{}: the pod has no container \"{}\"", annotation_field(key), printable(name))
    })
}
