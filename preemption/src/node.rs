//! A node as it will be when the pods that are leaving have gone.

use std::iter::Sum;

use gpuquota_placement::GpuCapacity;
use gpuquota_size::Bytes;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub gpus: Vec<GpuCapacity>,
    pub allocatable: Compute,
    pub residents: Vec<Resident>,
}

/// A pod that is on a node, or that room is kept for there.
#[derive(Clone, Debug)]
pub struct Resident {
    /// `None` for a pod with no GPU memory, which only kube-scheduler preempts.
    pub uid: Option<String>,
    pub priority: i32,
    pub compute: Compute,
}

/// CPU and host memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compute {
    pub millicores: u64,
    pub memory: Bytes,
}

impl Node {
    /// Whether its CPU and memory would suffice for this much more.
    pub fn has_compute_for(&self, more: Compute) -> bool {
        self.allocatable.covers(self.residents.iter().map(|one| one.compute).chain([more]).sum())
    }

    pub fn remove(&mut self, uid: &str) {
        self.gpus.iter_mut().for_each(|gpu| gpu.shares.retain(|held| held.pod_uid != uid));
        self.residents.retain(|resident| resident.uid.as_deref() != Some(uid));
    }
}

impl Compute {
    pub fn max(self, other: Self) -> Self {
        Self {
            millicores: self.millicores.max(other.millicores),
            memory: self.memory.max(other.memory),
        }
    }

    pub(crate) fn covers(self, other: Self) -> bool {
        self.max(other) == self
    }
}

impl Sum for Compute {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            millicores: sum.millicores.saturating_add(one.millicores),
            memory: sum.memory.saturating_add(one.memory),
        })
    }
}
