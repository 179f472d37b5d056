//! A pod while it is being translated.

use gpuquota_crds::{names::LIMIT_ANNOTATION_PREFIX, pod_request};
use gpuquota_size::Bytes;
use serde_json::{Value, json};

use super::{request::ForeignRequest, text::annotation_field};

/// JSON, so that fields newer than our types pass through.
pub(super) struct Draft {
    pub pod: Value,
    pub warnings: Vec<String>,
    /// The field that asks for GPUs with no other pod on them.
    pub exclusive: Option<String>,
}

impl Draft {
    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        self.pod["metadata"]["annotations"][key].as_str()
    }

    pub(super) fn annotate(&mut self, key: &str, value: impl ToString) {
        self.pod["metadata"]["annotations"][key] = json!(value.to_string());
    }

    pub(super) fn take_annotation(&mut self, key: &str) -> Option<String> {
        self.take("/metadata/annotations", key)
    }

    /// Removes `key` from the map of strings at a JSON pointer.
    pub(super) fn take(&mut self, map: &str, key: &str) -> Option<String> {
        let value = self.pod.pointer_mut(map)?.as_object_mut()?.remove(key)?;
        Some(value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into()))
    }

    /// Puts the request in our own terms, and says what those are.
    pub(super) fn write(
        &mut self,
        request: &ForeignRequest,
        gpu_size: Option<Bytes>,
    ) -> Result<String, String> {
        let (share, limit) = request.resolve(gpu_size, &mut self.warnings)?;
        pod_request::write(&mut self.pod["spec"][request.list][request.index]["resources"], share);
        let (resource, amount) = pod_request::amount(share);
        let mut outcome = format!("{} became {resource}: {amount}", request.field);
        if let Some(limit) = limit {
            let key = format!("{LIMIT_ANNOTATION_PREFIX}{}", request.name);
            if self.annotation(&key).is_some() {
                return Err(format!(
                    "{}: the container also has another system's limit; keep one of them",
                    annotation_field(&key)
                ));
            }
            if limit > share.total() {
                self.annotate(&key, limit);
                outcome = format!("{outcome}, with a limit of {limit}");
            }
        }
        Ok(outcome)
    }
}
