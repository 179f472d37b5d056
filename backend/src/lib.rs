//! One interface to the memory of NVIDIA, AMD, Intel and Apple GPUs.
//!
//! Drivers are loaded at run time, so a program that uses this starts on a machine with any of
//! them or none. With none, the error says what was tried for each vendor.
//!
//! | To | Use |
//! |---|---|
//! | list GPUs, their health and who uses them, at no cost in GPU memory | [`Inventory`] |
//! | allocate and free by hand, from any thread | [`UnifiedGpuBackend`] |
//! | allocate from async code, and have memory freed for you | [`Device`], [`Buffer`] |
//! | reuse one scratch buffer | [`Workspace`] |
//!
//! ```no_run
//! use gpuquota_backend::{Bytes, UnifiedGpuBackend};
//!
//! let backend = UnifiedGpuBackend::auto_create()?;
//! let pointer = backend.allocate(Bytes::mib(512))?;
//! println!("{} of {}", backend.get_memory_stats().gpu_allocated, backend.get_total_memory()?);
//! backend.free(pointer)?;
//! # Ok::<(), gpuquota_backend::UnifiedGpuError>(())
//! ```
#![warn(missing_docs)]

mod allocations;
mod amd;
mod apple;
mod backend;
mod buffer;
mod device;
mod dmem;
mod drm_activity;
mod drm_clients;
mod error;
mod intel;
mod inventory;
mod kernel_files;
mod library;
mod nvidia;
mod open_gpu;
mod pointer;
mod registry;
mod reserve;
mod runtime;
mod source;
mod support;
mod vendor;
mod workspace;

pub use allocations::MemoryStats;
pub use backend::{CudaBackend, MetalBackend, OneApiBackend, RocmBackend, UnifiedGpuBackend};
pub use buffer::{Buffer, Gpu, Host};
pub use device::Device;
pub use error::UnifiedGpuError;
pub use gpuquota_size::Bytes;
pub use inventory::Inventory;
pub use open_gpu::VendorConfig;
pub use pointer::GpuPointer;
pub use runtime::MemoryInfo;
#[doc(hidden)]
pub use source::{Activity, CgroupLayer};
pub use source::{GpuInfo, GpuUsage, Health, InventoryConfig, ProcessUsage};
#[doc(hidden)]
pub use support::{ContainerRuntime, Conventions};
pub use vendor::Vendor;
pub use workspace::Workspace;

const _: () = {
    const fn shareable<T: Send + Sync>() {}
    shareable::<(UnifiedGpuBackend, Device, Buffer<Gpu>, Buffer<Host>, Workspace, Inventory)>();
};
