use std::{collections::BTreeMap, time::Instant};

use gpuquota_crds::node::GpuReport;
use gpuquota_size::Bytes;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Inventory, Reading, Translated, namespace_rules, note_warnings};
use crate::{config::PodSettings, subset};

const REQUEST: &str = "nvidia.com/container.main.gpu-memory.request";
const LIMIT: &str = "nvidia.com/container.main.gpu-memory.limit";

/// The driver keeps the rest of the last GiB.
fn gpu(id: &str, vendor: &str, model: &str, usable_mib: u64) -> GpuReport {
    GpuReport {
        id: id.into(),
        vendor: vendor.into(),
        model: model.into(),
        healthy: true,
        total_bytes: Bytes::gib(usable_mib.div_ceil(1024)),
        usable_bytes: Bytes::mib(usable_mib),
        ..GpuReport::default()
    }
}

fn one_size() -> Inventory {
    let mut inventory = Inventory::default();
    inventory.add_node("a", vec![gpu("GPU-a", "nvidia", "Tesla T4", 15935)]);
    inventory.add_node("b", vec![gpu("GPU-b", "nvidia", "Tesla T4", 16000)]);
    inventory.add_node("amd", vec![gpu("c", "amd", "MI210", 65000)]);
    let unavailable = Some("in MIG mode".into());
    inventory.add_node("mig", vec![GpuReport { unavailable, ..gpu("d", "nvidia", "H100", 81000) }]);
    inventory
}

fn two_sizes() -> Inventory {
    let mut inventory = one_size();
    inventory.add_node("big", vec![gpu("GPU-big", "nvidia", "NVIDIA A100", 40500)]);
    inventory.label_node("big", &BTreeMap::from([("generation".into(), "8".into())]));
    inventory
}

fn pod(limits: Value, annotations: Value) -> Value {
    let main = json!({"name": "main", "resources": {"limits": limits, "requests": limits}});
    json!({"metadata": {"annotations": annotations}, "spec": {"containers": [main, {"name": "second"}]}})
}

fn asking(limits: Value) -> Value {
    pod(limits, json!({}))
}

fn annotated(annotations: Value) -> Value {
    pod(json!({}), annotations)
}

fn with(mut pod: Value, extra: Value) -> Value {
    json_patch::merge(&mut pod, &extra);
    pod
}

/// It also checks that a second pass changes nothing, even once the GPUs have gone.
fn among(gpus: &Inventory, configured: Option<Bytes>, pod: &Value) -> Result<Translated, String> {
    let read = |pod: &Value| Reading::of(pod, &PodSettings::default());
    let first = read(pod)?.translate(gpus, configured)?;
    let second = read(&first.pod).unwrap().translate(&Inventory::default(), None).unwrap();
    assert_eq!(second.pod, first.pod);
    Ok(first)
}

fn translate(pod: &Value) -> Result<Translated, String> {
    among(&one_size(), None, pod)
}

fn ours(memory: &str, gpus: u64) -> Value {
    json!({"gpuquota.io/memory": memory, "gpuquota.io/gpu": gpus.to_string()})
}

fn limits(translated: &Translated, container: usize) -> &Value {
    &translated.pod["spec"]["containers"][container]["resources"]["limits"]
}

#[test]
fn each_form_becomes_ours_and_leaves_nothing_behind() {
    for (given, memory, gpus, vendor) in [
        (asking(json!({"nvidia.com/gpumem": "3k"})), "3000Mi", 1, "nvidia"),
        (asking(json!({"nvidia.com/gpumem": "4096", "nvidia.com/gpu": "2"})), "8Gi", 2, "nvidia"),
        (asking(json!({"amd.com/gpumem": "1Ki", "amd.com/gpu": "1"})), "1Gi", 1, "amd"),
        (asking(json!({"amd.com/gpu": "1", "nvidia.com/gpu": "0"})), "65000Mi", 1, "amd"),
        (asking(json!({"nvidia.com/gpumem-percentage": "50"})), "7967Mi", 1, "nvidia"),
        (asking(json!({"nvidia.com/gpu": "2"})), "31870Mi", 2, "nvidia"),
        (
            asking(json!({"volcano.sh/vgpu-memory": "512", "volcano.sh/vgpu-number": "2"})),
            "1Gi",
            2,
            "nvidia",
        ),
        (asking(json!({"volcano.sh/vgpu-memory-percentage": "10"})), "1593Mi", 1, "nvidia"),
        (asking(json!({"volcano.sh/vgpu-number": "1"})), "15935Mi", 1, "nvidia"),
        (asking(json!({"volcano.sh/gpu-number": "2"})), "31870Mi", 2, "nvidia"),
        (asking(json!({"volcano.sh/gpu-memory": "1024"})), "1Gi", 1, "nvidia"),
        (asking(json!({"nvidia.com/gpu.shared": "1"})), "15935Mi", 1, "nvidia"),
        (annotated(json!({"gpu-memory": " 2000\n"})), "2000Mi", 1, "nvidia"),
        (
            annotated(json!({"gpu-fraction": ".25", "gpu-fraction-num-devices": "2"})),
            "7966Mi",
            2,
            "nvidia",
        ),
        (annotated(json!({"gpu-fraction": "0.3333333333333333"})), "5311Mi", 1, "nvidia"),
        (pod(json!({"nvidia.com/gpu": "0"}), json!({"gpu-fraction": "1"})), "15935Mi", 1, "nvidia"),
        (annotated(json!({REQUEST: "4G"})), "3815Mi", 1, "nvidia"),
        (annotated(json!({LIMIT: "4Gi"})), "4Gi", 1, "nvidia"),
        (annotated(json!({REQUEST: "2Gi", "gpu-memory": "2048"})), "2Gi", 1, "nvidia"),
        (pod(json!({"nvidia.com/gpu": "2"}), json!({REQUEST: "2Gi"})), "4Gi", 2, "nvidia"),
    ] {
        let translated = translate(&given).unwrap();
        let expected = pod(ours(memory, gpus), json!({"gpuquota.io/vendor": vendor}));
        assert_eq!((translated.pod, translated.warnings), (expected, vec![]), "{given}");
    }
}

#[test]
fn a_limit_above_the_request_is_kept_over_all_gpus() {
    let portion = "kai.scheduler/container.main.gpu-memory.portion.limit";
    for (annotations, memory, limit) in [
        (json!({REQUEST: "2Gi", LIMIT: "3Gi"}), "4Gi", "6Gi"),
        (json!({"gpu-memory": "1024", LIMIT: "3Gi"}), "2Gi", "6Gi"),
        (json!({"gpu-fraction": "0.2", portion: "0.4"}), "6374Mi", "12748Mi"),
    ] {
        let given = annotated(with(annotations, json!({"gpu-fraction-num-devices": "2"})));
        let annotations = json!({"gpuquota.io/vendor": "nvidia", "limit.gpuquota.io/main": limit});
        assert_eq!(translate(&given).unwrap().pod, pod(ours(memory, 2), annotations));
    }
}

#[test]
fn annotations_reach_the_container_that_they_name() {
    let chosen = json!({"gpu-memory": "1024", "gpu-fraction-container-name": "second"});
    let translated = translate(&pod(ours("2Gi", 1), chosen)).unwrap();
    assert_eq!([0, 1].map(|index| limits(&translated, index)), [&ours("2Gi", 1), &ours("1Gi", 1)]);

    let sidecar =
        json!({"spec": {"initContainers": [{"name": "proxy", "restartPolicy": "Always"}]}});
    let translated = translate(&with(annotated(json!({"gpu-memory": "1024"})), sidecar)).unwrap();
    assert_eq!(limits(&translated, 0), &ours("1Gi", 1));
}

#[test]
fn hamis_choices_become_a_gpu_selector() {
    let theirs = json!({
        "nvidia.com/use-gputype": "A100,T4",
        "nvidia.com/nouse-gputype": "PCIE",
        "nvidia.com/use-gpuuuid": "GPU-a,GPU-b",
        "nvidia.com/nouse-gpuuuid": "GPU-b",
        "hami.io/gpu-scheduler-policy": "spread",
        "gpuquota.io/vendor": "amd,NVIDIA",
    });
    let selector = json!({
        "gpuquota.io/model": "A100,T4",
        "gpuquota.io/avoid-model": "PCIE",
        "gpuquota.io/gpu-ids": "GPU-a,GPU-b",
        "gpuquota.io/avoid-gpu-ids": "GPU-b",
        "gpuquota.io/placement-policy": "spread",
        "gpuquota.io/vendor": "nvidia",
    });
    let translated = translate(&pod(json!({"nvidia.com/gpumem": "1024"}), theirs)).unwrap();
    assert_eq!((translated.pod, translated.warnings), (pod(ours("1Gi", 1), selector), vec![]));
}

#[test]
fn a_whole_gpu_is_one_of_those_that_the_pod_may_use() {
    let wishing = |key: &str, list: &str| json!({"metadata": {"annotations": {key: list}}});
    let requiring = |terms: Value| {
        let required =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        json!({"spec": {"affinity": {"nodeAffinity": required}}})
    };
    let generation = |operator: &str, values: &[&str]| {
        requiring(
            json!([{}, {"matchExpressions": [{"key": "generation", "operator": operator, "values": values}]}]),
        )
    };
    let by_name =
        json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}]);
    for (narrowing, size) in [
        (wishing("nvidia.com/use-gputype", "a100"), "40500Mi"),
        (wishing("nvidia.com/nouse-gputype", "A100"), "15935Mi"),
        (wishing("nvidia.com/use-gpuuuid", "GPU-b,GPU-gone"), "16000Mi"),
        (wishing("volcano.sh/vgpu-use-gpuuuid", "GPU-b"), "16000Mi"),
        (wishing("nvidia.com/use-gputype", "NVIDIA-Tesla T4"), "15935Mi"),
        (wishing("nvidia.com/nouse-gpuuuid", "GPU-big,GPU-a"), "16000Mi"),
        (json!({"spec": {"nodeSelector": {"generation": "8"}}}), "40500Mi"),
        (json!({"spec": {"nodeName": "b"}}), "16000Mi"),
        (generation("In", &["8"]), "40500Mi"),
        (generation("NotIn", &["8"]), "15935Mi"),
        (generation("Exists", &[]), "40500Mi"),
        (generation("DoesNotExist", &[]), "15935Mi"),
        (generation("Gt", &["7"]), "40500Mi"),
        (generation("Lt", &["9"]), "40500Mi"),
        (requiring(by_name), "16000Mi"),
    ] {
        let given = with(asking(json!({"nvidia.com/gpu": "1"})), narrowing);
        assert_eq!(
            limits(&among(&two_sizes(), None, &given).unwrap(), 0),
            &ours(size, 1),
            "{given}"
        );
    }
}

#[test]
fn where_gpus_differ_or_none_is_known_a_part_is_a_percentage_unless_the_chart_gives_the_size() {
    let whole = asking(json!({"nvidia.com/gpu": "1"}));
    let percent = |part: &str| json!({"gpuquota.io/memory-percent": part, "gpuquota.io/gpu": "1"});
    let mut with_display = Inventory::default();
    with_display.add_node(
        "a",
        vec![GpuReport { unmanaged_bytes: Bytes::mib(300), ..gpu("a", "nvidia", "T4", 15935) }],
    );
    let limited = annotated(json!({"gpu-fraction": "0.5", LIMIT: "9Gi"}));
    assert_eq!(limits(&among(&with_display, None, &limited).unwrap(), 0), &ours("7967Mi", 1));
    for gpus in [two_sizes(), Inventory::default(), with_display] {
        assert_eq!(limits(&among(&gpus, None, &whole).unwrap(), 0), &percent("100"));
    }
    let unsized_part = |annotations| among(&two_sizes(), None, &annotated(annotations));
    let eighth = unsized_part(json!({"gpu-fraction": "0.125"})).unwrap();
    assert!(
        limits(&eighth, 0) == &percent("12") && eighth.warnings[0].contains("rounded down to 12%")
    );
    assert!(unsized_part(json!({"gpu-fraction": "0.005"})).err().unwrap().contains("is under 1%"));
    assert!(
        unsized_part(json!({"gpu-fraction": "0.5", LIMIT: "9Gi"}))
            .err()
            .unwrap()
            .contains("compat.gpuSize")
    );

    for (gpus, configured, size, warnings) in [
        (Inventory::default(), 16384, "16Gi", 0),
        (one_size(), 16384, "15935Mi", 0),
        (one_size(), 4096, "4Gi", 1),
        (two_sizes(), 40960, "40500Mi", 1),
    ] {
        let translated = among(&gpus, Some(Bytes::mib(configured)), &whole).unwrap();
        assert_eq!((limits(&translated, 0), translated.warnings.len()), (&ours(size, 1), warnings));
    }
}

#[test]
fn refusals_name_the_field_and_the_cause() {
    let memory = |text: &str| asking(json!({"nvidia.com/gpumem": text}));
    let fraction = |text: &str| annotated(json!({"gpu-fraction": text}));
    let beside = |annotations| pod(json!({"nvidia.com/gpumem": "1024"}), annotations);
    let mut differing = memory("1024");
    differing["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpumem"] = json!("512");
    let mut two_vendors = memory("1024");
    two_vendors["spec"]["containers"][1]["resources"] = json!({"limits": {"amd.com/gpu": "1"}});
    for (given, cause) in [
        (memory("4Gi"), "[nvidia.com/gpumem]: \"4Gi\" is not a plain number of MiB"),
        (memory("16G"), "did you mean 15259?"),
        (memory("1500m"), "not a plain number"),
        (memory("-1"), "not a plain number"),
        (memory("9223372036854775807"), "not a plain number"),
        (memory("8"), "comes to 8Mi, under the minimum of 64Mi"),
        (differing, "the request 512 differs from the limit 1024"),
        (asking(json!({"nvidia.com/gpu": "500m"})), "not a number of GPUs from 1 to 16"),
        (asking(json!({"nvidia.com/gpu": "17"})), "not a number of GPUs"),
        (asking(json!({"nvidia.com/gpumem-percentage": "101"})), "from 1 to 100"),
        (fraction("0"), "[gpu-fraction]: \"0\" is not a fraction"),
        (fraction("1.5"), "not a fraction"),
        (fraction("0,5"), "not a fraction"),
        (fraction("0.500000%"), "not a fraction"),
        (fraction("NaN"), "not a fraction"),
        (fraction(""), "not a fraction"),
        (fraction("0.001"), "comes to 15Mi"),
        (annotated(json!({"gpu-memory": "0"})), "comes to 0, under the minimum"),
        (
            annotated(json!({"gpu-memory": "1k", "gpu-fraction-num-devices": "0"})),
            "num-devices]: \"0\"",
        ),
        (annotated(json!({"gpu-memory": "1k", "gpu-fraction": "0.5"})), "conflicts with metadata"),
        (
            annotated(json!({"gpu-memory": "1k", "gpu-fraction-container-name": "x"})),
            "no container \"x\"",
        ),
        (
            annotated(json!({REQUEST: "1Gi", "gpu-fraction-container-name": "second"})),
            "another container",
        ),
        (
            annotated(json!({"nvidia.com/container.mian.gpu-memory.limit": "1Gi"})),
            "no container \"mian\"",
        ),
        (annotated(json!({REQUEST: "4096"})), "add Mi or Gi"),
        (annotated(json!({REQUEST: "8 GiB"})), "did you mean 8Gi?"),
        (
            annotated(json!({REQUEST: "7Ei", "gpu-fraction-num-devices": "16"})),
            "the maximum of 1Pi",
        ),
        (annotated(json!({REQUEST: "2Gi", LIMIT: "1Gi"})), "1Gi is under the request of 2Gi"),
        (
            annotated(json!({LIMIT: "2Gi", "limit.gpuquota.io/main": "3Gi"})),
            "another system's limit",
        ),
        (pod(ours("1Gi", 1), json!({"gpu-memory": "1024"})), "keep one of the two forms"),
        (
            asking(json!({"nvidia.com/gpu": "1", "gpuquota.io/memory": "1Gi"})),
            "keep one of the two forms",
        ),
        (
            asking(json!({"nvidia.com/gpu": "1", "volcano.sh/vgpu-number": "2"})),
            "conflicts with spec",
        ),
        (two_vendors, "[amd.com/gpu]: conflicts with spec.containers[0]"),
        (beside(json!({"gpuquota.io/vendor": "amd"})), "asks for nvidia, which"),
        (
            beside(json!({"gpuquota.io/model": "T4", "nvidia.com/use-gputype": "A100"})),
            "conflicts with",
        ),
    ] {
        let refusal = translate(&given).err().unwrap_or_else(|| panic!("accepted {given}"));
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn what_is_not_honoured_gives_a_warning() {
    let beside = |limits| asking(with(json!({"nvidia.com/gpumem": "1024"}), limits));
    let marked = |map: &str, key: &str, value: &str| {
        with(beside(json!({})), json!({"metadata": {map: {key: value}}}))
    };
    let mut unlimited = beside(json!({}));
    unlimited["spec"]["containers"][0]["env"] = json!([{"name": "CUDA_DISABLE_CONTROL"}]);
    for (given, warning) in [
        (beside(json!({"nvidia.com/gpucores": "30"})), "gpucores]: is not enforced"),
        (beside(json!({"volcano.sh/vgpu-cores": "30"})), "vgpu-cores]: is not enforced"),
        (beside(json!({"nvidia.com/priority": "1"})), "priority]: has no effect"),
        (beside(json!({"nvidia.com/gpumem-percentage": "50"})), "no effect beside a size in MiB"),
        (beside(json!({"nvidia.com/gpumem": "0"})), "0 counts as not set"),
        (beside(json!({"nvidia.com/gpu": "0"})), "the number of GPUs is 0"),
        (beside(json!({"nvidia.com/gpu": "0", "gpuquota.io/memory": "1Gi"})), "GPUs is 0"),
        (asking(json!({"nvidia.com/mig-1g.5gb": "1"})), "mig-1g.5gb]: is not translated"),
        (marked("annotations", "hami.io/gpu-scheduler-policy", "binpack,numa"), "\"numa\" has no"),
        (
            marked("annotations", "hami.io/node-scheduler-policy", "spread"),
            "node-scheduler-policy]",
        ),
        (marked("annotations", "nvidia.com/vgpu-mode", "mig"), "vgpu-mode]: has no effect"),
        (marked("annotations", "amd.com/use-gputype", "MI210"), "use-gputype]: has no effect"),
        (marked("annotations", "volcano.sh/vgpu-mode", "mig"), "vgpu-mode]: has no effect"),
        (marked("annotations", "gpu-fraction-num-devices", "2"), "num-devices]: has no effect"),
        (marked("annotations", "hami.io/\u{1b}[2J\n", ""), r"hami.io/\u{1b}[2J\n]"),
        (marked("labels", "kai.scheduler/queue", "a"), "labels[kai.scheduler/queue]"),
        (unlimited, "env[CUDA_DISABLE_CONTROL]: has no effect"),
    ] {
        let warnings = translate(&given).unwrap().warnings;
        assert!(warnings.len() == 1 && warnings[0].contains(warning), "{given}: {warnings:?}");
    }
    let many = annotated((0..100).map(|index| (format!("hami.io/{index}"), "")).collect());
    assert!(translate(&many).unwrap().warnings[15].starts_with("and 85 more"));
}

#[test]
fn a_pod_keeps_the_warnings_of_every_pass() {
    let mut pod = asking(json!({}));
    note_warnings(&mut pod, &[]);
    assert_eq!(pod, asking(json!({})));
    note_warnings(&mut pod, &["a".into(), "b".into()]);
    note_warnings(&mut pod, &["b".into()]);
    assert_eq!(pod["metadata"]["annotations"]["compat.gpuquota.io/warnings"], "a\nb");
}

#[test]
fn gpu_pods_leave_the_schedulers_that_go_with_their_system() {
    for (name, gpus, expected, warnings) in [
        ("hami-scheduler", "1", "default-scheduler", 0),
        ("kai-scheduler", "1", "default-scheduler", 1),
        ("kai-scheduler", "0", "kai-scheduler", 1),
        ("volcano", "1", "volcano", 1),
        ("volcano", "0", "volcano", 0),
        ("another", "1", "another", 0),
    ] {
        let naming = json!({"spec": {"schedulerName": name}});
        let translated = translate(&with(asking(json!({"nvidia.com/gpu": gpus})), naming)).unwrap();
        assert_eq!(translated.pod["spec"]["schedulerName"], expected);
        assert_eq!(translated.warnings.len(), warnings, "{name}");
    }
}

proptest! {
    #[test]
    fn any_text_gives_a_size_within_bounds_or_a_printable_refusal(
        key in prop::sample::select(vec!["gpu-memory", "gpu-fraction", REQUEST, LIMIT]),
        text in "[-+]?[0-9]{0,22}[.]?[0-9]{0,9}([kMGTPE]i?|\\PC{0,9}|\\x1b)?",
    ) {
        match translate(&annotated(json!({key: text, "gpu-fraction-num-devices": "16"}))) {
            Ok(translated) => {
                let size: Bytes = limits(&translated, 0)["gpuquota.io/memory"].as_str().unwrap().parse()?;
                prop_assert!((Bytes::gib(1)..=Bytes::gib(1 << 20)).contains(&size));
            }
            Err(refusal) => prop_assert!(!refusal.contains(char::is_control)),
        }
    }
}

/// A whole GPU, and a node selector that only the last node meets.
#[test]
#[ignore = "a benchmark: make bench"]
fn a_translation_takes_under_a_millisecond_among_a_thousand_nodes() {
    let mut inventory = Inventory::default();
    for node in 0..1000 {
        let name = format!("node-{node}");
        let gpus = (0..8).map(|index| gpu(&format!("GPU-{node}-{index}"), "nvidia", "A100", 40500));
        inventory.add_node(&name, gpus.collect());
        let features =
            (0..100).map(|index| (format!("feature.node.kubernetes.io/{index}"), "true".into()));
        let hostname = ("kubernetes.io/hostname".into(), name.clone());
        inventory.label_node(&name, &features.chain([hostname]).collect());
    }
    let selector = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": "node-999"}}});
    let given = with(asking(json!({"nvidia.com/gpu": "1"})), selector);
    let time = |_| {
        let start = Instant::now();
        Reading::of(&given, &PodSettings::default()).unwrap().translate(&inventory, None).unwrap();
        start.elapsed()
    };
    let mut times: Vec<_> = (0..1001).map(time).collect();
    times.sort_unstable();
    println!("translating a whole GPU among 1,000 nodes of 8 GPUs: median {:?}", times[500]);
    assert!(times[500].as_micros() < 1000);
}

#[test]
fn a_size_annotation_takes_the_vendor_of_the_resource_beside_it() {
    let translated = translate(&pod(json!({"amd.com/gpu": "1"}), json!({REQUEST: "2Gi"}))).unwrap();
    assert_eq!(*limits(&translated, 0), ours("2Gi", 1));
    assert_eq!(translated.pod["metadata"]["annotations"]["gpuquota.io/vendor"], "amd");
}

#[test]
fn a_limit_range_bounds_what_was_asked_for_and_still_finds_its_names() {
    let under = |item: Value, given: &Value| {
        let range = json!({"metadata": {"name": "r"}, "spec": {"limits": [item]}});
        let (ranges, mut pod) =
            ([serde_json::from_value(range).unwrap()], translate(given).unwrap().pod);
        namespace_rules::apply_limit_ranges(&ranges, &subset::pod(given).unwrap(), &mut pod)
            .map(|()| pod)
    };
    let mut given = asking(json!({"nvidia.com/gpu": "1", "nvidia.com/gpumem": "3k"}));
    given["spec"]["containers"][1]["resources"] = json!({"limits": {"nvidia.com/gpu": "1"}});
    let most = |kind, name: &str, amount| json!({"type": kind, "max": {name: amount, "cpu": "1"}});
    let kept = under(most("Container", "nvidia.com/gpumem", "3000"), &given).unwrap();
    assert_eq!(kept["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpumem"], "0");
    assert_eq!(translate(&kept).unwrap().pod, kept);
    let off = asking(json!({"nvidia.com/gpu": "0", "nvidia.com/gpumem": "1k"}));
    let off = under(most("Container", "nvidia.com/gpumem", "3000"), &off).unwrap();
    assert!(translate(&off).unwrap().outcomes.is_empty());
    for (item, cause) in [
        (most("Container", "nvidia.com/gpumem", "2999"), "a container may have at most 2999"),
        (most("Pod", "nvidia.com/gpu", "1"), "this one asks for 2"),
        (json!({"type": "Container", "min": {"nvidia.com/gpu": "1"}}), "have the rule removed"),
    ] {
        assert!(under(item, &given).unwrap_err().contains(cause), "{cause}");
    }
}

#[test]
fn a_pod_that_no_node_could_hold_is_told_why() {
    let misfit = |memory, gpus, annotations| {
        let pod = subset::pod(&pod(ours(memory, gpus), annotations)).unwrap();
        let request = gpuquota_crds::placement::unrestricted_request(&pod, Default::default());
        one_size().misfit(&request, &pod.spec.unwrap()).unwrap_or_default()
    };
    let of_model = |model| json!({"gpuquota.io/model": model});
    assert_eq!(misfit("16000Mi", 1, of_model("t4")), "");
    assert!(misfit("16Gi", 1, of_model("t4")).ends_with("may use is Tesla T4 (16000Mi usable)"));
    assert!(misfit("2Gi", 2, json!({})).ends_with("no node has that many"));
    assert!(misfit("1Gi", 1, of_model("B200")).contains("no GPU of the vendor, model"));
}
