//! The node's files, cgroups and processes.

mod atomic_file;
mod cgroups;
pub(crate) mod checkpoint;
mod ledgers;
mod limiters;
pub(crate) mod limits_file;
pub(crate) mod meter_file;
mod pending;
pub(crate) mod processes;
mod state_directory;

pub(crate) use self::{cgroups::CgroupLimits, ledgers::Ledgers, state_directory::StateDirectory};
