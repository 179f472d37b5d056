//! An open render node, as each driver's ioctls see it.

use crate::{Result, server};
use gpusim_drm::{Buffer, FileId, Memory, Request, Spec};
use gpusim_node::KernelDriver;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub(crate) struct Render<'call> {
    pub(crate) file: BorrowedFd<'call>,
    pub(crate) id: FileId,
    pub(crate) gpu: usize,
    pub(crate) driver: KernelDriver,
}

impl<'call> Render<'call> {
    pub(crate) fn new(file: BorrowedFd<'call>, gpu: usize, driver: KernelDriver) -> Result<Self> {
        Ok(Self { file, id: FileId::of(file)?, gpu, driver })
    }

    pub(crate) fn measure(&self) -> Result<Memory> {
        server::ask(Request::Measure { gpu: self.gpu })
    }

    /// Returns the new buffer's handle.
    pub(crate) fn create(&self, spec: Spec) -> Result<u32> {
        Ok(server::ask::<Buffer>(Request::Create { holder: self.id, gpu: self.gpu, spec })?.handle)
    }

    pub(crate) fn count_submission(&self) -> Result {
        server::ask(Request::Submit { render: self.id })
    }

    pub(crate) fn describe(&self, handle: u32) -> Result<Buffer> {
        server::ask(Request::Describe { holder: self.id, handle })
    }
}

/// For contexts, address spaces, queues and the like, which hold no memory.
pub(crate) fn new_id() -> u32 {
    static LAST: AtomicU32 = AtomicU32::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}
