//! The two files that a container's limiter and the node agent share, and the rules for them.
//!
//! The *limits* file says what the container may hold, and is read-only inside it. The *ledger*
//! says what each of its processes holds, and is writable by all of them. [`Folder`] is the view
//! from outside, and [`member`] the view from inside. docs/internals/limiter.md has the formats.
//!
//! ```
//! use gpuquota_ledger::Folder;
//! use gpuquota_size::Bytes;
//!
//! # let directory = tempfile::tempdir()?;
//! let folder = Folder::new(directory.path());
//! folder.create(&[("GPU-5c4d3f0a-0000-4000-8000-000000000001", Bytes::gib(8))])?;
//! // Mount `folder.limits_path()` at LIMITS_PATH and `folder.ledger_path()` at LEDGER_PATH.
//! let usage = folder.usage()?;
//! assert_eq!((usage.gpus[0].grant, usage.used()), (Bytes::gib(8), Bytes::ZERO));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![cfg_attr(not(feature = "host"), no_std)]
#![allow(unsafe_code, reason = "shared memory and file locks")]

mod cancellation;
mod format;
#[cfg(feature = "host")]
mod host;
mod liveness;
mod mapping;
pub mod member;
mod protocol;
mod request;

pub use format::Fault;
#[cfg(feature = "host")]
pub use host::{Denial, Error, Folder, GpuUsage, Monitor, Repair, Usage};
pub use request::Request;

/// The folder in a container that holds the four mounts below.
pub const CONTAINER_FOLDER: &str = "/etc/gpuquota";
/// Where a container has its limits file, mounted read-only.
pub const LIMITS_PATH: &str = "/etc/gpuquota/limits";
/// Where a container has its ledger, mounted writable.
pub const LEDGER_PATH: &str = "/etc/gpuquota/ledger";
/// Where a container has the limiter, mounted read-only.
pub const LIBRARY_PATH: &str = "/etc/gpuquota/libgpuquota.so";
/// Where a container has the folder of [`Folder::loan_socket_path`], mounted read-only.
pub const AGENT_PATH: &str = "/etc/gpuquota/agent";
/// The loader's list of libraries to preload. It must name [`LIBRARY_PATH`].
pub const PRELOAD_PATH: &str = "/etc/ld.so.preload";
/// Names a [`Folder`] to the limiter. It is ignored wherever [`CONTAINER_FOLDER`] exists.
pub const FOLDER_VARIABLE: &str = "GPUQUOTA_FOLDER";

/// The most GPUs that one container can have.
pub const MAX_GPUS: usize = 16;
/// The most processes and open render nodes of one container that can use GPUs at one time.
pub const MAX_PROCESSES: usize = 1024;
/// The bytes charged for a GPU context that has been neither estimated nor measured.
pub const ESTIMATED_CONTEXT_BYTES: u64 = 400 << 20;
