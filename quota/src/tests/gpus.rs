use super::*;

fn with_h100s(gib: u64) -> [Quota; 1] {
    [Quota {
        models: vec![ModelTotal { name: "h100".into(), total: Bytes::gib(gib) }],
        ..total(100)
    }]
}

fn naming(model: &str, pod: Standing) -> Standing {
    Standing { models: vec![model.into()], ..pod }
}

fn percent(name: &str, percent: u64) -> Standing {
    Standing { request: Request { percent, ..Request::default() }, ..gated(name, 0) }
}

#[test]
fn a_pod_runs_only_on_the_models_that_had_room() {
    let (quotas, pods) =
        (with_h100s(8), [gated("a", 8), gated("b", 8), naming("t4", gated("c", 8))]);
    let plan = plan_at(&quotas, &pods, NOW);
    let avoided: Vec<_> =
        plan.admissions.iter().map(|it| it.allowance.avoided_models.concat()).collect();
    assert_eq!(avoided, ["", "h100", "h100"]);
    assert_eq!(plan.usages()[0].reserved_by_model, [Bytes::gib(8)]);
}

#[test]
fn a_model_is_charged_by_the_gpu_that_a_pod_got_and_holds_up_only_those_who_need_it() {
    let after = |model| {
        let first = labelled(admitted("in", 6), model);
        admits(
            &with_h100s(8),
            &[first, naming("h100", gated("a", 4)), naming("h100", gated("b", 1)), gated("c", 1)],
        )
    };
    assert_eq!(["tesla t4", "nvidia h100"].map(after), ["a b c", "c"]);
    let (quotas, pods) =
        (with_h100s(8), [naming("h100", gated("a", 9)), naming("h100", gated("b", 8))]);
    let plan = plan_at(&quotas, &pods, NOW);
    assert_eq!(names(&plan), ["b"]);
    assert!(says(&plan, "a").contains("above its total of 8Gi for the model h100"));
}

#[test]
fn a_pod_neither_waits_for_nor_is_charged_to_a_model_that_it_cannot_get() {
    let mut quotas = with_h100s(40);
    let on_t4s = [labelled(gated("a", 16), "t4-nodes"), naming("h100", gated("b", 40))];
    assert_eq!(admits(&quotas, &on_t4s), "a b");

    quotas[0].models.push(ModelTotal { name: "t4".into(), total: Bytes::gib(8) });
    let full = labelled(admitted("in", 40), "nvidia h100");
    assert_eq!(admits(&quotas, &[full, gated("a", 40), naming("t4", gated("b", 8))]), "b");

    quotas[0].models = vec![ModelTotal { name: "t4".into(), total: Bytes::ZERO }];
    let full = labelled(admitted("in", 70), "nvidia h100");
    assert_eq!(admits(&quotas, &[full, percent("a", 50), gated("b", 1)]), "");
}

#[test]
fn a_percentage_is_charged_for_the_largest_gpu_that_it_may_get_until_it_has_one() {
    let charged = |gib, pod: Standing| {
        let (quotas, pods) = ([total(gib)], [pod]);
        let plan = plan_at(&quotas, &pods, NOW);
        let most = plan.admissions.first().and_then(|it| it.allowance.max_gpu_size);
        (plan.usages()[0].reserved.get() >> 30, most.map(|it| it.get() >> 30))
    };
    assert_eq!(
        [50, 39, 7].map(|gib| charged(gib, percent("a", 50))),
        [(40, Some(80)), (8, Some(16)), (0, None)]
    );
    assert_eq!(charged(50, labelled(percent("a", 50), "no-nodes")), (48, Some(96)));
    let running = Standing { stage: Stage::Admitted, ..percent("a", 50) };
    assert_eq!(charged(50, running.clone()).0, 40);
    assert_eq!(charged(50, labelled(running, "tesla t4")).0, 8);
}

#[test]
fn a_pod_goes_back_to_the_queue_when_no_gpu_is_within_its_allowance() {
    let is_requeued = |pod: &Standing, seconds| {
        let pods = [pod.clone()];
        let all = setbacks(
            &snapshot(&[], &pods, NOW + Duration::from_secs(seconds)),
            Duration::from_secs(9),
        );
        matches!(all[..], [Setback::Requeue(_)])
    };
    let allowance = Allowance { max_gpu_size: Some(Bytes::gib(12)), ..Allowance::default() };
    let outgrown = Standing {
        stage: Stage::Admitted,
        allowance,
        provisional_since: Some(NOW),
        ..percent("a", 50)
    };
    let no_nodes = labelled(outgrown.clone(), "no-nodes");
    assert!(is_requeued(&outgrown, 0) && !is_requeued(&no_nodes, 8) && is_requeued(&no_nodes, 9));

    let requeued = Standing { stage: Stage::Requeued, ..percent("a", 50) };
    assert_eq!(
        admits(&[total(50)], &[labelled(requeued.clone(), "no-nodes"), gated("b", 50)]),
        "b"
    );
    assert_eq!(admits(&[total(50)], &[requeued]), "a");
}

#[test]
fn a_claims_allowance_stands_and_claims_that_disagree_are_revoked() {
    let claiming = |gib| {
        let (uid, mut claim) = claim("a", "1");
        claim.allowance.max_gpu_size = Some(Bytes::gib(gib));
        Quota { claims: [(uid, claim)].into(), ..total(100) }
    };
    let (quotas, pods) = ([claiming(16), claiming(80)], [percent("a", 100)]);
    assert_eq!(
        plan_at(&quotas[..1], &pods, NOW).admissions[0].allowance.max_gpu_size,
        Some(Bytes::gib(16))
    );
    let plan = plan_at(&quotas, &pods, NOW);
    assert_eq!((plan.admissions.len(), plan.revocations.len()), (0, 1));
    assert_eq!([0, 1].map(|one| plan.usages()[one].reserved), [16, 80].map(Bytes::gib));
}
