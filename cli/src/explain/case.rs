//! What an explanation is made from, and what it consists of.

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use serde::Serialize;

use crate::usage::Usage;

pub(super) const DOCTOR: &str =
    "An administrator can find the fault with `kubectl gpuquota doctor`.";

#[derive(Debug, Serialize)]
pub(super) struct Explanation {
    /// A heading in docs/guides/troubleshooting.md.
    pub reason: String,
    pub cause: String,
    pub fixes: Vec<String>,
}

impl Explanation {
    pub(super) fn new(reason: &str, cause: impl Into<String>) -> Self {
        Self { reason: reason.into(), cause: cause.into(), fixes: Vec::new() }
    }

    pub(super) fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fixes.push(fix.into());
        self
    }
}

/// All that a tenant can see of one pod.
pub(super) struct Case<'a> {
    pub pod: &'a Pod,
    /// Oldest first. They expire, usually after an hour, so they only add detail.
    pub events: &'a [Event],
    pub usages: Vec<Usage>,
}

impl Case<'_> {
    /// The latest event's message that has this reason, and `part` in it.
    pub(super) fn note(&self, reason: &str, part: &str) -> Option<&str> {
        let events = self.events.iter().rev().filter(|one| one.reason.as_deref() == Some(reason));
        events.filter_map(|event| event.message.as_deref()).find(|note| note.contains(part))
    }

    pub(super) fn kubectl(&self, words: &str) -> String {
        format!("`kubectl {words} -n {}`", self.pod.namespace().unwrap_or_default())
    }
}
