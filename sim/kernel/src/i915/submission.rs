//! i915's execbuffer. Each submission lists its buffers, at addresses that the program chose.

use super::extension::{Extension, chain};
use crate::command_streamer::{Location, Streamer, canonical};
use crate::ioctl::read_all;
use crate::render::Render;
use crate::{INVALID, Result, syncobj};
use gpusim_node::Out;
use std::cell::LazyCell;
use std::collections::BTreeMap;

const FENCE_OUT: u64 = 1 << 17;
const BATCH_FIRST: u64 = 1 << 18;
const USE_EXTENSIONS: u64 = 1 << 21;
const FENCE_SIGNAL: u32 = 1 << 1;

/// `struct drm_i915_gem_execbuffer2`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Exec {
    objects: Out<Object>,
    count: u32,
    batch_start: u32,
    unused: [u32; 4],
    extensions: Out<Extension>,
    flags: u64,
    context: u64,
    in_fence: i32,
    out_fence: i32,
}

/// `struct drm_i915_gem_exec_object2`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Object {
    handle: u32,
    relocations_and_alignment: [u32; 5],
    address: u64,
    rest: [u64; 3],
}

/// `struct drm_i915_gem_execbuffer_ext_timeline_fences`, which is the only extension.
#[repr(C)]
#[derive(Clone, Copy)]
struct TimelineFences {
    base: Extension,
    count: usize,
    handles_and_flags: Out<[u32; 2]>,
    points: Out<u64>,
}

pub(super) fn execute(render: &Render, exec: &mut Exec) -> Result {
    let objects = read_all(exec.objects, exec.count)?;
    let batch = if exec.flags & BATCH_FIRST == 0 { objects.last() } else { objects.first() };
    let start = batch.ok_or(INVALID)?.address + u64::from(exec.batch_start);
    // The server is asked only about the few buffers that the batch is in or writes to.
    let describe = |handle| LazyCell::new(move || render.describe(handle).ok());
    let buffers: BTreeMap<_, _> =
        objects.iter().map(|object| (canonical(object.address), describe(object.handle))).collect();
    let locate = |address| {
        let (first, buffer) = buffers.range(..=address).next_back()?;
        let buffer = buffer.filter(|buffer| address - first < buffer.spec.size)?;
        let location =
            buffer.spec.user_address.map_or(Location::Buffer(buffer.offset), Location::User);
        Some(location.plus(address - first))
    };
    Streamer { render_node: render.file, locate }.run(start);
    render.count_submission()?;

    if exec.flags & USE_EXTENSIONS != 0 {
        chain(exec.extensions)
            .try_for_each(|(_, fences)| signal_timelines(fences.cast().get()?))?;
    }
    if exec.flags & FENCE_OUT != 0 {
        exec.out_fence = syncobj::signalled_file()?;
    }
    Ok(())
}

fn signal_timelines(fences: TimelineFences) -> Result {
    for index in 0..fences.count {
        let [handle, flags] = fences.handles_and_flags.get_at(index)?;
        if flags & FENCE_SIGNAL != 0 {
            syncobj::signal(handle, fences.points.get_at(index)?);
        }
    }
    Ok(())
}
