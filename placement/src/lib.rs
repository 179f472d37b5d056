//! Which GPUs of a node a pod gets. Pure: the same snapshot always gives the same answer.
//!
//! The scheduler extender asks [`place`] of every node, and the agent asks [`assign_gpus`] of its own.

mod assign;
mod gpu;
mod misfit;
mod occupancy;
mod place;
mod request;
mod selector;
#[cfg(test)]
mod tests;

pub use assign::{NeverFits, assign_gpus};
pub use gpu::{GpuCapacity, GpuShare, NEGLIGIBLE, Obstacle, offered};
pub use misfit::{Misfit, misfit};
pub use occupancy::{Seat, occupy};
pub use place::{Cost, Placement, place};
pub use request::{Choice, ContainerRequest, MIN_SHARE, Request};
pub use selector::{GpuSelector, Policy, is_named, short_id};
