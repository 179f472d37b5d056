//! xe's address spaces and queues. They are known only to the process that made them, and keep no buffer alive.

use crate::command_streamer::{Location, Streamer, canonical};
use crate::render::{Render, new_id};
use crate::{Errno, Result, ioctl::read_all, lock, syncobj};
use gpusim_node::Out;
use std::{collections::BTreeMap, sync::Mutex};

const MAP: u32 = 0;
const UNMAP: u32 = 1;
const MAP_USERPTR: u32 = 2;
const TIMELINE_SYNCOBJ: u32 = 1;
const USER_FENCE: u32 = 2;
const SIGNAL: u32 = 1;

/// The length and the location of each binding, by address space and address.
static BINDINGS: Mutex<BTreeMap<(u32, u64), (u64, Location)>> = Mutex::new(BTreeMap::new());
/// The address space of each queue.
static QUEUES: Mutex<BTreeMap<u32, u32>> = Mutex::new(BTreeMap::new());

/// `struct drm_xe_vm_bind_op`. Where there are several, `extensions` is the address of their array.
#[repr(C)]
#[derive(Clone, Copy)]
struct Operation {
    extensions: Out<Operation>,
    handle: u32,
    pat_index: u32,
    offset_or_user_address: u64,
    length: u64,
    address: u64,
    kind: u32,
    rest: [u32; 9],
}

/// `struct drm_xe_vm_bind`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Bind {
    extensions: u64,
    vm_id: u32,
    queue_id: u32,
    pad: u32,
    count: u32,
    operation: Operation,
    pad2: u32,
    sync_count: u32,
    syncs: Out<Sync>,
}

/// `struct drm_xe_sync`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Sync {
    extensions: u64,
    kind: u32,
    flags: u32,
    handle_or_address: u64,
    value: u64,
    reserved: [u64; 2],
}

/// The start of `struct drm_xe_exec_queue_create`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct QueueCreation {
    extensions: u64,
    width_and_placements: u32,
    vm_id: u32,
    flags: u32,
    id: u32,
}

/// `struct drm_xe_exec`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Exec {
    extensions: u64,
    queue_id: u32,
    sync_count: u32,
    syncs: Out<Sync>,
    address: u64,
    batch_count: u16,
}

pub(super) fn destroy_vm(id: u32) -> Result {
    lock(&BINDINGS).retain(|(vm, _), _| *vm != id);
    Ok(())
}

pub(super) fn create_queue(creation: &mut QueueCreation) -> Result {
    creation.id = new_id();
    lock(&QUEUES).insert(creation.id, creation.vm_id);
    Ok(())
}

pub(super) fn destroy_queue(id: u32) -> Result {
    lock(&QUEUES).remove(&id).map(drop).ok_or(Errno(libc::ENOENT))
}

pub(super) fn bind(render: &Render, bind: &mut Bind) -> Result {
    let operations = match bind.count {
        1 => vec![bind.operation],
        count => read_all(bind.operation.extensions, count)?,
    };
    for Operation { handle, offset_or_user_address: start, length, address, kind, .. } in operations
    {
        let location = match kind {
            MAP if handle != 0 => Some(Location::Buffer(render.describe(handle)?.offset + start)),
            MAP_USERPTR => Some(Location::User(start)),
            MAP | UNMAP => None,
            _ => continue,
        };
        let first = (bind.vm_id, canonical(address));
        let mut bindings = lock(&BINDINGS);
        bindings
            .extract_if(first..(first.0, first.1.saturating_add(length)), |_, _| true)
            .for_each(drop);
        bindings.extend(location.map(|location| (first, (length, location))));
    }
    // A bind's user fence is at an address of the program's.
    let streamer =
        Streamer { render_node: render.file, locate: |address| Some(Location::User(address)) };
    signal_all(&streamer, bind.syncs, bind.sync_count)
}

pub(super) fn execute(render: &Render, exec: &mut Exec) -> Result {
    let vm = lock(&QUEUES).get(&exec.queue_id).copied().ok_or(Errno(libc::ENOENT))?;
    let locate = |address| {
        let bindings = lock(&BINDINGS);
        let ((_, start), (length, location)) =
            bindings.range((vm, 0)..=(vm, address)).next_back()?;
        (address - start < *length).then(|| location.plus(address - start))
    };
    let streamer = Streamer { render_node: render.file, locate };
    if exec.batch_count == 1 {
        streamer.run(exec.address);
    }
    render.count_submission()?;
    signal_all(&streamer, exec.syncs, exec.sync_count)
}

fn signal_all(
    streamer: &Streamer<impl Fn(u64) -> Option<Location>>,
    syncs: Out<Sync>,
    count: u32,
) -> Result {
    for sync in read_all(syncs, count)?.iter().filter(|sync| sync.flags & SIGNAL != 0) {
        let handle = u32::try_from(sync.handle_or_address & u64::from(u32::MAX)).unwrap_or(0);
        match sync.kind {
            TIMELINE_SYNCOBJ => syncobj::signal(handle, sync.value),
            USER_FENCE => drop(streamer.write(sync.handle_or_address, &sync.value.to_ne_bytes())),
            _ => {}
        }
    }
    Ok(())
}
