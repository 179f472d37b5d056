//! Answers a quota plan's questions about GPUs from the cache.

use std::{
    cell::{OnceCell, RefCell},
    collections::HashSet,
    rc::Rc,
};

use gpuquota_placement::{GpuCapacity, Request, place};
use gpuquota_quota::{GpuKind, Seating};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::{node_filter::NodeFilter, pod::GpuPod, term::Term};

/// After its grace period. A pod that is still there then, as on a dead node, may never go.
const OVERDUE: SignedDuration = SignedDuration::from_mins(1);
/// A longer grace period is waited for only in its first and last hour, or others could wait for ever.
pub(crate) const LONGEST_GRACE: SignedDuration = SignedDuration::from_hours(1);
/// How many different pods' answers are kept.
const REMEMBERED: usize = 64;

type Remembered = (Option<Rc<NodeFilter>>, Request, Vec<GpuKind>);

pub(crate) struct Fleet<'a> {
    pub term: &'a Term,
    pub now: Timestamp,
    /// The UIDs of the victims that nominations list.
    doomed: HashSet<&'a str>,
    kinds: RefCell<Vec<Remembered>>,
    /// In lower case.
    models: OnceCell<HashSet<String>>,
}

impl<'a> Fleet<'a> {
    pub(crate) fn new(term: &'a Term, pods: impl IntoIterator<Item = &'a Rc<GpuPod>>) -> Self {
        let nominated = pods.into_iter().filter(|pod| pod.place().is_some());
        let victims = nominated.flat_map(|pod| &pod.nomination).flat_map(|one| &one.victims);
        let doomed = victims.map(|victim| victim.uid.as_str()).collect();
        Self { term, now: term.now(), doomed, kinds: RefCell::default(), models: OnceCell::new() }
    }

    /// Whether a nomination of the pod has lapsed so lately that it gets no other yet.
    pub(crate) fn is_paused(&self, pod: &GpuPod) -> bool {
        pod.nomination.as_ref().is_some_and(|it| it.place.is_none() && self.now < it.until)
    }

    pub(crate) fn was_asked_for_kinds(&self) -> bool {
        !self.kinds.borrow().is_empty()
    }

    fn search(&self, pod: &GpuPod) -> Vec<GpuKind> {
        let (cache, mut found) = (&self.term.cache, Vec::new());
        for (name, machine) in cache.machines.all().iter() {
            cache.nodes.with_gpus(name, |gpus| {
                let kind = |gpu: &GpuCapacity| GpuKind {
                    usable: gpu.usable,
                    model: gpu.model.to_lowercase(),
                };
                let is_new = |gpu: &&GpuCapacity| {
                    let is_it = |kind: &GpuKind| {
                        kind.usable == gpu.usable && kind.model.eq_ignore_ascii_case(&gpu.model)
                    };
                    let mut sizes = pod.request.containers.iter().map(|(_, it)| it.per_gpu);
                    !found.iter().any(is_it)
                        && gpu.usable.get() > 0
                        && sizes.any(|size| size <= gpu.usable)
                        && pod.request.accepts(gpu)
                };
                let new: Vec<_> = gpus.iter().filter(is_new).map(kind).collect();
                let is_allowed = || pod.filter.as_ref().is_none_or(|it| it.allows(&machine.node));
                let could_hold = || {
                    let healthy =
                        |gpu: &GpuCapacity| GpuCapacity { available: true, ..gpu.clone() };
                    place(&gpus.iter().map(healthy).collect::<Vec<_>>(), &pod.request).is_some()
                };
                if !new.is_empty() && is_allowed() && could_hold() {
                    found.extend(new);
                }
            });
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

impl gpuquota_quota::Fleet<GpuPod> for Fleet<'_> {
    fn kinds(&self, pod: &GpuPod) -> Vec<GpuKind> {
        let mut known = self.kinds.borrow_mut();
        let is_alike = |(filter, request, _): &&Remembered| {
            (&request.containers, &request.selector)
                == (&pod.request.containers, &pod.request.selector)
                && filter.as_deref().map(NodeFilter::on_nodes)
                    == pod.filter.as_deref().map(NodeFilter::on_nodes)
        };
        known.iter().find(is_alike).map(|(.., kinds)| kinds.clone()).unwrap_or_else(|| {
            let kinds = self.search(pod);
            known.insert(0, (pod.filter.clone(), pod.request.clone(), kinds.clone()));
            known.truncate(REMEMBERED);
            kinds
        })
    }

    fn has_model(&self, model: &str) -> bool {
        let all = self.models.get_or_init(|| {
            let (cache, mut all) = (&self.term.cache, HashSet::new());
            for name in cache.machines.all().keys() {
                cache.nodes.with_gpus(name, |gpus| {
                    all.extend(gpus.iter().map(|gpu| gpu.model.to_lowercase()));
                });
            }
            all
        });
        all.iter().any(|name| name.contains(model))
    }

    fn seating(&self, pod: &GpuPod) -> Option<Seating> {
        let nodes = &self.term.cache.nodes;
        nodes.with_reports(pod, |reports| {
            let placed = reports.iter().filter(|report| !report.gpus.is_empty());
            let models = nodes.with_gpus(pod.node.as_ref()?, |gpus| {
                let model =
                    |id: &String| Some(gpus.iter().find(|gpu| gpu.id == *id)?.model.to_lowercase());
                placed.clone().flat_map(|report| &report.gpus).map(model).collect::<Option<_>>()
            })?;
            let reserved = placed.clone().map(|report| report.reserved_bytes).sum();
            (placed.count() == pod.request.containers.len()).then_some(Seating { reserved, models })
        })
    }

    fn is_leaving(&self, pod: &GpuPod) -> bool {
        let uid = pod.standing.uid.as_str();
        match pod.gone_by {
            Some(time) => {
                let overdue_by = self.now.duration_since(time);
                let grace = pod.grace_period.try_into().unwrap_or(SignedDuration::MAX);
                // The API server's clock may be ahead of ours.
                let is_newly_deleted =
                    (-OVERDUE..LONGEST_GRACE).contains(&overdue_by.saturating_add(grace));
                overdue_by < OVERDUE && (is_newly_deleted || overdue_by >= -LONGEST_GRACE)
            }
            None => {
                self.doomed.contains(uid) || self.term.waiting.recent.borrow().evicted.contains(uid)
            }
        }
    }

    fn has_no_place(&self, pod: &GpuPod) -> bool {
        self.is_paused(pod) || self.term.waiting.placeless.borrow().contains(&pod.standing.uid)
    }
}
