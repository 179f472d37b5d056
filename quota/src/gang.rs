//! Sorts queued pods into those that are admitted together.

use std::collections::BTreeMap;

use crate::{
    fleet::Fleet,
    pod::{Pod, Stage},
    verdict::Wait,
};

/// Pods that are admitted all at once, or not at all.
pub(crate) struct Unit<'a, P> {
    pub pods: Vec<&'a P>,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// A pod of no gang, or one more than its gang needs.
    Single,
    /// The members with which a gang starts.
    Founders,
    /// It takes the place of a member of a gang that runs.
    Replacement,
    /// They hold no quota and no place in line, for this reason.
    NotReady(Wait, String),
}

/// One gang's pods.
pub(crate) struct Members<'a, P> {
    /// Admitted, and not leaving.
    pub active: Vec<&'a P>,
    /// Behind no gate but ours, the oldest first.
    pub queued: Vec<&'a P>,
    succeeded: usize,
}

pub(crate) type Gangs<'a, P> = BTreeMap<(&'a str, &'a str), Members<'a, P>>;

pub(crate) fn gangs<'a, P: Pod>(pods: &[&'a P], fleet: &dyn Fleet<P>) -> Gangs<'a, P> {
    let mut all = Gangs::new();
    for &pod in pods {
        let standing = pod.standing();
        let Some((key, gang)) = standing.gang_key().zip(standing.gang.as_ref()) else { continue };
        let empty = || Members { active: Vec::new(), queued: Vec::new(), succeeded: 0 };
        let members = all.entry(key).or_insert_with(empty);
        match standing.stage {
            Stage::Admitted if !fleet.is_leaving(pod) => members.active.push(pod),
            // A name can be used again while the pods of its last use are still there.
            Stage::Succeeded if !gang.is_named => members.succeeded += 1,
            _ if pod.is_queued() && other_gate(pod).is_none() => members.queued.push(pod),
            _ => {}
        }
    }
    for members in all.values_mut() {
        for pods in [&mut members.active, &mut members.queued] {
            pods.sort_by_key(|pod| (pod.standing().created, &pod.standing().name));
        }
    }
    all
}

pub(crate) fn units<'a, P: Pod>(pods: &[&'a P], gangs: &Gangs<'a, P>) -> Vec<Unit<'a, P>> {
    let alone = pods.iter().filter(|pod| pod.is_queued()).filter_map(|&pod| {
        let role = match other_gate(pod) {
            Some(gate) => Role::NotReady(
                Wait::OtherGate,
                format!("counts in no quota while it is behind the scheduling gate {gate}"),
            ),
            None if pod.standing().gang.is_none() => Role::Single,
            None => return None,
        };
        Some(Unit { pods: vec![pod], role })
    });
    alone.chain(gangs.values().flat_map(Members::units)).collect()
}

fn other_gate(pod: &impl Pod) -> Option<&String> {
    match &pod.standing().stage {
        Stage::Gated { other_gates } => other_gates.first(),
        _ => None,
    }
}

fn size_by(pod: &impl Pod) -> usize {
    pod.standing().gang.as_ref().map_or(0, |gang| gang.size)
}

impl<'a, P: Pod> Members<'a, P> {
    /// How many more must be admitted for it to be whole.
    pub(crate) fn missing(&self) -> usize {
        let size = self.active.iter().chain(&self.queued).next().map_or(0, |pod| size_by(*pod));
        size.saturating_sub(self.active.len() + self.succeeded)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.active.iter().any(|pod| pod.is_bound())
    }

    /// The admitted founders that have no node yet.
    pub(crate) fn unplaced(&self) -> impl Iterator<Item = &'a P> {
        let is_unplaced = |pod: &&P| pod.standing().provisional_since.is_some() && !pod.is_bound();
        self.active.iter().copied().filter(is_unplaced)
    }

    fn units(&self) -> Vec<Unit<'a, P>> {
        let not_ready = |pods: &[&'a P], cause, why: &str| Unit {
            pods: pods.into(),
            role: Role::NotReady(cause, format!("waits {why}")),
        };
        if let Some(why) = self.fault() {
            return vec![not_ready(&self.queued, Wait::GangIncomplete, &why)];
        }
        let (needed, extra) = self.queued.split_at(self.missing().min(self.queued.len()));
        let each = |pods: &[&'a P], role: Role| -> Vec<_> {
            pods.iter().map(|&pod| Unit { pods: vec![pod], role: role.clone() }).collect()
        };
        let has_let_go = |pod: &&P| {
            pod.standing().stage == Stage::Requeued && pod.standing().nomination.is_none()
        };
        let mut units = match needed {
            [] => Vec::new(),
            _ if self.is_running() => each(needed, Role::Replacement),
            // The others are about to follow them into the queue.
            _ if self.unplaced().next().is_some() && needed.iter().any(has_let_go) => {
                vec![not_ready(needed, Wait::AwaitsGpus, "until there are GPUs for its whole gang")]
            }
            _ => vec![Unit { pods: needed.into(), role: Role::Founders }],
        };
        match self.unplaced().next().is_some() || !needed.is_empty() && !self.is_running() {
            true if extra.is_empty() => {}
            true => {
                units.push(not_ready(extra, Wait::GangIncomplete, "until its gang has started"))
            }
            false => units.extend(each(extra, Role::Single)),
        }
        units
    }

    /// Why a gang that has not begun cannot.
    fn fault(&self) -> Option<String> {
        let size = size_by(*self.queued.first().filter(|_| self.active.is_empty())?);
        if let Some(other) = self.queued.iter().find(|pod| size_by(**pod) != size) {
            let other = size_by(*other);
            return Some(format!(
                "because its gang's members disagree: gpuquota.io/gang-size is {size} on one and \
                 {other} on another; recreate them with one size"
            ));
        }
        // With no count, a gang that is being created costs one write for each pod.
        (self.queued.len() < self.missing()).then(|| {
            format!("until all {size} pods of its gang exist and have no other scheduling gate")
        })
    }
}
