//! Which processes have used a GPU, on simulated drivers.
#![cfg(test)]
#![allow(unsafe_code, reason = "the library has no call that gives a GPU work")]

mod simulator;

use std::{fs::File, os::fd::AsRawFd, process};

use cudarc::driver::CudaContext;
use gpuquota_backend::{Bytes, GpuInfo, Inventory, InventoryConfig, UnifiedGpuBackend};
use simulator::on;

/// `DRM_IOCTL_AMDGPU_CS`.
const SUBMIT: libc::Ioctl = 0xc018_6444;

fn open() -> (Inventory, GpuInfo) {
    let inventory = Inventory::open(&InventoryConfig::default()).unwrap();
    let gpu = inventory.gpus().remove(0).unwrap();
    (inventory, gpu)
}

fn look((inventory, gpu): &(Inventory, GpuInfo)) -> &'static str {
    inventory.usage(gpu).unwrap();
    let activity = inventory.activity(gpu).unwrap();
    match [activity.unknown, activity.active].map(|pids| pids.contains(&process::id())) {
        [true, _] => "unknown",
        [false, true] => "active",
        [false, false] => "idle",
    }
}

#[test]
fn nvml_shows_work_once_and_holding_memory_is_no_work() {
    on(&["nvidia:1x4Gi"], |_| {
        let (driver, stream) = (open(), CudaContext::new(0).unwrap().default_stream());
        let mut buffer = stream.alloc_zeros::<u8>(1 << 20).unwrap();
        assert_eq!([look(&driver), look(&driver)], ["active", "idle"]);
        stream.memset_zeros(&mut buffer).unwrap();
        assert_eq!([look(&driver), look(&driver)], ["active", "idle"]);
    });
}

#[test]
fn engine_times_show_a_render_nodes_work_and_never_rocms() {
    on(&["amd:1x4Gi"], |_| {
        let node = File::open(open().1.device_nodes.pop().unwrap()).unwrap();
        let (driver, mut no_chunks) = (open(), [0u64; 3]);
        // SAFETY: the argument has the size that the request names.
        let mut submit =
            || assert_eq!(unsafe { libc::ioctl(node.as_raw_fd(), SUBMIT, &mut no_chunks) }, 0);
        assert_eq!(look(&driver), "unknown");
        for _ in 0..2 {
            submit();
            assert_eq!([look(&driver), look(&driver)], ["active", "idle"]);
        }
        let rocm = UnifiedGpuBackend::auto_create().unwrap();
        rocm.allocate(Bytes::gib(1)).unwrap();
        assert_eq!(look(&driver), "unknown");
    });
}

#[test]
fn a_level_zero_program_that_only_holds_memory_is_idle() {
    on(&["intel:1x4Gi"], |_| {
        let program = UnifiedGpuBackend::auto_create().unwrap();
        program.allocate(Bytes::gib(1)).unwrap();
        let driver = open();
        assert_eq!([look(&driver), look(&driver)], ["active", "idle"]);
    });
}
