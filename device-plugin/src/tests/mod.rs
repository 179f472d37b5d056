//! Tests of more than one module. `world` drives the state alone, and `agent` has the real service.

mod agent;
mod faults;
mod kubelet;
mod loans;
mod rules;
mod scrapes;
mod shutdown;
mod world;
