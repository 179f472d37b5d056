//! The ioctls of amdgpu's render node, after the kernel's amdgpu_drm.h.

mod info;

use crate::ioctl::{Ioctl, read_all};
use crate::render::{Render, new_id};
use crate::{INVALID, PAGE, Result, require, store, syncobj};
use gpusim_drm::Spec;
use gpusim_node::Out;

const GEM_CREATE: u8 = 0x00;
const GEM_MMAP: u8 = 0x01;
const CTX: u8 = 0x02;
const BO_LIST: u8 = 0x03;
const CS: u8 = 0x04;
const INFO: u8 = 0x05;
const GEM_METADATA: u8 = 0x06;
const GEM_WAIT_IDLE: u8 = 0x07;
const GEM_VA: u8 = 0x08;
const WAIT_CS: u8 = 0x09;
const GEM_OP: u8 = 0x10;
const GEM_USERPTR: u8 = 0x11;
const WAIT_FENCES: u8 = 0x12;
const VM: u8 = 0x13;

const DOMAIN_CPU: u64 = 0x1;
const DOMAIN_GTT: u64 = 0x2;
const DOMAIN_VRAM: u64 = 0x4;
const ALL_DOMAINS: u64 = 0x7f;
const VM_ALWAYS_VALID: u64 = 1 << 6;
const ALLOC_CTX: u32 = 1;
const GET_METADATA: u32 = 2;
const GET_CREATE_INFO: u32 = 0;
const CHUNK_TIMELINE_SIGNAL: u32 = 9;

/// `struct drm_amdgpu_gem_create_in`. The reply takes its place, with the handle first.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Creation {
    size: u64,
    alignment: u64,
    domains: u64,
    flags: u64,
}

/// `struct drm_amdgpu_gem_userptr`.
#[repr(C)]
#[derive(Clone, Copy)]
struct UserMemory {
    address: u64,
    size: u64,
    flags: u32,
    handle: u32,
}

/// `struct drm_amdgpu_gem_op`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Operation {
    handle: u32,
    kind: u32,
    value: Out<Creation>,
}

/// `struct drm_amdgpu_cs_in`. The reply is a sequence number in its first eight bytes.
#[repr(C)]
#[derive(Clone, Copy)]
struct Submission {
    context_and_list: u64,
    chunk_count: u32,
    flags: u32,
    chunks: Out<Out<Chunk>>,
}

/// `struct drm_amdgpu_cs_chunk`, as it is for timelines.
#[repr(C)]
#[derive(Clone, Copy)]
struct Chunk {
    kind: u32,
    words: u32,
    points: Out<TimelinePoint>,
}

/// `struct drm_amdgpu_cs_chunk_syncobj`.
#[repr(C)]
#[derive(Clone, Copy)]
struct TimelinePoint {
    handle: u32,
    flags: u32,
    point: u64,
}

pub(crate) fn answer(render: &Render, command: u8, ioctl: Ioctl) -> Result {
    match command {
        INFO => ioctl.with(|asked| info::answer(render, asked)),
        GEM_CREATE => ioctl.with(|creation| create(render, creation)),
        GEM_USERPTR => ioctl.with(|memory| wrap(render, memory)),
        GEM_MMAP => ioctl.with(|word: &mut u64| {
            let handle = u32::try_from(*word & u64::from(u32::MAX)).map_err(|_| INVALID)?;
            store(word, render.describe(handle)?.offset)
        }),
        GEM_OP => ioctl.with(|operation| tell_creation(render, operation)),
        // Tiling is not kept, so a buffer has no metadata.
        GEM_METADATA => ioctl.with(|[_handle, kind, data @ ..]: &mut [u32; 7]| match *kind {
            GET_METADATA => store(data, [0; 5]),
            _ => Ok(()),
        }),
        // A context was never reset.
        CTX => ioctl.with(|words: &mut [u32; 4]| {
            store(words, [if words[0] == ALLOC_CTX { new_id() } else { 0 }, 0, 0, 0])
        }),
        BO_LIST => ioctl.with(|handle| store(handle, new_id())),
        CS => ioctl.with(submit).and_then(|()| render.count_submission()),
        // Nothing is ever busy.
        GEM_WAIT_IDLE | WAIT_CS => ioctl.with(|busy| store(busy, 0u64)),
        WAIT_FENCES => ioctl.with(|signalled_and_first| store(signalled_and_first, [1u32, 0])),
        GEM_VA | VM => Ok(()),
        _ => Err(INVALID),
    }
}

fn create(render: &Render, creation: &mut Creation) -> Result {
    let Creation { domains, flags, .. } = *creation;
    require(domains & !ALL_DOMAINS == 0)?;
    // The other domains are small stores on the chip, which are not counted in pages.
    let is_memory = domains == 0 || domains & (DOMAIN_CPU | DOMAIN_GTT | DOMAIN_VRAM) != 0;
    let size = creation.size.checked_next_multiple_of(if is_memory { PAGE } else { 1 });
    let handle = render.create(Spec {
        size: size.filter(|size| *size > 0).ok_or(INVALID)?,
        in_vram: domains & DOMAIN_VRAM != 0,
        export_error: (flags & VM_ALWAYS_VALID != 0).then_some(libc::EPERM),
        user_address: None,
        flags,
    })?;
    store(creation, Creation { size: handle.into(), ..Creation::default() })
}

fn wrap(render: &Render, memory: &mut UserMemory) -> Result {
    let UserMemory { address, size, .. } = *memory;
    require(size > 0 && (address | size).is_multiple_of(PAGE))?;
    let (user_address, export_error) = (Some(address), Some(libc::EPERM));
    store(
        &mut memory.handle,
        render.create(Spec { size, user_address, export_error, ..Spec::default() })?,
    )
}

/// The other operation moves a buffer, which is not simulated.
fn tell_creation(render: &Render, operation: &mut Operation) -> Result {
    require(operation.kind == GET_CREATE_INFO)?;
    let Spec { size, in_vram, flags, .. } = render.describe(operation.handle)?.spec;
    let domains = if in_vram { DOMAIN_VRAM } else { DOMAIN_GTT };
    Ok(operation.value.set(Creation { size, alignment: PAGE, domains, flags })?)
}

fn submit(submission: &mut Submission) -> Result {
    for chunk in read_all(submission.chunks, submission.chunk_count)? {
        let chunk = chunk.get()?;
        if chunk.kind == CHUNK_TIMELINE_SIGNAL {
            for TimelinePoint { handle, point, .. } in read_all(chunk.points, chunk.words / 4)? {
                syncobj::signal(handle, point);
            }
        }
    }
    store(&mut submission.context_and_list, new_id().into())
}
