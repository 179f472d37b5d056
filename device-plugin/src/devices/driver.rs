//! Reading one vendor's driver. Everything here may block.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use gpuquota_backend::{
    GpuInfo, GpuUsage, Health, Inventory, InventoryConfig, UnifiedGpuError, Vendor,
};
use gpuquota_size::Bytes;

use super::{handles::Handles, holders::ProcessCache};
use crate::{
    host::processes::Membership,
    platform,
    state::{GpuActivity, GpuReading, Reading},
};

/// Looking for a driver, for more GPUs or for faults costs more than reading known GPUs' memory.
const SEARCH_EVERY: Duration = Duration::from_secs(5);
/// While every GPU is healthy, only faults are looked for that often.
const SEARCH_WHEN_WELL: Duration = Duration::from_secs(15);
/// Links cost a call for each pair of GPUs. They change when a switch's manager starts late.
const LINKS_EVERY: Duration = Duration::from_mins(1);
const ACTIVITY_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Driver {
    vendor: Vendor,
    config: InventoryConfig,
    platform: platform::Settings,
    inventory: Result<Arc<Inventory>, String>,
    /// A GPU that goes silent stays known: containers still hold its memory.
    known: Vec<GpuInfo>,
    /// The known GPUs that the last search did not find.
    pub unlisted: Vec<String>,
    skipped: Vec<String>,
    handles: Handles,
    searched: Option<Instant>,
    processes: ProcessCache,
    /// When each GPU that is healthy was last seen to be.
    sound: HashMap<String, Instant>,
    /// By GPU.
    links: BTreeMap<String, Vec<String>>,
    /// When they were read, and which GPUs answered then.
    links_read: Option<(Instant, Vec<String>)>,
    /// By GPU.
    activity: HashMap<String, GpuActivity>,
    activity_read: Option<Instant>,
    /// The processes that had worked by the last look, and could not be found.
    unplaced: HashSet<u32>,
}

impl Driver {
    pub(super) fn new(
        vendor: Vendor,
        config: InventoryConfig,
        platform: platform::Settings,
        membership: Membership,
        handles: Handles,
    ) -> Self {
        let (known, unlisted, skipped, searched, sound, links, links_read) = Default::default();
        let inventory = Err(String::new());
        Self {
            vendor,
            config,
            platform,
            inventory,
            known,
            unlisted,
            handles,
            skipped,
            searched,
            processes: ProcessCache::new(membership),
            sound,
            links,
            links_read,
            activity: HashMap::new(),
            activity_read: None,
            unplaced: HashSet::new(),
        }
    }

    /// Whether a reading now would ask the driver nothing.
    pub(super) fn is_dormant(&self) -> bool {
        self.known.is_empty() && self.inventory.is_err() && !self.is_search_due()
    }

    fn is_search_due(&self) -> bool {
        let is_well = !self.known.is_empty()
            && self.skipped.is_empty()
            && self.known.iter().all(|gpu| self.sound.contains_key(&gpu.id));
        let period = if is_well { SEARCH_WHEN_WELL } else { SEARCH_EVERY };
        self.searched.is_none_or(|searched| searched.elapsed() >= period)
    }

    pub(super) fn read(&mut self) -> Reading {
        // One that has come back may have another size, so it is described before it is offered.
        let has_recovered = |gpu: &GpuInfo| {
            !self.sound.contains_key(&gpu.id)
                && self.inventory.as_ref().is_ok_and(|all| all.health(gpu) == Health::Healthy)
        };
        if self.is_search_due() || self.known.iter().any(has_recovered) {
            self.search();
        }
        let mut reading = self.reading();
        if self.activity_read.is_none_or(|at| at.elapsed() >= ACTIVITY_EVERY) {
            self.read_activity();
        }
        reading.gpus.iter_mut().for_each(|gpu| gpu.activity = self.activity.get(&gpu.id).cloned());
        reading
    }

    fn read_activity(&mut self) {
        let at = *self.activity_read.insert(Instant::now());
        let sound = self.known.iter().filter(|gpu| self.sound.contains_key(&gpu.id));
        let unplaced_before = std::mem::take(&mut self.unplaced);
        let looks = sound.filter_map(|gpu| {
            let pids = self.inventory.as_ref().ok()?.activity(gpu).ok()?;
            let unplaced = pids.active.iter().filter(|&&pid| !self.processes.is_placed(pid));
            self.unplaced.extend(unplaced);
            // One that works on has not ended. It is in a PID namespace that we cannot see, and may be anybody's.
            if pids
                .active
                .iter()
                .any(|pid| self.unplaced.contains(pid) && unplaced_before.contains(pid))
            {
                return None;
            }
            let [active, unknown] =
                [pids.active, pids.unknown].map(|it| self.processes.owners(&it));
            Some((gpu.id.clone(), GpuActivity { at, active, unknown }))
        });
        self.activity = looks.collect();
    }

    pub(super) fn let_go(&mut self) -> Reading {
        self.inventory = Err(format!("the {} driver is being upgraded", self.vendor));
        self.searched = None;
        self.sound.clear();
        self.reading()
    }

    fn search(&mut self) {
        self.searched = Some(Instant::now());

        let mut gpus = self.inventory.as_deref().map(Inventory::gpus).unwrap_or_default();
        if !gpus.iter().any(|gpu| matches!(gpu, Ok(_) | Err(UnifiedGpuError::Unsupported { .. }))) {
            // A driver that was reloaded answers only to a new handle, and the old one goes first.
            self.inventory = Err(String::new());
            let mut not_found = None;
            if self.vendor.conventions().runtime.is_some() {
                (self.config.nvidia_driver_root, not_found) = self.platform.driver_as_seen();
            }
            self.inventory = Inventory::open_vendor(self.vendor, &self.config)
                .map(Arc::new)
                .map_err(|error| not_found.unwrap_or_else(|| error.to_string()));
            gpus = self.inventory.as_deref().map(Inventory::gpus).unwrap_or_default();
        }
        self.read_links(gpus.iter().flatten().collect());
        self.skipped.clear();
        let is_listed = |known: &&GpuInfo| gpus.iter().flatten().any(|gpu| gpu.id == known.id);
        self.unlisted =
            self.known.iter().filter(|gpu| !is_listed(gpu)).map(|gpu| gpu.id.clone()).collect();
        for gpu in gpus {
            match gpu {
                Ok(gpu) => match self.known.iter_mut().find(|known| known.id == gpu.id) {
                    Some(known) => *known = gpu,
                    None => self.known.push(gpu),
                },
                Err(error) => {
                    if let UnifiedGpuError::Unsupported { id, .. } = &error {
                        self.known.retain(|known| known.id != *id);
                    }
                    self.skipped.push(error.to_string());
                }
            }
        }
    }

    fn read_links(&mut self, gpus: Vec<&GpuInfo>) {
        let ids: Vec<_> = gpus.iter().map(|gpu| gpu.id.clone()).collect();
        let is_fresh = |(at, answered): &(Instant, Vec<String>)| {
            *answered == ids && at.elapsed() < LINKS_EVERY
        };
        if let Ok(inventory) = &self.inventory
            && !self.links_read.as_ref().is_some_and(is_fresh)
        {
            let links = |gpu: &GpuInfo| Some((gpu.id.clone(), inventory.links(gpu).ok()?));
            self.links = gpus.into_iter().filter_map(links).collect();
            self.links_read = Some((Instant::now(), ids));
        }
    }

    fn reading(&mut self) -> Reading {
        let gpus = self.known.iter().map(|gpu| {
            let usage = self
                .inventory
                .as_ref()
                .map_err(Clone::clone)
                .and_then(|inventory| usage(inventory, gpu, &mut self.sound));
            self.handles.set(gpu, self.inventory.as_ref().ok().filter(|_| usage.is_ok()));
            let earlier = self.handles.last_holders(&gpu.id);
            GpuReading {
                id: gpu.id.clone(),
                vendor: gpu.vendor,
                model: gpu.model.clone(),
                total: gpu.total,
                usable: gpu.usable.floor_mib(),
                device_nodes: gpu.device_nodes.clone(),
                other_names: gpu.other_names.clone(),
                links: self.links.get(&gpu.id).cloned().unwrap_or_default(),
                holders: (usage
                    .as_ref()
                    .ok()
                    .and_then(|usage| self.processes.holders(usage, &earlier)))
                .inspect(|holders| self.handles.note_holders(&gpu.id, holders)),
                free: usage.map(|usage| usage.free),
                unmanaged: Bytes::ZERO,
                exclusion: None,
                cordon: None,
                activity: None,
            }
        });
        let absent = self.inventory.as_ref().err().into_iter().cloned().collect();
        Reading { gpus: gpus.collect(), absent, skipped: self.skipped.clone() }
    }
}

fn usage(
    inventory: &Inventory,
    gpu: &GpuInfo,
    sound: &mut HashMap<String, Instant>,
) -> Result<GpuUsage, String> {
    if sound.get(&gpu.id).is_some_and(|seen| seen.elapsed() < SEARCH_EVERY)
        && let Ok(usage) = inventory.usage(gpu)
    {
        return Ok(usage);
    }
    sound.remove(&gpu.id);
    if let Health::Faulty(cause) = inventory.health(gpu) {
        return Err(cause);
    }
    let usage = inventory.usage(gpu).map_err(|error| error.to_string())?;
    sound.insert(gpu.id.clone(), Instant::now());
    Ok(usage)
}
