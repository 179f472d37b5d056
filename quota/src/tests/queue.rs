use super::*;

#[test]
fn pods_go_by_priority_then_age() {
    let old = Standing { created: NOW - Duration::from_secs(1), ..gated("b-old", 4) };
    let urgent = Standing { priority: 1, ..gated("c-urgent", 4) };
    let pods = [gated("a-new", 4), old, urgent];
    assert_eq!(names(&plan_at(&[total(8)], &pods, NOW)), ["c-urgent", "b-old"]);
}

#[test]
fn a_small_pod_does_not_pass_a_large_one() {
    let (quotas, pods) = ([total(8)], [admitted("in", 4), gated("large", 6), gated("small", 1)]);
    let plan = plan_at(&quotas, &pods, NOW);
    assert!(plan.admissions.is_empty());
    assert_eq!(says(&plan, "large"), "quota all: asked 6Gi, free 4Gi of 8Gi");
    assert_eq!(says(&plan, "small"), "quota all: asked 1Gi, free 4Gi of 8Gi, behind pod large");
}

#[test]
fn a_pod_that_holds_quota_and_finds_no_node_is_named_to_the_first_in_line() {
    let stuck = Standing { is_unschedulable: true, ..admitted("stuck", 6) };
    let (quotas, pods) = ([total(8)], [stuck, admitted("running", 1), gated("next", 4)]);
    assert_eq!(
        says(&plan_at(&quotas, &pods, NOW), "next"),
        "quota all: asked 4Gi, free 1Gi of 8Gi; pod stuck holds some of it and has found no node"
    );
}

#[test]
fn pods_that_cannot_fit_or_have_other_gates_are_passed_over() {
    let stage = Stage::Gated { other_gates: vec!["kueue.x-k8s.io/admission".into()] };
    let kueue = Standing { stage, ..gated("a-kueue", 8) };
    let (quotas, pods) = ([total(8)], [kueue, gated("b-huge", 9), gated("c", 8)]);
    let plan = plan_at(&quotas, &pods, NOW);
    assert_eq!(names(&plan), ["c"]);
    assert!(says(&plan, "a-kueue").contains("kueue.x-k8s.io/admission"));
    assert!(says(&plan, "b-huge").contains("above spec.total of 8Gi"));
    assert_eq!((plan.usages()[0].reserved, plan.usages()[0].queued), (Bytes::gib(8), 2));
}

#[test]
fn a_full_team_holds_up_other_teams_only_after_a_long_wait() {
    let pods = [labelled(admitted("a1", 2), "a"), labelled(gated("a2", 2), "a"), gated("b", 6)];
    let quotas = [team("a", 2), total(8)];
    assert_eq!(names(&plan_at(&quotas, &pods, NOW)), ["b"]);
    let later = plan_at(&quotas, &pods, NOW + Duration::from_mins(5));
    assert!(later.admissions.is_empty());
    assert!(says(&later, "b").contains("2Gi is kept"));
}

#[test]
fn relabelling_frees_nothing_and_counts_in_the_new_quota_too() {
    let moved = Standing { admitted_by: vec!["a".into()], ..labelled(admitted("moved", 4), "b") };
    let (quotas, pods) = ([team("a", 4), team("b", 4)], [moved]);
    let reserved: Vec<_> =
        plan_at(&quotas, &pods, NOW).usages().iter().map(|usage| usage.reserved).collect();
    assert_eq!(reserved, [Bytes::gib(4); 2]);
}

#[test]
fn an_audit_quota_admits_and_says_what_it_would_have_done() {
    let quotas = [Quota { name: "trial".into(), audit: true, ..total(4) }];
    let pods = [gated("a", 4), gated("b", 1), gated("c", 5)];
    let note = |admission: &Admission<_>| match &admission.verdict {
        Verdict::Admitted { audit, .. } => audit.concat(),
        queued => panic!("{queued:?}"),
    };
    let notes: Vec<_> = plan_at(&quotas, &pods, NOW).admissions.iter().map(note).collect();
    assert_eq!(notes[..2], ["", "would have been queued by quota trial: asked 1Gi, free 0 of 4Gi"]);
    assert!(notes[2].starts_with("would have been refused"));
}

#[test]
fn a_claim_holds_memory_until_its_pod_changes() {
    for (version, winner) in [("1", "claimed"), ("0", "another")] {
        let quotas = [Quota { claims: [claim("claimed", version)].into(), ..total(4) }];
        let pods = [gated("another", 4), gated("claimed", 4)];
        let plan = plan_at(&quotas, &pods, NOW);
        assert_eq!(names(&plan), [winner]);
        assert_eq!(claims(&plan.usages()[0]), [winner]);
    }
}

#[test]
fn a_claim_that_another_quota_has_no_room_for_is_revoked() {
    let first = Quota { claims: [claim("half-in", "1")].into(), ..total(8) };
    let pods = [labelled(admitted("in", 2), "a"), labelled(gated("half-in", 2), "a")];
    let quotas = [team("a", 2), first];
    let plan = plan_at(&quotas, &pods, NOW);
    assert!(plan.admissions.is_empty());
    assert_eq!(plan.revocations[0].name, "half-in");
    assert_eq!(claims(&plan.usages()[1]), ["half-in"]);
}

#[test]
fn whatever_moves_a_long_queue_changes_only_the_verdicts_at_its_front() {
    let pods: Vec<_> = (0..3000).map(|index| gated(&format!("p{index:04}"), 2)).collect();
    let verdicts = |gib, pods| -> Vec<_> {
        let quotas = [total(gib)];
        let plan = plan_at(&quotas, pods, NOW);
        plan.verdicts.into_iter().rev().map(|(_, verdict)| verdict).collect()
    };
    let before = verdicts(2, &pods);
    for after in [verdicts(2, &pods[1..]), verdicts(3, &pods), verdicts(4, &pods)] {
        let changed = before.iter().zip(&after).filter(|(old, new)| old != new).count();
        assert!((1..=5).contains(&changed), "{changed}");
    }
}
