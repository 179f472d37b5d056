//! Why a pod waits or a GPU is unavailable, as a value that agent, operator and plugin share.
//!
//! Conditions and the scheduler's answers hold only text, so there a cause travels as a tag after
//! its sentence: `node(s) have no room for 8Gi on one GPU [GpusFull]`.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Cause {
    /// The quota could not admit it even if it were empty.
    ExceedsQuota,
    QuotaFull,
    /// Another pod is first in the quota's queue. The tag names it.
    BehindPod,
    /// Its quota has room, but other members of the cohort use it.
    CohortFull,
    /// Its gang lacks members, or they disagree on its size.
    GangIncomplete,
    /// It goes no further until there are GPUs for it, and for the rest of its gang.
    AwaitsGpus,

    NoGpusReported,
    AgentUnavailable,
    NoMatchingGpu,
    GpusTooSmall,
    GpusUnavailable,
    NoEmptyGpus,
    GpusFull,

    /// It is bound to a node whose GPUs can never hold it.
    NeverFitsNode,
    StateDirectoryUnwritable,
    /// Its GPUs are full, lent out or unhealthy, or an earlier container waits for them.
    GpuMemoryBusy,

    /// The container runtime did not give a running container its GPU's device node.
    GpuNotVisible,
    /// A container's programs use glibc, and could not load the limiter.
    LimiterNotLoaded,

    /// A GPU takes no new pods, because another device plugin has given it to one.
    HandedOutByOtherPlugin,
    /// An administrator has taken a GPU out of service.
    Cordoned,

    /// One that a later release has added.
    #[serde(other)]
    Unknown,
}

/// A cause in a message, and the name of what it is about, if anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag<'a> {
    pub cause: Cause,
    pub subject: Option<&'a str>,
}

impl Cause {
    /// `Unknown` for a name that this release lacks.
    pub fn named(name: &str) -> Self {
        serde_json::from_value(name.into()).unwrap_or(Self::Unknown)
    }

    pub fn tag(self) -> Tag<'static> {
        Tag { cause: self, subject: None }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Tag<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.subject {
            Some(subject) => write!(f, "[{} {subject}]", self.cause),
            None => write!(f, "[{}]", self.cause),
        }
    }
}

/// The causes in a message of ours, or in one that quotes ours, as kube-scheduler's does.
pub fn causes_in(message: &str) -> Vec<Tag<'_>> {
    let bracketed = message.split('[').skip(1).filter_map(|rest| Some(rest.split_once(']')?.0));
    let tags = bracketed.map(|tag| match tag.split_once(' ') {
        Some((name, subject)) => Tag { cause: Cause::named(name), subject: Some(subject) },
        None => Cause::named(tag).tag(),
    });
    let known: Vec<_> = tags.filter(|tag| tag.cause != Cause::Unknown).collect();
    if known.is_empty() { as_written_by_0_2_0(message) } else { known }
}

/// That release wrote no tags.
fn as_written_by_0_2_0(message: &str) -> Vec<Tag<'_>> {
    const PHRASES: [(&str, Cause); 9] = [
        ("cannot fit", Cause::ExceedsQuota),
        ("largest free block", Cause::GpusFull),
        ("could never hold", Cause::GpusTooSmall),
        ("too few empty GPUs", Cause::NoEmptyGpus),
        ("unhealthy or withheld", Cause::GpusUnavailable),
        ("gpuquota agent that is", Cause::AgentUnavailable),
        ("can never start", Cause::NeverFitsNode),
        ("state folder", Cause::StateDirectoryUnwritable),
        ("another device plugin", Cause::HandedOutByOtherPlugin),
    ];
    let found = PHRASES.into_iter().filter(|(phrase, _)| message.contains(phrase));
    let behind = (message.split_once("behind pod "))
        .map(|(_, pod)| Tag { cause: Cause::BehindPod, subject: Some(pod) });
    found.map(|(_, cause)| cause.tag()).chain(behind).collect()
}

/// The message for a person who is told its causes in other words.
pub fn without_tags(message: &str) -> String {
    causes_in(message).iter().fold(message.into(), |text, tag| text.replace(&format!(" {tag}"), ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_read_whatever_the_sentences_say() {
        let behind = Tag { cause: Cause::BehindPod, subject: Some("web-0") };
        let message =
            format!("cannot fit {behind}, 2 full {}, [x] [FromLater]", Cause::GpusFull.tag());
        assert_eq!(causes_in(&message), [behind, Cause::GpusFull.tag()]);
        assert_eq!(without_tags(&message), "cannot fit, 2 full, [x] [FromLater]");
    }

    #[test]
    fn the_sentences_of_0_2_0_still_give_their_causes() {
        let behind = Tag { cause: Cause::BehindPod, subject: Some("big") };
        assert_eq!(causes_in("quota q: asked 1Gi, free 2Gi of 9Gi, behind pod big"), [behind]);
        assert_eq!(causes_in("1 node(s) could never hold 9Gi"), [Cause::GpusTooSmall.tag()]);
    }
}
