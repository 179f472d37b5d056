//! What a run must show. Every check is a pure function of the evidence.

mod containers;
mod evidence;
mod gpus;
mod outages;
mod quotas;
mod status;
mod teams;
mod tests;

use std::fmt::Write;

use self::evidence::Looks;
pub(super) use self::{
    containers::is_done,
    evidence::Evidence,
    status::{status_is_final, untruth_at_the_end},
};
use super::history::latest;

const MOST_SHOWN: usize = 5;

/// What it claims of each thing, and the check.
type Check = (&'static str, fn(&Evidence) -> Looks);
pub(super) type Section = (&'static str, &'static [Check]);

const ALL_END: Check = ("pods and Jobs came to their end", containers::all_end);
const SHARES: Check =
    ("containers took their whole share, and ended well", containers::get_their_shares);
const RESERVATIONS: Check = (
    "pod versions: the started containers' reservations fit their GPUs, and exclusive pods were alone",
    gpus::reservations_fit_in_history,
);
const DRIVER: Check = (
    "driver readings of a shared GPU: every reservation was there to take",
    gpus::reservations_are_there_to_take,
);
const QUOTAS: &[Check] = &[
    ("admissions left their quota within its total", quotas::hold),
    ("admissions ended a wait for a full quota", quotas::were_tight),
];

pub(super) const OF_CHURN: &[Section] = &[
    (
        "No admission failure",
        &[
            ("pods were not rejected by a kubelet", outages::reject_only_what_they_must),
            ALL_END,
            SHARES,
        ],
    ),
    ("No over-reserved GPU", &[RESERVATIONS, DRIVER]),
    ("No exceeded quota", QUOTAS),
];

pub(super) const OF_TEAMS: &[Section] = &[
    OF_CHURN[0],
    OF_CHURN[1],
    (
        "2. Admission never takes a quota past its total, or a cohort past its sum",
        &[
            QUOTAS[0],
            (
                "admissions left their team within its limit, and the cohort within its sum",
                teams::hold,
            ),
            ("admissions took their team over quota", teams::went_over_quota),
        ],
    ),
    (
        "8. Nobody is evicted unless that gives another pod what it is owed",
        &[
            (
                "evicted pods were over quota or outranked, for a pod that lacked room and then ran",
                teams::evictions_are_owed,
            ),
            (
                "evicted pods were chosen because they were over quota",
                teams::totals_were_taken_back,
            ),
            (
                "gangs had room for every member before one was bound, and were evicted whole",
                teams::gangs_are_whole,
            ),
        ],
    ),
    (
        "9. A pod for which there is room starts",
        &[(
            "revisions at which a team's first pod had quota and GPUs: it had not had them for long",
            teams::room_is_used,
        )],
    ),
];

pub(super) const WHAT_MUST_HOLD: &[Section] = &[
    (
        "1. Grants never add up to more than a GPU has",
        &[
            RESERVATIONS,
            DRIVER,
            (
                "driver readings of a GPU with a loan out: the grants fit",
                gpus::grants_fit_with_loans,
            ),
            SHARES,
        ],
    ),
    ("2. Admission never takes a quota past its total", QUOTAS),
    (
        "3. Running processes depend on neither agent nor operator",
        &[
            (
                "outages: a process kept its memory, and a new one was held to the limit",
                outages::leave_limits_holding,
            ),
            ("containers that had to start with no agent waited for it", outages::make_starts_wait),
            (
                "pods were not rejected, but for those that met an outage on their node",
                outages::reject_only_what_they_must,
            ),
        ],
    ),
    (
        "4. A limit comes from a read-only file, and a ledger harms only its own container",
        &[
            ("driver readings of a limited container were within its limit", gpus::limits_hold),
            (
                "containers that asked for too much, some with forged limits, were denied",
                containers::excess_is_denied,
            ),
            (
                "containers that wrecked their ledger or shed the limiter were denied or killed",
                containers::cheats_are_stopped,
            ),
        ],
    ),
    (
        "5. A process may be killed at any instruction",
        &[
            (
                "processes were killed at random, and their container then took its whole share",
                containers::killed_bytes_come_back,
            ),
            ALL_END,
            (
                "reboots left a reservation only to a container that ran again",
                outages::reboots_give_memory_back,
            ),
            ("GPUs were empty at the end, by the driver's count", gpus::end_empty),
        ],
    ),
    (
        "6. The limiter leaves its host program alone",
        &[
            (
                "looks at a limited process found no thread, handler or library that an unlimited one lacks",
                gpus::processes_are_left_alone,
            ),
            ("containers printed only their program's own lines", containers::print_nothing_else),
        ],
    ),
    (
        "7. Status tells the truth",
        &[
            (
                "finished containers had their true reservation, peak, denials and kills in status",
                status::ends_true,
            ),
            (
                "versions of pods without the limiter did not claim it",
                status::claims_no_absent_limiter,
            ),
            (
                "outages were followed by the driver's own figure in status",
                outages::end_with_true_status,
            ),
            ("silent agents were called so in their pods' status", outages::show_in_status),
            (
                "reboots were followed by the driver's own figure in status",
                outages::reboots_end_with_true_status,
            ),
        ],
    ),
    (
        "8. Nobody is killed unless that gives another container what it is owed",
        &[("pods that never start cost no borrower its life", outages::stuck_pods_cost_no_life)],
    ),
    (
        "9. A pod for which there is room starts",
        &[
            ALL_END,
            (
                "pods that never start let a small and a large pod onto their GPU",
                outages::stuck_pods_keep_nobody_out,
            ),
            (
                "reboots were followed by a new pod on the node, held to its limit",
                outages::reboots_end_with_a_working_node,
            ),
        ],
    ),
];

/// The text, and whether every check looked at something and found no fault.
pub(super) fn report(sections: &[Section], evidence: &Evidence) -> (String, bool) {
    let pods = latest(&evidence.history);
    let rejected = pods.values().filter(|pod| pod.rejection.is_some()).count();
    let reclaimed = pods.values().filter(|pod| pod.memory.starts_with("False Reclaimed")).count();
    let mut text = format!(
        "{} pods ({rejected} rejected, {reclaimed} killed for a loan) in {} versions, {} faults, {} driver readings\n",
        pods.len(),
        evidence.history.len(),
        evidence.outages.len(),
        evidence.samples.len(),
    );
    let mut all_hold = true;
    for (title, checks) in sections {
        writeln!(text, "{title}").unwrap();
        for (claim, check) in *checks {
            let looks = check(evidence);
            let faults: Vec<_> = looks.iter().flatten().collect();
            let verdict = match (looks.len(), faults.len()) {
                (0, _) => "UNTRIED",
                (_, 0) => "ok",
                _ => "FAILED",
            };
            all_hold &= verdict == "ok";
            writeln!(text, "  {verdict:7} {:6} {claim}", looks.len()).unwrap();
            for fault in faults.iter().take(MOST_SHOWN) {
                writeln!(text, "      one of {}: {fault}", faults.len()).unwrap();
            }
        }
    }
    (text, all_hold)
}
