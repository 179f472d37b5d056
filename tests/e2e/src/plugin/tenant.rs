//! The commands that a tenant runs, with rights in one namespace only.

use std::io::{BufRead, BufReader};

use gpuquota_size::Bytes;
use serde_json::{Value, json};

use super::{deployment, gpuquota, holding};
use crate::harness::{Run, Space, assert_has, items, pod, wait_for, wait_for_text};

fn as_tenant(space: &Space, words: &str) -> Run {
    gpuquota(&format!("--as tenant -n {} {words}", space.name))
}

#[test]
fn a_tenant_sees_explains_resizes_and_sizes_their_pods() {
    let space = Space::new("plugin-tenant");
    space.kubectl("create role pods --verb=get,list,watch,patch --resource=pods,events").succeeds();
    space.kubectl("create rolebinding pods --role=pods --user=tenant").succeeds();
    space.quota("q", json!({"total": "14Gi", "perPod": {"maxLimit": "12Gi"}}));
    space.create(&[
        holding("denied", "2Gi", "--allocate 1Gi --allocate 3Gi"),
        holding("greedy", "2Gi", "--allocate all"),
        pod("done", "4Gi", "gpuquota probe --allocate 1Gi"),
        deployment("web", &holding("", "6Gi", "--allocate 1Gi")),
    ]);
    space.wait_phase("done", "Succeeded");
    space.wait_quota("q", json!({"reserved": "10Gi"}));
    space.create(&[pod("late", "8Gi", "true")]);
    let text = |words| as_tenant(&space, words).output();

    wait_for_text("asked 8Gi, free 4Gi of 14Gi", || text("explain pod/late"));
    let queue = as_tenant(&space, "queue -o json").json();
    let waiting =
        items(&queue["items"]).iter().map(|it| json!([it["pod"], it["quotas"], it["cause"]]));
    assert_eq!(Value::from_iter(waiting), json!([["late", ["q"], "QuotaFull"]]));
    let advice = wait_for_text("the latest of 3Gi", || text("explain denied"));
    assert_has(&advice, "kubectl gpuquota resize denied 4608Mi -c main");
    let top = as_tenant(&space, "top --sort-by denied -o json").json();
    let first = &top["items"][0];
    assert_eq!((&first["pod"], &first["denied"]), (&json!("denied"), &json!(1)));
    assert_eq!(items(&top["items"]).len(), 4);
    assert_has(&text("top --finished -o wide"), "\ndone ");
    assert!(items(&as_tenant(&space, "top -l no=such -o json").json()["items"]).is_empty());

    recommends(&space);
    resizes(&space);

    as_tenant(&space, "top -A").fails_with("leave out -A");
    as_tenant(&space, "nodes").fails_with("cannot list resource \"gpunodes\"");
    as_tenant(&space, "explain nobody").fails_with("there is no pod nobody");
    assert_has(&as_tenant(&space, "doctor").succeeds(), "you lack the right to");
    as_tenant(&space, "doctor --strict").fails_with("could not be made");
}

fn recommends(space: &Space) {
    let summary = || {
        let list = as_tenant(space, "recommend -o json").json();
        let row = |row: &Value| {
            json!([row["workload"], row["recommendedBytes"], row["freesBytes"], row["flags"]])
        };
        items(&list["items"]).iter().map(row).collect::<Vec<_>>()
    };
    // Each peak is the allocation and a context of 312Mi, and a fifth is added.
    let mib = |count| Bytes::mib(count).get();
    let expected = [
        json!(["deployment/web", mib(1792), mib(6144 - 1792), ["Brief"]]),
        json!(["pod/denied", mib(5376), 0, ["Starved", "Brief"]]),
        json!(["pod/done", mib(1792), 0, []]),
        json!(["pod/greedy", null, 0, ["Fills", "Brief"]]),
    ];
    wait_for(summary, |seen| *seen == expected);
}

fn resizes(space: &Space) {
    let mut watch = as_tenant(space, "top denied --watch --no-headers").spawn();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_has(&lines.next().unwrap(), "AllocationDenied");

    space.exec("denied", "gpuquota probe --allocate 3Gi").fails_with("denied");
    assert_has(&as_tenant(space, "resize pod/denied 7Gi --timeout 4m").succeeds(), "in force");
    space.exec("denied", "gpuquota probe --allocate 3Gi").succeeds();
    assert!(lines.any(|line| line.contains("7Gi")));
    as_tenant(space, "resize denied 13Gi").fails_with("a limit of at most 12Gi");
    as_tenant(space, "resize denied 8").fails_with("did you mean 8Gi?");
    as_tenant(space, "resize done 8Gi").fails_with("has finished");
    assert_has(&as_tenant(space, "resize late 9Gi").succeeds(), "when it starts");

    // The next change finds the pipe closed.
    drop(lines);
    as_tenant(space, "resize denied 6Gi --timeout 0").succeeds();
    assert_eq!(String::from_utf8_lossy(&watch.wait_with_output().unwrap().stderr), "");
}
