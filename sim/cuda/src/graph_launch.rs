//! Executable graphs. Each takes room in its context. What its nodes allocate is taken at upload or launch, and stays
//! cached until it is trimmed.

use crate::cache::Loan;
use crate::device::Device;
use crate::driver::Driver;
use crate::error::{Error, Result, require};
use crate::launch::note_work;
use crate::link::link;
use crate::state::address_space::Backing;
use crate::state::executable::Executable;
use crate::state::graph::Node;
use crate::state::stream::Stream;
use gpusim_entry::entry_point;
use gpusim_node::Out;
use std::collections::BTreeMap;
use std::sync::Arc;

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const UPLOAD: u64 = 2;

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
struct InstantiateParameters {
    flags: u64,
    upload_stream: Stream,
    error_node: usize,
    result: u32,
}

impl Driver {
    fn executable(&mut self, handle: usize) -> Result<&mut Executable> {
        self.executables.get(handle).map_err(|_| Error::InvalidValue)
    }

    /// A graph allocation's memory: there from its node's launch until its free.
    fn loan_at(&mut self, address: u64) -> Result<&mut Option<Loan>> {
        match &mut self.memory.at(address)?.backing {
            Backing::Graph { loan, .. } => Ok(loan),
            _ => Err(Error::InvalidValue),
        }
    }

    /// Grows the caches to the most that the nodes hold at once, so that a launch cannot fail halfway.
    fn make_room_for(&mut self, nodes: &[Node]) -> Result {
        let mut live: BTreeMap<u64, (Option<Device>, u64)> = BTreeMap::new();
        for node in nodes {
            match node {
                Node::Free { address } => drop(live.remove(address)),
                Node::Allocate { address, .. } if self.loan_at(**address)?.is_some() => {}
                Node::Allocate { address, size, device } => {
                    live.insert(**address, (*device, *size));
                    let held = live
                        .values()
                        .filter(|(other, _)| other == device)
                        .map(|(_, size)| size)
                        .sum();
                    self.graphs.cache(*device)?.make_room(held)?;
                }
            }
        }
        Ok(())
    }

    fn reserve_stacks_of(&mut self, handle: usize) -> Result {
        let stacks = &self.executables.get(handle).map_err(|_| Error::InvalidValue)?.stacks;
        stacks.iter().try_for_each(|(context, stack)| self.contexts.reserve_stack(*context, *stack))
    }

    fn instantiate(&mut self, graph: usize, flags: u64) -> Result<usize> {
        let (graph, instance) = (self.graphs.get(graph)?, Arc::new(()));
        require(graph.nodes.is_empty() || graph.instance.strong_count() == 0)?;
        let ((owner, _), profile) = (self.contexts.current()?, link()?.profile());
        let size = profile.graph_node.saturating_mul(graph.size()).saturating_add(profile.graph);
        self.contexts.active(owner)?.add_graph(size)?;
        graph.instance = Arc::downgrade(&instance);
        Ok(self.executables.insert(Executable {
            nodes: graph.nodes.clone(),
            stacks: graph.stacks.clone(),
            frees_on_launch: flags & AUTO_FREE_ON_LAUNCH != 0,
            memory: Some((owner, size)),
            _instance: instance,
        }))
    }

    fn remove_executable(&mut self, handle: usize) -> Result {
        let executable = self.executables.remove(handle).map_err(|_| Error::InvalidValue)?;
        if let Some((owner, size)) = executable.memory {
            self.contexts.active(owner)?.remove_graph(size);
        }
        Ok(())
    }
}

#[entry_point(cuGraphInstantiate, cuGraphInstantiate_v2)]
fn instantiate_v1(
    driver: &mut Driver,
    out: Out<usize>,
    graph: usize,
    _node: usize,
    _log: usize,
    _size: usize,
) -> Result {
    instantiate(driver, out, graph, 0)
}

#[entry_point(cuGraphInstantiateWithFlags)]
fn instantiate(driver: &mut Driver, out: Out<usize>, graph: usize, flags: u64) -> Result {
    out.require()?;
    require(flags & UPLOAD == 0)?;
    Ok(out.set(driver.instantiate(graph, flags)?)?)
}

#[entry_point(cuGraphInstantiateWithParams, cuGraphInstantiateWithParams_ptsz)]
fn instantiate_with(
    driver: &mut Driver,
    out: Out<usize>,
    graph: usize,
    parameters: Out<InstantiateParameters>,
) -> Result {
    let given = parameters.get()?;
    out.require()?;
    let result = driver.instantiate(graph, given.flags).and_then(|handle| {
        if given.flags & UPLOAD != 0 {
            upload(driver, handle, given.upload_stream)
                .inspect_err(|_| _ = driver.remove_executable(handle))?;
        }
        Ok(out.set(handle)?)
    });
    parameters.set(InstantiateParameters {
        error_node: 0,
        result: result.is_err().into(),
        ..given
    })?;
    result
}

#[entry_point(cuGraphUpload, cuGraphUpload_ptsz)]
fn upload(driver: &mut Driver, handle: usize, stream: Stream) -> Result {
    driver.device_of(stream)?;
    let nodes = driver.executable(handle)?.nodes.clone();
    driver.make_room_for(&nodes)
}

#[entry_point(cuGraphLaunch, cuGraphLaunch_ptsz)]
fn launch(driver: &mut Driver, handle: usize, stream: Stream) -> Result {
    note_work(driver.device_of(stream)?)?;
    driver.captures.forbid_waiting_for(stream)?;
    driver.reserve_stacks_of(handle)?;
    let executable = driver.executable(handle)?;
    let (nodes, frees_on_launch) = (executable.nodes.clone(), executable.frees_on_launch);
    for node in &nodes {
        if let Node::Allocate { address, .. } = node {
            let loan = driver.loan_at(**address)?;
            require(loan.is_none() || frees_on_launch)?;
            *loan = None;
        }
    }
    driver.make_room_for(&nodes)?;
    for node in nodes {
        match node {
            Node::Allocate { address, size, device } => {
                *driver.loan_at(*address)? = Some(driver.graphs.cache(device)?.lend(size)?);
            }
            Node::Free { address } => {
                drop(driver.loan_at(address)?.take().ok_or(Error::InvalidValue)?)
            }
        }
    }
    Ok(())
}

/// Allocations that the graph made and did not free stay.
#[entry_point(cuGraphExecDestroy)]
fn destroy(driver: &mut Driver, handle: usize) -> Result {
    driver.remove_executable(handle)?;
    driver.sweep_graph_addresses();
    Ok(())
}

#[entry_point(cuDeviceGraphMemTrim)]
fn trim(driver: &mut Driver, device: Device) -> Result {
    driver.graphs.cache(Some(device)).map(|cache| cache.trim(0))
}

#[entry_point(cuDeviceGetGraphMemAttribute)]
fn attribute(driver: &mut Driver, device: Device, attribute: u32, out: Out<u64>) -> Result {
    let cache = driver.graphs.cache(Some(device))?;
    let figures = cache.figures();
    let values =
        [figures.used.current, figures.used.high, figures.reserved.current, figures.reserved.high];
    Ok(out.set(*values.get(attribute as usize).ok_or(Error::InvalidValue)?)?)
}

#[entry_point(cuDeviceSetGraphMemAttribute)]
fn set_attribute(driver: &mut Driver, device: Device, attribute: u32, value: Out<u64>) -> Result {
    let cache = driver.graphs.cache(Some(device))?;
    match (attribute, value.get()?) {
        (1, 0) => cache.figures().used.reset_high(),
        (3, 0) => cache.figures().reserved.reset_high(),
        _ => return Err(Error::InvalidValue),
    }
    Ok(())
}
