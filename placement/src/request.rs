//! What a pod needs of a node.

use std::collections::BTreeMap;

use gpuquota_size::Bytes;

use crate::{
    gpu::{GpuCapacity, GpuShare},
    selector::GpuSelector,
};

/// The least that a container may reserve on a GPU.
pub const MIN_SHARE: Bytes = Bytes::mib(64);

/// An equal amount of memory on each of some GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContainerRequest {
    pub gpus: u64,
    /// Zero where it asks for a percentage.
    pub per_gpu: Bytes,
    /// Of each GPU that it gets, in place of a size.
    pub percent: Option<u8>,
}

impl ContainerRequest {
    pub const fn sized(gpus: u64, per_gpu: Bytes) -> Self {
        Self { gpus, per_gpu, percent: None }
    }

    pub const fn relative(gpus: u64, percent: u8) -> Self {
        Self { gpus, per_gpu: Bytes::ZERO, percent: Some(percent) }
    }

    /// `total` over `gpus`, rounded up to whole MiB on each.
    pub fn even(total: Bytes, gpus: u64) -> Self {
        Self::sized(gpus, Bytes::new(total.get().div_ceil(gpus)).ceil_mib())
    }

    pub fn total(self) -> Bytes {
        self.per_gpu.saturating_mul(self.gpus)
    }

    /// What it asks of each GPU, for messages.
    pub fn size_text(self) -> String {
        self.percent.map_or_else(|| self.per_gpu.to_string(), |percent| format!("{percent}%"))
    }

    /// What it needs of this GPU. A percentage rounds down, so that two halves fit.
    pub fn on(self, gpu: &GpuCapacity) -> Bytes {
        self.percent.map_or(self.per_gpu, |percent| {
            Bytes::new(gpu.whole().saturating_mul(percent.into()).get() / 100).floor_mib()
        })
    }

    /// What it reserves on each of these GPUs. Where they differ, the smallest decides.
    pub fn on_each<'a>(self, gpus: impl IntoIterator<Item = &'a GpuCapacity>) -> Bytes {
        gpus.into_iter().map(|gpu| self.on(gpu)).min().unwrap_or(self.per_gpu)
    }
}

/// The identities of each container's GPUs.
pub type Choice = BTreeMap<String, Vec<String>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub pod_uid: String,
    /// Its gang, or else the UID of the Job, or of a kind such as PyTorchJob, whose worker it is.
    pub job: Option<String>,
    /// By name, in the order in which the kubelet gives them devices.
    pub containers: Vec<(String, ContainerRequest)>,
    pub selector: GpuSelector,
}

impl Request {
    /// One of its containers, on one GPU.
    pub fn share(&self, memory: Bytes) -> GpuShare {
        let (pod_uid, job) = (self.pod_uid.clone(), self.job.clone());
        GpuShare { pod_uid, memory, exclusive: self.selector.exclusive, job }
    }

    /// Whether it could ever be given this GPU, if that is large enough.
    pub fn accepts(&self, gpu: &GpuCapacity) -> bool {
        let is_usable =
            |share: ContainerRequest| share.percent.is_none() || share.on(gpu) >= MIN_SHARE;
        self.selector.accepts(&gpu.id, &gpu.vendor, &gpu.model)
            && self.selector.max_gpu_size.is_none_or(|most| gpu.usable <= most)
            && self.containers.iter().all(|(_, share)| is_usable(*share))
    }

    /// Whether it asks for the same as `other`, and so fits where that fits.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.job, &self.containers, &self.selector)
            == (&other.job, &other.containers, &other.selector)
    }

    /// Gives one of its containers its share of these GPUs.
    pub(crate) fn take(
        &self,
        share: ContainerRequest,
        gpus: &mut [GpuCapacity],
        indices: &[usize],
    ) {
        let size = share.on_each(indices.iter().map(|&index| &gpus[index]));
        indices.iter().for_each(|&index| gpus[index].shares.push(self.share(size)));
    }

    pub(crate) fn is_fellow(&self, held: &GpuShare) -> bool {
        self.job.is_some() && held.job == self.job && held.pod_uid != self.pod_uid
    }

    /// Whether it could go on this GPU now, if the memory is there.
    pub(crate) fn may_use(&self, gpu: &GpuCapacity) -> bool {
        gpu.available
            && gpu.is_open_to(&self.pod_uid, self.selector.exclusive).is_ok()
            && self.accepts(gpu)
            && !(self.selector.keeps_apart && gpu.shares.iter().any(|held| self.is_fellow(held)))
    }
}
