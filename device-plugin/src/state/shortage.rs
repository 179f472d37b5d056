//! What a running container is owed, and what is done when it finds that taken.
//!
//! Grants never add up to more than a GPU, so it runs short only while somebody is above theirs.

use gpuquota_size::Bytes;

use super::{
    allocation::Allocation,
    overhead::UNLISTED_PER_CONTEXT,
    reading::GpuReading,
    victims::{self, IsGuarded},
};

/// A driver may refuse a little before it is full.
const HEADROOM: Bytes = Bytes::mib(32);

/// What to do next for a container that is owed memory.
#[derive(Debug, PartialEq)]
pub(super) enum Step<'a> {
    Done,
    /// The memory may be on its way back.
    Wait,
    Stop(Vec<&'a Allocation>),
    /// Stopping everyone who is above their reservation would not be enough.
    GiveUp,
}

/// What containers with the limiter hold above their grants.
pub(super) fn tolerated<'a>(
    gpu: &GpuReading,
    allocations: impl Iterator<Item = &'a Allocation>,
) -> Bytes {
    allocations.filter(|one| gpu.has_limiter(one)).map(|one| gpu.excess_of(one)).sum()
}

/// What must be free for `asker` to allocate `bytes`. `None` unless that is within its reservation,
/// by the driver's figure.
pub(super) fn owed(gpu: &GpuReading, asker: &Allocation, bytes: Bytes) -> Option<Bytes> {
    // That figure leaves a little out, which the limiter is charged all the same.
    let contexts = asker.ledger_on(&gpu.id).map_or(0, |own| own.contexts);
    let unlisted = UNLISTED_PER_CONTEXT.saturating_mul(contexts);
    let unused = Some(unused_reservation(gpu, asker)?.saturating_sub(unlisted))
        .filter(|&unused| bytes <= unused && unused > Bytes::ZERO)?;
    let seems_to_fit = gpu.free.as_ref().is_ok_and(|&free| free >= bytes);
    Some(if seems_to_fit { bytes.saturating_add(HEADROOM).min(unused) } else { bytes })
}

/// Its pod's sidecars use it too, and so does managed memory, which the driver does not list.
fn unused_reservation(gpu: &GpuReading, allocation: &Allocation) -> Option<Bytes> {
    let managed = allocation.ledger_on(&gpu.id).map(|own| own.managed).unwrap_or_default();
    let used =
        [gpu.used_by(&allocation.id)?, gpu.used_without_grant(&allocation.id.pod_uid), managed];
    Some(allocation.per_gpu.saturating_sub(used.into_iter().sum()))
}

/// The unused reservations of containers that would get an error without the agent hearing of it.
pub(super) fn owed_unasked(
    gpu: &GpuReading,
    on_gpu: &[&Allocation],
    current_limiter: &str,
) -> Bytes {
    let unused = |one: &&Allocation| {
        let used = gpu.used_by(&one.id)?;
        let will_ask = one.ledger.as_ref().is_some_and(|ledger| ledger.reclaims)
            || used == Bytes::ZERO && one.limiter.as_deref() == Some(current_limiter);
        unused_reservation(gpu, one).filter(|_| !will_ask)
    };
    on_gpu.iter().filter_map(unused).sum()
}

/// Memory that no listed process holds is usually a process's that has just ended. Nobody is stopped
/// on account of it until the GPU `has_settled`.
pub(super) fn next_step<'a>(
    gpu: &GpuReading,
    on_gpu: &[&'a Allocation],
    wanted: Bytes,
    has_settled: bool,
    is_guarded: IsGuarded,
) -> Step<'a> {
    let (Ok(free), Some(holders)) = (&gpu.free, &gpu.holders) else { return Step::GiveUp };
    if *free >= wanted {
        return Step::Done;
    }
    let is_killed = |id: &String| on_gpu.iter().any(|one| one.stopped.contains(id));
    let held = |killed| {
        holders
            .iter()
            .filter(|one| is_killed(&one.runtime_id) == killed)
            .map(|one| if killed { one.used } else { one.measured })
            .sum::<Bytes>()
    };
    let missing = wanted.saturating_sub(*free).saturating_sub(held(true));
    let surely_missing = held(false).saturating_add(wanted).saturating_sub(gpu.usable).min(missing);
    let anyone_dying = on_gpu.iter().any(|one| !one.stopped.is_empty());
    let could_help = !victims::for_shortage(gpu, on_gpu, missing, is_guarded).is_empty();
    let shortfall = if has_settled { missing } else { surely_missing };
    match victims::for_shortage(gpu, on_gpu, shortfall, is_guarded) {
        victims if !victims.is_empty() => Step::Stop(victims),
        _ if shortfall == Bytes::ZERO && (anyone_dying || could_help) => Step::Wait,
        _ => Step::GiveUp,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{
        allocation::Stage,
        fixtures::{allocation, gpu, holding},
    };

    /// Containers with 4Gi reserved of a 16Gi GPU, each with its grant and use in MiB.
    fn node(containers: &[(&str, u64, u64)], unlisted: u64) -> (GpuReading, Vec<Allocation>) {
        let used = unlisted + containers.iter().map(|one| one.2).sum::<u64>();
        let gpu = GpuReading { free: Ok(Bytes::mib(16384 - used)), ..gpu(0) };
        let granted = |&(pod, grant, _): &(&str, u64, u64)| {
            allocation(pod, &["GPU-0"], 4, Stage::Reserved).with_grants(|_| Bytes::mib(grant))
        };
        let holders =
            containers.iter().map(|&(pod, _, used)| (pod, Some("main"), Bytes::mib(used)));
        (holding(gpu, holders), containers.iter().map(granted).collect())
    }

    fn step((gpu, all): &(GpuReading, Vec<Allocation>), wanted: u64, has_settled: bool) -> String {
        match next_step(gpu, &Vec::from_iter(all), Bytes::mib(wanted), has_settled, &|_| false) {
            Step::Stop(victims) => {
                victims.iter().map(|one| &*one.pod).collect::<Vec<_>>().join(" ")
            }
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn loans_go_first_and_then_whoever_is_furthest_over() {
        let all = [("loan", 4596, 4596), ("far", 4096, 5596), ("near", 4096, 5096)];
        let node = node(&all, 0);
        // 1096Mi is free.
        let steps = [1096, 1596, 1597, 3096, 3097, 4096].map(|wanted| step(&node, wanted, false));
        assert_eq!(steps, ["Done", "loan", "far", "loan far", "far near", "loan far near"]);
    }

    #[test]
    fn nobody_is_stopped_in_vain_or_for_memory_that_is_coming_back() {
        let all = [("far", 4096, 5596), ("near", 4096, 5096), ("full", 4096, 4096)];
        assert_eq!(step(&node(&all, 1000), 4096, true), "GiveUp");

        let unlisted = node(&all, 1000);
        assert_eq!([false, true].map(|settled| step(&unlisted, 1500, settled)), ["Wait", "far"]);

        let mut dying = node(&all, 0);
        dying.1[0].stopped.insert("far/main".into());
        assert_eq!(step(&dying, 4096, true), "Wait");
    }

    #[test]
    fn a_container_is_owed_only_what_the_driver_shows_unused_of_its_reservation() {
        let (gpu, all) = node(&[("a", 8192, 3072)], 0);
        let owed = |mib| owed(&gpu, &all[0], Bytes::mib(mib));
        assert_eq!(
            [owed(100), owed(1024), owed(1025)],
            [Some(Bytes::mib(132)), Some(Bytes::gib(1)), None]
        );
    }

    #[test]
    fn what_the_driver_does_not_list_of_its_contexts_is_not_owed_again() {
        let is_owed = [4082, 4083].map(|listed| {
            let (gpu, mut all) = node(&[("a", 4096, listed)], 0);
            let mut own = gpuquota_ledger::GpuUsage::default();
            (own.identity, own.contexts) = ("GPU-0".into(), 2);
            std::sync::Arc::make_mut(all[0].ledger.insert(Default::default())).gpus.push(own);
            owed(&gpu, &all[0], Bytes::mib(2)).is_some()
        });
        assert_eq!(is_owed, [true, false]);
    }

    #[test]
    fn what_its_sidecar_and_its_managed_memory_hold_is_not_owed_again() {
        let (gpu, mut all) = node(&[("a", 4096, 0)], 0);
        let gpu =
            holding(GpuReading { free: Ok(Bytes::ZERO), ..gpu }, [("a", None, Bytes::gib(2))]);
        let mut own = gpuquota_ledger::GpuUsage::default();
        (own.identity, own.managed) = ("GPU-0".into(), Bytes::gib(1));
        std::sync::Arc::make_mut(all[0].ledger.insert(Default::default())).gpus.push(own);
        let owed = |mib| owed(&gpu, &all[0], Bytes::mib(mib));
        assert_eq!([owed(100), owed(1025)], [Some(Bytes::mib(100)), None]);
        assert_eq!(owed_unasked(&gpu, &Vec::from_iter(&all), "a later build"), Bytes::gib(1));
    }

    #[test]
    fn a_container_that_cannot_ask_is_owed_its_reservation_at_all_times() {
        let (gpu, mut all) =
            node(&[("idle", 4096, 0), ("static", 4096, 1024), ("asks", 4096, 2048)], 0);
        std::sync::Arc::make_mut(all[2].ledger.insert(Default::default())).reclaims = true;
        assert_eq!(owed_unasked(&gpu, &Vec::from_iter(&all), "build"), Bytes::gib(3));
        assert_eq!(owed_unasked(&gpu, &Vec::from_iter(&all), "a later build"), Bytes::gib(7));
    }
}
