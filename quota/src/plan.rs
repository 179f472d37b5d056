//! Which queued pods of one domain go now.

use std::{
    cmp::Reverse,
    collections::HashMap,
    time::{Duration, SystemTime},
};

use gpuquota_size::Bytes;

use crate::{
    allowance::{Applicant, Shortage},
    entitlement::{self, Demand, Way},
    fleet::Fleet,
    gang::{self, Gangs, Role, Unit},
    ledger::Ledger,
    pod::{Allowance, Labels, Pod, Stage},
    pool::{Charge, Reach, amount},
    quota::{self, Quota},
    usage::Usage,
    verdict::{Verdict, Wait},
};

/// A plan makes this many new claims at most, and admits this many pods of one namespace. That bounds
/// a quota's status, and pods that cannot be written to hold up no other namespace.
const BATCH: usize = 256;
/// After this, a pod first in line for one quota also keeps its share of its others. Without that,
/// two quotas that are never free at the same moment would starve it.
const LONG_WAIT: Duration = Duration::from_mins(5);

/// A [`Domain`](crate::Domain), or one namespace that is in none.
pub struct Snapshot<'a, P> {
    pub namespaces: Vec<(&'a str, &'a Labels)>,
    /// Of both kinds.
    pub quotas: Vec<&'a Quota>,
    pub pods: Vec<&'a P>,
    /// Members of gangs that have lately failed or been deleted, as they last were.
    pub lost: Vec<&'a P>,
    pub fleet: &'a dyn Fleet<P>,
    pub now: SystemTime,
}

pub struct Plan<'a, P> {
    pub admissions: Vec<Admission<'a, P>>,
    /// Pods with a claim that must not be used.
    pub revocations: Vec<&'a P>,
    /// For pods that wait, and for admitted pods that do not say so yet.
    pub verdicts: Vec<(&'a P, Verdict)>,
    pub demands: Vec<Demand<'a, P>>,
    ledger: Ledger<'a, P>,
    now: SystemTime,
    new_claims: usize,
    admitted_in: HashMap<&'a str, usize>,
}

pub struct Admission<'a, P> {
    pub pod: &'a P,
    pub quotas: Vec<&'a Quota>,
    /// The positions of the quotas that must have their claims before it is admitted.
    pub guards: Vec<usize>,
    pub max_limit: Option<Bytes>,
    pub allowance: Allowance,
    /// It must let go of its quota unless it gets a node in time.
    pub is_provisional: bool,
    pub verdict: Verdict,
}

/// A unit in the queue. The least turn is the first.
struct Entry<'a, P> {
    applicants: Vec<Applicant<'a, P>>,
    role: Role,
    turn: Turn,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Claimed,
    Nominated,
    Replacement,
    Ordinary,
}

pub fn plan<'a, P: Pod>(snapshot: &Snapshot<'a, P>) -> Plan<'a, P> {
    let Snapshot { namespaces, quotas, pods, lost, fleet, now } = snapshot;
    let mut ledger = Ledger::new(quotas, namespaces, *fleet);
    pods.iter().for_each(|pod| ledger.enter(pod));
    let unannounced = (pods.iter().copied())
        .filter(|pod| pod.standing().stage == Stage::Admitted && !pod.shows_admission());
    let verdict =
        |pod| ledger.admitted(pod, &ledger.counting(pod), &pod.standing().allowance, true);
    let verdicts = unannounced.map(|pod| (pod, verdict(pod))).collect();

    let gangs = gang::gangs(pods, *fleet);
    let demands = entitlement::of_admitted(pods, &gangs, *fleet);
    let (admissions, revocations, new_claims, admitted_in) = Default::default();
    let mut plan = Plan {
        admissions,
        revocations,
        verdicts,
        demands,
        ledger,
        now: *now,
        new_claims,
        admitted_in,
    };
    plan.keep_vacancies(lost, &gangs);

    let mut line: Vec<_> = gang::units(pods, &gangs).into_iter().map(|it| plan.entry(it)).collect();
    line.sort_by_cached_key(|entry| {
        let first = entry.applicants[0].pod.standing();
        let priority = entry.pods().map(|pod| pod.standing().priority).min();
        (entry.turn, Reverse(priority), first.created, &first.name, &first.namespace)
    });
    // Pods that would go over quota come after all that would not, whatever their priority.
    line.retain(|entry| !plan.decide(entry, false));
    plan.ledger.pools.iter_mut().for_each(|pool| pool.is_deferred = false);
    for entry in &line {
        plan.decide(entry, true);
    }
    plan.ledger.close();
    plan.set_guards();
    plan
}

impl<'a, P: Pod> Entry<'a, P> {
    fn pods(&self) -> impl Iterator<Item = &'a P> {
        self.applicants.iter().map(|one| one.pod)
    }

    /// Whether GPUs must be found for it before it is admitted. Another scheduler would bind half
    /// of a gang, and one that has let go once would only hold the quota again.
    fn needs_place(&self) -> bool {
        let cannot_try =
            |pod: &P| !pod.standing().has_our_scheduler || pod.standing().stage == Stage::Requeued;
        self.role == Role::Founders && self.turn > Turn::Nominated && self.pods().any(cannot_try)
    }
}

impl<'a, P: Pod> Plan<'a, P> {
    /// In the order of the quotas.
    pub fn usages(&self) -> &[Usage<'a, P>] {
        &self.ledger.usages
    }

    /// How its quotas allow room to be made for one of this plan's demands.
    pub fn ways(&self, demand: &Demand<'a, P>) -> Vec<Way<'a, P>> {
        self.ledger.ways(demand)
    }

    /// A controller takes a while to replace a member, and a new gang must not get its room first.
    fn keep_vacancies(&mut self, lost: &[&'a P], gangs: &Gangs<'a, P>) {
        for (key, gang) in gangs.iter().filter(|(_, gang)| gang.is_running()) {
            let own = lost.iter().filter(|pod| pod.standing().gang_key() == Some(*key));
            for pod in own.take(gang.missing().saturating_sub(gang.queued.len())) {
                self.ledger.add(&self.ledger.held(pod), |pool| &mut pool.promised);
            }
        }
    }

    fn entry(&self, Unit { pods, role }: Unit<'a, P>) -> Entry<'a, P> {
        let turn = if pods.iter().any(|pod| !self.ledger.claims(pod).is_empty()) {
            Turn::Claimed
        } else if pods.iter().all(|pod| pod.standing().nomination.is_some()) {
            Turn::Nominated
        } else if role == Role::Replacement {
            Turn::Replacement
        } else {
            Turn::Ordinary
        };
        let applicants = pods.into_iter().map(|pod| self.ledger.applicant(pod)).collect();
        Entry { applicants, role, turn }
    }

    /// False where the entry has to wait for the turn of those that go over quota.
    fn decide(&mut self, entry: &Entry<'a, P>, is_last_turn: bool) -> bool {
        let unit = entry.applicants.as_slice();
        let in_namespace = self.admitted_in.get(unit[0].pod.standing().namespace.as_str());
        if self.new_claims >= BATCH || in_namespace >= Some(&BATCH) {
            self.count_as_queued(entry);
            return true;
        }
        entry.pods().for_each(|pod| self.ledger.release_claimed(pod));
        if let Some(obstacle) = self.unreadiness(entry) {
            self.wait(entry, obstacle);
            return true;
        }
        let mut outcome = self.ledger.allow(unit, Reach::Own);
        let is_member = |&(pool, _): &Charge| self.ledger.pools[pool].is_member();
        let members = match &outcome {
            Err(Shortage::Pools { short, charges }) => {
                short.iter().map(|&pool| (pool, amount(charges, pool))).filter(is_member).collect()
            }
            _ => Vec::new(),
        };
        if !members.is_empty() {
            if !is_last_turn && entry.turn > Turn::Nominated {
                for (pool, asked) in members {
                    let pool = &mut self.ledger.pools[pool];
                    pool.is_deferred |= !pool.is_beyond_own(asked);
                }
                return false;
            }
            outcome = self.ledger.allow(unit, Reach::Cohort);
        }
        let obstacle = match outcome {
            Ok(allowances) if !entry.needs_place() => {
                self.admit(entry, allowances);
                return true;
            }
            Ok(allowances) => self.await_place(entry, Some(&allowances)),
            Err(shortage) => self.line_up(entry, shortage, members.is_empty()),
        };
        self.wait(entry, obstacle);
        true
    }

    fn unreadiness(&self, entry: &Entry<'a, P>) -> Option<(Wait, String)> {
        let has_two_claims =
            |pod| self.ledger.claims(pod).windows(2).any(|it| it[0].allowance != it[1].allowance);
        let awaits_size = |one: &Applicant<P>| {
            one.has_unknown_size() && one.pod.standing().stage == Stage::Requeued
        };
        match &entry.role {
            Role::NotReady(cause, message) => Some((cause.clone(), message.clone())),
            _ if entry.turn == Turn::Claimed && entry.pods().any(has_two_claims) => Some((
                Wait::QuotaFull,
                "the quotas that two operator replicas claimed for it, with different GPU models or sizes, during a change of leader".into(),
            )),
            _ if entry.applicants.iter().any(awaits_size) => Some((
                Wait::AwaitsGpus,
                "waits until a node has a GPU that it may use".into(),
            )),
            _ => None,
        }
    }

    /// With `allowances`, the quotas have room, which is kept until GPUs have been sought.
    fn await_place(
        &mut self,
        entry: &Entry<'a, P>,
        allowances: Option<&[Allowance]>,
    ) -> (Wait, String) {
        if let Some(allowances) = allowances.filter(|_| !self.has_no_place(entry)) {
            let mut charges = self.ledger.joint_charges(&entry.applicants, allowances);
            charges.retain(|&(pool, _)| !self.ledger.pools[pool].is_cohort());
            self.ledger.add(&charges, |pool| &mut pool.kept);
        }
        self.demands
            .push(Demand { awaits_only_gpus: true, ..Demand::new(entry.pods().collect(), true) });
        (Wait::AwaitsGpus, "waits until there are GPUs for its whole gang".into())
    }

    fn has_no_place(&self, entry: &Entry<'a, P>) -> bool {
        entry.needs_place() && entry.pods().any(|pod| self.ledger.fleet.has_no_place(pod))
    }

    /// Gives pods that wait only for free memory their place in line. `is_owner` if they are within
    /// the totals of their cohorts' members.
    fn line_up(
        &mut self,
        entry: &Entry<'a, P>,
        shortage: Shortage,
        is_owner: bool,
    ) -> (Wait, String) {
        let never =
            |why| (Wait::ExceedsQuota, format!("cannot fit unless the quota changes: {why}"));
        let (short, charges) = match (self.ledger.allow(&entry.applicants, Reach::Empty), shortage)
        {
            (Err(Shortage::Pools { short, charges }), _) => {
                return never(self.ledger.pools[short[0]].objection(amount(&charges, short[0])));
            }
            (Err(Shortage::Refused(why)), _) | (_, Shortage::Refused(why)) => return never(why),
            (Ok(_), Shortage::Pools { short, charges }) => (short, charges),
        };
        if self.has_no_place(entry) {
            return self.await_place(entry, None);
        }
        let first = entry.applicants[0].pod;
        let pools = &mut self.ledger.pools;
        if let Some(behind) =
            short.iter().find_map(|&it| pools[it].line_up(first, amount(&charges, it)))
        {
            return behind;
        }
        let (cause, message) = self.ledger.shortage(short[0], &charges);
        if entry.turn == Turn::Nominated {
            self.ledger.add(&charges, |pool| &mut pool.promised);
            return (cause, format!("{message}; room is being made for it"));
        }
        self.take_first_place(first, &short, &charges, is_owner);
        self.demands.push(Demand::new(entry.pods().collect(), entry.needs_place()));
        (cause, message + &self.ledger.stuck_holder(first).unwrap_or_default())
    }

    /// A cohort has no queue of its own: those who wait for it hold up only their own quota. An owner
    /// keeps only its share of that, since it may be unable to evict where the next pod is able.
    fn take_first_place(
        &mut self,
        pod: &'a P,
        short: &[usize],
        charges: &[Charge],
        is_owner: bool,
    ) {
        let waits_for_cohort = short.iter().all(|&pool| self.ledger.pools[pool].is_cohort());
        let age = self.now.duration_since(pod.standing().created).unwrap_or_default();
        for &(index, asked) in charges {
            let pool = &mut self.ledger.pools[index];
            let waits_here = short.contains(&index) || waits_for_cohort && pool.is_member();
            let is_kept = match pool.is_cohort() {
                true => is_owner && short.contains(&index),
                false if waits_here && is_owner && !short.contains(&index) => true,
                false if waits_here => {
                    pool.first_in_line = Some((pod, asked));
                    false
                }
                false => age >= LONG_WAIT && !pool.quota.audit && !pool.is_beyond_own(asked),
            };
            if is_kept {
                pool.kept = pool.kept.saturating_add(asked);
            }
        }
    }

    fn count_as_queued(&mut self, entry: &Entry<'a, P>) {
        for &quota in entry.applicants.iter().flat_map(|one| &one.covering) {
            self.ledger.usages[quota].queued += 1;
        }
    }

    fn wait(&mut self, entry: &Entry<'a, P>, (cause, message): (Wait, String)) {
        self.count_as_queued(entry);
        for pod in entry.pods() {
            self.verdicts
                .push((pod, Verdict::Queued { cause: cause.clone(), message: message.clone() }));
            if !self.ledger.claims(pod).is_empty() {
                self.ledger.hold_claimed(pod, &[]);
                self.revocations.push(pod);
            }
        }
    }

    fn admit(&mut self, entry: &Entry<'a, P>, allowances: Vec<Allowance>) {
        for (one, allowance) in entry.applicants.iter().zip(allowances) {
            let (pod, standing) = (one.pod, one.pod.standing());
            self.new_claims += usize::from(entry.turn != Turn::Claimed);
            *self.admitted_in.entry(&standing.namespace).or_default() += 1;
            let verdict = self.ledger.admitted(pod, &one.covering, &allowance, false);
            one.covering.iter().for_each(|&quota| self.ledger.hold(pod, quota, &allowance));
            self.ledger.hold_claimed(pod, &one.covering);
            let quotas: Vec<_> =
                one.covering.iter().map(|&quota| self.ledger.quota(quota)).collect();
            self.admissions.push(Admission {
                max_limit: quota::max_limit(quotas.iter().copied(), standing.request),
                is_provisional: entry.role == Role::Founders
                    || standing.gang.is_none() && one.has_unknown_size(),
                guards: Vec::new(),
                pod,
                quotas,
                allowance,
                verdict,
            });
        }
    }

    /// A gang's members have the guards of all of them, so that none is admitted alone.
    fn set_guards(&mut self) {
        let unit = |pod: &'a P| pod.standing().gang_key().unwrap_or(("", &pod.standing().uid));
        let mut guards = HashMap::<_, Vec<usize>>::new();
        for (index, usage) in self.ledger.usages.iter().enumerate() {
            for (pod, _) in &usage.claims {
                let own = guards.entry(unit(pod)).or_default();
                own.extend((own.last() != Some(&index)).then_some(index));
            }
        }
        for admission in &mut self.admissions {
            admission.guards = guards.get(&unit(admission.pod)).cloned().unwrap_or_default();
        }
    }
}
