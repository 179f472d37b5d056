use gpuquota_size::Bytes;
use proptest::prelude::*;

use super::*;

/// GPUs of 16Gi named "0", "1" and so on, with this many Gi reserved on each.
fn node(reserved: &[u64]) -> Vec<GpuCapacity> {
    let gpu = |(index, &reserved): (usize, &u64)| {
        let memory = Bytes::gib(reserved);
        let held = GpuShare { pod_uid: format!("old-{index}"), memory, ..GpuShare::default() };
        GpuCapacity {
            id: index.to_string(),
            vendor: "nvidia".into(),
            model: "NVIDIA A100".into(),
            available: true,
            usable: Bytes::gib(16),
            shares: (reserved > 0).then_some(held).into_iter().collect(),
            ..GpuCapacity::default()
        }
    };
    reserved.iter().enumerate().map(gpu).collect()
}

/// Containers as a number of GPUs and the Gi on each.
fn pod(containers: &[(u64, u64)]) -> Request {
    let container =
        |&(gpus, size)| (String::new(), ContainerRequest::sized(gpus, Bytes::gib(size)));
    let containers = containers.iter().map(container).collect();
    Request { pod_uid: "new".into(), containers, ..Request::default() }
}

fn selecting(selector: GpuSelector, size: u64) -> Request {
    Request { selector, ..pod(&[(1, size)]) }
}

fn placed(gpus: &[GpuCapacity], request: &Request) -> Option<Vec<Vec<usize>>> {
    place(gpus, request).map(|placement| placement.gpus)
}

fn assigned(gpus: &[GpuCapacity], request: &Request, suggested: &[&str]) -> Option<Vec<usize>> {
    let suggested: Vec<_> = suggested.iter().map(ToString::to_string).collect();
    assign_gpus(gpus, request, &suggested, |_| false).ok()
}

#[test]
fn binpack_takes_the_fullest_gpu_with_room_and_spread_the_emptiest() {
    let gpus = node(&[4, 12, 13, 0]);
    assert_eq!(placed(&gpus, &pod(&[(1, 4)])), Some(vec![vec![1]]));
    let spread =
        selecting(GpuSelector { policy: Some(Policy::Spread), ..GpuSelector::default() }, 4);
    assert_eq!(placed(&gpus, &spread), Some(vec![vec![3]]));

    let cost = |reserved, request| place(&node(reserved), request).unwrap().cost;
    let binpack = pod(&[(1, 4)]);
    assert!(cost(&[12, 0], &binpack) < cost(&[8, 8], &binpack));
    assert!(cost(&[16, 0], &binpack) < cost(&[0, 0], &binpack));
    assert!(cost(&[0, 0], &spread) < cost(&[16, 0], &spread));
    assert!(cost(&[16, 0], &spread) < cost(&[1, 1], &spread));
}

#[test]
fn a_misfit_names_its_cause() {
    let cause = |gpus: &[GpuCapacity], request: &Request| {
        assert_eq!(placed(gpus, request), None);
        misfit(gpus, request)
    };
    let mut gpus = node(&[10, 10]);
    assert_eq!(cause(&gpus, &pod(&[(1, 10)])), Misfit::Full { largest: Bytes::gib(6) });
    let too_small = Misfit::TooSmall { gpus: 2, largest: Bytes::gib(16) };
    assert_eq!(cause(&gpus, &pod(&[(1, 17)])), too_small);
    assert_eq!(cause(&gpus, &pod(&[(3, 1)])), too_small);
    let amd = GpuSelector { vendors: vec!["amd".into()], ..GpuSelector::default() };
    assert_eq!(cause(&gpus, &selecting(amd, 1)), Misfit::NotWanted);
    let alone = GpuSelector { exclusive: true, ..GpuSelector::default() };
    assert_eq!(cause(&gpus, &selecting(alone, 1)), Misfit::Shared);
    gpus[0].available = false;
    assert_eq!(cause(&gpus, &pod(&[(2, 1)])), Misfit::Unavailable);
}

#[test]
fn containers_are_fitted_together_where_one_at_a_time_would_fail() {
    // The best fit for 5 is the GPU with 6 free, which leaves no room for 3, 3 and 3.
    let placement = placed(&node(&[10, 8]), &pod(&[(1, 3), (1, 3), (1, 3), (1, 5)])).unwrap();
    assert_eq!(placement[3], [1]);
}

#[test]
fn several_gpus_are_nvlink_neighbours_where_some_have_room() {
    let mut gpus = node(&[8, 4, 0, 0]);
    for (a, b) in [(0, 2), (2, 0), (1, 3), (3, 1)] {
        gpus[a].links.push(b.to_string());
    }
    assert_eq!(placed(&gpus, &pod(&[(2, 4)])), Some(vec![vec![0, 2]]));
    gpus[2].available = false;
    assert_eq!(placed(&gpus, &pod(&[(2, 4)])), Some(vec![vec![1, 3]]));
    gpus[3].available = false;
    assert_eq!(place(&gpus, &pod(&[(2, 4)])).unwrap().cost.unlinked, 1);
}

#[test]
fn workers_of_one_job_share_a_gpu_only_if_they_must() {
    let mut gpus = node(&[4, 0]);
    gpus[0].shares[0].job = Some("job".into());
    let worker = Request { job: Some("job".into()), ..pod(&[(1, 4)]) };
    assert_eq!(placed(&gpus, &worker), Some(vec![vec![1]]));
    assert_eq!(place(&gpus[..1], &worker).unwrap().cost.fellow_workers, 1);
}

#[test]
fn exclusivity_keeps_other_pods_away_but_not_the_same_pod() {
    let mut gpus = node(&[4, 0]);
    let selector = GpuSelector { exclusive: true, ..GpuSelector::default() };
    let alone = Request { selector, ..pod(&[(1, 4), (1, 4)]) };
    assert_eq!(placed(&gpus, &alone), Some(vec![vec![1], vec![1]]));
    gpus[0].shares[0].exclusive = true;
    assert_eq!(placed(&gpus, &pod(&[(1, 4)])), Some(vec![vec![1]]));
    assert_eq!(gpus[0].admits(&gpus[0].shares[0]), Ok(()));
}

#[test]
fn a_gpu_that_unmanaged_processes_have_filled_is_passed_over() {
    let mut gpus = node(&[0, 0]);
    gpus[0].unmanaged = Bytes::gib(15);
    assert_eq!(placed(&gpus, &pod(&[(1, 4)])), Some(vec![vec![1]]));
    gpus[1].unmanaged = NEGLIGIBLE;
    assert_eq!(placed(&gpus, &pod(&[(1, 16)])), Some(vec![vec![1]]));
}

#[test]
fn a_containers_gpus_are_all_one_vendors() {
    let mut gpus = node(&[8, 0, 0]);
    gpus[0].vendor = "amd".into();
    assert_eq!(placed(&gpus, &pod(&[(2, 4)])), Some(vec![vec![1, 2]]));
    assert_eq!(assigned(&gpus, &pod(&[(2, 4)]), &["0", "1"]), Some(vec![1, 2]));
    assert_eq!(assigned(&gpus, &pod(&[(3, 4)]), &[]), None);
}

#[test]
fn a_suggestion_is_kept_while_it_fits_or_nothing_else_does() {
    let request = pod(&[(1, 8)]);
    assert_eq!(assigned(&node(&[8, 0]), &request, &["1"]), Some(vec![1]));
    assert_eq!(assigned(&node(&[8, 12]), &request, &["1"]), Some(vec![0]));
    assert_eq!(assigned(&node(&[10, 12]), &request, &["1"]), Some(vec![1]));
    assert_eq!(assigned(&node(&[8, 0]), &request, &["gone"]), Some(vec![0]));
    let is_leaving = |held: &GpuShare| held.pod_uid == "old-1";
    assert_eq!(assign_gpus(&node(&[8, 12]), &request, &["1".into()], is_leaving), Ok(vec![1]));
}

#[test]
fn with_no_room_a_container_waits_on_the_emptiest_available_gpu() {
    assert_eq!(assigned(&node(&[12, 10]), &pod(&[(1, 10)]), &[]), Some(vec![1]));
    assert_eq!(assigned(&node(&[0, 0]), &pod(&[(1, 17)]), &[]), None);
    let mut gpus = node(&[0, 16]);
    gpus[0].available = false;
    assert_eq!(assigned(&gpus, &pod(&[(1, 4)]), &[]), Some(vec![1]));
}

#[test]
fn a_container_never_waits_on_its_own_sibling() {
    let mut gpus = node(&[11, 10]);
    gpus[1].shares[0].pod_uid = "new".into();
    assert_eq!(assigned(&gpus, &pod(&[(1, 10)]), &[]), Some(vec![0]));
}

#[test]
fn an_early_container_leaves_a_later_one_a_gpu_to_wait_on() {
    let mut gpus = node(&[4, 4]);
    let request = pod(&[(1, 4), (1, 14)]);
    gpus[0].shares.push(request.share(Bytes::gib(4)));
    assert_eq!(assigned(&gpus, &request, &[]), Some(vec![0]));
    assert_eq!(assigned(&gpus, &request, &["1"]), Some(vec![0]));
}

/// Tries every set of GPUs for every container.
fn fits_somehow(free: &[u64], containers: &[(u64, u64)]) -> bool {
    let Some((&(count, size), rest)) = containers.split_first() else { return true };
    (0..1u32 << free.len()).filter(|set| u64::from(set.count_ones()) == count).any(|set| {
        let take =
            |(index, free): (usize, &u64)| free.checked_sub(size * u64::from(set >> index & 1));
        let left: Option<Vec<_>> = free.iter().enumerate().map(take).collect();
        left.is_some_and(|left| fits_somehow(&left, rest))
    })
}

proptest! {
    #[test]
    fn a_pod_is_placed_exactly_when_it_can_be_and_never_overfills_a_gpu(
        reserved in prop::collection::vec(0..=16u64, 1..=4),
        containers in prop::collection::vec((1..=3u64, 1..=10u64), 1..=3),
    ) {
        let mut free: Vec<_> = reserved.iter().map(|reserved| 16 - reserved).collect();
        let placement = placed(&node(&reserved), &pod(&containers));
        prop_assert_eq!(placement.is_some(), fits_somehow(&free, &containers));
        for (mut gpus, (count, size)) in placement.into_iter().flatten().zip(containers) {
            gpus.dedup();
            prop_assert_eq!(gpus.len() as u64, count);
            for gpu in gpus {
                prop_assert!(free[gpu] >= size);
                free[gpu] -= size;
            }
        }
    }
}

#[test]
fn a_gpu_whose_borrower_would_be_killed_is_taken_only_if_no_other_has_room() {
    let mut gpus = node(&[2, 0, 4]);
    gpus[0].lent = Bytes::gib(7);
    assert_eq!(placed(&gpus[..2], &pod(&[(1, 7)])), Some(vec![vec![0]]));
    assert_eq!(placed(&gpus[..2], &pod(&[(1, 8)])), Some(vec![vec![1]]));
    assert_eq!(placed(&gpus, &pod(&[(2, 8)])), Some(vec![vec![1, 2]]));
    let cost = |gpus| place(gpus, &pod(&[(1, 8)])).unwrap().cost;
    assert!(cost(&gpus[1..2]) < cost(&gpus[..1]));
}

fn percent(gpus: u64, percent: u8) -> Request {
    Request {
        containers: vec![("main".into(), ContainerRequest::relative(gpus, percent))],
        ..pod(&[])
    }
}

/// What each GPU has given the pod, in MiB.
fn given(mut gpus: Vec<GpuCapacity>, request: &Request) -> Option<Vec<u64>> {
    place(&gpus, request)?.occupy(&mut gpus, request);
    let own = |gpu: &GpuCapacity| gpu.without(|held| held.pod_uid != "new").reserved().get() >> 20;
    Some(gpus.iter().map(own).collect())
}

#[test]
fn a_percentage_is_of_the_gpu_that_the_pod_gets() {
    let mut gpus = node(&[9, 0]);
    gpus[1].usable = Bytes::gib(80);
    assert_eq!(given(gpus.clone(), &percent(1, 25)), Some(vec![4096, 0]));
    assert_eq!(given(gpus.clone(), &percent(1, 50)), Some(vec![0, 40960]));
    assert_eq!(given(gpus.clone(), &percent(2, 25)), Some(vec![4096, 4096]));
    assert_eq!(assigned(&gpus, &percent(1, 50), &[]), Some(vec![1]));
    let mut capped = percent(1, 50);
    capped.selector.max_gpu_size = Some(Bytes::gib(16));
    assert_eq!(given(gpus.clone(), &capped), None);
    assert_eq!(assigned(&gpus, &capped, &["1"]), Some(vec![0]));
}

#[test]
fn a_whole_gpu_is_what_a_display_server_leaves_but_not_what_a_large_program_does() {
    let beside = |mib| {
        let gpu = GpuCapacity { unmanaged: Bytes::mib(mib), ..node(&[0]).remove(0) };
        given(vec![gpu], &percent(1, 100))
    };
    assert_eq!([300, 8000].map(beside), [Some(vec![16084]), None]);
}

#[test]
fn members_that_keep_apart_never_share_a_gpu_but_may_follow_one_that_is_leaving() {
    let mut gpus = node(&[4]);
    gpus[0].shares[0].job = Some("gang".into());
    let selector = GpuSelector { keeps_apart: true, ..GpuSelector::default() };
    let member = Request { job: Some("gang".into()), ..selecting(selector, 4) };
    assert_eq!((placed(&gpus, &member), assigned(&gpus, &member, &["0"])), (None, None));
    assert_eq!(assign_gpus(&gpus, &member, &[], |_| true), Ok(vec![0]));
}
