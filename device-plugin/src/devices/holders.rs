//! From the driver's processes to the containers that they are in.

use std::{
    collections::{BTreeMap, HashMap},
    os::fd::OwnedFd,
};

use gpuquota_backend::{GpuUsage, ProcessUsage};
use gpuquota_size::Bytes;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Resource, getrlimit},
};

use crate::{
    host::processes::{self, Membership, Place},
    state::{Holder, Owner},
};

/// Remembers the processes of containers that have a grant, since /proc is slow to say where one is.
pub(super) struct ProcessCache {
    membership: Membership,
    known: HashMap<u32, KnownProcess>,
}

struct KnownProcess {
    /// Until this shows that the process has ended, no other can have its ID.
    handle: OwnedFd,
    place: Place,
    container: String,
}

impl ProcessCache {
    pub(super) fn new(membership: Membership) -> Self {
        Self { membership, known: HashMap::new() }
    }

    /// A process that has ended stays where it was `earlier`, for as long as the driver lists it.
    /// One that we never saw alive is left out, as is one in a PID namespace that we cannot see.
    pub(super) fn holders(&mut self, usage: &GpuUsage, earlier: &[Holder]) -> Option<Vec<Holder>> {
        self.forget_ended();
        let mut holders = BTreeMap::<_, (Holder, Vec<_>)>::new();
        for &ProcessUsage { pid, used, shared, .. } in usage.processes.as_ref()? {
            let found = self.find(pid);
            let left = earlier.iter().find(|holder| has_ended_in(holder, pid, found.as_ref()));
            let last_known = left.map(|Holder { pod_uid, runtime_id, container, .. }| {
                let place = Place { pod_uid: pod_uid.clone(), runtime_id: runtime_id.clone() };
                (place, container.clone())
            });
            let Some((place, container)) = last_known.or(found) else { continue };
            let (holder, figures) = holders.entry(place).or_default();
            holder.container = holder.container.take().or(container);
            if left.is_some() { &mut holder.ended } else { &mut holder.pids }.push(pid);
            figures.push((used, shared));
        }
        let placed = |(Place { pod_uid, runtime_id }, (holder, figures)): (_, (_, Vec<_>))| {
            let listed = held_together(&figures);
            let largest = figures.iter().map(|&(used, _)| used).max().unwrap_or_default();
            // Nothing tells whose memory the driver counted twice, so each has the benefit of the doubt.
            let used = listed.saturating_sub(usage.counted_twice).max(largest);
            Holder { pod_uid, runtime_id, used, measured: used, listed, ..holder }
        };
        Some(holders.into_iter().map(placed).collect())
    }

    pub(super) fn is_placed(&mut self, pid: u32) -> bool {
        self.find(pid).is_some()
    }

    /// Leaves out those that have ended.
    pub(super) fn owners(&mut self, pids: &[u32]) -> Vec<Owner> {
        let found = pids.iter().filter_map(|&pid| self.find(pid));
        found.map(|(place, container)| Owner { pod_uid: place.pod_uid, container }).collect()
    }

    fn find(&mut self, pid: u32) -> Option<(Place, Option<String>)> {
        if let Some(known) = self.known.get(&pid) {
            return Some((known.place.clone(), Some(known.container.clone())));
        }
        // Opened first: if it is of an earlier process than the one read, it shows that one's end.
        let handle = self.has_room().then(|| processes::handle(pid).ok()).flatten();
        let place = self.membership.place_of(pid)?;
        let in_pod = Some(&place.pod_uid).filter(|uid| !uid.is_empty());
        let container = in_pod.and_then(|uid| self.membership.container_of(pid, uid));
        if let (Some(handle), Some(container)) = (handle, container.clone()) {
            self.known.insert(pid, KnownProcess { handle, place: place.clone(), container });
        }
        Some((place, container))
    }

    /// A container with many processes must not use up the agent's descriptors.
    fn has_room(&self) -> bool {
        getrlimit(Resource::Nofile).current.is_none_or(|most| (self.known.len() as u64) < most / 4)
    }

    fn forget_ended(&mut self) {
        let (pids, mut handles): (Vec<u32>, Vec<_>) = self
            .known
            .iter()
            .map(|(pid, one)| (*pid, PollFd::new(&one.handle, PollFlags::IN)))
            .unzip();
        let is_unknown = poll(&mut handles, Some(&Timespec::default())).is_err();
        let ended: Vec<_> = (pids.into_iter().zip(handles))
            .filter(|(_, handle)| is_unknown || !handle.revents().is_empty())
            .map(|(pid, _)| pid)
            .collect();
        for pid in ended {
            self.known.remove(&pid);
        }
    }
}

/// Whether `pid` was the holder's and is no more, given what /proc shows of it now. One that is
/// exiting loses its mounts, and may lose its cgroup. Afterwards its ID may be any thread's, whose
/// pod must not be blamed. That is far likelier than that another GPU process has it.
fn has_ended_in(holder: &Holder, pid: u32, found: Option<&(Place, Option<String>)>) -> bool {
    let is_as_before = |(place, container): &(Place, Option<String>)| {
        place.runtime_id == holder.runtime_id && (container.is_some() || holder.container.is_none())
    };
    (holder.pids.contains(&pid) || holder.ended.contains(&pid)) && !found.is_some_and(is_as_before)
}

/// The least that processes hold, from each one's total and shared part. Nothing tells whether
/// they share the same buffers, and nobody may be killed for one that was counted twice.
fn held_together(figures: &[(Bytes, Bytes)]) -> Bytes {
    let private = figures.iter().map(|&(used, shared)| used.saturating_sub(shared));
    private.chain(figures.iter().map(|&(_, shared)| shared).max()).sum()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_buffer_that_two_processes_share_counts_once() {
        let figures =
            [(6, 5), (5, 5), (2, 0)].map(|(used, shared)| (Bytes::gib(used), Bytes::gib(shared)));
        assert_eq!(held_together(&figures), Bytes::gib(8));
    }

    #[test]
    fn an_ended_process_stays_its_containers_even_when_another_has_its_id() {
        let place = |id: &str| Place { pod_uid: id.into(), runtime_id: id.into() };
        let (own, other) = [place("a"), place("b")].map(|at| (at, Some("main".to_owned()))).into();
        let container = Some("main".into());
        let holder = Holder { runtime_id: "a".into(), container, ..Holder::default() };
        let (living, ended) =
            (Holder { pids: vec![7], ..holder.clone() }, Holder { ended: vec![7], ..holder });
        let found =
            [Some(own), Some((place("a"), None)), Some(Default::default()), Some(other), None];
        let verdicts =
            |holder, pid| found.each_ref().map(|now| has_ended_in(holder, pid, now.as_ref()));
        assert_eq!(
            [verdicts(&living, 7), verdicts(&ended, 7)],
            [[false, true, true, true, true]; 2]
        );
        assert_eq!(verdicts(&ended, 8), [false; 5]);
    }

    #[test]
    fn a_process_is_remembered_only_while_it_lives() {
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let (pid, mut cache) = (child.id(), ProcessCache::new(Membership::Cgroups));
        let handle = processes::handle(pid).unwrap();
        cache
            .known
            .insert(pid, KnownProcess { handle, place: Place::default(), container: "a".into() });
        let mut container = || {
            cache.forget_ended();
            cache.find(pid).and_then(|(_, container)| container)
        };
        let alive = container();
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!([alive, container()], [Some("a".into()), None]);
    }
}
