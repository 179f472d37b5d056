//! End-to-end tests: what a user does with kubectl and helm, on the local cluster.
//!
//! They share its GPUs and restart its parts, so they run one at a time.
#![cfg(test)]

mod bad_input;
mod bursting;
mod chart;
mod churn;
mod compat;
mod conformance;
mod examples;
mod excess;
mod field_cases;
mod gangs;
mod harness;
mod health;
mod last_release;
mod layers;
mod lifecycle;
mod limits;
mod monitoring;
mod nodes;
mod percent;
mod placement;
mod platforms;
mod plugin;
mod preemption;
mod quotas;
mod render_nodes;
mod restarts;
mod status;
mod teams;
mod tenants;
mod vulkan;
