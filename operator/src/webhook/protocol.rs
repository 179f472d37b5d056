//! The JSON of an admission review, v1, as far as the webhook reads it.

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub(super) struct Review {
    pub request: Request,
}

#[derive(Deserialize)]
pub(super) struct Request {
    pub uid: String,
    pub namespace: Option<String>,
    pub object: Object,
}

/// All that is read or edited. A patch of this fits the whole object, half of which is `managedFields`.
#[derive(Deserialize)]
pub(super) struct Object {
    metadata: Editable,
    spec: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Editable {
    labels: Option<Value>,
    annotations: Option<Value>,
    owner_references: Option<Value>,
}

impl From<Object> for Value {
    fn from(Object { metadata, spec }: Object) -> Self {
        let present = |fields: Vec<(&str, Option<Self>)>| {
            fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
        };
        let Editable { labels, annotations, owner_references: owners } = metadata;
        let metadata = present(vec![
            ("labels", labels),
            ("annotations", annotations),
            ("ownerReferences", owners),
        ]);
        present(vec![("metadata", Some(metadata)), ("spec", spec)])
    }
}

pub(super) struct Allowed {
    pub patch: json_patch::Patch,
    pub warnings: Vec<String>,
}

pub(super) fn response(uid: &str, outcome: Result<Allowed, String>) -> Value {
    let mut review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"});
    review["response"] = match outcome {
        Ok(Allowed { patch, warnings }) => json!({
            "uid": uid,
            "allowed": true,
            "warnings": warnings,
            "patchType": "JSONPatch",
            "patch": ByteString(patch.to_string().into()),
        }),
        Err(cause) => json!({"uid": uid, "allowed": false, "status": {"message": cause}}),
    };
    review
}
