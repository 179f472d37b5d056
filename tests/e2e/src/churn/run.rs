//! Keeps pods coming while faults are inflicted, and gathers the evidence.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{
    checks,
    checks::Evidence,
    dice::Dice,
    faults::{self, Fault, Outage},
    history::{self, Pod, Recorder},
    sample::{self, NODES, Sample},
    waiting::{PAUSE, TIMEOUT, create, eventually},
    workload::{COHORT, Item, Member, QUOTAS, Shape, TENANTS},
};
use crate::harness::{Space, Team, add_urgent_class, with};

/// How many pods and Jobs are under way at once: more than their quotas can hold.
const UNDER_WAY: usize = 16;
/// How long a pod that never starts is left in the way: several lives of the others.
const STUCK_FOR: Duration = Duration::from_secs(20);

/// A run goes on until it has had this many pods, this much time, and every fault and shape.
pub(super) struct Plan {
    pub seed: u64,
    pub pods: usize,
    pub length: Duration,
    pub shapes: Vec<Shape>,
    pub faults: &'static [Fault],
}

pub(super) struct Run {
    plan: Plan,
    spaces: BTreeMap<&'static str, Space>,
    _teams: Vec<Team>,
    witnesses: Space,
    recorder: Recorder,
    created: AtomicUsize,
    is_over: AtomicBool,
}

/// Ends the other threads, also when this one panics.
struct Ending<'a>(&'a Run);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
        self.0.recorder.stop();
    }
}

impl Run {
    pub(super) fn new(plan: Plan) -> Self {
        let spaces =
            BTreeMap::from(TENANTS.map(|name| (name, Space::new(&format!("churn-{name}")))));
        for quota in &QUOTAS {
            spaces[quota.tenant].quota(quota.name(), quota.spec());
        }
        add_urgent_class();
        let team = |member: &Member| {
            let own = spaces.iter().filter(|(tenant, _)| tenant.starts_with(member.name));
            Team::new(member.name, member.spec(), &Vec::from_iter(own.map(|(_, space)| space)))
        };
        let _teams = COHORT.iter().map(team).collect();
        let (witnesses, recorder) = (Space::new("churn-witnesses"), Recorder::new());
        let (created, is_over) = Default::default();
        Self { plan, spaces, _teams, witnesses, recorder, created, is_over }
    }

    pub(super) fn gather(&self) -> Evidence {
        let evidence = thread::scope(|scope| {
            let ending = Ending(self);
            let recorder = scope.spawn(|| self.recorder.record());
            let (sampler, faults) = (scope.spawn(|| self.sample()), scope.spawn(|| self.inflict()));
            let items = self.churn(|| !faults.is_finished() && !recorder.is_finished());
            eventually(|| checks::status_is_final(&self.recorder.history.lock().unwrap()));
            let all_gpus = || NODES.map(sample::take).concat();
            eventually(|| all_gpus().iter().all(|gpu| gpu.used.get() == 0));
            let at_the_end = all_gpus();
            drop(ending);
            let (samples, outages) = (sampler.join().unwrap(), faults.join().unwrap());
            let history = self.recorder.history.lock().unwrap().clone();
            Evidence { items, history, samples, outages, at_the_end }
        });
        faults::replace_restarted_pods();
        evidence
    }

    fn sample(&self) -> Vec<Sample> {
        let mut samples = Vec::new();
        while !self.is_over.load(SeqCst) {
            samples.extend(NODES.map(sample::take).concat());
            thread::sleep(PAUSE / 2);
        }
        samples
    }

    fn inflict(&self) -> Vec<Outage> {
        // Its own dice, so that the order of the threads decides nothing.
        let (dice, start) = (&mut Dice::new(!self.plan.seed), Instant::now());
        let (mut outages, mut deck) = (Vec::new(), Vec::new());
        while !self.is_over.load(SeqCst)
            && (outages.len() < self.plan.faults.len()
                || start.elapsed() < self.plan.length
                || self.created.load(SeqCst) < self.plan.pods)
        {
            thread::sleep(2 * PAUSE);
            if deck.is_empty() {
                deck = dice.shuffled(self.plan.faults);
            }
            let fault = deck.pop().unwrap();
            println!(
                "{:4} s, {:3} pods: {fault:?}",
                start.elapsed().as_secs(),
                self.created.load(SeqCst)
            );
            outages.push(faults::inflict(fault, &self.witnesses, dice));
        }
        outages
    }

    /// Returns when all that it made has ended, or when nothing has ended for too long.
    fn churn(&self, goes_on: impl Fn() -> bool) -> Vec<Item> {
        let gpus = sample::take("node-1");
        let gpus: Vec<_> = gpus.iter().map(|gpu| &*gpu.id).collect();
        let (dice, mut deck) = (&mut Dice::new(self.plan.seed), Vec::new());
        let (mut items, mut done, mut progress) = (Vec::new(), 0, Instant::now());
        let mut stuck_since = BTreeMap::new();
        // One fault may itself wait long, and stop all pods meanwhile.
        while progress.elapsed() < 2 * TIMEOUT {
            let history = self.recorder.history.lock().unwrap();
            let pods: Vec<_> = history::latest(&history).into_values().cloned().collect();
            drop(history);
            let unfinished = items.iter().filter(|item| !checks::is_done(item, &pods)).count();
            if items.len() - unfinished > done {
                (done, progress) = (items.len() - unfinished, Instant::now());
            }
            for pod in pods.iter().filter(|pod| pod.is_stuck) {
                stuck_since.entry(pod.name.clone()).or_insert_with(Instant::now);
            }
            self.delete(&items, &pods, &stuck_since);
            if goes_on() || items.len() < self.plan.shapes.len() {
                let first_new = items.len();
                for _ in unfinished..UNDER_WAY {
                    if deck.is_empty() {
                        deck = dice.shuffled(&self.plan.shapes);
                    }
                    items.push(Item::new(items.len(), deck.pop().unwrap(), &gpus, dice));
                }
                self.create(&items[first_new..]);
            } else if unfinished == 0 {
                break;
            }
            thread::sleep(PAUSE);
        }
        items
    }

    fn create(&self, items: &[Item]) {
        let in_its_space = |item: &Item| {
            let namespace = json!(self.spaces[item.tenant].name);
            let all = item.manifests.clone().into_iter();
            all.map(move |manifest| with(manifest, "metadata.namespace", namespace.clone()))
        };
        create(items.iter().flat_map(in_its_space).collect());
        self.created.fetch_add(items.iter().map(|item| item.pods).sum(), SeqCst);
    }

    /// Deletes the doomed by force, and those that have nothing more to show. What fails here is
    /// tried again at the next turn.
    fn delete(&self, items: &[Item], pods: &[Pod], stuck_since: &BTreeMap<String, Instant>) {
        let shapes: BTreeMap<_, _> = items.iter().map(|item| (&item.name, item.shape)).collect();
        let is_due = |pod: &&Pod| match shapes[&pod.item] {
            _ if pod.is_deleted => false,
            Shape::DeletedWhenBound => !pod.node.is_empty(),
            Shape::DeletedWhenRunning if pod.phase == "Running" => true,
            Shape::NeverStarts if !pod.has_ended() => {
                stuck_since.get(&pod.name).is_some_and(|since| since.elapsed() > STUCK_FOR)
            }
            _ => pod.has_ended() && checks::untruth_at_the_end(pod).is_none(),
        };
        let due: Vec<_> = pods.iter().filter(is_due).collect();
        for tenant in due.iter().map(|pod| &*pod.tenant).collect::<BTreeSet<_>>() {
            let names = due.iter().filter(|pod| pod.tenant == tenant).map(|pod| &pod.name);
            let delete = self.spaces[tenant].kubectl("delete pod --force --wait=false");
            names.fold(delete, |delete, name| delete.arg(name)).output();
        }
    }
}
