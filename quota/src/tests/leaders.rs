//! A model check of rule 2: every interleaving of two leaders' reads and writes, with the real plan.
//!
//! The model is the protocol of docs/internals/architecture.md. A leader may stop for ever at any step.

use std::collections::HashSet;

use super::{cohorts::member, *};

/// Each outranks those before it, so leaders that have seen different pods choose differently.
const PODS: [(&str, u64); 3] = [("a/0", 3), ("b/1", 2), ("a/2", 2)];
/// Two members of a cohort, and a quota of the namespace `a`.
const TOTALS: [u64; 3] = [2, 2, 4];
const VERSIONS: [&str; 8] = ["0", "1", "2", "3", "4", "5", "6", "7"];

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    NoClaimsForTheCohort,
    PodsAreReadFirst,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct StoredPod {
    exists: bool,
    is_admitted: bool,
    version: usize,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct StoredQuota {
    version: usize,
    /// A pod, its version, and whether the claim is for the cohort.
    claims: Vec<(usize, usize, bool)>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Leader {
    plans_left: usize,
    quotas: Vec<StoredQuota>,
    pods: Vec<StoredPod>,
    /// Each quota as it is to be, at the version that it must still have.
    swaps: Vec<(usize, StoredQuota)>,
    /// A pod, its version, and for an admission the quotas whose swaps it depends on.
    writes: Vec<(usize, usize, Option<Vec<usize>>)>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct World {
    pods: [StoredPod; 3],
    quotas: [StoredQuota; 3],
    leaders: [Leader; 2],
}

struct Versioned(usize, Standing, &'static str);

impl Pod for Versioned {
    fn standing(&self) -> &Standing {
        &self.1
    }

    fn version(&self) -> &str {
        self.2
    }

    fn shows_admission(&self) -> bool {
        true
    }

    fn is_bound(&self) -> bool {
        false
    }
}

impl Fleet<Versioned> for Gpus {
    fn kinds(&self, pod: &Versioned) -> Vec<GpuKind> {
        self.kinds(&pod.1)
    }

    fn has_model(&self, _: &str) -> bool {
        false
    }

    fn seating(&self, pod: &Versioned) -> Option<Seating> {
        self.seating(&pod.1)
    }

    fn is_leaving(&self, pod: &Versioned) -> bool {
        self.is_leaving(&pod.1)
    }

    fn has_no_place(&self, pod: &Versioned) -> bool {
        self.has_no_place(&pod.1)
    }
}

impl Leader {
    /// Turns what it has read into what it will write.
    fn plan(&mut self, flaw: Flaw) {
        let own = Quota { scope: Scope::Namespace("a".into()), ..total(TOTALS[2]) };
        let mut quotas = [member("a", TOTALS[0]), member("b", TOTALS[1]), own];
        for (quota, stored) in quotas.iter_mut().zip(&self.quotas) {
            for &(pod, version, is_for_cohort) in &stored.claims {
                let (uid, claim) = claim(PODS[pod].0, VERSIONS[version]);
                quota.claims.insert(uid, Claim { is_for_cohort, ..claim });
            }
        }
        let existing = self.pods.iter().zip(PODS).zip(0..).filter(|((stored, _), _)| stored.exists);
        let pods: Vec<_> = existing
            .map(|((stored, (name, gib)), index): (_, u8)| {
                let pod = if stored.is_admitted { admitted(name, gib) } else { gated(name, gib) };
                Versioned(
                    index.into(),
                    Standing { priority: index.into(), ..pod },
                    VERSIONS[stored.version],
                )
            })
            .collect();
        let Snapshot { namespaces, quotas, now, .. } = snapshot(&quotas, &[], NOW);
        let pods = Vec::from_iter(&pods);
        let plan =
            plan(&Snapshot { namespaces, quotas, pods, lost: Vec::new(), fleet: &Gpus, now });

        for (index, (usage, read)) in plan.usages().iter().zip(&self.quotas).enumerate() {
            let claims = usage
                .claims
                .iter()
                .map(|(pod, it)| (pod.0, self.pods[pod.0].version, it.is_for_cohort));
            let claims: Vec<_> =
                claims.filter(|it| !it.2 || flaw != Flaw::NoClaimsForTheCohort).collect();
            if claims != read.claims {
                self.swaps.push((index, StoredQuota { claims, version: read.version }));
            }
        }
        let admissions = plan.admissions.iter().map(|it| (it.pod.0, Some(it.guards.clone())));
        let all = admissions.chain(plan.revocations.iter().map(|pod| (pod.0, None)));
        self.writes = all.map(|(pod, guards)| (pod, self.pods[pod].version, guards)).collect();
        (self.quotas, self.pods, self.plans_left) = (Vec::new(), Vec::new(), self.plans_left - 1);
    }
}

impl World {
    fn holds(&self) -> bool {
        let held = |prefix| -> u64 {
            let admitted = PODS.iter().zip(self.pods).filter(|(_, stored)| stored.is_admitted);
            admitted
                .filter(|((name, _), _)| name.starts_with(prefix))
                .map(|((_, gib), _)| gib)
                .sum()
        };
        held("") <= TOTALS[0] + TOTALS[1] && held("a") <= TOTALS[2]
    }

    /// Every state that one step leads to.
    fn successors(&self, flaw: Flaw) -> Vec<Self> {
        let mut all = Vec::new();
        let mut step = |change: &dyn Fn(&mut Self)| {
            let mut next = self.clone();
            change(&mut next);
            next.leaders
                .sort_by_key(|it| (it.plans_left, it.quotas.len(), it.pods.len(), it.swaps.len()));
            all.push(next);
        };
        if let Some(new) = self.pods.iter().position(|pod| !pod.exists) {
            step(&|world| world.pods[new].exists = true);
        }
        for (index, leader) in self.leaders.iter().enumerate() {
            for position in 0..leader.swaps.len() {
                step(&|world| world.swap(index, position));
            }
            for position in (0..leader.writes.len()).filter(|_| leader.swaps.is_empty()) {
                step(&|world| world.write(index, position));
            }
            if leader.swaps.is_empty() && leader.writes.is_empty() && leader.plans_left > 0 {
                step(&|world| world.read(index, flaw));
            }
        }
        all
    }

    /// One list has the cluster quotas, one the others, and each pod is read at a time of its own.
    fn read(&mut self, leader: usize, flaw: Flaw) {
        let leader = &mut self.leaders[leader];
        match leader.quotas.len() {
            _ if flaw == Flaw::PodsAreReadFirst && leader.pods.is_empty() => {
                leader.pods = self.pods.into()
            }
            0 => leader.quotas = self.quotas[..2].into(),
            2 => leader.quotas.push(self.quotas[2].clone()),
            _ => leader.pods.push(self.pods[leader.pods.len()]),
        }
        if (leader.quotas.len(), leader.pods.len()) == (TOTALS.len(), PODS.len()) {
            leader.plan(flaw);
        }
    }

    fn swap(&mut self, leader: usize, position: usize) {
        let leader = &mut self.leaders[leader];
        let (quota, new) = leader.swaps.remove(position);
        if self.quotas[quota].version == new.version {
            self.quotas[quota] = StoredQuota { version: new.version + 1, ..new };
        } else {
            leader
                .writes
                .retain(|(.., guards)| guards.as_ref().is_none_or(|it| !it.contains(&quota)));
        }
    }

    fn write(&mut self, leader: usize, position: usize) {
        let (pod, version, guards) = self.leaders[leader].writes.remove(position);
        if self.pods[pod].version == version {
            self.pods[pod] =
                StoredPod { exists: true, is_admitted: guards.is_some(), version: version + 1 };
        }
    }
}

/// How many states there are, or `None` if a total is passed in one.
fn explore(flaw: Flaw) -> Option<usize> {
    let leaders = [2, 2].map(|plans_left| Leader { plans_left, ..Leader::default() });
    let (mut open, mut seen) = (vec![World { leaders, ..World::default() }], HashSet::new());
    while let Some(world) = open.pop() {
        world.holds().then_some(())?;
        open.extend(world.successors(flaw).into_iter().filter(|next| seen.insert(next.clone())));
    }
    Some(seen.len())
}

#[test]
fn no_interleaving_of_two_leaders_passes_a_total_or_a_cohorts_sum() {
    let states = explore(Flaw::None).unwrap();
    println!("{states} states");
    assert!(states > 10_000);
}

#[test]
fn the_check_finds_a_protocol_that_lacks_either_precaution() {
    assert_eq!([Flaw::NoClaimsForTheCohort, Flaw::PodsAreReadFirst].map(explore), [None; 2]);
}
