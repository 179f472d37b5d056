//! What the preloaded library asks of the server. A GPU is named by its place.

use serde::{Deserialize, Serialize};

/// An open file description: a render node's, or the one that stands for a KFD process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    /// Tells the files of a server from those of the one before it.
    pub inode: u64,
    /// The file's position, which is also its DRM client ID.
    pub client: u64,
}

/// Each variant names its reply.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Request {
    /// Brings sysfs up to date. Replies whether the node has real device nodes.
    Refresh,
    /// Replies with nothing, once the handles of files that were closed are gone.
    Settle,
    /// Replies with a descriptor of the render node.
    Open { gpu: usize },
    /// Replies with each [`KfdGpu`], and a descriptor that keeps a new KFD process alive.
    JoinKfd,
    /// Gives a render node's address space to a KFD process. Replies with nothing.
    AcquireVm { process: FileId, gpu: usize, render: FileId },
    /// Replies with [`Memory`].
    Measure { gpu: usize },
    /// Replies with a [`Buffer`].
    Create { holder: FileId, gpu: usize, spec: Spec },
    /// Replies with a [`Buffer`].
    Describe { holder: FileId, handle: u32 },
    /// Replies with nothing.
    Close { holder: FileId, handle: u32 },
    /// Replies with a descriptor of the buffer's dma-buf.
    Export { holder: FileId, handle: u32 },
    /// Comes with a dma-buf. Replies with a [`Buffer`].
    Import { holder: FileId, gpu: usize },
    /// Comes with a dma-buf. Replies with a [`Buffer`] that has no handle.
    Inspect,
    /// Counts a submission of work. Replies with nothing.
    Submit { render: FileId },
    /// Replies with [`ClientUsage`].
    Account { render: FileId },
}

/// What a buffer is made as.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Spec {
    pub size: u64,
    pub in_vram: bool,
    /// The address of the program's own memory, for a buffer that only wraps it.
    pub user_address: Option<u64>,
    /// The `errno` with which its export fails.
    pub export_error: Option<i32>,
    /// The driver's own flags, for the ioctls that tell them.
    pub flags: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Buffer {
    pub handle: u32,
    pub gpu: usize,
    /// Where its contents are in the GPU's render node.
    pub offset: u64,
    pub spec: Spec,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Memory {
    pub total: u64,
    pub reserved: u64,
    /// With the reserve.
    pub used: u64,
    /// What the GPU's buffers take of the host's memory.
    pub system_used: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KfdGpu {
    pub id: u32,
    pub gpu: usize,
    /// The node that a process must be able to open, if access depends on that.
    pub device_node: Option<String>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct RegionUsage {
    pub total: u64,
    pub shared: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ClientUsage {
    pub pci_address: String,
    pub vram: RegionUsage,
    pub system: RegionUsage,
    pub submissions: u64,
}
