use std::time::{Duration, UNIX_EPOCH};

use gpuquota_placement::{ContainerRequest, GpuCapacity, Request, place};
use gpuquota_size::Bytes;
use proptest::prelude::*;

use super::*;

const ANYWHERE: &[bool] = &[true; 4];
const CORE: Compute = Compute { millicores: 1000, memory: Bytes::ZERO };

/// A running pod: its name, node, GPU, GiB and priority. Later ones are younger.
type Running = (&'static str, usize, usize, u64, i32);

fn request(uid: &str, gib: u64) -> Request {
    let containers = vec![("main".into(), ContainerRequest::sized(1, Bytes::gib(gib)))];
    Request { pod_uid: uid.into(), containers, ..Request::default() }
}

/// Nodes of two GPUs of 16Gi and eight cores. Each pod takes a core.
fn nodes(count: usize, pods: &[Running]) -> Vec<Node> {
    let gpu = GpuCapacity { available: true, usable: Bytes::gib(16), ..GpuCapacity::default() };
    let allocatable = Compute { millicores: 8000, ..CORE };
    let mut all = vec![Node { gpus: vec![gpu; 2], allocatable, residents: Vec::new() }; count];
    for &(uid, node, gpu, gib, priority) in pods {
        all[node].gpus[gpu].shares.push(request(uid, gib).share(Bytes::gib(gib)));
        all[node].residents.push(Resident { uid: Some(uid.into()), priority, compute: CORE });
    }
    all
}

/// Every pod is a candidate, and counts in the quota that lacks `short` GiB.
fn problem(pods: &[Running], members: &[u64], short: u64) -> Problem<'static> {
    let candidate = |(&(uid, node, _, gib, priority), second): (&Running, u64)| Candidate {
        pods: vec![(uid, Some(node))],
        is_over_quota: false,
        priority,
        created: UNIX_EPOCH + Duration::from_secs(second),
        frees: vec![Bytes::gib(gib)],
        budgets: Vec::new(),
    };
    let member = |(index, &gib)| Member {
        request: request(&format!("new-{index}"), gib),
        compute: CORE,
        nodes: ANYWHERE,
        apart_in: Vec::new(),
    };
    Problem {
        members: members.iter().enumerate().map(member).collect(),
        shortfalls: Vec::from_iter((short > 0).then_some(Bytes::gib(short))),
        candidates: pods.iter().zip(0..).map(candidate).collect(),
        ..Problem::default()
    }
}

fn victims(nodes: &[Node], problem: &Problem) -> Option<String> {
    let chosen = plan(nodes, problem)?.victims.into_iter();
    let mut names: Vec<_> =
        chosen.flat_map(|one| &problem.candidates[one].pods).map(|it| it.0).collect();
    names.sort_unstable();
    Some(names.join(" "))
}

fn evicted(count: usize, pods: &[Running], members: &[u64], short: u64) -> Option<String> {
    victims(&nodes(count, pods), &problem(pods, members, short))
}

#[test]
fn members_that_repel_each_other_get_different_zones() {
    let pods = [("a", 2, 0, 16, 0), ("b", 2, 1, 16, 0)];
    let mut problem = problem(&pods, &[4, 4], 0);
    problem.members.iter_mut().for_each(|member| member.apart_in = vec![0]);
    problem.topologies = vec![vec![Some("east"), Some("east"), Some("west")]];
    assert_eq!(victims(&nodes(3, &pods), &problem).unwrap(), "b");
    problem.topologies[0][2] = Some("east");
    assert_eq!(victims(&nodes(3, &pods), &problem), None);
}

#[test]
fn a_budget_is_spent_on_the_pod_that_frees_enough() {
    let pods = [("large", 0, 0, 4, 0), ("young", 0, 0, 1, 0)];
    let mut problem = Problem { budgets: vec![1], ..problem(&pods, &[4], 4) };
    problem.candidates.iter_mut().for_each(|one| one.budgets = vec![0]);
    assert_eq!(victims(&nodes(1, &pods), &problem).unwrap(), "large");
}

#[test]
fn for_a_quota_the_lowest_and_youngest_go_and_no_more_than_will_do() {
    let pods = [("old", 0, 0, 4, 0), ("young", 0, 0, 1, 0), ("high", 0, 0, 4, 5)];
    let after = [1, 4, 5, 6, 10].map(|short| evicted(1, &pods, &[4], short));
    let expected = [Some("young"), Some("old"), Some("old young"), Some("high old"), None];
    assert_eq!(after.each_ref().map(Option::as_deref), expected);
}

#[test]
fn pods_over_quota_go_before_those_of_lower_priority() {
    let pods = [("over", 0, 0, 16, 9), ("low", 0, 1, 16, 0)];
    let mut problem = problem(&pods, &[8], 0);
    problem.candidates[0].is_over_quota = true;
    assert_eq!(victims(&nodes(1, &pods), &problem).unwrap(), "over");
}

#[test]
fn one_gpu_is_cleared_where_the_nodes_sum_suffices() {
    assert_eq!(evicted(1, &[("a", 0, 0, 10, 0), ("b", 0, 1, 10, 0)], &[8], 0).unwrap(), "b");
    let halves = [("a1", 0, 0, 8, 0), ("b1", 0, 1, 8, 0), ("a2", 0, 0, 8, 0), ("b2", 0, 1, 8, 1)];
    assert_eq!(evicted(1, &halves, &[12], 0).unwrap(), "a1 a2");
}

#[test]
fn nobody_goes_for_a_quota_unless_the_pod_then_fits_a_gpu() {
    let pods = [("own", 0, 0, 4, 0), ("x", 0, 0, 12, 0), ("y", 0, 1, 16, 0)];
    let mut problem = problem(&pods, &[8], 4);
    problem.candidates.truncate(1);
    assert_eq!(victims(&nodes(1, &pods), &problem), None);
    assert_eq!(victims(&nodes(2, &pods), &problem).unwrap(), "own");
    problem.members[0].nodes = &[true, false];
    assert_eq!(victims(&nodes(2, &pods), &problem), None);
}

#[test]
fn one_victim_serves_for_both_the_quota_and_the_gpu() {
    let pods = [("large", 0, 0, 16, 0), ("kept", 0, 1, 12, 9), ("small", 0, 1, 4, 0)];
    assert_eq!(evicted(1, &pods, &[8], 4).unwrap(), "large");
}

#[test]
fn a_disruption_budget_is_spent_no_further_than_it_allows() {
    let pods = [("free", 0, 0, 16, 1), ("g1", 0, 1, 8, 0), ("g2", 0, 1, 8, 0)];
    let with_budget = |allowed, gib, short| {
        let mut problem = Problem { budgets: vec![allowed], ..problem(&pods, &[gib], short) };
        problem.candidates[1..].iter_mut().for_each(|guarded| guarded.budgets = vec![0]);
        victims(&nodes(1, &pods), &problem)
    };
    assert_eq!([0, 1].map(|allowed| with_budget(allowed, 8, 0).unwrap()), ["free", "g2"]);
    assert_eq!([1, 2].map(|allowed| with_budget(allowed, 16, 0).unwrap()), ["free", "g1 g2"]);
    assert_eq!(with_budget(1, 1, 32), None);
}

#[test]
fn a_gang_is_placed_whole_or_costs_nobody_and_goes_whole() {
    let pods = [("a", 0, 0, 16, 0), ("b", 0, 1, 16, 0), ("c", 1, 0, 16, 0)];
    assert_eq!(evicted(2, &pods, &[16; 3], 0).unwrap(), "b c");
    assert_eq!(evicted(2, &pods, &[16; 5], 0), None);

    let mut problem = problem(&pods, &[16; 2], 0);
    let second = problem.candidates.remove(2);
    problem.candidates[1].pods.extend(second.pods);
    assert_eq!(victims(&nodes(2, &pods), &problem).unwrap(), "b c");
}

#[test]
fn cpu_counts_and_pods_with_no_gpu_are_left_to_kube_scheduler() {
    let pods = [("gpu", 0, 0, 1, 0)];
    let mut nodes = nodes(1, &pods);
    nodes[0].residents.push(Resident {
        uid: None,
        priority: 3,
        compute: Compute { millicores: 7000, ..CORE },
    });
    let mut problem = problem(&pods, &[8], 0);
    assert_eq!(victims(&nodes, &problem).unwrap(), "gpu");
    problem.members[0].compute.millicores = 2000;
    let outranking =
        |priority| victims(&nodes, &Problem { outranks: Some(priority), ..problem.clone() });
    assert_eq!([3, 4].map(outranking), [None, Some(String::new())]);
}

proptest! {
    #[test]
    fn there_is_a_plan_exactly_when_one_exists_and_it_can_spare_nobody(
        sizes in prop::collection::vec((0..2usize, 0..2usize, 1..=8u64, 0..3i32), 0..=7),
        (gib, count, short) in (1..=16u64, 1..=3usize, 0..20u64),
    ) {
        let named = sizes.iter().zip(["a", "b", "c", "d", "e", "f", "g"]);
        let pods: Vec<_> = named.map(|(&(node, gpu, gib, priority), uid)| (uid, node, gpu, gib, priority)).collect();
        let mut problem = problem(&pods, &vec![gib; count], short);
        problem.members.iter_mut().for_each(|member| member.compute = Compute::default());
        problem.candidates.retain(|one| one.priority < 2);
        let suffices = |victims: &[usize]| {
            let mut nodes = nodes(2, &pods);
            for (uid, node) in victims.iter().flat_map(|&one| &problem.candidates[one].pods) {
                nodes[node.unwrap()].remove(uid);
            }
            let mut gpus: Vec<_> = nodes.into_iter().flat_map(|node| node.gpus).collect();
            let fits = |one: &Member| place(&gpus, &one.request).map(|it| it.occupy(&mut gpus, &one.request)).is_some();
            victims.iter().map(|&one| problem.candidates[one].frees[0]).sum::<Bytes>() >= Bytes::gib(short)
                && problem.members.iter().all(fits)
        };
        let plan = plan(&nodes(2, &pods), &problem);
        prop_assert_eq!(plan.is_some(), suffices(&Vec::from_iter(0..problem.candidates.len())));
        if let Some(Plan { victims, .. }) = plan {
            prop_assert!(suffices(&victims));
            // A gang's members are not moved between nodes to spare a victim.
            for spared in (0..victims.len()).filter(|_| count == 1) {
                let mut fewer = victims.clone();
                fewer.remove(spared);
                prop_assert!(!suffices(&fewer));
            }
        }
    }
}
