//! The node's files, cgroups and processes.

pub(crate) mod atomic_file;
mod cgroups;
pub(crate) mod checkpoint;
pub(crate) mod inspection;
mod ledgers;
mod limiters;
pub(crate) mod limits_file;
pub(crate) mod meter_file;
mod pending;
pub(crate) mod processes;
mod selinux;
mod state_directory;

pub(crate) use self::{cgroups::CgroupLimits, ledgers::Ledgers, state_directory::StateDirectory};
