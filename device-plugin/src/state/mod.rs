//! All that the agent knows and decides. It does no I/O and reads no clock: events come in, and
//! effects go out.

mod activity;
mod allocation;
mod checkpoints;
mod events;
#[cfg(test)]
pub(crate) mod fixtures;
mod grants;
mod life_cycle;
mod limits;
mod loans;
mod node;
mod overhead;
mod placement;
mod reading;
mod reclaim;
mod shortage;
mod start_queue;
mod victims;
mod watchdog;

use std::{collections::BTreeSet, time::Instant};

pub(crate) use self::{
    allocation::{Allocation, ContainerId, Files, LimitsChange, Stage},
    events::{
        Answer, DiskWrite, Effect, Event, Inspection, InspectionResult, LedgerReading, PodInfo,
        Preparation, Question,
    },
    grants::Grant,
    node::{Allocations, Node, Settings},
    placement::GpuChoice,
    reading::{GpuActivity, GpuReading, Holder, MISSING, Owner, Reading},
};
use self::{events::Purpose, reclaim::Reclaimer, watchdog::Watchdog};

#[derive(Default)]
pub(crate) struct NodeState {
    node: Node,
    watchdog: Watchdog,
    reclaimer: Reclaimer,
    next_sequence: u64,
    /// Effects that have failed, and that the next tick tries again.
    unattached: BTreeSet<ContainerId>,
    unremoved: Vec<ContainerId>,
}

impl NodeState {
    /// Takes up what the state directory holds.
    pub(crate) fn new(
        settings: Settings,
        mut restored: Vec<Allocation>,
        kills_stopped: bool,
        now: Instant,
    ) -> (Self, Vec<Effect>) {
        restored.iter_mut().for_each(|one| life_cycle::restore(one, now));
        let reserved = restored.iter().filter(|one| one.is_reserved());
        let effects = reserved.map(|one| Effect::Attach(one.id.clone())).collect();
        let state = Self {
            next_sequence: restored.iter().map(|one| one.sequence + 1).max().unwrap_or(0),
            node: Node {
                allocations: restored.into_iter().map(|one| (one.id.clone(), one)).collect(),
                settings,
                kills_stopped,
                ..Node::default()
            },
            ..Self::default()
        };
        (state, effects)
    }

    pub(crate) fn node(&self) -> &Node {
        &self.node
    }

    pub(crate) fn apply(&mut self, event: Event, now: Instant) -> Vec<Effect> {
        // These come in the midst of another event's effects, which no new ones may overtake.
        let is_interjected = matches!(
            event,
            Event::Killed(_)
                | Event::LimitsWritten(..)
                | Event::AttachFailed(_)
                | Event::Detached(..)
        );
        self.take_in(event, now);
        let node = &mut self.node;
        if !is_interjected {
            life_cycle::advance(node, now);
            checkpoints::save_changes(node);
            node.effects.extend(node.allocations.values_mut().filter_map(limits::write));
        }
        // Nothing delays a kill, and whoever gets an answer finds its limits written.
        node.effects.sort_by_key(|effect| match effect {
            Effect::Kill(_) => 0,
            Effect::WriteLimits { .. } => 1,
            Effect::AwaitRecalls { .. } => 3,
            _ => 2,
        });
        std::mem::take(&mut node.effects)
    }

    fn take_in(&mut self, event: Event, now: Instant) {
        let node = &mut self.node;
        match event {
            Event::Tick { reading, began, ledgers } => self.tick(reading, began, &ledgers, now),
            Event::Excluded(reasons) => {
                node.reading
                    .gpus
                    .iter_mut()
                    .for_each(|gpu| gpu.exclusion = reasons.get(&gpu.id).cloned());
            }
            Event::Cordoned(spec) => {
                node.reading
                    .gpus
                    .iter_mut()
                    .for_each(|gpu| gpu.cordon = spec.cordon(&gpu.id).cloned());
            }
            Event::Pod(uid, None) => drop(node.pods.remove(&uid)),
            Event::Pod(uid, Some(pod)) => {
                // A rebuilt checkpoint has no names.
                let own = node.allocations.values_mut().filter(|one| one.id.pod_uid == uid);
                for one in own.filter(|one| one.pod.is_empty()) {
                    (one.namespace, one.pod) = (pod.namespace.clone(), pod.name.clone());
                }
                node.pods.insert(uid, pod);
            }
            Event::ReportOnly(mode) => node.reports_only = Some(mode),
            Event::KillsStopped(stopped) => {
                if std::mem::replace(&mut node.kills_stopped, stopped) != stopped {
                    node.effects.push(Effect::Disk(DiskWrite::KillsStopped(stopped)));
                }
            }

            Event::Prepare(preparation) => {
                life_cycle::prepare(node, *preparation, self.next_sequence);
                self.next_sequence += 1;
            }
            Event::Start { id, may_be_running } => {
                life_cycle::ask_to_start(node, &id, may_be_running, now)
            }
            Event::Unprepare(id) => life_cycle::unprepare(node, &id),
            Event::Forget(ids) => life_cycle::forget(node, ids),
            Event::Borrow { id, position, bytes } => loans::borrow(node, id, position, bytes),
            Event::Reclaim { id, position, bytes } => {
                reclaim::request(node, id, position, bytes, now)
            }

            Event::Killed(violation) => watchdog::record_kill(node, violation),
            Event::LimitsWritten(id, outcome) => {
                life_cycle::limits_written(node, &id, outcome.as_ref().err().map(String::as_str));
                limits::written(node, &id, outcome, now);
            }
            Event::AttachFailed(id) => drop(self.unattached.insert(id)),
            Event::Detached(id, ledger) => {
                node.allocations.entry(id).and_modify(|one| one.ledger = ledger.map(Into::into));
            }
            Event::Recalled { id, gpu, wanted } => loans::recalled(node, id, &gpu, wanted),
            Event::Inspected(inspection, findings) => self.inspected(inspection, findings, now),
            Event::Saved(proposal, outcome) => checkpoints::saved(node, &proposal, outcome),
            Event::Repaired(id, outcome) => life_cycle::repaired(node, &id, outcome),
            Event::PendingSaved(ids) => checkpoints::pending_saved(node, &ids),
            Event::RemoveFailed(id) => self.unremoved.push(id),
        }
    }

    fn tick(
        &mut self,
        mut reading: Reading,
        began: Instant,
        ledgers: &[LedgerReading],
        now: Instant,
    ) {
        let node = &mut self.node;
        for ledger in ledgers {
            if let Some(one) = node.allocations.get_mut(&ledger.id) {
                one.ledger.clone_from(&ledger.after);
            }
        }
        reading.complete(&node.reading, &node.allocations);
        node.reading = reading;
        for one in node.allocations.values_mut() {
            one.stopped.retain(|runtime_id| node.reading.may_list(runtime_id));
            one.disk.is_backing_off = false;
            one.limits_file.lacks_grants |= one.limits_file.is_failing && one.is_reserved();
        }

        // A loan comes before the watchdog, so that nobody is killed for memory that it may have.
        loans::cover_use(node);
        self.watchdog.tick(node, now);
        loans::review(node, &self.reclaimer.pressure, began);
        overhead::measure(node, ledgers);
        limits::update_reclaimable(node);
        self.reclaimer.tick(node, now);
        activity::advance(node, now);

        let is_reserved = |id: &_| node.allocations.get(id).is_some_and(Allocation::is_reserved);
        let unattached = std::mem::take(&mut self.unattached).into_iter().filter(is_reserved);
        node.effects.extend(unattached.map(Effect::Attach));
        if !self.unremoved.is_empty() {
            life_cycle::forget(node, std::mem::take(&mut self.unremoved));
        }
    }

    fn inspected(&mut self, inspection: Inspection, findings: InspectionResult, now: Instant) {
        let (node, InspectionResult { began, usage, guarded }) = (&mut self.node, findings);
        if matches!(inspection.purpose, Purpose::Start | Purpose::Unasked) {
            self.reclaimer.end_inspection(&inspection.gpu);
        }
        let mut fresh = node.reading.gpu(&inspection.gpu).map(|gpu| gpu.with_usage(usage));
        if let Some(fresh) = &mut fresh {
            // A recall has had its own, later look at the ledger.
            loans::finish_recalls(&mut node.allocations, fresh, began);
            if !matches!(inspection.purpose, Purpose::Loan { .. }) {
                fresh.merge_ledgers(node.allocations.values());
            }
        }
        match (inspection.purpose, fresh) {
            (Purpose::Loan { id, wanted }, Some(fresh)) => {
                loans::borrow_again(node, &id, &fresh, wanted)
            }
            (Purpose::Reclaim(mut request), Some(fresh)) => {
                request.guarded.iter_mut().for_each(|known| known.extend(guarded.iter().cloned()));
                reclaim::pursue(node, request, &fresh, now);
            }
            (Purpose::Start, Some(fresh)) => reclaim::make_room(node, &fresh, &guarded, now),
            (Purpose::Unasked, Some(fresh)) => {
                self.reclaimer.relieve_unasked(node, &fresh, &guarded)
            }
            (Purpose::Loan { id, .. }, None) => node.answer(&id, Question::Memory, Answer::No),
            (Purpose::Reclaim(request), None) => {
                node.answer(&request.id, Question::Memory, Answer::No)
            }
            (Purpose::Start | Purpose::Unasked, None) => {}
        }
    }
}
