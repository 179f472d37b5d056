//! What DRM adds to /proc/PID/fdinfo/FD, after the kernel's drm-usage-stats.rst.

use crate::server;
use gpusim_drm::{ClientUsage, FileId, NodeKind, RegionUsage, Request};
use gpusim_node::KernelDriver;
use std::{ffi::c_int, fmt::Write, time::UNIX_EPOCH};

/// Address space IDs of processes start here.
const FIRST_PASID: u64 = 32768;

/// The file's text, if `path` describes an open render node. `generic` is the host's own file there.
pub(crate) fn at(path: &str, generic: c_int) -> Option<String> {
    let (process, descriptor) = path.strip_prefix("/proc/")?.split_once("/fdinfo/")?;
    let file = rustix::fs::stat(format!("/proc/{process}/fd/{descriptor}")).ok()?;
    let NodeKind::Render { driver, .. } = NodeKind::of_size(file.st_size.try_into().ok()?)? else {
        return None;
    };
    let mut bytes = [0; 512];
    let length = rustix::io::pread(server::borrow(generic).ok()?, &mut bytes, 0).ok()?;
    let mut lines = str::from_utf8(&bytes[..length]).ok()?.lines();
    let client = lines.next()?.strip_prefix("pos:\t")?.parse().ok()?;
    let render = FileId { inode: file.st_ino, client };
    let ClientUsage { pci_address, vram, system, submissions } =
        server::ask(Request::Account { render }).ok()?;

    let mut text = String::from("pos:\t0\n");
    for line in lines.take_while(|line| !line.starts_with("lock:")) {
        writeln!(text, "{line}").ok()?;
    }
    let name = driver.name();
    writeln!(text, "drm-driver:\t{name}\ndrm-client-id:\t{client}\ndrm-pdev:\t{pci_address}")
        .ok()?;
    let none = RegionUsage::default();
    let regions: &[_] = match driver {
        KernelDriver::Xe => &[("system", none), ("gtt", system), ("vram0", vram)],
        KernelDriver::I915 => &[("system0", system), ("local0", vram), ("stolen-local0", none)],
        KernelDriver::Amdgpu => {
            writeln!(text, "pasid:\t{}", FIRST_PASID + client).ok()?;
            &[("cpu", none), ("gtt", system), ("vram", vram)]
        }
    };
    for (region, RegionUsage { total, shared }) in regions {
        for (key, bytes) in [("total", total), ("shared", shared), ("resident", total)] {
            writeln!(text, "drm-{key}-{region}:\t{}", size_text(*bytes)).ok()?;
        }
    }
    if driver == KernelDriver::Amdgpu {
        // Its older names for what is resident.
        for (region, usage) in regions.iter().rev() {
            writeln!(text, "drm-memory-{region}:\t{} KiB", usage.total >> 10).ok()?;
        }
    }
    Some(text + &engine_times(driver, submissions))
}

/// Each submission keeps an engine busy for a microsecond. amdgpu leaves out engines that were never used.
fn engine_times(driver: KernelDriver, submissions: u64) -> String {
    let busy = submissions * 1000;
    match driver {
        KernelDriver::Amdgpu if busy == 0 => String::new(),
        KernelDriver::Amdgpu => format!("drm-engine-gfx:\t{busy} ns\n"),
        KernelDriver::I915 => {
            format!("drm-engine-render:\t{busy} ns\ndrm-engine-capacity-video:\t2\n")
        }
        KernelDriver::Xe => {
            let clock = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
            format!("drm-cycles-rcs:\t{busy}\ndrm-total-cycles-rcs:\t{clock}\n")
        }
    }
}

/// In the largest unit that divides it.
fn size_text(bytes: u64) -> String {
    match bytes.trailing_zeros() {
        ..10 | u64::BITS => bytes.to_string(),
        10..20 => format!("{} KiB", bytes >> 10),
        _ => format!("{} MiB", bytes >> 20),
    }
}
