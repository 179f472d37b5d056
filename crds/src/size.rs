//! Sizes as they stand in custom resources, and the rules that the API server holds them to.

use std::borrow::Cow;

use gpuquota_size::{Bytes, ParseSizeError};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The least that a container may reserve on a GPU. Anything smaller is a forgotten unit.
pub const MIN_SIZE: Bytes = gpuquota_placement::MIN_SHARE;
/// The most that anything may ask for. Kubernetes overflows on extended resources above 8Pi.
pub const MAX_SIZE: Bytes = Bytes::gib(1 << 20);

/// A quantity kept as it was typed, so that a bad one spoils its own field and no other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Size {
    Number(i64),
    Text(String),
}

impl Size {
    pub fn bytes(&self) -> Result<Bytes, ParseSizeError> {
        match self {
            Self::Number(number) => number.to_string().parse(),
            Self::Text(text) => text.parse(),
        }
    }
}

impl From<Bytes> for Size {
    fn from(bytes: Bytes) -> Self {
        Self::Text(bytes.to_string())
    }
}

impl JsonSchema for Size {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "maxLength": 32})
    }
}

/// CEL: whether `field` can be read.
///
/// Before Kubernetes 1.34, each use of an int-or-string is costed as if it held 3 MiB, so a
/// regular expression here would take the schema past its budget.
fn readable(field: &str) -> String {
    format!("(type({field}) == int || isQuantity({field}))")
}

/// CEL: a readable `field` as a quantity.
fn quantity(field: &str) -> String {
    format!("(type({field}) == int ? quantity('0').add(int({field})) : quantity({field}))")
}

/// `skip` is CEL that goes before each rule on the amount, to pass over what cannot be read.
fn rules(zero_allowed: bool, skip: &str) -> Value {
    const FORM: &str = "must be a number and a unit such as 8Gi or 512Mi, with no space and no B";
    let (readable, size) = (readable("self"), quantity("self"));
    let sign = "it.compareTo(quantity('0'))";
    let holds = |test: String| format!("{skip}[{size}].all(it, {test})");
    let (exempt, or_zero) = if zero_allowed { ("<=", "0, or ") } else { ("<", "") };
    json!([
        {
            "rule": readable,
            "message": FORM,
            // The API server shows an int-or-string as "". `format` is costed by its own length, and `+` by the field's.
            "messageExpression": format!("'\"%s\" {FORM}'.format([self])"),
        },
        {
            "rule": holds(format!("{sign} >= 0")),
            "message": "must not be negative; write a size such as 8Gi",
        },
        {
            "rule": holds(format!("{sign} {exempt} 0 || !it.isLessThan(quantity('{MIN_SIZE}'))")),
            "message": format!(
                "must be {or_zero}at least {MIN_SIZE}; a plain number is bytes, so add Mi or Gi"
            ),
        },
        {
            "rule": holds(format!("!it.isGreaterThan(quantity('{MAX_SIZE}'))")),
            "message": format!("must be at most {MAX_SIZE}; write a size such as 8Gi"),
        },
    ])
}

/// Rules for a size that bounds others, where zero admits nothing.
pub(crate) fn bound_rules() -> Value {
    rules(true, &format!("!{} || ", readable("self")))
}

/// The same in a list, where the budget of Kubernetes 1.30 allows a rule one reading of its size.
/// An unreadable one therefore fails every rule, of which the first says why.
pub(crate) fn listed_bound_rules() -> Value {
    rules(true, "")
}

/// Rules for a size that a container is given.
pub(crate) fn share_rules() -> Value {
    rules(false, &format!("!{} || ", readable("self")))
}

/// A rule on a spec: `low` is not above `high`. Each is a path of two fields.
pub(crate) fn order_rule(low: &str, high: &str) -> Value {
    let comparable = |path: &str| {
        let parent = path.split_once('.').map_or(path, |(parent, _)| parent);
        format!("has(self.{parent}) && has(self.{path}) && {}", readable(&format!("self.{path}")))
    };
    let size = |path| quantity(&format!("self.{path}"));
    json!({
        "rule": format!(
            "!({} && {}) || !{}.isGreaterThan({})",
            comparable(low), comparable(high), size(low), size(high)
        ),
        "fieldPath": format!(".{low}"),
        "message": format!("must not be above {high}; lower it, or raise {high}"),
    })
}
