//! The simulated driver's own count, and what the kernel says of each process in it.
//!
//! It needs no part of Kubernetes or gpuquota, and so goes on through every fault.

use std::{collections::BTreeSet, env, fs, path::Path, sync::RwLock};

use gpuquota_size::Bytes;
use serde_json::Value;

use super::task::{self, Task};
use crate::harness::{items, node_files::root_of, run, text};

pub(super) const NODES: [&str; 2] = ["node-1", "node-2"];

/// One GPU at one instant.
#[derive(Clone, Debug, Default)]
pub(super) struct Sample {
    pub node: &'static str,
    pub id: String,
    pub is_nvidia: bool,
    pub usable: Bytes,
    pub used: Bytes,
    /// Those that outlived the look at them, and so were all there at once.
    pub processes: Vec<Process>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Process {
    pub pid: u64,
    pub pod: String,
    pub task: Task,
    pub used: Bytes,
    /// From the limits file that it has mounted.
    pub grant: Bytes,
    pub threads: u64,
    /// A bit for each signal.
    pub handlers: u64,
    pub libraries: BTreeSet<String>,
}

/// Whoever stops a node's driver holds this for writing.
pub(super) fn driver_lock(node: &str) -> &'static RwLock<()> {
    static LOCKS: [RwLock<()>; 2] = [const { RwLock::new(()) }; 2];
    &LOCKS[NODES.iter().position(|&one| one == node).unwrap()]
}

/// Nothing, while the node has no driver.
pub(super) fn take(node: &'static str) -> Vec<Sample> {
    let Ok(_running) = driver_lock(node).try_read() else { return Vec::new() };
    let root = root_of(node);
    let status = run(&env::var("GPUSIM").unwrap(), "status --driver-dir");
    let status = status.arg(root.join("var/lib/nvidia").display()).json();
    let sample = |gpu: &Value| {
        let (id, folder) = (text(&gpu["uuid"]), |pid| root.join(format!("proc/{pid}")));
        let look = |listed: &Value| {
            let pid = listed["pid"].as_u64()?;
            Some(Process { pid, used: size(&listed["used"]), ..describe(&folder(pid), id)? })
        };
        let mut processes: Vec<_> = items(&gpu["processes"]).iter().filter_map(look).collect();
        // A loan may pass from one to another between two reads. The lower of two was held throughout.
        processes.retain_mut(|one| {
            grant(&folder(one.pid), id).map(|again| one.grant = one.grant.min(again)).is_some()
        });
        Sample {
            node,
            id: id.into(),
            is_nvidia: gpu["vendor"] == "nvidia",
            usable: size(&gpu["total"]).saturating_sub(size(&gpu["reserved"])),
            used: size(&gpu["used"]),
            processes,
        }
    };
    items(&status["gpus"]).iter().map(sample).collect()
}

fn size(bytes: &Value) -> Bytes {
    Bytes::new(bytes.as_u64().unwrap())
}

/// `None` where the process has ended.
fn describe(folder: &Path, gpu: &str) -> Option<Process> {
    let read = |name| fs::read_to_string(folder.join(name)).ok();
    let (environment, status, maps) = (read("environ")?, read("status")?, read("maps")?);
    let variable = |name: &str| {
        environment.split('\0').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    };
    let field = |name| status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim()));
    let files = maps.lines().filter_map(|line| Some(line.rsplit_once('/')?.1));
    Some(Process {
        pod: variable("HOSTNAME")?.into(),
        task: Task::parse(variable(task::VARIABLE)?)?,
        grant: grant(folder, gpu)?,
        threads: field("Threads:")?.parse().ok()?,
        handlers: u64::from_str_radix(field("SigCgt:")?, 16).ok()?,
        libraries: files.filter(|file| file.contains(".so")).map(Into::into).collect(),
        ..Process::default()
    })
}

/// By the layout in docs/internals/limiter.md, and not by the code that is being judged.
fn grant(folder: &Path, gpu: &str) -> Option<Bytes> {
    let limits = fs::read(folder.join("root/etc/gpuquota/limits")).ok()?;
    let names_it = |entry: &&[u8]| entry.split(|&byte| byte == 0).next() == Some(gpu.as_bytes());
    let entry = limits[256..].chunks(128).find(names_it);
    Some(Bytes::new(entry.map_or(0, |entry| u64::from_ne_bytes(entry[64..72].try_into().unwrap()))))
}
