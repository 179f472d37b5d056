//! `values.md`, from the comments in the chart's `values.yaml`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{drift, properties, row, table_head};

const VALUES: &str = include_str!("../../../charts/gpuquota/values.yaml");
const SCHEMA: &str = include_str!("../../../charts/gpuquota/values.schema.json");

fn parsed() -> (Value, Value) {
    (serde_saphyr::from_str(VALUES).unwrap(), serde_json::from_str(SCHEMA).unwrap())
}

#[test]
fn the_values_and_their_schema_have_the_same_keys() {
    fn compare(path: &str, values: &Value, schema: &Value) {
        let set: BTreeSet<_> = values.as_object().into_iter().flat_map(|map| map.keys()).collect();
        // Helm passes `global` to every chart.
        let known = properties(schema).map(|(key, _)| key).filter(|key| *key != "global");
        assert_eq!(set, known.collect(), "under values{path}: values.yaml, then its schema");
        let groups =
            properties(schema).filter(|(key, schema)| is_group(schema) && *key != "global");
        for (key, schema) in groups {
            compare(&format!("{path}.{key}"), &values[key], schema);
        }
    }
    let (values, schema) = parsed();
    compare("", &values, &schema);
}

#[test]
fn the_values_reference_matches_the_chart() {
    let (values, schema) = parsed();
    let mut page = format!(
        "# Chart values\n\n\
         <!-- Generated from charts/gpuquota/values.yaml by `make crds`. Do not edit. -->\n\n\
         Helm refuses a key that is not listed here, apart from those under `global`. The chart reads two of those: \
         `global.imageRegistry` replaces the registry of both images, and `global.imagePullSecrets` adds to `image.pullSecrets`. [install](../guides/install.md) says which values a cluster needs.\n\n{}",
        table_head(&["Value", "Default", "Meaning"])
    );
    for (path, comment) in commented_keys() {
        let (parent, key) = (&path[..path.len() - 1], path[path.len() - 1]);
        let group = parent.iter().fold(&schema, |schema, key| &schema["properties"][key]);
        if is_group(group) && !is_group(&group["properties"][key]) {
            let name = path.join(".");
            assert!(!comment.is_empty(), "values.yaml needs a comment above {name}");
            let default = path.iter().fold(&values, |values, key| &values[key]);
            page += &row(&[&format!("`{name}`"), &format!("`{default}`"), &comment]);
        }
    }
    drift::check("../docs/reference/values.md", &page);
}

/// Whether it holds settings, and is not itself one, as a map of labels is.
fn is_group(schema: &Value) -> bool {
    properties(schema).next().is_some()
}

/// Each key that begins a line, by its path, with the comment right above it. YAML parsers drop those.
fn commented_keys() -> Vec<(Vec<&'static str>, String)> {
    let (mut keys, mut path, mut comment) = (Vec::new(), Vec::new(), String::new());
    for line in VALUES.lines() {
        let content = line.trim_start();
        if let Some(words) = content.strip_prefix('#') {
            // An indented line is a choice and its meaning.
            comment += &match words.strip_prefix("  ").and_then(|rest| rest.trim().split_once(' '))
            {
                Some((choice, meaning)) => format!("<br>`{choice}`: {}", meaning.trim()),
                None => words.into(),
            };
            continue;
        }
        if let Some((key, _)) = content.split_once(':') {
            path.truncate((line.len() - content.len()) / 2);
            path.push(key);
            keys.push((path.clone(), comment.trim().into()));
        }
        comment.clear();
    }
    keys
}
