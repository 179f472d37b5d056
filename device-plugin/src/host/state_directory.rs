//! The agent's state on the node's disk.
//!
//! ```text
//! containers/POD-UID_CONTAINER/{allocation.json, limits, ledger, agent/loans}
//! limiters/SHA256/{libgpuquota.so, ld.so.preload, libgpuquota_vulkan.so, vulkan-layer.json}
//! meter.json
//! unmade.json
//! stop-kills
//! ```
//!
//! The kubelet remembers these paths for as long as a pod lives, so they are a stored format too.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use gpuquota_crds::node::Problem;
use gpuquota_ledger::Folder;
use gpuquota_size::Bytes;
use tracing::{info, warn};

use super::{
    atomic_file,
    checkpoint::Checkpoint,
    limiters::{Limiters, is_noexec},
    limits_file,
    pending::PendingFile,
    selinux,
};
use crate::state::{Allocation, ContainerId, DiskWrite, Event, Stage};

const CHECKPOINT: &str = "allocation.json";
const MAX_CHECKPOINT: u64 = 64 << 10;
/// The agent shares the node's PID namespace. Its own mount of the root is read-only.
const NODE_ROOT: &str = "/proc/1/root";
/// Where GKE keeps programs, since Container-Optimized OS mounts /var noexec.
const GKE_PROGRAMS: &str = "/home/kubernetes/bin";

pub(crate) struct StateDirectory {
    containers: PathBuf,
    pub limiters: Limiters,
    /// Why no container can load the limiter from here.
    pub problem: Option<Problem>,
    pending: PendingFile,
    /// Mirrors the ConfigMap, so that an agent that restarts with the API server away still knows.
    stop_kills: PathBuf,
}

impl StateDirectory {
    /// Installs `limiter` beside earlier builds, which running containers still have mapped.
    pub(crate) fn open(root: &Path, limiter: &Path) -> anyhow::Result<Self> {
        let mut limiters = Limiters::new(root.join("limiters"), limiter)?;
        let mut problem = selinux::share(root).err().map(|error| Problem {
            cause: format!(
                "{} cannot be labelled for containers under SELinux: {error}",
                root.display()
            ),
            fix: format!("run `chcon -R -t container_file_t {}` on the node", root.display()),
        });
        if is_noexec(root) && !limiters.move_to_node(NODE_ROOT.as_ref(), GKE_PROGRAMS.as_ref()) {
            problem = Some(Problem {
                cause: format!("{} is mounted noexec", root.display()),
                fix: "set agent.stateDir to a directory that is not, and that outlives reboots"
                    .into(),
            });
        }
        let directory = Self {
            containers: root.join("containers"),
            limiters,
            problem,
            pending: PendingFile::at(root.join("unmade.json")),
            stop_kills: root.join("stop-kills"),
        };
        match directory.install(None) {
            // Running containers need the agent now, and new ones try again.
            Err(error)
                if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =>
            {
                warn!(%error, "no new container can start until the state directory has room");
            }
            installed => installed.with_context(|| format!("preparing {}", root.display()))?,
        }
        Ok(directory)
    }

    pub(crate) fn folder(&self, id: &ContainerId) -> Folder {
        Folder::new(self.path(id))
    }

    /// The directory of the container's loan socket.
    pub(crate) fn socket_directory(&self, id: &ContainerId) -> PathBuf {
        let mut socket = self.folder(id).loan_socket_path();
        socket.pop();
        socket
    }

    pub(crate) fn kills_stopped(&self) -> bool {
        self.stop_kills.exists()
    }

    pub(crate) fn load(&self) -> io::Result<Vec<Allocation>> {
        let mut allocations = self.pending.read();
        allocations.retain(|one| !self.has_checkpoint(&one.id));
        let mut damaged = Vec::new();
        // A directory that could not be made is as an empty one.
        let entries = self.containers.try_exists()?.then(|| fs::read_dir(&self.containers));
        for entry in entries.transpose()?.into_iter().flatten() {
            let name = entry?.file_name();
            let Some((pod_uid, container)) = name.to_str().and_then(|name| name.split_once('_'))
            else {
                continue;
            };
            let id = ContainerId { pod_uid: pod_uid.into(), container: container.into() };
            if allocations.iter().all(|pending| pending.id != id) {
                match self.read(&id) {
                    Ok(allocation) => allocations.push(allocation),
                    Err(error) => {
                        warn!(?id, "unreadable checkpoint; going by its other files: {error:#}");
                        damaged.push(self.rebuild(id));
                    }
                }
            }
        }
        // Their places in the start queue are lost, so they go last.
        let last = allocations.iter().map(|one| one.sequence + 1).max().unwrap_or(0);
        let waiting = damaged.iter_mut().filter(|one| one.stage == Stage::Waiting);
        waiting.for_each(|one| one.sequence = last);
        allocations.extend(damaged);
        Ok(allocations)
    }

    /// It may block for as long as the disk does. Returns the result, where the state needs one.
    pub(crate) fn write(&self, write: DiskWrite) -> Option<Event> {
        let in_words = |outcome: anyhow::Result<()>| outcome.map_err(|error| format!("{error:#}"));
        match write {
            DiskWrite::Save(one) => {
                let saved = if one.has_files() { self.save(&one) } else { self.create(&one) };
                Some(Event::Saved(one, in_words(saved)))
            }
            DiskWrite::Repair(one) => {
                Some(Event::Repaired(one.id.clone(), in_words(self.repair(&one))))
            }
            DiskWrite::SavePending(all) => {
                if let Err(error) = self.pending.write(&all) {
                    warn!(%error, "pods that wait for the state directory must be recreated if the agent restarts");
                }
                Some(Event::PendingSaved(all.into_iter().map(|one| one.id).collect()))
            }
            DiskWrite::Remove(id) if !is_plain(&id) => None,
            DiskWrite::Remove(id) => {
                let error = fs::remove_dir_all(self.path(&id)).err();
                let error = error.filter(|error| error.kind() != ErrorKind::NotFound)?;
                warn!(?id, %error, "cannot delete a finished container's files");
                Some(Event::RemoveFailed(id))
            }
            DiskWrite::KeepLimiters(builds) => {
                let pruned = self.limiters.prune(&builds);
                pruned.unwrap_or_else(|error| warn!(%error, "cannot delete an old limiter"));
                None
            }
            DiskWrite::KillsStopped(stopped) => {
                info!(stopped, "the switch for kills has changed");
                let marker = &self.stop_kills;
                let saved = if stopped { fs::write(marker, "") } else { fs::remove_file(marker) };
                saved.unwrap_or_else(|error| warn!(%error, "cannot save the switch for kills"));
                None
            }
        }
    }

    /// Makes whatever is missing of the shared files, and of a build of the limiter or the current one.
    fn install(&self, build: Option<&str>) -> io::Result<()> {
        fs::create_dir_all(&self.containers)?;
        // Ledgers are writable by any user, so no user of the node may reach them.
        fs::set_permissions(&self.containers, Permissions::from_mode(0o700))?;
        self.limiters.install(build)?;
        self.pending.take_room();
        Ok(())
    }

    /// Makes the container's files.
    pub(crate) fn create(&self, one: &Allocation) -> anyhow::Result<()> {
        let id = &one.id;
        ensure!(is_plain(id), "{id:?} is not a plain name");
        self.install(None).context("installing the limiter")?;
        let (folder, sockets) = (self.folder(id), self.socket_directory(id));
        folder.create(&one.gpus.iter().map(|gpu| (gpu, one.per_gpu)).collect::<Vec<_>>())?;
        fs::create_dir_all(&sockets)?;
        fs::set_permissions(&sockets, Permissions::from_mode(0o755))?;
        limits_file::write(&folder, one.grant_changes())?;
        self.save(one)
    }

    /// Its last run may have damaged the ledger, and a power cut may have lost the limits.
    fn repair(&self, one: &Allocation) -> anyhow::Result<()> {
        self.install(one.limiter.as_deref())?;
        if self.folder(&one.id).repair().is_err() {
            self.create(one)?;
        }
        if self.has_checkpoint(&one.id) { Ok(()) } else { self.save(one) }
    }

    fn save(&self, one: &Allocation) -> anyhow::Result<()> {
        let path = self.path(&one.id).join(CHECKPOINT);
        atomic_file::write(&path, &serde_json::to_vec(&Checkpoint::of(one))?)
            .with_context(|| format!("writing {}", path.display()))
    }

    fn read(&self, id: &ContainerId) -> anyhow::Result<Allocation> {
        let file = File::open(self.path(id).join(CHECKPOINT))?.take(MAX_CHECKPOINT);
        let checkpoint: Checkpoint = serde_json::from_reader(io::BufReader::new(file))?;
        let written = self.folder(id).grants().unwrap_or_default();
        let allocation = checkpoint.restore(|gpu| grant_on(&written, gpu))?;
        ensure!(allocation.id == *id, "it is another container's");
        Ok(allocation)
    }

    /// One that may be running keeps its memory, and one that has never had any still waits.
    fn rebuild(&self, id: ContainerId) -> Allocation {
        let folder = self.folder(&id);
        let written = folder.grants().unwrap_or_default();
        // A loan socket is made only once the memory is set aside, and a ledger changes only later.
        let was_reserved = folder.loan_socket_path().exists()
            || !folder.usage().is_ok_and(|ledger| !ledger.attached);
        let stage = match (written.is_empty(), was_reserved) {
            (true, _) => {
                Stage::Unfit("the agent's record of it is damaged; recreate the pod".into())
            }
            (false, true) => Stage::Reserved,
            (false, false) => Stage::Waiting,
        };
        let per_gpu = written.iter().map(|&(_, grant)| grant).min().unwrap_or_default();
        let gpus = written.iter().map(|(gpu, _)| gpu.clone()).collect();
        Allocation { id, per_gpu, gpus, stage, ..Allocation::default() }
            .with_grants(|gpu| grant_on(&written, gpu))
    }

    fn has_checkpoint(&self, id: &ContainerId) -> bool {
        self.path(id).join(CHECKPOINT).is_file()
    }

    fn path(&self, id: &ContainerId) -> PathBuf {
        self.containers.join(format!("{}_{}", id.pod_uid, id.container))
    }
}

/// No other name is made into a path.
fn is_plain(id: &ContainerId) -> bool {
    id.pod_uid.bytes().chain(id.container.bytes()).all(|c| c.is_ascii_alphanumeric() || c == b'-')
}

fn grant_on(grants: &[(String, Bytes)], gpu: &str) -> Bytes {
    grants.iter().find(|(name, _)| name == gpu).map(|&(_, grant)| grant).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        host::meter_file::MeterFile,
        state::{Files, fixtures::allocation},
    };

    fn open(root: &Path) -> StateDirectory {
        fs::write(root.join("built.so"), "one").unwrap();
        StateDirectory::open(root, &root.join("built.so")).unwrap()
    }

    #[test]
    fn a_version_1_checkpoint_opens() {
        let root = tempfile::tempdir().unwrap();
        let directory = open(root.path());
        let folder = root.path().join("containers/a_main");
        fs::create_dir(&folder).unwrap();
        let stored = r#"{"version":1,"podUid":"a","container":"main","namespace":"team","pod":"a",
            "slots":["slot-a"],"gpus":["GPU-0"],"perGpu":4294967296,"exclusive":false,"sequence":0,
            "limiter":"build","stage":"Reserved"}"#;
        fs::write(folder.join("allocation.json"), stored).unwrap();
        assert_eq!(directory.load().unwrap(), [allocation("a", &["GPU-0"], 4, Stage::Reserved)]);
    }

    #[test]
    fn the_directories_that_each_release_wrote_open_whole() {
        let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/upgrade/fixtures");
        let releases = fs::read_dir(fixtures).unwrap().map(|entry| entry.unwrap().path());
        assert!(releases.inspect(|release| assert_opens_whole(release)).count() > 0);
    }

    fn assert_opens_whole(release: &Path) {
        use serde_json::Value;
        let json = |path: &Path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
        // Takes them off the disk, so that only what is written back can be found again.
        let take_checkpoints = |root: &Path| {
            let folders = fs::read_dir(root.join("containers")).unwrap();
            let paths = folders.map(|folder| folder.unwrap().path().join(CHECKPOINT));
            let mut records = Vec::new();
            for path in paths.chain([root.join("unmade.json")]).filter(|path| path.exists()) {
                match json(&path) {
                    Value::Array(unmade) => records.extend(unmade),
                    record => records.push(record),
                }
                fs::remove_file(path).unwrap();
            }
            records.sort_by_key(|one| format!("{} {}", one["podUid"], one["container"]));
            records
        };
        let mut all = Vec::new();
        for node in ["node-1", "node-2"] {
            let root = tempfile::tempdir().unwrap();
            let mut tar = std::process::Command::new("tar");
            tar.args(["--extract", "--no-same-owner", "--file"]);
            tar.arg(release.join(format!("{node}.tar.gz")));
            assert!(tar.current_dir(&root).status().unwrap().success());

            let directory = open(root.path());
            let loaded = directory.load().unwrap();
            let stored = take_checkpoints(root.path());
            let (made, pending): (Vec<_>, Vec<_>) =
                loaded.iter().cloned().partition(Allocation::has_files);
            directory.pending.write(&pending).unwrap();
            made.iter().for_each(|one| directory.save(one).unwrap());
            let written = take_checkpoints(root.path());
            assert_eq!(written.len(), stored.len());
            for (written, stored) in written.iter().zip(&stored) {
                for (field, value) in stored.as_object().unwrap() {
                    assert_eq!(written.get(field), Some(value), "{field} of {stored}");
                }
            }
            all.extend(loaded);

            // That release kept no meter.
            if !release.ends_with("0.2.0") {
                let stored = json(&root.path().join("meter.json"));
                let meter = MeterFile::in_directory(root.path()).load();
                assert_eq!(serde_json::to_value(meter).unwrap(), stored);
            }
        }
        let of = |pod: &str| all.iter().find(|one| one.pod == pod).unwrap();
        let has_loan = |one: &Allocation| one.held_on(&one.gpus[0]) > one.per_gpu;
        // A loan is in the limits file alone.
        assert!(
            ["nvidia", "amd", "intel"].iter().all(|on| has_loan(of(&format!("borrower-{on}"))))
        );
        assert_eq!(
            (&of("reserved-amd").stage, has_loan(of("reserved-amd"))),
            (&Stage::Reserved, false)
        );
        assert_eq!(
            (&of("waiter").stage, of("unmade").disk.files),
            (&Stage::Waiting, Files::Pending)
        );
    }

    #[test]
    fn a_damaged_or_newer_checkpoint_keeps_its_memory_set_aside() {
        // A loan socket or a changed ledger shows that it may be running.
        for (stored, sign) in
            [("", "agent/loans"), (r#"{"version":2}"#, "agent/loans"), ("", "ledger")]
        {
            let root = tempfile::tempdir().unwrap();
            let (directory, folder) = (open(root.path()), root.path().join("containers/a_main"));
            directory.create(&allocation("a", &["GPU-0"], 4, Stage::Reserved)).unwrap();
            fs::write(folder.join(CHECKPOINT), stored).unwrap();
            fs::write(folder.join(sign), "").unwrap();
            let [rebuilt] = &directory.load().unwrap()[..] else { panic!("not one allocation") };
            assert_eq!((rebuilt.total(), &rebuilt.stage), (Bytes::gib(4), &Stage::Reserved));
        }
    }

    #[test]
    fn a_loan_outlives_the_agent_even_if_the_ledger_is_wrecked() {
        let root = tempfile::tempdir().unwrap();
        let (directory, made) =
            (open(root.path()), allocation("a", &["GPU-0"], 4, Stage::Reserved));
        directory.create(&made).unwrap();
        directory.folder(&made.id).set_grant("GPU-0", Bytes::gib(9)).unwrap();
        fs::write(directory.folder(&made.id).ledger_path(), "junk").unwrap();
        assert_eq!(directory.load().unwrap()[0].held_on("GPU-0"), Bytes::gib(9));
    }

    #[test]
    fn a_container_whose_files_could_not_be_made_outlives_the_agent_and_gets_them_later() {
        let root = tempfile::tempdir().unwrap();
        let (directory, waiting) =
            (open(root.path()), allocation("a", &["GPU-0"], 4, Stage::Waiting));
        let mut pending = waiting.clone();
        pending.disk.files = Files::Pending;
        let save = || directory.write(DiskWrite::Save(pending.clone().into()));
        let obstacle = root.path().join("containers/a_main").join(CHECKPOINT);
        fs::create_dir_all(&obstacle).unwrap();
        assert!(matches!(save(), Some(Event::Saved(_, Err(_)))));
        directory.write(DiskWrite::SavePending(vec![pending.clone()]));
        assert_eq!(open(root.path()).load().unwrap(), [pending.clone()]);

        fs::remove_dir(obstacle).unwrap();
        assert!(matches!(save(), Some(Event::Saved(_, Ok(())))));
        assert_eq!(directory.load().unwrap(), [waiting]);
    }
}
