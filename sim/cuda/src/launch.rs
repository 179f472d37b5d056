//! Kernel launches. A kernel does nothing, but its stack is reserved, or the launch becomes a graph's node.

use crate::device::Device;
use crate::driver::Driver;
use crate::error::{Result, require};
use crate::kernel::Kernel;
use crate::link::link;
use crate::state::stream::Stream;
use gpusim_entry::entry_point;
use gpusim_node::In;
use std::{sync::atomic::Ordering::SeqCst, time::UNIX_EPOCH};

/// How the structures that describe a launch give its size.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    grid_and_block: [u32; 6],
    shared_memory: u32,
}

impl Shape {
    pub(crate) fn check(&self) -> Result {
        require(!self.grid_and_block.contains(&0))
    }
}

/// The start of `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Configuration {
    shape: Shape,
    stream: Stream,
}

/// `CUDA_LAUNCH_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
struct DeviceLaunch {
    kernel: Kernel,
    shape: Shape,
    stream: Stream,
    parameters: usize,
}

impl Driver {
    fn launch(&mut self, kernel: Kernel, stream: Stream) -> Result {
        let context = self.context_of(stream)?;
        let need = self.load_kernel(kernel, context)?;
        match self.captures.graph_of(stream)? {
            Some(graph) => self.graphs.add_kernel_node(graph, need).map(drop),
            None => {
                self.contexts.reserve_stack(need.context, need.stack)?;
                note_work(self.contexts.device(context)?)
            }
        }
    }
}

/// For NVML's samples of utilisation.
pub(crate) fn note_work(device: Device) -> Result {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    link()?.seat.slot().worked[device.minor()?].store(now.try_into().unwrap_or(0), SeqCst);
    Ok(())
}

/// The kernel's own parameters come last, and are left out.
#[entry_point(
    cuLaunchKernel,
    cuLaunchKernel_ptsz,
    cuLaunchCooperativeKernel,
    cuLaunchCooperativeKernel_ptsz
)]
#[allow(clippy::too_many_arguments, reason = "the signature is NVIDIA's")]
fn launch(
    driver: &mut Driver,
    kernel: Kernel,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_memory: u32,
    stream: Stream,
) -> Result {
    Shape { grid_and_block: [grid_x, grid_y, grid_z, block_x, block_y, block_z], shared_memory }
        .check()?;
    driver.launch(kernel, stream)
}

#[entry_point(cuLaunchKernelEx)]
fn launch_with(driver: &mut Driver, configuration: In<Configuration>, kernel: Kernel) -> Result {
    let Configuration { shape, stream } = configuration.get()?;
    shape.check()?;
    driver.launch(kernel, stream)
}

#[entry_point(cuLaunchKernelEx_ptsz)]
fn launch_per_thread_with(
    driver: &mut Driver,
    configuration: In<Configuration>,
    kernel: Kernel,
) -> Result {
    let Configuration { shape, stream } = configuration.get()?;
    shape.check()?;
    driver.launch(kernel, stream.or_per_thread())
}

#[entry_point(cuLaunchCooperativeKernelMultiDevice)]
fn launch_on_each(driver: &mut Driver, launches: In<DeviceLaunch>, count: u32) -> Result {
    require(count > 0)?;
    (0..count as usize).try_for_each(|index| {
        let DeviceLaunch { kernel, shape, stream, .. } = launches.at(index)?;
        shape.check()?;
        driver.launch(kernel, stream)
    })
}

#[entry_point(cuLaunch)]
fn launch_one_block(driver: &mut Driver, kernel: Kernel) -> Result {
    driver.launch(kernel, Stream::DEFAULT)
}

#[entry_point(cuLaunchGrid)]
fn launch_grid(driver: &mut Driver, kernel: Kernel, width: i32, height: i32) -> Result {
    launch_grid_in(driver, kernel, width, height, Stream::DEFAULT)
}

#[entry_point(cuLaunchGridAsync)]
fn launch_grid_in(
    driver: &mut Driver,
    kernel: Kernel,
    width: i32,
    height: i32,
    stream: Stream,
) -> Result {
    require(width > 0 && height > 0)?;
    driver.launch(kernel, stream)
}
