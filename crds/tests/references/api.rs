//! `api.md`, from the CRDs' schemas.

use gpuquota_crds::size::{MAX_SIZE, MIN_SIZE};
use serde_json::{Value, json};

use crate::{drift, items, properties, row, table_head, text};

#[test]
fn the_api_reference_matches_the_types() {
    let mut page = format!(
        "# API reference\n\n\
         <!-- Generated from crds/src by `make crds`. Do not edit. -->\n\n\
         A `size` is a Kubernetes quantity such as `8Gi`. In a spec it is from `{MIN_SIZE}` to `{MAX_SIZE}`, and a bound may \
         also be 0.\nA pod's resources and annotations are in [pods-and-quotas](pods-and-quotas.md), and its conditions in\n\
         [status](status.md).\n"
    );
    for crd in gpuquota_crds::definitions() {
        page += &section(&json!(crd.spec));
    }
    drift::check("../docs/reference/api.md", &page);
}

fn section(crd: &Value) -> String {
    let version = &crd["versions"][0];
    let schema = &version["schema"]["openAPIV3Schema"];
    let names = [&crd["names"]["plural"]].into_iter().chain(items(&crd["names"]["shortNames"]));
    let names: Vec<_> = names.map(|name| format!("`{}`", text(name))).collect();
    let mut section = format!(
        "\n## {}\n\n{}\n\n`{}/{}`, {}. To kubectl: {}.\n\n{}",
        text(&crd["names"]["kind"]),
        text(&schema["description"]),
        text(&crd["group"]),
        text(&version["name"]),
        if crd["scope"] == "Namespaced" { "namespaced" } else { "cluster-wide" },
        names.join(", "),
        table_head(&["Field", "Type", "Meaning"]),
    );
    add_rows(&mut section, "", schema);
    section
}

fn add_rows(table: &mut String, prefix: &str, schema: &Value) {
    for (name, field) in properties(schema) {
        let path = format!("{prefix}{name}");
        let mut meaning = text(&field["description"]).replace('\n', " ");
        assert!(!meaning.is_empty(), "{path} has no doc comment");
        if let Some(default) = field["default"]
            .as_bool()
            .map(|on| on.to_string())
            .or_else(|| field["default"].as_str().map(Into::into))
        {
            meaning += &format!(" Default: `{default}`.");
        }
        let is_required = items(&schema["required"]).iter().any(|one| one == name);
        let kind = kind(field) + if is_required { ", required" } else { "" };
        *table += &row(&[&format!("`{path}`"), &kind, &meaning]);
        add_rows(table, &format!("{path}."), field);
        if !is_condition(&field["items"]) {
            add_rows(table, &format!("{path}[]."), &field["items"]);
        }
    }
}

fn kind(field: &Value) -> String {
    let choices = items(&field["enum"]).iter().filter_map(Value::as_str);
    let choices: Vec<_> = choices.map(|choice| format!("`{choice}`")).collect();
    match text(&field["type"]) {
        _ if !choices.is_empty() => format!("one of {}", choices.join(", ")),
        _ if field["x-kubernetes-int-or-string"] == true => "size".into(),
        _ if is_condition(field) => "standard condition".into(),
        "array" => format!("list of {}", kind(&field["items"])),
        "object" if field["additionalProperties"].is_object() => {
            format!("map of {}", kind(&field["additionalProperties"]))
        }
        plain => plain.into(),
    }
}

fn is_condition(field: &Value) -> bool {
    field["properties"]["lastTransitionTime"].is_object()
}
