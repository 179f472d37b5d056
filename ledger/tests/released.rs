//! The limits files and ledgers that each release left on its nodes give the figures that its own
//! agent read from them. `make release-fixtures` records both.
#![cfg(test)]

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::Path,
    process::Command,
};

use gpuquota_ledger::{
    Folder, Repair,
    member::{GpuIndex, Location, Member, Unit},
};
use serde_json::{Value, json};

/// The part of a context that the limiter charges and NVML does not list. Reports go by NVML.
const UNLISTED: u64 = 6 << 20;

#[test]
fn every_containers_files_open_whole() {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/upgrade/fixtures");
    let mut opened = 0;
    for release in fs::read_dir(fixtures).unwrap().map(|entry| entry.unwrap().path()) {
        let nodes = fs::read(release.join("gpunodes.json")).unwrap();
        for node in serde_json::from_slice::<Vec<Value>>(&nodes).unwrap() {
            let (root, name) = (tempfile::tempdir().unwrap(), text(&node["metadata"]["name"]));
            let mut tar = Command::new("tar");
            tar.args(["--extract", "--no-same-owner", "--file"]);
            tar.arg(release.join(format!("{name}.tar.gz"))).current_dir(&root);
            assert!(tar.status().unwrap().success());

            let reports = node["status"]["containers"].as_array().unwrap();
            for report in reports.iter().filter(|report| report["enforcement"] == "Limiter") {
                let folder = format!("{}_{}", text(&report["podUid"]), text(&report["container"]));
                let is_nvidia = name == "node-1";
                let unlisted = if is_nvidia && !release.ends_with("0.2.0") { UNLISTED } else { 0 };
                assert_opens(&root.path().join("containers").join(folder), report, unlisted);
                opened += 1;
            }
        }
    }
    assert!(opened > 0);
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn assert_opens(path: &Path, report: &Value, unlisted: u64) {
    let folder = Folder::new(path);
    let alive = revive_the_first_process(&folder);
    let usage = folder.usage().unwrap();
    let [gpu] = &usage.gpus[..] else { panic!("not one GPU: {usage:?}") };
    let member = Member::join(Location(path.as_os_str().as_bytes())).unwrap();
    let denial = usage
        .last_denial
        .map(|last| json!({"askedBytes": last.asked.get(), "limitBytes": last.limit.get()}));
    // Reports round up to whole MiB.
    let read = json!({
        "gpus": [gpu.identity],
        "limitBytes": member.limit(GpuIndex::at(0)),
        "grantedBytes": gpu.grant.get(),
        "usedBytes": usage.used().ceil_mib().get() - unlisted,
        "peakBytes": usage.peak.ceil_mib().get(),
        "overheadBytes": usage.overhead().ceil_mib().get() - unlisted,
        "hostBytes": usage.host.ceil_mib().get(),
        "allocations": usage.allocations,
        "deallocations": usage.deallocations,
        "denied": usage.denials,
        "lastDenial": denial,
    });
    let mut expected = report.clone();
    // The limits file shows no more of a loan than a lowered limit allows.
    expected["grantedBytes"] =
        json!(report["grantedBytes"].as_u64().min(report["limitBytes"].as_u64()));
    for (field, value) in read.as_object().unwrap() {
        assert_eq!(*value, expected[field], "{field} of {}", report["pod"]);
    }

    // A process of this build shares the limit with the old one.
    assert_eq!(member.used(GpuIndex::at(0)), gpu.used.get());
    let rest = gpu.grant.saturating_sub(gpu.used).get();
    assert_eq!(member.reserve(GpuIndex::at(0), Unit::Bytes, rest + 1), None);
    drop((member, alive));
    assert_eq!(folder.repair().unwrap(), Repair::Sound);
}

/// Holds the life locks of the first slot and of the open files that follow it. Each recorded
/// container had one process left, in that slot.
fn revive_the_first_process(folder: &Folder) -> File {
    let ledger = File::options().write(true).open(folder.ledger_path()).unwrap();
    let words = fs::read(folder.ledger_path()).unwrap();
    let is_a_file = |slot: &usize| words[4096 + 64 * slot + 32] != 0;
    let slots = 1 + (1..).take_while(is_a_file).count();
    let l_len = (2 * slots).try_into().unwrap();
    let lock = libc::flock { l_type: 1, l_whence: 0, l_start: 0, l_len, l_pid: 0 };
    #[allow(unsafe_code, reason = "the standard library has no such locks")]
    // SAFETY: the command takes a pointer to a `flock`, and keeps nothing.
    let locked = unsafe { libc::fcntl(ledger.as_raw_fd(), libc::F_OFD_SETLK, &lock) };
    assert_eq!(locked, 0);
    ledger
}
