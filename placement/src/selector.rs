//! How a pod narrows and orders its choice of GPUs.

use std::str::FromStr;

use gpuquota_size::Bytes;

/// An empty list rules nothing out. All entries are in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GpuSelector {
    pub vendors: Vec<String>,
    pub models: Vec<String>,
    pub avoided_models: Vec<String>,
    pub ids: Vec<String>,
    pub avoided_ids: Vec<String>,
    /// The largest GPU of which its quotas cover its percentage.
    pub max_gpu_size: Option<Bytes>,
    pub exclusive: bool,
    /// It never shares a GPU with another member of its gang.
    pub keeps_apart: bool,
    /// `None` leaves it to the chart.
    pub policy: Option<Policy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    /// The fullest GPUs that have room, which keeps large blocks free.
    #[default]
    Binpack,
    /// The emptiest GPUs, which shares compute least.
    Spread,
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "binpack" => Ok(Self::Binpack),
            "spread" => Ok(Self::Spread),
            other => Err(format!("{other:?} must be \"binpack\" or \"spread\"")),
        }
    }
}

/// A UUID's first group, which is enough to find a GPU in its vendor's tools.
pub fn short_id(id: &str) -> &str {
    id.match_indices('-').nth(1).map_or(id, |(end, _)| &id[..end])
}

/// Whether a person means this GPU by `given`: its identity, in full or as we shorten it.
pub fn is_named(id: &str, given: &str) -> bool {
    given.eq_ignore_ascii_case(id) || given.eq_ignore_ascii_case(short_id(id))
}

impl GpuSelector {
    /// Whether the pod may be given this GPU.
    pub fn accepts(&self, id: &str, vendor: &str, model: &str) -> bool {
        let has_id = |ids: &[String]| ids.iter().any(|one| is_named(id, one));
        let has_model =
            |parts: &[String]| parts.iter().any(|part| model.to_lowercase().contains(part));
        (self.vendors.is_empty() || self.vendors.iter().any(|name| name == vendor))
            && (self.models.is_empty() || has_model(&self.models))
            && (self.ids.is_empty() || has_id(&self.ids))
            && !has_model(&self.avoided_models)
            && !has_id(&self.avoided_ids)
    }
}
