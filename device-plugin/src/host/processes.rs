//! Which pod and container a process is in, and killing a container. Needs the node's PID namespace.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, Read},
    os::fd::OwnedFd,
    path::Path,
};

use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, Signal, getpid, pidfd_open, pidfd_send_signal},
};

pub(crate) const CONTAINER_VARIABLE: &str = "GPUQUOTA_CONTAINER";
/// The name of each pod's container under [`Membership::Environment`].
pub(crate) const ONLY_CONTAINER: &str = "main";
const MAX_FILE: u64 = 256 << 10;
const RUNTIME_ID_LENGTH: usize = 64;
const POD_UID_LENGTH: usize = 36;
/// Under systemd, crun puts a container's processes one or two cgroups below its own.
const SUBGROUP_LEVELS: u32 = 2;
const MAX_CGROUP_ENTRIES: usize = 256;
/// Each pass may find children that were forked during the one before.
const KILL_PASSES: u32 = 5;

/// Where a process runs. Both are empty for one outside any pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub pod_uid: String,
    /// The container runtime's ID for its container.
    pub runtime_id: String,
}

/// What tells which container a process is in.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Membership {
    #[default]
    Cgroups,
    /// For the standalone agent: [`CONTAINER_VARIABLE`] holds `AGENT-PID/POD/RUN`.
    Environment,
}

impl Membership {
    /// `None` where there is no such process.
    pub(crate) fn place_of(self, pid: u32) -> Option<Place> {
        let cgroups = read(format!("/proc/{pid}/cgroup"))?;
        let place = match self {
            Self::Cgroups => place_in(&cgroups),
            Self::Environment => {
                read(format!("/proc/{pid}/environ")).as_deref().and_then(place_named_in)
            }
        };
        Some(place.unwrap_or_default())
    }

    /// The name of the process's container, if that has a grant.
    pub(crate) fn container_of(self, pid: u32, pod_uid: &str) -> Option<String> {
        match self {
            Self::Cgroups => container_of(pid, pod_uid),
            Self::Environment => Some(ONLY_CONTAINER.into()),
        }
    }
}

fn place_named_in(environment: &str) -> Option<Place> {
    let ours = format!("{CONTAINER_VARIABLE}={}/", getpid().as_raw_pid());
    let run = environment.split('\0').find_map(|variable| variable.strip_prefix(&ours))?;
    Some(Place { pod_uid: run.split_once('/')?.0.into(), runtime_id: run.into() })
}

/// A process's mounts name its container, where the pod's status may be late or out of reach.
fn container_of(pid: u32, pod_uid: &str) -> Option<String> {
    // A main thread that has exited has no mounts, while the others run on.
    let mut threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    container_in_mounts(&threads.find_map(|thread| read(thread.path().join("mountinfo")))?, pod_uid)
}

/// The same for the processes of a cgroup v2 folder.
pub(crate) fn container_in_cgroup(cgroup: &Path, pod_uid: &str) -> Option<String> {
    container_of(process_in(cgroup, SUBGROUP_LEVELS)?, pod_uid)
}

fn process_in(cgroup: &Path, levels: u32) -> Option<u32> {
    read(cgroup.join("cgroup.procs"))?.lines().next().and_then(|pid| pid.parse().ok()).or_else(
        || {
            let mut below = fs::read_dir(cgroup).ok()?.flatten().take(MAX_CGROUP_ENTRIES);
            below.find_map(|entry| process_in(&entry.path(), levels.checked_sub(1)?))
        },
    )
}

pub(crate) fn by_runtime_id() -> io::Result<HashMap<String, Vec<u32>>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    for (pid, place) in pids()?.filter_map(|pid| Some((pid, Membership::Cgroups.place_of(pid)?))) {
        all.entry(place.runtime_id).or_default().push(pid);
    }
    Ok(all)
}

/// The UIDs of the pods that have a process on the node.
pub(crate) fn running_pods() -> io::Result<HashSet<String>> {
    Ok(pids()?
        .filter_map(|pid| Membership::Cgroups.place_of(pid))
        .map(|place| place.pod_uid)
        .collect())
}

/// Whether this kernel can signal a process with no risk that its ID has been reused: Linux 5.3.
pub(crate) fn can_kill() -> bool {
    pidfd_open(getpid(), PidfdFlags::empty()).is_ok()
}

/// Means this process even after its ID has been reused.
pub(crate) fn handle(pid: u32) -> rustix::io::Result<OwnedFd> {
    pidfd_open(Pid::from_raw(pid.cast_signed()).ok_or(Errno::SRCH)?, PidfdFlags::empty())
}

/// Sends SIGKILL to each of the container's processes, and says how many there were.
pub(crate) fn kill_container(membership: Membership, runtime_id: &str) -> io::Result<usize> {
    let is_inside = |pid| {
        membership
            .place_of(pid)
            .is_some_and(|place| !runtime_id.is_empty() && place.runtime_id == runtime_id)
    };
    let mut killed = HashSet::new();
    for _ in 0..KILL_PASSES {
        let before = killed.len();
        for pid in pids()?.filter(|&pid| is_inside(pid) && killed.insert(pid)) {
            // Looked at again once the handle is open. If the ID has passed to another process by
            // then, the handle still means the old one, and the signal goes nowhere.
            let sent = handle(pid).and_then(|handle| {
                if is_inside(pid) { pidfd_send_signal(handle, Signal::KILL) } else { Ok(()) }
            });
            sent.or_else(|error| if error == Errno::SRCH { Ok(()) } else { Err(error) })?;
        }
        if killed.len() == before {
            break;
        }
    }
    Ok(killed.len())
}

/// The UID of the pod whose cgroup has this name.
pub(crate) fn pod_named_by(cgroup: &str) -> Option<String> {
    let uid = cgroup.trim_end_matches(".slice").rsplit_once("pod")?.1;
    // systemd reads a dash as nesting, so the kubelet writes underscores.
    (uid.len() == POD_UID_LENGTH).then(|| uid.replace('_', "-"))
}

fn pids() -> io::Result<impl Iterator<Item = u32>> {
    Ok(fs::read_dir("/proc")?
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
}

/// A container chooses some of the names in these files, and they need not be UTF-8.
pub(super) fn read(path: impl AsRef<Path>) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_FILE).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

/// By the first pod in the path and the cgroup right below it. A container may make more below those.
fn place_in(cgroups: &str) -> Option<Place> {
    cgroups.lines().find_map(|line| {
        let mut parts = line.split('/');
        let pod_uid = parts.by_ref().find_map(pod_named_by)?;
        // CRI-O's monitor has a cgroup named after the container, and must outlive it.
        let id = parts
            .next()
            .filter(|part| !part.contains("conmon"))
            .and_then(|part| part.trim_end_matches(".scope").rsplit('-').next());
        Some(Place {
            pod_uid,
            runtime_id: id.filter(|id| id.len() == RUNTIME_ID_LENGTH).unwrap_or_default().into(),
        })
    })
}

fn container_in_mounts(mountinfo: &str, pod_uid: &str) -> Option<String> {
    mountinfo.lines().find_map(|line| {
        let source = Path::new(line.split(' ').nth(3)?);
        let folder =
            source.parent().filter(|_| source.ends_with("limits"))?.file_name()?.to_str()?;
        Some(folder.strip_prefix(pod_uid)?.strip_prefix('_')?.into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_process_is_found_where_crun_puts_it() {
        let scope = tempfile::tempdir().unwrap();
        fs::create_dir(scope.path().join("container")).unwrap();
        fs::write(scope.path().join("cgroup.procs"), "").unwrap();
        fs::write(scope.path().join("container/cgroup.procs"), "41\n42\n").unwrap();
        assert_eq!(process_in(scope.path(), SUBGROUP_LEVELS), Some(41));
    }

    #[test]
    fn reads_cgroupfs_and_systemd_paths_of_both_versions_and_runtimes() {
        let (uid, id) = ("0f6c1a2e-7b3d-4c5e-9f10-a1b2c3d4e5f6", "ab".repeat(32));
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for path in [
            format!("9:name=systemd:/\n4:memory:/kubepods/besteffort/pod{uid}/{id}\n0::/"),
            format!("4:memory:/kubepods/pod{uid}/crio-{id}"),
            format!(
                "0::/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{id}.scope"
            ),
            format!("0::/../../{slice}/crio-{id}.scope/pod{}/{}", "1".repeat(36), "2".repeat(64)),
        ] {
            assert_eq!(
                place_in(&path),
                Some(Place { pod_uid: uid.into(), runtime_id: id.clone() }),
                "{path}"
            );
        }
        assert_eq!(
            place_in(&format!("0::/{slice}/crio-conmon-{id}.scope")).unwrap().runtime_id,
            ""
        );
        assert_eq!(place_in(&format!("0::/system.slice/docker-{id}.scope")), None);
    }

    #[test]
    fn a_container_is_named_only_by_its_own_pods_limits() {
        let mounts = "1 2 8:1 / / rw\n3 1 8:1 /var/lib/gpuquota/containers/u1_main/limits /etc/gpuquota/limits ro";
        assert_eq!(
            ["u1", "u2"].map(|uid| container_in_mounts(mounts, uid)),
            [Some("main".into()), None]
        );
    }
}
