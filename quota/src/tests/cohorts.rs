use proptest::prelude::*;

use super::*;

/// It spans the namespace of its name.
pub(super) fn member(name: &str, gib: u64) -> Quota {
    let (scope, cohort) = (Scope::Cluster(Some(having(name))), Some("research".into()));
    Quota { name: name.into(), scope, cohort, ..total(gib) }
}

fn everywhere(gib: u64) -> Quota {
    Quota { scope: Scope::Cluster(Some(Selector::default())), ..total(gib) }
}

fn urgent(pod: Standing) -> Standing {
    Standing { priority: 9, ..pod }
}

#[test]
fn a_cluster_quota_spans_namespaces_and_names_no_pod_of_another() {
    let (quotas, pods) =
        ([everywhere(8)], [admitted("a/in", 4), gated("b/big", 6), gated("c/small", 1)]);
    let plan = plan_at(&quotas, &pods, NOW);
    assert_eq!(says(&plan, "b/big"), "cluster quota all: asked 6Gi, free 4Gi of 8Gi");
    assert!(says(&plan, "c/small").ends_with("of 8Gi, behind a pod of another namespace"));
}

#[test]
fn domains_join_through_shared_namespaces_and_cohorts() {
    let alone = |name| Quota { cohort: None, ..member(name, 1) };
    let sizes = |quotas: &[Quota]| -> Vec<_> {
        let all = domains(&Vec::from_iter(quotas), &snapshot(&[], &[], NOW).namespaces);
        all.iter().map(|one| (one.quotas.len(), one.namespaces.len())).collect()
    };
    assert_eq!(
        sizes(&[member("a", 1), alone("b"), member("c", 1), alone("none")]),
        [(1, 1), (2, 2), (1, 0)]
    );
    assert_eq!(sizes(&[alone("a"), alone("b"), everywhere(1)]), [(3, 4)]);
}

#[test]
fn a_member_runs_over_quota_up_to_its_limit_and_the_cohorts_sum() {
    let mut quotas = [member("a", 4), member("b", 4)];
    let pods = [gated("a/0", 4), gated("a/1", 2), gated("a/2", 2), gated("a/3", 1)];
    let plan = plan_at(&quotas, &pods, NOW);
    assert_eq!(
        (names(&plan), plan.usages()[0].over_quota()),
        (vec!["a/0", "a/1", "a/2"], Bytes::gib(4))
    );
    assert!(says(&plan, "a/1").contains("runs over quota until another member of cohort research"));
    assert!(says(&plan, "a/3").ends_with("cohort research has too little unused quota"));
    assert!(
        says(&plan_at(&quotas, &[gated("a/1", 9)], NOW), "a/1").contains("members' totals, 8Gi")
    );

    quotas[0].bounds.over_quota_limit = Some(Bytes::gib(2));
    assert!(says(&plan_at(&quotas, &pods, NOW), "a/2").ends_with("at most 2Gi over quota"));
    quotas[1].audit = true;
    assert_eq!(admits(&quotas, &pods), "a/0");
}

#[test]
fn owners_go_before_those_over_quota_whatever_their_priority() {
    let quotas = [member("a", 4), member("b", 4), member("c", 4)];
    assert_eq!(admits(&quotas, &[urgent(gated("a/1", 10)), gated("b/1", 4)]), "b/1");
    let pods = [admitted("a/1", 10), gated("b/1", 4), urgent(gated("a/2", 1)), gated("c/1", 1)];
    let plan = plan_at(&quotas, &pods, NOW);
    assert_eq!(names(&plan), ["c/1"]);
    assert!(says(&plan, "b/1").ends_with("of cohort research are over quota and use it"));
}

#[test]
fn a_pod_that_cannot_take_its_teams_total_back_does_not_keep_it_from_the_next() {
    let quotas = [member("a", 8), member("b", 8)];
    let behind = |first, held| [first, gated("a/2", 4), admitted("b/1", held)];
    assert_eq!(admits(&quotas, &behind(gated("a/1", 12), 8)), "a/2");
    for first in [gated("a/1", 12), Standing { may_preempt: false, ..gated("a/1", 4) }] {
        assert_eq!(ways(&quotas, &behind(first, 16), "a/2"), ["[4Gi] [b/1] anywhere"]);
    }
    let both_over = [gated("a/1", 12), gated("a/2", 9), admitted("b/1", 6)];
    assert_eq!(admits(&quotas, &both_over), "");
}

#[test]
fn pods_whose_admission_cannot_be_written_hold_up_no_other_namespace() {
    let mut pods: Vec<_> = (0..300).map(|index| gated(&format!("a/{index}"), 1)).collect();
    pods.push(gated("b/1", 1));
    let mut quotas = [everywhere(1000)];
    let first = admits(&quotas, &pods);
    quotas[0].claims = first.split(' ').map(|name| claim(name, "1")).collect();
    assert_eq!(admits(&quotas, &pods), first + " b/1");
}

#[test]
fn claims_go_to_every_member_only_while_one_is_over_quota() {
    let quotas = [member("a", 4), member("b", 4), member("c", 4)];
    let guards = |pods: &[Standing]| plan_at(&quotas, pods, NOW).admissions.remove(0).guards;
    assert_eq!(guards(&[gated("a/1", 4)]), [0]);
    assert_eq!(guards(&[gated("a/1", 5)]), [0, 1, 2]);
    assert_eq!(guards(&[admitted("a/1", 5), gated("b/1", 1)]), [0, 1, 2]);
}

#[test]
fn an_owner_may_evict_only_the_pods_that_their_quota_does_not_cover() {
    let quotas = [member("a", 4), member("b", 4)];
    let mut pods =
        [admitted("a/1", 2), admitted("a/2", 2), urgent(admitted("a/3", 2)), gated("b/1", 4)];
    assert_eq!(ways(&quotas, &pods, "b/1"), ["[2Gi] [a/2] anywhere"]);
    pods[3].may_preempt = false;
    assert_eq!(ways(&quotas, &pods, "b/1"), [""; 0]);
    pods[3] = gated("b/1", 5);
    assert_eq!(ways(&quotas, &pods, "b/1"), [""; 0]);
}

#[test]
fn a_pod_over_quota_outranks_only_its_own_team_and_an_owner_also_takes_gpus_back() {
    let quotas = [member("a", 4), member("b", 8)];
    let stuck = |pod| Standing { is_unschedulable: true, ..pod };
    let pods = [
        urgent(admitted("a/1", 4)),
        stuck(urgent(admitted("a/2", 2))),
        admitted("a/3", 1),
        stuck(admitted("b/1", 2)),
    ];
    assert_eq!(ways(&quotas, &pods, "a/2"), ["[] [] [a/3]"]);
    assert_eq!(ways(&quotas, &pods, "b/1"), ["[] [a/2 a/3] anywhere"]);
}

#[test]
fn a_quota_stops_a_running_pod_only_if_it_says_so() {
    let mut quotas = [total(4)];
    let mut pods = [admitted("low", 2), urgent(admitted("peer", 2)), urgent(gated("new", 2))];
    assert_eq!(ways(&quotas, &pods, "new"), [""; 0]);
    quotas[0].preempts = true;
    assert_eq!(ways(&quotas, &pods, "new"), ["[2Gi] [low] anywhere"]);
    pods[0] = labelled(admitted("low", 2), "leaving");
    assert_eq!(ways(&quotas, &pods, "new"), ["[] [] anywhere"]);
}

#[test]
fn freed_quota_is_kept_for_the_nominee_and_the_next_in_line_must_free_its_own() {
    let quotas = [Quota { preempts: true, ..total(6) }];
    let nominee = Standing { nomination: Some(Box::default()), priority: 1, ..gated("nominee", 4) };
    let pods = [
        labelled(admitted("victim", 2), "leaving"),
        admitted("low", 2),
        nominee,
        urgent(gated("later", 2)),
    ];
    assert_eq!(admits(&quotas, &pods), "");
    assert_eq!(ways(&quotas, &pods, "later"), ["[2Gi] [low] anywhere"]);
    assert_eq!(admits(&quotas, &pods[1..]), "nominee");
}

proptest! {
    /// Every victim is replaced at once, as by a Deployment.
    #[test]
    fn teams_stay_within_their_sum_and_stop_evicting_each_other(
        totals in prop::array::uniform3(0..8u64),
        preempts: bool,
        workloads in prop::collection::vec((0..3usize, 1..6u64, 0..3i32), 1..10),
    ) {
        let teams = ["a", "b", "c"];
        let quotas = [0, 1, 2].map(|one| Quota { preempts, ..member(teams[one], totals[one]) });
        let (mut pods, mut evictions) = (Vec::new(), 0);
        for (index, (team, gib, priority)) in workloads.into_iter().enumerate() {
            let age = |evictions: u64| NOW + Duration::from_secs(index as u64 * 1000 + evictions);
            pods.push(Standing { priority, created: age(0), ..gated(&format!("{}/{index}", teams[team]), gib) });
            loop {
                let plan = plan_at(&quotas, &pods, NOW);
                prop_assert!(plan.usages().iter().map(|it| it.reserved).sum::<Bytes>() <= Bytes::gib(totals.iter().sum()));
                let entering: BTreeSet<_> = names(&plan).into_iter().map(String::from).collect();
                let way = plan.demands.iter().find_map(|it| Some((it.pods[0].name.clone(), plan.ways(it).into_iter().next()?)));
                let way = way.filter(|_| entering.is_empty());
                let eviction = way.map(|(name, way)| (name, BTreeSet::from_iter(way.evictable.iter().map(|it| it.pod.name.clone()))));
                if entering.is_empty() && eviction.is_none() {
                    break;
                }
                let (nominee, victims) = eviction.unwrap_or_default();
                evictions += u64::from(!nominee.is_empty());
                prop_assert!(evictions < 100);
                for pod in &mut pods {
                    pod.nomination = (pod.name == nominee).then(Box::default);
                    if entering.contains(&pod.name) {
                        pod.stage = Stage::Admitted;
                    } else if victims.contains(&pod.name) {
                        (pod.stage, pod.created) = (gated("", 0).stage, age(evictions));
                    }
                }
            }
        }
    }
}
