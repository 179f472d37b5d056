//! Puts the cache into the terms of the pure planners. Only `snapshot` reads from the API server.

mod cluster;
mod fleet;
mod snapshot;
mod victims;

pub(crate) use self::{
    cluster::Cluster,
    fleet::{Fleet, LONGEST_GRACE},
    snapshot::Snapshot,
    victims::{Candidates, Decision, decide},
};
