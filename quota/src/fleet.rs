//! What a plan asks about the cluster's GPUs. It asks only where the answer matters.

use gpuquota_size::Bytes;

use crate::pod::Allowance;

pub trait Fleet<P> {
    /// The kinds of GPU, on today's nodes, that the pod could be given whatever its allowance.
    fn kinds(&self, pod: &P) -> Vec<GpuKind>;
    /// Whether any node has a GPU with this in its name.
    fn has_model(&self, model: &str) -> bool;
    /// `None` until its agent has reported the GPUs of all of its containers.
    fn seating(&self, pod: &P) -> Option<Seating>;
    /// Whether it is being deleted or evicted, and can be expected to go.
    fn is_leaving(&self, pod: &P) -> bool;
    /// Whether GPUs have been sought for its gang, and none were found.
    fn has_no_place(&self, pod: &P) -> bool;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuKind {
    pub usable: Bytes,
    /// In lower case.
    pub model: String,
}

/// What a pod was given.
#[derive(Clone, Debug, PartialEq)]
pub struct Seating {
    pub reserved: Bytes,
    /// In lower case.
    pub models: Vec<String>,
}

impl GpuKind {
    pub(crate) fn is_within(&self, allowance: &Allowance) -> bool {
        !allowance.avoids(&self.model)
            && allowance.max_gpu_size.is_none_or(|most| self.usable <= most)
    }
}
