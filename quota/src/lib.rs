//! Which queued pods their quotas admit, and whom a waiting pod may have evicted.
//!
//! Pure: the same snapshot always gives the same [`plan`].

mod allowance;
mod domain;
mod entitlement;
mod fleet;
mod gang;
mod ledger;
mod message;
mod plan;
mod pod;
mod pool;
mod quota;
mod selector;
mod setback;
#[cfg(test)]
mod tests;
mod usage;
mod verdict;

pub use domain::{Domain, domains};
pub use entitlement::{Demand, Evictable, Way};
pub use fleet::{Fleet, GpuKind, Seating};
pub use plan::{Admission, Plan, Snapshot, plan};
pub use pod::{Allowance, Gang, Labels, Pod, Request, Stage, Standing};
pub use quota::{
    Bounds, Claim, EXCLUSIVE_ANNOTATION, ModelTotal, Quota, Scope, max_limit, model_refusal,
    refusal,
};
pub use selector::{LabelRule, Selector};
pub use setback::{Setback, setbacks};
pub use usage::Usage;
pub use verdict::{Verdict, Wait};
