//! The state's one owner. It turns calls into events, and carries the effects out.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use futures::future::BoxFuture;
use gpuquota_backend::{CgroupLayer, InventoryConfig};
use gpuquota_crds::node::{NodeSpec, StopCause};
use gpuquota_daemon::metrics::Counter;
use gpuquota_size::Bytes;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::warn;

use crate::{
    config::Config,
    devices::{Drivers, Exclusions, HandedOut, Handles},
    host::{CgroupLimits, Ledgers, StateDirectory, limits_file, processes},
    loan_socket::{Lender, LoanSocket},
    state::{
        Allocation, Answer, ContainerId, DiskWrite, Effect, Event, Inspection, InspectionResult,
        Node, NodeState, PodInfo, Preparation, Question, Reading, Settings,
    },
};

pub(crate) static LOANS: Counter<1> = Counter::new(
    "gpuquota_agent_loans_total",
    ["result"],
    "Requests by containers to borrow GPU memory above their reservations. The result is \
     `granted` or `refused`.",
);
pub(crate) static RECLAIMS: Counter<1> = Counter::new(
    "gpuquota_agent_reclaims_total",
    ["result"],
    "Requests to free GPU memory, from containers that were within their grants but found the GPU \
     full. The result is `freed` or `refused`.",
);
pub(crate) static KILLS: Counter<1> = Counter::new(
    "gpuquota_agent_kills_total",
    ["cause"],
    "Containers that the agent has killed, including those whose pods are gone. The cause is \
     `OverLimit` if one stayed above its grant, or `Reclaimed` if another container needed what \
     it held above its reservation.",
);

/// After this, no pod counts as guarded.
const BUDGETS_TIMEOUT: Duration = Duration::from_secs(1);

/// Gives the UIDs of these namespaces' pods whose disruption budgets have nothing left.
pub(crate) type Budgets =
    Box<dyn Fn(BTreeSet<String>) -> BoxFuture<'static, HashSet<String>> + Send + Sync>;

pub(crate) struct Service {
    pub config: Config,
    pub directory: StateDirectory,
    /// Held from an event until its effects have run. None of those waits for a driver or a disk.
    owned: Mutex<Owned>,
    ledgers: Ledgers,
    handles: Handles,
    cgroups: CgroupLimits,
    budgets: Budgets,
    disk: mpsc::UnboundedSender<DiskWrite>,
    node_labels: Mutex<Arc<BTreeMap<String, String>>>,
    ticks: watch::Sender<u64>,
}

struct Owned {
    state: NodeState,
    exclusions: Exclusions,
    sockets: HashMap<ContainerId, LoanSocket>,
    askers: HashMap<(ContainerId, Question), Vec<oneshot::Sender<Answer>>>,
}

impl Service {
    /// Takes up the state directory. Nothing is enforced until [`Self::run`].
    pub(crate) fn open(config: Config, budgets: Budgets) -> anyhow::Result<Arc<Self>> {
        let directory = StateDirectory::open(&config.state_dir, &config.limiter)?;
        let settings = Settings {
            grace_period: config.grace_period,
            excess_allowance: config.excess_allowance,
            limiter: directory.limiters.current.clone(),
            can_kill: processes::can_kill(),
        };
        let restored = directory.load().context("reading the state directory")?;
        let (state, effects) =
            NodeState::new(settings, restored, directory.kills_stopped(), Instant::now());
        let (exclusions, (disk, writes)) =
            (Exclusions::new(config.excluded_gpus.clone()), mpsc::unbounded_channel());
        let (sockets, askers, ledgers, handles, node_labels, ticks) = Default::default();
        let service = Arc::new(Self {
            owned: Mutex::new(Owned { state, exclusions, sockets, askers }),
            cgroups: CgroupLimits::under(&config.cgroup_root),
            config,
            directory,
            ledgers,
            handles,
            budgets,
            disk,
            node_labels,
            ticks,
        });
        service.carry_out(&mut service.owned.lock(), effects);
        tokio::spawn(service.clone().write_in_order(writes));
        Ok(service)
    }

    /// Reads the drivers and the ledgers, again and again. None of it needs the API server.
    pub(crate) async fn run(self: &Arc<Self>) -> Infallible {
        let mut inventory = InventoryConfig::default();
        inventory.dmem_root = self.cgroups.root.clone().filter(|_| self.config.dmem);
        let mut drivers =
            Drivers::new(&inventory, &self.config.platform, self.config.membership, &self.handles);
        loop {
            let (began, labels) = (Instant::now(), self.node_labels.lock().clone());
            self.ledgers.read_busy();
            self.tick(drivers.read(&labels).await, began);
            if self.cgroups.is_due() {
                self.sync_cgroups(None).await;
            }
            sleep(self.config.period).await;
        }
    }

    pub(crate) fn tick(self: &Arc<Self>, mut reading: Reading, began: Instant) {
        let ledgers = self.ledgers.read_all();
        let owned = &mut *self.owned.lock();
        owned.exclusions.apply(&mut reading.gpus);
        self.apply_to(owned, Event::Tick { reading, began, ledgers });
        self.ticks.send_modify(|count| *count += 1);
    }

    /// How many ticks there have been.
    pub(crate) fn ticks(&self) -> watch::Receiver<u64> {
        self.ticks.subscribe()
    }

    pub(crate) fn view<T>(&self, read: impl FnOnce(&Node) -> T) -> T {
        read(self.owned.lock().state.node())
    }

    /// Gives the container its GPUs and files. Where the GPUs or the disk have no room, it waits.
    pub(crate) async fn prepare(self: &Arc<Self>, preparation: Preparation) {
        let id = preparation.id.clone();
        self.ask(&id, Question::Prepare, Event::Prepare(preparation.into())).await;
    }

    /// Returns once the container's memory is its own and really free.
    pub(crate) async fn start(
        self: &Arc<Self>,
        id: &ContainerId,
        may_be_running: bool,
        limit: Duration,
    ) -> anyhow::Result<()> {
        let event = Event::Start { id: id.clone(), may_be_running };
        match timeout(limit, self.ask(id, Question::Start, event)).await {
            Ok(Answer::Yes) => self.sync_cgroups(Some(&id.pod_uid)).await,
            Ok(_) => bail!("its pod has ended"),
            Err(_) => match self.view(|node| node.allocations.get(id)?.obstacle()) {
                Some(obstacle) => bail!("waiting for GPU memory: {}", obstacle.message),
                None => bail!("the disk of the agent's state directory is not answering"),
            },
        }
        Ok(())
    }

    /// Frees the memory of a container whose pod has ended and has no process left.
    pub(crate) fn unprepare(self: &Arc<Self>, id: ContainerId) {
        self.apply(Event::Unprepare(id));
    }

    /// Deletes the files of unprepared containers.
    pub(crate) fn forget(self: &Arc<Self>, ids: Vec<ContainerId>) {
        self.apply(Event::Forget(ids));
    }

    pub(crate) fn set_pod(self: &Arc<Self>, uid: String, pod: Option<PodInfo>) {
        self.apply(Event::Pod(uid, pod));
    }

    pub(crate) fn set_node(self: &Arc<Self>, labels: BTreeMap<String, String>, report_only: bool) {
        *self.node_labels.lock() = labels.into();
        self.apply(Event::ReportOnly(report_only));
    }

    pub(crate) fn set_kills_stopped(self: &Arc<Self>, stopped: bool) {
        self.apply(Event::KillsStopped(stopped));
    }

    pub(crate) fn set_handed_out(self: &Arc<Self>, devices: Vec<HandedOut>) {
        let owned = &mut *self.owned.lock();
        if let Some(reasons) = owned.exclusions.update(devices, &owned.state.node().reading.gpus) {
            self.apply_to(owned, Event::Excluded(reasons));
        }
    }

    pub(crate) fn set_spec(self: &Arc<Self>, spec: NodeSpec) {
        let owned = &mut *self.owned.lock();
        if owned.exclusions.spec != spec {
            owned.exclusions.spec = spec.clone();
            self.apply_to(owned, Event::Cordoned(spec));
        }
    }

    /// The layer that has read back a limit for this container on each of its GPUs.
    pub(crate) fn cgroup_layer(&self, allocation: &Allocation) -> Option<CgroupLayer> {
        self.cgroups.layer(allocation)
    }

    async fn ask(self: &Arc<Self>, id: &ContainerId, question: Question, event: Event) -> Answer {
        let (asker, answer) = oneshot::channel();
        {
            let owned = &mut *self.owned.lock();
            let askers = owned.askers.entry((id.clone(), question)).or_default();
            askers.retain(|earlier| !earlier.is_closed());
            askers.push(asker);
            self.apply_to(owned, event);
        }
        answer.await.unwrap_or(Answer::Invalid)
    }

    fn apply(self: &Arc<Self>, event: Event) {
        self.apply_to(&mut self.owned.lock(), event);
    }

    fn apply_to(self: &Arc<Self>, owned: &mut Owned, event: Event) {
        let effects = owned.state.apply(event, Instant::now());
        self.carry_out(owned, effects);
    }

    fn carry_out(self: &Arc<Self>, owned: &mut Owned, effects: Vec<Effect>) {
        for effect in effects {
            if let Some(result) = self.run_effect(owned, effect) {
                self.apply_to(owned, result);
            }
        }
    }

    fn run_effect(self: &Arc<Self>, owned: &mut Owned, effect: Effect) -> Option<Event> {
        match effect {
            Effect::Kill(violation) => {
                match processes::kill_container(self.config.membership, &violation.runtime_id) {
                    Ok(count) => return (count > 0).then_some(Event::Killed(violation)),
                    Err(error) => warn!(?violation.charged_to, %error, "cannot kill a container"),
                }
            }
            Effect::CountKill(StopCause::Reclaimed) => KILLS.inc(["Reclaimed"]),
            Effect::CountKill(_) => KILLS.inc(["OverLimit"]),
            Effect::WriteLimits { id, changes, then_read_ledger } => {
                let folder = self.directory.folder(&id);
                let written =
                    limits_file::write(&folder, changes).map_err(|error| error.to_string());
                self.ledgers.forget_limits(&id);
                let ledger = then_read_ledger.then(|| folder.usage().ok()).flatten();
                return Some(Event::LimitsWritten(id, written.map(|()| ledger)));
            }
            Effect::Attach(id) => {
                let folder = self.directory.folder(&id);
                let socket = LoanSocket::open(&folder.loan_socket_path(), id.clone(), self.clone());
                self.ledgers.watch(id.clone(), folder);
                match socket {
                    Ok(socket) => drop(owned.sockets.insert(id, socket)),
                    Err(error) => {
                        warn!(?id, %error, "cannot offer loans");
                        return Some(Event::AttachFailed(id));
                    }
                }
            }
            Effect::Detach(id) => {
                owned.sockets.remove(&id);
                self.ledgers.unwatch(&id);
                let last = self.directory.folder(&id).usage().ok();
                return Some(Event::Detached(id, last));
            }
            Effect::AwaitRecalls { id, gpu, wanted } => {
                return Some(Event::Recalled { id, gpu, wanted });
            }
            Effect::Answer(id, question, answer) => {
                for asker in owned.askers.remove(&(id, question)).into_iter().flatten() {
                    // One that has timed out needs no answer.
                    let _ = asker.send(answer);
                }
            }
            Effect::Inspect(inspection) => drop(tokio::spawn(self.clone().inspect(inspection))),
            // The receiver lasts as long as the runtime.
            Effect::Disk(write) => drop(self.disk.send(write)),
        }
        None
    }

    async fn write_in_order(self: Arc<Self>, mut writes: mpsc::UnboundedReceiver<DiskWrite>) {
        while let Some(write) = writes.recv().await {
            let service = self.clone();
            if let Ok(Some(result)) = spawn_blocking(move || service.directory.write(write)).await {
                self.apply(result);
            }
        }
    }

    async fn inspect(self: Arc<Self>, inspection: Inspection) {
        if !inspection.pause.is_zero() {
            sleep(inspection.pause).await;
        }
        let budgets = (self.budgets)(inspection.budget_namespaces.clone());
        let guarded = timeout(BUDGETS_TIMEOUT, budgets).await.unwrap_or_default();
        let began = Instant::now();
        let usage = match inspection.is_readable {
            true => self.handles.read_again(&inspection.gpu, self.config.membership).await,
            false => None,
        };
        self.apply(Event::Inspected(inspection, InspectionResult { began, usage, guarded }));
    }

    /// Of one pod, or of all.
    async fn sync_cgroups(self: &Arc<Self>, only: Option<&str>) {
        let (service, handles) = (self.clone(), self.handles.clone());
        let wanted =
            move |only: Option<&str>| service.view(|node| CgroupLimits::wanted(node, only));
        let set_limit =
            move |gpu: &str, cgroup: &_, limit| handles.limit_cgroup(gpu, cgroup, limit);
        self.cgroups.sync(only, wanted, Box::new(set_limit)).await;
    }
}

impl Lender for Arc<Service> {
    async fn borrow(&self, id: &ContainerId, position: u64, bytes: Bytes) {
        match self
            .ask(id, Question::Memory, Event::Borrow { id: id.clone(), position, bytes })
            .await
        {
            Answer::Invalid => return,
            Answer::No => return LOANS.inc(["refused"]),
            Answer::Yes => self.sync_cgroups(Some(&id.pod_uid)).await,
            Answer::YesAfterRecall => self.sync_cgroups(None).await,
        }
        LOANS.inc(["granted"]);
    }

    async fn reclaim(&self, id: &ContainerId, position: u64, bytes: Bytes) -> bool {
        let event = Event::Reclaim { id: id.clone(), position, bytes };
        let answer = self.ask(id, Question::Memory, event).await;
        if answer != Answer::Invalid {
            RECLAIMS.inc([if answer == Answer::Yes { "freed" } else { "refused" }]);
        }
        answer == Answer::Yes
    }
}
