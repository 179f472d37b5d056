//! The server's side: open files, KFD's processes, and the answer to each request.

use crate::buffers::Buffers;
use crate::channel::{Call, HUNG, Listener};
use crate::holder::{Handle, Holder, Role};
use crate::node_file::{NodeFile, NodeKind};
use crate::{Buffer, ClientUsage, Errno, FileId, KfdGpu, Memory, RegionUsage, Request, Result};
use gpusim_node::{Condition, Descriptor, Server, Table, Vendor};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::{io, path::Path};

/// What KFD's sysfs says that a process has on a GPU.
pub struct KfdUsage {
    pub pid: u32,
    pub gpu: usize,
    pub vram: u64,
}

pub struct Kernel {
    listener: Listener,
    /// Each open of it stands for a process of KFD.
    processes: NodeFile,
    holders: BTreeMap<FileId, Holder>,
    buffers: Buffers,
    last_client: u64,
}

impl Kernel {
    /// Starts empty and listens in `directory`, in place of any earlier server's socket.
    pub fn bind(directory: &Path, table: &Table) -> io::Result<Self> {
        Ok(Self {
            processes: NodeFile::create(NodeKind::Kfd)?,
            holders: BTreeMap::new(),
            buffers: Buffers::new(&table.hardware)?,
            last_client: 0,
            listener: Listener::bind(directory)?,
        })
    }

    /// Readable when there is something for [`Self::answer`] to do.
    pub fn socket(&self) -> BorrowedFd<'_> {
        self.listener.0.as_fd()
    }

    pub fn is_idle(&self) -> bool {
        self.holders.is_empty() && self.buffers.is_empty()
    }

    /// Whether a program could notice a late [`Self::reap`] without asking, by a dma-buf that is still open.
    pub fn needs_prompt_reaping(&self) -> bool {
        self.buffers.has_exports()
    }

    /// Answers one waiting caller, if there is one. `publish` brings sysfs up to date.
    pub fn answer(
        &mut self,
        server: &mut Server,
        publish: impl FnOnce(&Table, &Self) -> io::Result<()>,
    ) -> io::Result<()> {
        let call = self.listener.accept();
        self.reap(server);
        let Some(mut call) = call else { return Ok(()) };
        if matches!(call.request, Request::Refresh) {
            publish(server.table(), self)?;
        }
        let reply = self.perform(server, &mut call);
        self.buffers.collect(server);
        call.reply(reply);
        Ok(())
    }

    /// Ends the handles of the processes and files that have ended.
    pub fn reap(&mut self, server: &mut Server) {
        let is_open = |id: &FileId, holder: &Holder| match holder.role {
            Role::Render { gpu } => self.buffers.render_nodes[&gpu].is_open(id.client),
            Role::Process { .. } => self.processes.is_open(id.client),
        };
        let (open, closed): (Vec<_>, Vec<_>) =
            self.holders.iter().partition(|(id, holder)| is_open(id, holder));
        let is_acquired = |id| open.iter().any(|(_, holder)| holder.gpu_of_vm(id).is_some());
        let ended: Vec<_> =
            closed.iter().map(|(id, _)| **id).filter(|id| !is_acquired(*id)).collect();
        for holder in ended.iter().filter_map(|id| self.holders.remove(id)) {
            holder.handles.values().for_each(|handle| self.buffers.drop_handle(handle.buffer));
        }
        self.buffers.collect(server);
    }

    /// KFD counts what a process has allocated and not freed, and so no import.
    pub fn kfd_usage(&self) -> Vec<KfdUsage> {
        let mut usage = BTreeMap::new();
        for holder in self.holders.values() {
            let Role::Process { pid, vms } = &holder.role else { continue };
            usage.extend(vms.keys().map(|gpu| ((*pid, *gpu), 0)));
            for handle in holder.handles.values().filter(|handle| !handle.is_import) {
                let spec = self.buffers.describe(handle.buffer, 0).spec;
                *usage.entry((*pid, handle.gpu)).or_default() +=
                    u64::from(spec.in_vram) * spec.size;
            }
        }
        usage.into_iter().map(|((pid, gpu), vram)| KfdUsage { pid, gpu, vram }).collect()
    }

    fn perform(
        &mut self,
        server: &mut Server,
        call: &mut Call,
    ) -> Result<(Value, Option<Descriptor>)> {
        let table = server.table();
        let mut dmabuf = || call.dmabuf.take().ok_or(Errno::BADF);
        let value = match call.request {
            Request::Refresh => json!(table.hardware.has_device_nodes != 0),
            Request::Settle => Value::Null,
            Request::Open { gpu } => {
                return Ok((Value::Null, Some(self.open(Role::Render { gpu })?)));
            }
            Request::JoinKfd => {
                let file = self.open(Role::Process { pid: call.pid, vms: BTreeMap::new() })?;
                return Ok((json!(kfd_gpus(table)), Some(file)));
            }
            Request::AcquireVm { process, gpu, render } => {
                json!(self.acquire(process, gpu, render)?)
            }
            Request::Measure { gpu } => json!(self.measure(table, gpu)?),
            Request::Create { holder, gpu, spec } => {
                self.holder(holder)?;
                self.reach(table, gpu)?;
                let buffer = self.buffers.create(server, call.pid, gpu, spec)?;
                let handle = self.holder(holder)?.insert(Handle { buffer, gpu, is_import: false });
                json!(self.buffers.describe(buffer, handle))
            }
            Request::Describe { holder, handle } => {
                let buffer = self.handle(holder, handle)?.buffer;
                json!(self.buffers.describe(buffer, handle))
            }
            Request::Close { holder, handle } => {
                let handle = self.holder(holder)?.remove(handle).ok_or(Errno::INVAL)?;
                json!(self.buffers.drop_handle(handle.buffer))
            }
            Request::Export { holder, handle } => {
                let buffer = self.handle(holder, handle)?.buffer;
                return Ok((Value::Null, Some(self.buffers.export(buffer)?)));
            }
            Request::Import { holder, gpu } => json!(self.import(holder, gpu, dmabuf()?)?),
            Request::Inspect => json!(self.buffers.describe(self.buffers.behind(&dmabuf()?)?, 0)),
            Request::Submit { render } => {
                self.holder(render)?.submissions += 1;
                Value::Null
            }
            Request::Account { render } => json!(self.account(table, render)?),
        };
        Ok((value, None))
    }

    /// A file that this server did not open belongs to a driver that was unloaded.
    fn holder(&mut self, id: FileId) -> Result<&mut Holder> {
        self.holders.get_mut(&id).ok_or(Errno::NODEV)
    }

    fn handle(&mut self, holder: FileId, number: u32) -> Result<Handle> {
        self.holder(holder)?.handles.get(&number).copied().ok_or(Errno::NOENT)
    }

    fn open(&mut self, role: Role) -> Result<Descriptor> {
        let node = match role {
            Role::Render { gpu } => self.buffers.render_nodes.get(&gpu).ok_or(Errno::NXIO)?,
            Role::Process { .. } => &self.processes,
        };
        self.last_client += 1;
        let file = node.open(self.last_client)?;
        self.holders.insert(FileId::of(&file)?, Holder::new(role));
        Ok(file)
    }

    fn acquire(&mut self, process: FileId, gpu: usize, render: FileId) -> Result {
        if !matches!(self.holder(render)?.role, Role::Render { gpu: own } if own == gpu) {
            return Err(Errno::INVAL);
        }
        let Role::Process { vms, .. } = &mut self.holder(process)?.role else {
            return Err(Errno::INVAL);
        };
        if *vms.entry(gpu).or_insert(render) == render { Ok(()) } else { Err(Errno::BUSY) }
    }

    /// Fails as DRM does for an unplugged device if the GPU is lost.
    fn reach(&self, table: &Table, gpu: usize) -> Result {
        self.buffers.render_nodes.get(&gpu).ok_or(Errno::NODEV)?;
        match table.condition(gpu) {
            Condition::Lost => Err(Errno::NODEV),
            Condition::Hung => Err(HUNG),
            _ => Ok(()),
        }
    }

    fn measure(&self, table: &Table, gpu: usize) -> Result<Memory> {
        self.reach(table, gpu)?;
        let (total, reserved) = (table.hardware.gpus[gpu].total, table.hardware.gpus[gpu].reserved);
        let (used, system_used) = (reserved + table.used(gpu), self.buffers.system_used[gpu]);
        Ok(Memory { total, reserved, used, system_used })
    }

    /// A render node has one handle for a buffer however often it imports it. KFD makes a new one each time.
    fn import(&mut self, holder: FileId, gpu: usize, dmabuf: Descriptor) -> Result<Buffer> {
        let buffer = self.buffers.behind(&dmabuf)?;
        let holder = self.holder(holder)?;
        let known = holder.handles.iter().find(|(_, handle)| handle.buffer == buffer);
        let number = match (&holder.role, known) {
            (Role::Render { .. }, Some((number, _))) => *number,
            _ => {
                let number = holder.insert(Handle { buffer, gpu, is_import: true });
                self.buffers.add_handle(buffer, dmabuf);
                number
            }
        };
        Ok(self.buffers.describe(buffer, number))
    }

    /// A client has its own handles' buffers, and those of the KFD process that acquired it.
    fn account(&self, table: &Table, render: FileId) -> Result<ClientUsage> {
        let Some(own @ Holder { role: Role::Render { gpu }, .. }) = self.holders.get(&render)
        else {
            return Err(Errno::NODEV);
        };
        let acquirers = self.holders.values().filter(|holder| holder.gpu_of_vm(render).is_some());
        let handles = acquirers.chain([own]).flat_map(|holder| holder.handles.values());
        let ids: BTreeSet<_> =
            handles.filter(|handle| handle.gpu == *gpu).map(|handle| handle.buffer).collect();
        let [mut vram, mut system] = [RegionUsage::default(); 2];
        for id in ids {
            let Buffer { gpu: home, spec, .. } = self.buffers.describe(id, 0);
            // Another GPU's VRAM is reached over the bus, as the host's memory is.
            let region = if spec.in_vram && home == *gpu { &mut vram } else { &mut system };
            region.total += spec.size;
            region.shared += u64::from(self.buffers.is_shared(id)) * spec.size;
        }
        let pci_address = table.hardware.gpus[*gpu].pci_address();
        Ok(ClientUsage { pci_address, vram, system, submissions: own.submissions })
    }
}

fn kfd_gpus(table: &Table) -> Vec<KfdGpu> {
    let has_nodes = table.hardware.has_device_nodes != 0;
    let gpus = table.hardware.gpus_of(Vendor::Amd);
    gpus.map(|(gpu, model)| KfdGpu {
        id: model.kfd_id(),
        gpu,
        device_node: has_nodes.then(|| format!("/dev/{}", model.device_node())),
    })
    .collect()
}
