use super::*;

/// Of the gang that its name begins with, which has three members of 1Gi.
fn worker(name: &str) -> Standing {
    let gang = Gang { id: name[..1].into(), is_named: false, size: 3 };
    Standing { gang: Some(Box::new(gang)), ..gated(name, 1) }
}

fn unplaced(name: &str) -> Standing {
    Standing { stage: Stage::Admitted, provisional_since: Some(NOW), ..worker(name) }
}

fn running(name: &str) -> Standing {
    labelled(unplaced(name), "bound")
}

fn all(make: impl Fn(&str) -> Standing, names: &str) -> Vec<Standing> {
    names.split(' ').map(make).collect()
}

#[test]
fn a_gang_is_admitted_whole_or_not_at_all() {
    let pods = all(worker, "a1 b1 a2 b2 a3 b3");
    assert_eq!(
        [2, 5, 6].map(|gib| admits(&[total(gib)], &pods)),
        ["", "a1 a2 a3", "a1 a2 a3 b1 b2 b3"]
    );
    assert!(
        says(&plan_at(&[total(2)], &pods, NOW), "a1").contains("its gang asked 3Gi, above the 2Gi")
    );
}

#[test]
fn a_gang_that_is_incomplete_or_disagrees_holds_no_quota_and_says_so() {
    let mut pods = [all(worker, "a1 a2 b1 b2 b3"), vec![gated("c", 3)]].concat();
    pods[4].gang.as_mut().unwrap().size = 2;
    let quotas = [total(3)];
    let plan = plan_at(&quotas, &pods, NOW);
    assert_eq!(names(&plan), ["c"]);
    assert!(says(&plan, "a1").starts_with("waits until all 3 pods of its gang exist"));
    assert!(says(&plan, "b1").contains("gpuquota.io/gang-size is 3 on one and 2 on another"));
}

#[test]
fn a_replacement_waits_neither_for_more_members_nor_behind_a_new_gang() {
    let (quotas, lost) = ([total(5)], running("z3"));
    let pods = [all(running, "z1 z2"), all(worker, "a1 a2 a3 z4")].concat();
    assert_eq!(admits(&quotas, &pods), "z4");
    let before_it_exists = snapshot(&quotas, &pods[..5], NOW);
    assert_eq!(names(&plan(&before_it_exists)).len(), 3);
    assert_eq!(names(&plan(&Snapshot { lost: vec![&lost], ..before_it_exists })).len(), 0);

    let succeeded = |name: &str| Standing { stage: Stage::Succeeded, ..worker(name) };
    assert_eq!(admits(&quotas, &[all(succeeded, "z1 z2"), all(worker, "z4")].concat()), "z4");
    let leaving = |name: &str| labelled(running(name), "leaving");
    assert_eq!(admits(&quotas, &[all(leaving, "z1 z2"), all(worker, "z4")].concat()), "");
}

#[test]
fn members_beyond_the_size_wait_until_the_gang_has_started() {
    let quotas = [total(9)];
    assert_eq!(admits(&quotas, &all(worker, "a1 a2 a3 a4")), "a1 a2 a3");
    assert_eq!(admits(&quotas, &[all(unplaced, "a1 a2 a3"), all(worker, "a4")].concat()), "");
    assert_eq!(admits(&quotas, &[all(running, "a1 a2 a3"), all(worker, "a4")].concat()), "a4");
}

#[test]
fn a_gang_with_no_nodes_is_requeued_in_time_and_one_with_some_is_evicted() {
    let after = |pods: &[Standing], seconds| {
        let all = setbacks(
            &snapshot(&[], pods, NOW + Duration::from_secs(seconds)),
            Duration::from_secs(9),
        );
        match &all[..] {
            [Setback::Requeue(pods)] => format!("requeue {}", pods.len()),
            [Setback::Evict(pods)] => format!("evict {}", pods.len()),
            others => others.len().to_string(),
        }
    };
    let none = all(unplaced, "a1 a2 a3");
    assert_eq!([8, 9].map(|seconds| after(&none, seconds)), ["0", "requeue 3"]);
    assert_eq!(after(&[running("a1"), unplaced("a2"), unplaced("a3")], 9), "evict 3");
    let replacement = Standing { provisional_since: None, ..unplaced("a4") };
    assert_eq!(after(&[running("a1"), running("a2"), replacement], 9), "0");
}

#[test]
fn a_gang_that_has_let_go_or_has_another_scheduler_is_admitted_only_with_gpus() {
    let requeued = |name: &str| Standing { stage: Stage::Requeued, ..worker(name) };
    let foreign = |name: &str| Standing { has_our_scheduler: false, ..worker(name) };
    for gang in [all(requeued, "a1 a2 a3"), all(foreign, "a1 a2 a3")] {
        let with = |change: fn(Standing) -> Standing| {
            admits(
                &[total(3)],
                &Vec::from_iter(gang.iter().cloned().map(change).chain([gated("b", 1)])),
            )
        };
        assert_eq!(with(|pod| pod), "");
        assert_eq!(with(|pod| labelled(pod, "no-place")), "b");
        assert_eq!(with(|pod| Standing { nomination: Some(Box::default()), ..pod }), "a1 a2 a3");
    }
}
