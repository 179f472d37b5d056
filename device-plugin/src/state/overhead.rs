//! What the driver holds for a container beyond its allocations: contexts, and uncounted memory.

use gpuquota_ledger::{ESTIMATED_CONTEXT_BYTES, GpuUsage};
use gpuquota_size::Bytes;

use super::{
    allocation::{Allocation, LimitsChange},
    events::LedgerReading,
    node::Node,
    reading::Holder,
};

/// What the limiter is to charge beside the allocations.
#[derive(Debug, PartialEq)]
struct Overhead {
    /// For each context, present or new. `None` leaves it as it is.
    context: Option<Bytes>,
    uncounted: Bytes,
}

/// The most that 0.2.0's limiter is told to charge for a context.
const LARGEST_CONTEXT: Bytes = Bytes::gib(2);
/// What NVIDIA's driver takes for each context and lists for no process: 5.6Mi on an H100. If
/// nobody were charged it, the last container on a full GPU would lack it.
pub(super) const UNLISTED_PER_CONTEXT: Bytes = Bytes::mib(6);

/// Tells each limiter what the latest reading shows beside its allocations.
pub(super) fn measure(node: &mut Node, ledgers: &[LedgerReading]) {
    for LedgerReading { id, before, after } in ledgers {
        let one = node.allocations.get_mut(id).filter(|one| one.is_reserved());
        let (Some(one), Some(before), Some(after)) = (one, before, after) else { continue };
        let holder_on = |one: &Allocation, gpu: &str| node.reading.gpu(gpu)?.living(one);
        let has_orphans =
            || one.gpus.iter().filter_map(|gpu| holder_on(one, gpu)).any(Holder::has_orphans);
        if after.processes == 0 && !(after.reclaims && has_orphans()) {
            if !std::mem::replace(&mut one.limits_file.is_cleared, true) {
                let clear = |gpu: &String| LimitsChange::ClearOverhead { gpu: gpu.clone() };
                one.limits_file.changes.extend(one.gpus.iter().map(clear));
            }
            continue;
        }
        let was_falling = std::mem::take(&mut one.limits_file.falling);
        for (before, now) in before.gpus.iter().zip(&after.gpus) {
            let holder = holder_on(one, &now.identity);
            let is_in_doubt = holder.is_some_and(|one| lists_a_leaver(one, after.processes, now));
            // What 0.2.0's limiter is told outlasts the process that it was measured on.
            let change = holder.filter(|_| after.reclaims || !is_in_doubt).and_then(|holder| {
                let unlisted = UNLISTED_PER_CONTEXT.saturating_mul(now.contexts);
                correction(before, holder.used.saturating_add(unlisted), now, after.reclaims)
            });
            let falls =
                change.as_ref().is_some_and(|change| change.total(now.contexts) < now.overhead);
            if falls || before.contexts_ended != now.contexts_ended {
                one.limits_file.falling.push(now.identity.clone());
            }
            // A call that is under way is in the ledger and not yet in the driver's figure.
            let change = change.filter(|_| !falls || was_falling.contains(&now.identity));
            // Written again, it lasts as long as the present contexts.
            let renewal = (have_contexts_changed(before, now) && now.uncounted > Bytes::ZERO)
                .then_some(Overhead { context: None, uncounted: now.uncounted });
            if let Some(Overhead { context, uncounted }) = change.or(renewal) {
                one.limits_file.is_cleared = false;
                let measured_on = now.clone();
                let change =
                    LimitsChange::Overhead { measured_on, context, uncounted, is_in_doubt };
                one.limits_file.changes.push(change);
            }
        }
    }
}

impl Overhead {
    fn total(&self, contexts: u64) -> Bytes {
        self.context.unwrap_or_default().saturating_mul(contexts).saturating_add(self.uncounted)
    }
}

/// Whether the driver may be listing a process that has left the ledger, whose memory can go at any time.
fn lists_a_leaver(holder: &Holder, processes: usize, usage: &GpuUsage) -> bool {
    // Some of the ledger's processes may not use this GPU. Only CUDA has contexts to tell by.
    let listed = holder.pids.len();
    holder.has_orphans() || listed > processes || (1..listed as u64).contains(&usage.contexts)
}

fn have_contexts_changed(before: &GpuUsage, after: &GpuUsage) -> bool {
    (before.contexts, before.contexts_ended) != (after.contexts, after.contexts_ended)
}

/// The overhead that `driver`'s figure calls for, if that is not the one charged now.
///
/// The ledger was read `before` and `after` the driver. `takes_uncounted` is false for 0.2.0's
/// limiter, which can be told of uncounted memory only as part of its contexts.
fn correction(
    before: &GpuUsage,
    driver: Bytes,
    after: &GpuUsage,
    takes_uncounted: bool,
) -> Option<Overhead> {
    if have_contexts_changed(before, after) {
        return None;
    }
    // Any allocation between the two readings may or may not be in the driver's figure. The overhead
    // rises only as far as holds either way, so that a busy program is never refused for a race.
    let taken = Bytes::new(after.bytes_taken.wrapping_sub(before.bytes_taken));
    let least = driver.saturating_sub(listed_allocations(before).saturating_add(taken));
    let most = driver.saturating_sub(listed_allocations(after).saturating_sub(taken));
    let total = after.overhead.max(least.ceil_mib()).min(most.ceil_mib());

    let share = total.get().checked_div(after.contexts).map(|each| Bytes::new(each).ceil_mib());
    let context = if takes_uncounted {
        // Above the estimate it is a kernel's stack or the like, which a new context does not
        // inherit. Far below, it is a context that the driver is still making.
        let estimate = after.estimated_context.unwrap_or(Bytes::new(ESTIMATED_CONTEXT_BYTES));
        share.map(|share| share.clamp(Bytes::new(estimate.get() / 4 * 3).floor_mib(), estimate))
    } else {
        Some(share?.min(LARGEST_CONTEXT))
    };
    let contexts = context.unwrap_or_default().saturating_mul(after.contexts);
    let uncounted =
        if takes_uncounted { total.saturating_sub(contexts).ceil_mib() } else { Bytes::ZERO };
    (contexts.saturating_add(uncounted) != after.overhead)
        .then_some(Overhead { context, uncounted })
}

/// Managed memory is not in the driver's figure for a process.
fn listed_allocations(usage: &GpuUsage) -> Bytes {
    usage.used.saturating_sub(usage.overhead).saturating_sub(usage.managed)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Contexts that are estimated at 540Mi, and allocations, all sizes in MiB.
    fn ledger(contexts: u64, allocated: u64) -> GpuUsage {
        let mut usage = GpuUsage::default();
        (usage.contexts, usage.estimated_context) = (contexts, Some(Bytes::mib(540)));
        usage.overhead = Bytes::mib(540 * contexts);
        usage.used = usage.overhead.saturating_add(Bytes::mib(allocated));
        usage
    }

    fn at_rest(usage: &GpuUsage, driver: u64) -> Option<Overhead> {
        correction(usage, Bytes::mib(driver), usage, true)
    }

    fn overhead(context: u64, uncounted: u64) -> Option<Overhead> {
        Some(Overhead { context: Some(Bytes::mib(context)), uncounted: Bytes::mib(uncounted) })
    }

    #[test]
    fn a_context_costs_what_was_measured_and_never_a_kernels_stack() {
        assert_eq!(at_rest(&ledger(2, 1000), 1000 + 2 * 534), overhead(534, 0));
        assert_eq!(at_rest(&ledger(1, 1000), 1000 + 540 + 1200), overhead(540, 1200));
        assert_eq!(at_rest(&ledger(1, 1000), 1000 + 540), None);
    }

    #[test]
    fn contexts_that_are_still_being_made_do_not_become_free() {
        assert_eq!(at_rest(&ledger(4, 0), 20), overhead(405, 0));
    }

    #[test]
    fn a_helper_with_no_context_does_not_hide_a_worker_that_is_exiting() {
        let holder = Holder { pids: vec![7, 8], ..Holder::default() };
        let verdicts = [(2, 2), (2, 0), (1, 0), (2, 1)]
            .map(|(processes, contexts)| lists_a_leaver(&holder, processes, &ledger(contexts, 0)));
        assert_eq!(verdicts, [false, false, true, true]);
    }

    #[test]
    fn managed_memory_hides_no_overhead() {
        let mut usage = ledger(1, 3000);
        usage.managed = Bytes::mib(2000);
        assert_eq!(at_rest(&usage, 1000 + 540 + 300), overhead(540, 300));
    }

    #[test]
    fn a_buffer_that_came_and_went_around_the_drivers_reading_is_not_uncounted() {
        let (before, mut after) = (ledger(1, 0), ledger(1, 0));
        after.bytes_taken = Bytes::mib(2000).get();
        let with = |driver| correction(&before, Bytes::mib(driver), &after, true);
        assert_eq!([with(540), with(540 + 2000)], [None, None]);
        assert_eq!(with(540 + 2000 + 100), overhead(540, 100));
        assert_eq!(correction(&ledger(2, 0), Bytes::mib(1080), &before, true), None);
    }

    #[test]
    fn memory_with_no_context_is_uncounted() {
        let uncounted = Overhead { context: None, uncounted: Bytes::mib(70) };
        assert_eq!(at_rest(&ledger(0, 100), 170), Some(uncounted));
    }

    #[test]
    fn the_limiter_of_0_2_0_is_told_everything_as_its_contexts() {
        let usage = ledger(2, 1000);
        let with = |driver| correction(&usage, Bytes::mib(driver), &usage, false);
        assert_eq!([with(1000 + 1800), with(9000)], [overhead(900, 0), overhead(2048, 0)]);
    }
}
