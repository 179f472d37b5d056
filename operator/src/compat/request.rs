//! What one container asks for in other systems' forms, gathered from all of them.

use gpuquota_crds::{
    names::{GPU_RESOURCE, MEMORY_RESOURCE},
    pod_request::DeclaredRequest,
    size::{MAX_SIZE, MIN_SIZE},
};
use gpuquota_placement::ContainerRequest;
use gpuquota_size::Bytes;

use super::numbers::Amount;

pub(super) struct ForeignRequest {
    pub name: String,
    pub list: &'static str,
    pub index: usize,
    /// The container's path in the pod, for messages.
    pub field: String,
    pub has_own_form: bool,
    /// Set by every form that asks for a GPU.
    pub vendor: Stated<&'static str>,
    pub gpus: Stated<u64>,
    pub memory: Stated<Amount>,
    pub limit: Stated<Amount>,
}

/// A value and the field that gave it, once one has.
pub(super) struct Stated<T>(Option<(T, String)>);

impl<T> Default for Stated<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Copy + PartialEq> Stated<T> {
    pub(super) fn get(&self) -> Option<(T, &str)> {
        self.0.as_ref().map(|(value, field)| (*value, field.as_str()))
    }

    /// Takes what was read from `field`. Several fields may say the same, but must not differ.
    pub(super) fn set(&mut self, field: &str, read: Result<T, String>) -> Result<(), String> {
        let value = read.map_err(|fault| format!("{field}: {fault}"))?;
        match self.0.get_or_insert_with(|| (value, field.into())) {
            (first, _) if *first == value => Ok(()),
            (_, other) => Err(format!("{field}: conflicts with {other}; keep one of them")),
        }
    }
}

impl ForeignRequest {
    pub(super) fn of(declared: DeclaredRequest) -> Self {
        Self {
            name: declared.container.name.clone(),
            list: declared.list,
            index: declared.index,
            field: declared.field(),
            has_own_form: declared.share(None) != Ok(None),
            vendor: Stated::default(),
            gpus: Stated::default(),
            memory: Stated::default(),
            limit: Stated::default(),
        }
    }

    pub(super) fn is_made(&self) -> bool {
        self.vendor.get().is_some()
    }

    pub(super) fn check_not_mixed(&self) -> Result<(), String> {
        match self.vendor.get() {
            Some((_, field)) if self.has_own_form => Err(format!(
                "{field}: the container also asks for {MEMORY_RESOURCE} or {GPU_RESOURCE}; \
                 keep one of the two forms"
            )),
            _ => Ok(()),
        }
    }

    /// Whether it has no size without the GPU's.
    pub(super) fn is_relative(&self) -> bool {
        let mut amounts = [Some(self.reservation()), self.limit.get()].into_iter().flatten();
        amounts.any(|(amount, _)| matches!(amount, Amount::Millionths(_)))
    }

    /// The container's share, and its limit over all of its GPUs. With no `gpu_size`, a part of a
    /// GPU becomes a percentage.
    pub(super) fn resolve(
        &self,
        gpu_size: Option<Bytes>,
        warnings: &mut Vec<String>,
    ) -> Result<(ContainerRequest, Option<Bytes>), String> {
        let gpus = self.gpus.get().map_or(1, |(gpus, _)| gpus);
        if gpu_size.is_none() && self.is_relative() {
            return Ok((ContainerRequest::relative(gpus, self.percent(warnings)?), None));
        }
        let gpu_size = gpu_size.unwrap_or_default();
        let share = |(amount, field): (Amount, &str)| {
            let share = ContainerRequest::sized(gpus, amount.on(gpu_size));
            if share.per_gpu < MIN_SIZE {
                let size = share.per_gpu;
                Err(format!("{field}: comes to {size}, under the minimum of {MIN_SIZE} a GPU"))
            } else if share.total() > MAX_SIZE {
                Err(format!("{field}: comes to more than the maximum of {MAX_SIZE}"))
            } else {
                Ok(share)
            }
        };
        let reserved = share(self.reservation())?;
        let Some((amount, field)) = self.limit.get() else { return Ok((reserved, None)) };
        let limit = share((amount, field))?;
        if limit.per_gpu < reserved.per_gpu {
            let (limit, request) = (limit.per_gpu, reserved.per_gpu);
            return Err(format!("{field}: {limit} is under the request of {request}; raise it"));
        }
        Ok((reserved, Some(limit.total())))
    }

    pub(super) fn percent(&self, warnings: &mut Vec<String>) -> Result<u8, String> {
        const UNKNOWN: &str = "the size of the pod's GPU is not known yet";
        const FIX: &str = "choose a model or a nodeSelector, ask for memory in MiB, or set the chart's compat.gpuSize";
        let (amount, field) = self.reservation();
        if let Some((_, field)) = self.limit.get().filter(|(limit, _)| *limit != amount) {
            return Err(format!(
                "{field}: {UNKNOWN}, so a limit cannot be set apart from the request; {FIX}"
            ));
        }
        let (percent, is_exact) = amount
            .percent()
            .ok_or_else(|| format!("{field}: is under 1%, and {UNKNOWN}; {FIX}"))?;
        if !is_exact {
            warnings.push(format!("{field}: is rounded down to {percent}%, since {UNKNOWN}"));
        }
        Ok(percent)
    }

    /// A limit alone is also the request, and with neither the container gets whole GPUs.
    fn reservation(&self) -> (Amount, &str) {
        let asker = self.vendor.get().map_or("", |(_, field)| field);
        self.memory.get().or(self.limit.get()).unwrap_or((Amount::WHOLE_GPU, asker))
    }
}
