//! The committed CRDs are what the types generate. `make crds` rewrites them.
#![cfg(test)]

mod drift;

use kube::ResourceExt;

#[test]
fn the_committed_crds_match_the_types() {
    for crd in gpuquota_crds::definitions() {
        let yaml = serde_saphyr::to_string(&crd).unwrap();
        let generated = format!("# Generated from crds/src by `make crds`. Do not edit.\n{yaml}");
        drift::check(&format!("yaml/{}.yaml", crd.name_any()), &generated);
    }
}
