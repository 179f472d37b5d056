//! What has handles: an open render node, or a process of KFD.

use crate::{FileId, buffers::BufferId};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy)]
pub(crate) struct Handle {
    pub(crate) buffer: BufferId,
    /// The GPU for which the handle was made. An imported buffer may be another's.
    pub(crate) gpu: usize,
    pub(crate) is_import: bool,
}

pub(crate) enum Role {
    Render {
        gpu: usize,
    },
    /// `vms` are the render nodes that it gave to ACQUIRE_VM, by GPU. KFD keeps them open until the process ends.
    Process {
        pid: u32,
        vms: BTreeMap<usize, FileId>,
    },
}

pub(crate) struct Holder {
    pub(crate) role: Role,
    pub(crate) handles: BTreeMap<u32, Handle>,
    pub(crate) submissions: u64,
    /// The unused numbers below the highest that was ever used.
    freed: BTreeSet<u32>,
}

impl Holder {
    pub(crate) fn new(role: Role) -> Self {
        Self { role, handles: BTreeMap::new(), submissions: 0, freed: BTreeSet::new() }
    }

    /// Returns the handle's number, which is the lowest free one from 1.
    pub(crate) fn insert(&mut self, handle: Handle) -> u32 {
        let next = || self.handles.last_key_value().map_or(1, |(last, _)| last + 1);
        let number = self.freed.pop_first().unwrap_or_else(next);
        self.handles.insert(number, handle);
        number
    }

    pub(crate) fn remove(&mut self, number: u32) -> Option<Handle> {
        let handle = self.handles.remove(&number)?;
        self.freed.insert(number);
        Some(handle)
    }

    /// The GPU on which this process has acquired the render node, if it has.
    pub(crate) fn gpu_of_vm(&self, render: FileId) -> Option<usize> {
        let Role::Process { vms, .. } = &self.role else { return None };
        vms.iter().find(|(_, vm)| **vm == render).map(|(gpu, _)| *gpu)
    }
}
