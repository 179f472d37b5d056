//! A label selector whose schema is bounded and checked, which that of Kubernetes' own is not.

use std::collections::BTreeMap;

use gpuquota_quota::{LabelRule, Selector};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const KEY: &str =
    "^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
const KEY_FIX: &str = "letters, digits, '-', '_' and '.', such as team or example.com/team";
const VALUE: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that an object must all have in order to be selected.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32, "x-kubernetes-validations" = [{
        "rule": format!("self.all(key, key.matches('{KEY}'))"),
        "message": format!("each key must be a label name: {KEY_FIX}"),
    }]))]
    pub match_labels: BTreeMap<String, LabelValue>,
    /// Requirements that an object's labels must all meet in order for it to be
    /// selected.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "fieldPath": ".values",
    "message": "In and NotIn need at least one value; Exists and DoesNotExist take none",
}]))]
pub struct Requirement {
    /// The label's name.
    #[schemars(length(max = 317), extend("x-kubernetes-validations" = [{
        "rule": format!("self.matches('{KEY}')"),
        "message": format!("must be a label name: {KEY_FIX}"),
    }]))]
    pub key: String,
    /// In and NotIn compare the label's value with the listed values. Exists and
    /// DoesNotExist test only whether the label is present.
    pub operator: Operator,
    /// The values to compare with. In and NotIn need at least one, and the other
    /// operators take none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub values: Vec<LabelValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("maxLength" = 63, "x-kubernetes-validations" = value_rules()))]
pub struct LabelValue(pub String);

fn value_rules() -> Value {
    json!([{
        "rule": format!("self.matches('{VALUE}')"),
        "message": "must be one label value: letters, digits, '-', '_' and '.'",
    }])
}

impl From<&LabelSelector> for Selector {
    fn from(selector: &LabelSelector) -> Self {
        let labels = selector.match_labels.iter().map(|(key, value)| LabelRule {
            key: key.clone(),
            values: Some(vec![value.0.clone()]),
            is_negated: false,
        });
        let expressions = selector.match_expressions.iter().map(|requirement| {
            let Requirement { key, operator, values } = requirement;
            let values = values.iter().map(|value| value.0.clone()).collect();
            LabelRule {
                key: key.clone(),
                values: matches!(operator, Operator::In | Operator::NotIn).then_some(values),
                is_negated: matches!(operator, Operator::NotIn | Operator::DoesNotExist),
            }
        });
        Self(labels.chain(expressions).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_selects_as_in_kubernetes() {
        let pods = [json!({"team": "a"}), json!({"team": "b"}), json!({})];
        let rule = |operator, values: &[&str]| json!({"matchExpressions": [{"key": "team", "operator": operator, "values": values}]});
        for (written, selected) in [
            (json!({}), [true, true, true]),
            (json!({"matchLabels": {"team": "b"}}), [false, true, false]),
            (rule("In", &["a", "c"]), [true, false, false]),
            (rule("NotIn", &["a"]), [false, true, true]),
            (rule("Exists", &[]), [true, true, false]),
            (rule("DoesNotExist", &[]), [false, false, true]),
        ] {
            let selector = Selector::from(&LabelSelector::deserialize(&written).unwrap());
            let selects = |labels| selector.matches(&BTreeMap::deserialize(labels).unwrap());
            assert_eq!(pods.each_ref().map(selects), selected, "{written}");
        }
    }
}
