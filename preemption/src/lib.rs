//! Which pods are evicted so that others can start: for a quota, for a cohort and for GPUs alike.
//!
//! Pure. The caller says who may be evicted, and [`plan`] chooses among them.

mod node;
mod problem;
mod search;
#[cfg(test)]
mod tests;

pub use node::{Compute, Node, Resident};
pub use problem::{Candidate, Harm, Member, Plan, Problem, Rank};
pub use search::plan;
