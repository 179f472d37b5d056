//! With no values, the agent finds its way on each platform's layout of driver and runtime.
//!
//! These are simulated nodes: each has the files that its platform's source says it has. The
//! container runtime that really runs is the local cluster's, which has CDI and not NVIDIA's runtime.

use serde_json::Value;

use crate::harness::{Space, assert_has, cluster, kubectl, pod, text, wait_for, wait_for_text};

const SCRIPT: &str =
    "echo visible=$NVIDIA_VISIBLE_DEVICES; gpuquota probe --allocate 2Gi; echo done; exec sleep 1h";
const LIMITED: &str = "total=1Gi ";

/// `node-1` with a platform's files, until this is dropped.
struct Layout;

impl Layout {
    fn of(platform: &str) -> Self {
        let layout = Self;
        cluster::on_node("node-1", &format!("{LAYOUTS} {platform}")).succeeds();
        cluster::restart_agent("node-1");
        layout
    }
}

const LAYOUTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cluster/platform-layout");

impl Drop for Layout {
    fn drop(&mut self) {
        cluster::on_node("node-1", &format!("{LAYOUTS} none")).succeeds();
    }
}

fn status() -> Value {
    cluster::gpu_node("node-1")["status"].take()
}

fn doctor() -> String {
    cluster::control("exec dist/bin/gpuquota doctor").output()
}

fn logs_of_a_pod(space: &Space, name: &str) -> String {
    space.create(&[pod(name, "1Gi", SCRIPT)]);
    space.wait_logs(name, "done")
}

#[test]
fn each_platforms_layout_gets_the_method_that_works_there() {
    let gpu = text(&status()["gpus"][0]["id"]).to_owned();
    let _values = cluster::Values::set("gpuAccess=auto,nvidia.driverRoot=auto");
    wait_for_text("set the chart's nvidia.driverRoot", || status()["conditions"].to_string());
    let by_variable = format!("visible={gpu}\n");
    for (platform, root, method, expected) in [
        ("gpu-operator", "/run/nvidia/driver", "cdi", LIMITED),
        ("gpu-operator-25.3", "/run/nvidia/driver", "env", &by_variable),
        ("gke", "/home/kubernetes/bin/nvidia", "direct", LIMITED),
        ("eks", "/", "env", &by_variable),
        ("bottlerocket", "/", "volumeMounts", "visible=/var/run/nvidia-container-devices"),
        ("aks", "/", "env", &by_variable),
        ("k3s", "/", "cdi", LIMITED),
        ("plain", "/", "cdi", LIMITED),
    ] {
        let _layout = Layout::of(platform);
        let space = Space::new(&platform.replace('.', "-"));
        let is_chosen =
            |it: &Value| it["nvidia"]["driverRoot"] == root && it["nvidia"]["gpuAccess"] == method;
        let status = wait_for(status, |it| is_chosen(it) && it["nvidia"]["problem"].is_null());
        assert_eq!(status["limiterProblem"], Value::Null, "{platform}");
        assert_has(&logs_of_a_pod(&space, "a"), expected);
    }

    let (layout, space) = (Layout::of("gpu-operator-arriving"), Space::new("arriving"));
    wait_for_text("has not set up its container toolkit", || status()["conditions"].to_string());
    space.create(&[pod("early", "1Gi", SCRIPT)]);
    space.wait_event("early", "FailedScheduling");
    cluster::on_node("node-1", &format!("{LAYOUTS} gpu-operator")).succeeds();
    cluster::restart_agent("node-1");
    assert_has(&space.wait_logs("early", "done"), LIMITED);
    drop((space, layout));

    let (_layout, space) = (Layout::of("k3s-without-cdi"), Space::new("no-method"));
    wait_for_text("set runtimeClassName=nvidia", doctor);
    assert!(!logs_of_a_pod(&space, "blind").contains(LIMITED));
    space.wait_condition("blind", "Enforced", "False GpuNotVisible");
    space.wait_event("blind", "the container runtime did not make it visible");
    wait_for_text("cannot see it", doctor);
}

#[test]
fn a_state_directory_that_containers_could_not_use_is_labelled_or_reported() {
    let layout = Layout::of("selinux");
    let label = "import os; print(os.getxattr('/var/lib/gpuquota/limiters', 'security.selinux'))";
    assert_has(
        &cluster::on_node("node-1", "python3 -c").arg(label).succeeds(),
        ":container_file_t:",
    );
    drop(layout);

    // Some runtimes drop `noexec` from what they mount, and then nothing is wrong.
    let (layout, space) = (Layout::of("talos"), Space::new("noexec"));
    let agent = text(&cluster::agent_on("node-1")["metadata"]["name"]).to_owned();
    let mounts =
        kubectl(&format!("-n gpuquota-system exec {agent} -- cat /proc/mounts")).succeeds();
    if mounts.lines().any(|it| it.contains(" /var/lib/gpuquota ") && it.contains("noexec")) {
        wait_for_text("set agent.stateDir", doctor);
    } else {
        assert_has(&logs_of_a_pod(&space, "held"), LIMITED);
    }
    drop(layout);

    let layout = Layout::of("unloadable-limiter");
    space.create(&[pod("a", "1Gi", "exec sleep 1h")]);
    space.wait_condition("a", "Enforced", "False LimiterNotLoaded");
    wait_for_text("cannot load the limiter", doctor);
    drop((space, layout));
    cluster::restart_agent("node-1");
}
