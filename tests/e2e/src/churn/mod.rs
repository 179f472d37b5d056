//! Pods of mixed shapes come and go while parts of the cluster are killed.
//!
//! A run only gathers evidence: every version of every pod, the driver's own count, and what
//! witnesses saw. Pure checks then judge it.

mod billing;
mod checks;
mod dice;
mod faults;
mod history;
mod reboot;
mod run;
mod sample;
mod stuck;
mod task;
mod waiting;
mod witness;
mod workload;

use std::{
    env,
    time::{Duration, UNIX_EPOCH},
};

use self::{
    checks::Section,
    run::{Plan, Run},
    workload::{OF_TEAMS, ORDERLY, UNRULY},
};
use crate::harness::integral::Integral;

#[test]
fn forty_pods_get_their_shares_while_the_leaders_are_killed() {
    churn(setting("SOAK_SEED", 1), 40);
}

#[test]
#[ignore = "`make soak-churn` runs it"]
fn soak_churn() {
    billed(true, || churn(new_seed(), setting("SOAK_PODS", 500).try_into().unwrap()));
}

#[test]
#[ignore = "`make soak-faults` runs it"]
fn soak_faults() {
    let length = Duration::from_secs(setting("SOAK_SECONDS", 600));
    let (shapes, faults) = ([ORDERLY, UNRULY].concat(), faults::OF_ALL_PARTS);
    let plan = Plan { seed: new_seed(), pods: 0, length, shapes, faults };
    billed(false, || judge(plan, checks::WHAT_MUST_HOLD));
}

#[test]
#[ignore = "`make soak-teams` runs it"]
fn soak_teams() {
    let (pods, length) = (setting("SOAK_PODS", 300).try_into().unwrap(), Duration::ZERO);
    let (shapes, faults) = (OF_TEAMS.into(), faults::OF_LEADERS);
    judge(Plan { seed: new_seed(), pods, length, shapes, faults }, checks::OF_TEAMS);
}

fn billed(agents_stay_up: bool, run: impl FnOnce()) {
    let integral = Integral::start();
    run();
    assert!(billing::read(integral.finish()).judge(agents_stay_up), "the bill is off by over 1%");
}

fn churn(seed: u64, pods: usize) {
    let (length, faults) = (Duration::ZERO, faults::OF_LEADERS);
    judge(Plan { seed, pods, length, shapes: ORDERLY.into(), faults }, checks::OF_CHURN);
}

fn judge(plan: Plan, sections: &[Section]) {
    let seed = plan.seed;
    println!("SOAK_SEED={seed}");
    let run = Run::new(plan);
    let (report, holds) = checks::report(sections, &run.gather());
    println!("{report}");
    assert!(holds, "a check failed with SOAK_SEED={seed}");
}

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| {
        text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}"))
    };
    env::var(name).map_or(default, parse)
}

fn new_seed() -> u64 {
    setting("SOAK_SEED", UNIX_EPOCH.elapsed().unwrap().as_secs())
}
