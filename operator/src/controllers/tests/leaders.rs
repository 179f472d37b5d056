//! Two leaders run the real admission and quota status at once. A schedule decides when each request takes effect,
//! when it is answered, and how far each watch lags.

use std::{rc::Rc, sync::Arc};

use futures::FutureExt;
use gpuquota_crds::pod_request;
use gpuquota_size::Bytes;
use parking_lot::Mutex;
use proptest::prelude::*;
use tokio::{runtime::Builder, sync::oneshot, task::LocalSet};

use super::*;
use crate::{
    controllers::{admission, quota_status},
    subset,
};

/// The most that the pods with each label may hold.
const TOTALS: [(&str, u64); 2] = [("a", 2), ("all", 3)];

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Lets some of a leader's requests and answers through, each time the one at this position.
    Serve {
        leader: usize,
        position: usize,
        count: usize,
    },
    HearOfPods {
        leader: usize,
        count: usize,
    },
    HearOfQuotas {
        leader: usize,
        count: usize,
    },
    /// One leader, or with 2 neither, hears of it at once, and so sets out with a view that the other lacks.
    Create {
        leader: usize,
        gib: u64,
        is_in_a: bool,
    },
    /// The pod that is this far from the newest is edited, ends or is deleted.
    Change {
        age: usize,
        how: usize,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let burst = || (0..2usize, prop::sample::select(&[1, 2, 4, 20, 20usize][..]));
    let serve = |((leader, count), position)| Step::Serve { leader, position, count };
    prop_oneof![
        5 => (burst(), 0..3usize).prop_map(serve),
        1 => burst().prop_map(|(leader, count)| Step::HearOfPods { leader, count }),
        1 => burst().prop_map(|(leader, count)| Step::HearOfQuotas { leader, count }),
        3 => (0..3usize, prop::sample::select(&[1, 2, 2, 2u64][..]), any::<bool>()).prop_map(|(leader, gib, is_in_a)| Step::Create { leader, gib, is_in_a }),
        1 => (0..3usize, 0..3usize).prop_map(|(age, how)| Step::Change { age, how }),
    ]
}

type Held = Arc<Mutex<Vec<oneshot::Sender<()>>>>;

fn start(server: &ApiServer) -> (Rc<Leader>, Held) {
    let held = Held::default();
    let waiting = held.clone();
    let client = server.client(move || {
        let (release, released) = oneshot::channel();
        waiting.lock().push(release);
        async { drop(released.await) }
    });
    let leader = Rc::new(Leader::with_client(server, &client));
    let running = leader.clone();
    // Writes of pods' status would only use up the schedule. `Change` stands for them.
    tokio::task::spawn_local(async move {
        let term = &running.term;
        let admit = |subject| admission::reconcile(term, subject).boxed_local();
        let write = |key| quota_status::reconcile(term, key).boxed_local();
        tokio::join!(
            term.work.domains.run("namespace", 1, &admit),
            term.work.quotas.run("quota", 4, &write)
        );
    });
    leader.catch_up();
    (leader, held)
}

fn check_totals(server: &ApiServer) -> Result<(), TestCaseError> {
    let pods = server.list(PODS, "");
    let admitted = pods.iter().filter(|pod| pod["spec"]["schedulingGates"].is_null());
    let admitted: Vec<_> = admitted.map(|pod| subset::pod(pod).unwrap()).collect();
    for (name, total) in TOTALS {
        let holders = admitted.iter().filter(|pod| {
            !pod_request::is_finished(pod)
                && pod.metadata.labels.as_ref().unwrap().contains_key(name)
        });
        let held: Bytes = holders.filter_map(pod_request::reservation).sum();
        prop_assert!(held <= Bytes::gib(total), "{name}: {held}");
    }
    Ok(())
}

/// With `is_cohort`, the pods are in two namespaces, and the total for all is that of their cohort.
async fn play(schedule: Vec<Step>, is_cohort: bool) -> Result<(), TestCaseError> {
    let server = ApiServer::default();
    for (team, total) in [("team", "1Gi"), ("other", "2Gi")].into_iter().filter(|_| is_cohort) {
        server.add_team(team, json!({"total": total, "cohort": "both"}));
    }
    for &(name, gib) in &TOTALS[..if is_cohort { 1 } else { 2 }] {
        let spec = json!({"total": format!("{gib}Gi"), "selector": {"matchLabels": {name: "yes"}}});
        server.add_quota(&key("team", name), spec);
    }
    let leaders = [start(&server), start(&server)];
    // The clock is paused, so this ends only when the leaders have done all that they can.
    let let_leaders_run = || sleep(Duration::from_millis(100));
    let mut pods = Vec::new();
    for (index, step) in schedule.into_iter().enumerate() {
        match step {
            Step::Serve { leader, position, count } => {
                for _ in 0..count {
                    let held = &leaders[leader].1;
                    let Some(last) = held.lock().len().checked_sub(1) else { break };
                    drop(held.lock().remove(position.min(last)));
                    let_leaders_run().await;
                }
                check_totals(&server)?;
            }
            Step::HearOfPods { leader, count } => {
                (0..count).take_while(|_| leaders[leader].0.hear_of_a_pod()).for_each(drop);
            }
            Step::HearOfQuotas { leader, count } => {
                (0..count).take_while(|_| leaders[leader].0.hear_of_a_quota()).for_each(drop);
            }
            // Each outranks the last, so leaders with different views choose differently.
            Step::Create { leader, gib, is_in_a } => {
                let labels = json!({"a": is_in_a.then_some("yes"), "all": "yes"});
                pods.push(key(
                    if is_cohort && !is_in_a { "other" } else { "team" },
                    &format!("{index:03}"),
                ));
                let extra = json!({"metadata": {"labels": labels}, "spec": {"priority": index}});
                server.add_pod(&pods[pods.len() - 1], gib, extra);
                while leaders.get(leader).is_some_and(|(leader, _)| leader.hear_of_a_pod()) {}
            }
            Step::Change { age, how } => match (pods.len().checked_sub(age + 1), how) {
                (None, _) => {}
                (Some(pod), 0) => drop(server.put(PODS, &pods[pod], &json!({}))),
                (Some(pod), 1) => {
                    drop(server.put(PODS, &pods[pod], &json!({"status": {"phase": "Failed"}})))
                }
                (Some(pod), _) => server.delete(PODS, &pods.remove(pod)),
            },
        }
        let_leaders_run().await;
    }
    Ok(())
}

proptest! {
    #[test]
    fn leaders_paused_anywhere_never_pass_a_total(schedule in prop::collection::vec(step(), 30..50), is_cohort: bool) {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        LocalSet::new().block_on(&runtime, play(schedule, is_cohort))?;
    }
}
