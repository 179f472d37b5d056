//! Memory figures and process lists.

use crate::device::{Device, set_count};
use crate::driver::{Driver, is_root, own_slot};
use crate::error::{Error, Result};
use gpusim_entry::entry_point;
use gpusim_node::{Condition, Gpu, Out, ProcessUsage};

const MEMORY_V2: u32 = 0x0200_0028;
const PROCESS_DETAIL_LIST_V1: u32 = 0x0100_0018;
/// The instance ids of a process when MIG is off.
const NO_INSTANCES: [u32; 2] = [u32::MAX; 2];

/// `nvmlMemory_t`, in which `used` includes the driver's reserve.
#[repr(C)]
#[derive(Clone, Copy)]
struct Memory {
    total: u64,
    free: u64,
    used: u64,
}

/// `nvmlMemory_v2_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct MemoryV2 {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

/// The process records, which differ only in what follows `used`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Process<Rest> {
    pid: u32,
    used: u64,
    rest: Rest,
}

/// The end of `nvmlProcessDetail_v1_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Detail {
    instances: [u32; 2],
    protected_memory: u64,
}

/// `nvmlProcessDetailList_v1_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct DetailList {
    version: u32,
    mode: u32,
    count: u32,
    records: Out<Process<Detail>>,
}

/// A limit on the caller's leaf cgroup stands in for the GPU's size.
fn gpu_and_free(driver: &Driver, device: Device) -> Result<(Gpu, u64)> {
    match driver.condition(device)? {
        Condition::Unified => Err(Error::NotSupported),
        Condition::Mig if !is_root() => Err(Error::NoPermission),
        _ => {
            let (gpu, minor) = (*driver.gpu(device)?, driver.minor(device)?);
            Ok(match own_slot().and_then(|slot| driver.table.limited_view(minor, slot)) {
                Some((free, total)) => (Gpu { total, reserved: 0, ..gpu }, free),
                None => (gpu, driver.table.free(minor)),
            })
        }
    }
}

#[entry_point(nvmlDeviceGetMemoryInfo)]
fn memory(driver: &Driver, device: Device, out: Out<Memory>) -> Result {
    let (Gpu { total, .. }, free) = gpu_and_free(driver, device)?;
    Ok(out.set(Memory { total, free, used: total - free })?)
}

#[entry_point(nvmlDeviceGetMemoryInfo_v2)]
fn memory_v2(driver: &Driver, device: Device, out: Out<MemoryV2>) -> Result {
    let (gpu, free) = gpu_and_free(driver, device)?;
    if out.cast::<u32>().get()? != MEMORY_V2 {
        return Err(Error::ArgumentVersionMismatch);
    }
    let used = gpu.usable() - free;
    Ok(out.set(MemoryV2 {
        version: MEMORY_V2,
        total: gpu.total,
        reserved: gpu.reserved,
        free,
        used,
    })?)
}

/// A process is in a list only while it has a context of that kind, and has its whole figure in each.
fn processes(
    driver: &Driver,
    device: Device,
    is_listed: fn(&ProcessUsage) -> bool,
) -> Result<Vec<ProcessUsage>> {
    Ok(driver.table.processes(driver.minor(device)?).into_iter().filter(is_listed).collect())
}

fn computes(process: &ProcessUsage) -> bool {
    process.contexts > 0 && !process.is_mps_client
}

fn computes_under_mps(process: &ProcessUsage) -> bool {
    process.contexts > 0 && process.is_mps_client
}

fn draws(process: &ProcessUsage) -> bool {
    process.graphics_contexts > 0
}

fn write_list<R: Copy>(
    processes: &[ProcessUsage],
    capacity: u32,
    records: Out<Process<R>>,
    rest: R,
) -> Result {
    if processes.len() > capacity as usize {
        return Err(Error::InsufficientSize);
    }
    for (index, process) in processes.iter().enumerate() {
        records.set_at(index, Process { pid: process.pid, used: process.reported, rest })?;
    }
    Ok(())
}

fn list<R: Copy>(
    processes: &[ProcessUsage],
    count: Out<u32>,
    records: Out<Process<R>>,
    rest: R,
) -> Result {
    let capacity = count.get()?;
    set_count(count, processes.len())?;
    write_list(processes, capacity, records, rest)
}

#[entry_point(nvmlDeviceGetComputeRunningProcesses)]
fn list_v1(driver: &Driver, device: Device, count: Out<u32>, records: Out<Process<()>>) -> Result {
    list(&processes(driver, device, computes)?, count, records, ())
}

#[entry_point(nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetComputeRunningProcesses_v3)]
fn list_v2(
    driver: &Driver,
    device: Device,
    count: Out<u32>,
    records: Out<Process<[u32; 2]>>,
) -> Result {
    list(&processes(driver, device, computes)?, count, records, NO_INSTANCES)
}

#[entry_point(nvmlDeviceGetGraphicsRunningProcesses)]
fn list_graphics_v1(
    driver: &Driver,
    device: Device,
    count: Out<u32>,
    records: Out<Process<()>>,
) -> Result {
    list(&processes(driver, device, draws)?, count, records, ())
}

#[entry_point(nvmlDeviceGetGraphicsRunningProcesses_v2, nvmlDeviceGetGraphicsRunningProcesses_v3)]
fn list_graphics_v2(
    driver: &Driver,
    device: Device,
    count: Out<u32>,
    records: Out<Process<[u32; 2]>>,
) -> Result {
    list(&processes(driver, device, draws)?, count, records, NO_INSTANCES)
}

#[entry_point(nvmlDeviceGetMPSComputeRunningProcesses)]
fn list_mps_v1(
    driver: &Driver,
    device: Device,
    count: Out<u32>,
    records: Out<Process<()>>,
) -> Result {
    list(&processes(driver, device, computes_under_mps)?, count, records, ())
}

#[entry_point(
    nvmlDeviceGetMPSComputeRunningProcesses_v2,
    nvmlDeviceGetMPSComputeRunningProcesses_v3
)]
fn list_mps_v2(
    driver: &Driver,
    device: Device,
    count: Out<u32>,
    records: Out<Process<[u32; 2]>>,
) -> Result {
    list(&processes(driver, device, computes_under_mps)?, count, records, NO_INSTANCES)
}

#[entry_point(nvmlDeviceGetRunningProcessDetailList)]
fn list_details(driver: &Driver, device: Device, out: Out<DetailList>) -> Result {
    let request = out.get()?;
    if request.version != PROCESS_DETAIL_LIST_V1 {
        return Err(Error::ArgumentVersionMismatch);
    }
    // The modes are compute, graphics, MPS and all of them.
    let processes = match request.mode {
        0 => processes(driver, device, computes)?,
        1 => processes(driver, device, draws)?,
        2 => processes(driver, device, computes_under_mps)?,
        3 => processes(driver, device, |process| process.contexts > 0 || draws(process))?,
        _ => return Err(Error::InvalidArgument),
    };
    out.set(DetailList { count: processes.len().try_into().unwrap_or(u32::MAX), ..request })?;
    write_list(
        &processes,
        request.count,
        request.records,
        Detail { instances: NO_INSTANCES, protected_memory: 0 },
    )
}

/// `nvmlProcessUtilizationSample_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Sample {
    pid: u32,
    time: u64,
    percentages: [u32; 4],
}

/// One sample for each process that has given the GPU work after `since`. That work takes no time.
#[entry_point(nvmlDeviceGetProcessUtilization)]
fn process_utilization(
    driver: &Driver,
    device: Device,
    samples: Out<Sample>,
    count: Out<u32>,
    since: u64,
) -> Result {
    if driver.condition(device)? == Condition::Mig {
        return Err(Error::NotSupported);
    }
    let mut workers = driver.table.processes(driver.minor(device)?);
    workers.retain(|process| process.worked > since);
    let capacity = count.get()?;
    set_count(count, workers.len())?;
    if workers.is_empty() {
        return Err(Error::NotFound);
    }
    if workers.len() > capacity as usize {
        return Err(Error::InsufficientSize);
    }
    for (index, &ProcessUsage { pid, worked, .. }) in workers.iter().enumerate() {
        samples.set_at(index, Sample { pid, time: worked, percentages: [1, 0, 0, 0] })?;
    }
    Ok(())
}

#[entry_point(nvmlDeviceGetUtilizationRates)]
fn utilization(driver: &Driver, device: Device, percentages: Out<[u32; 2]>) -> Result {
    driver.gpu(device)?;
    Ok(percentages.set([0, 0])?)
}
