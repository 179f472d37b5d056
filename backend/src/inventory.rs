use std::path::Path;

use crate::{
    Activity, Bytes, CgroupLayer, GpuInfo, GpuUsage, Health, InventoryConfig, Vendor,
    error::{Result, each_vendor},
    source::Source,
};

/// The machine's GPUs. It creates no context, so it costs no GPU memory.
///
/// Its calls block, and a faulty GPU can make them hang. Dropping it lets go of the drivers.
///
/// ```no_run
/// use gpuquota_backend::{Inventory, InventoryConfig};
///
/// let inventory = Inventory::open(&InventoryConfig::default())?;
/// for gpu in inventory.gpus().into_iter().flatten() {
///     println!("{}: {} free, {:?}", gpu.model, inventory.usage(&gpu)?.free, inventory.health(&gpu));
/// }
/// # Ok::<(), gpuquota_backend::UnifiedGpuError>(())
/// ```
#[derive(Debug)]
pub struct Inventory(Vec<(Vendor, Box<dyn Source>)>);

impl Inventory {
    /// Opens every vendor's driver that is there.
    pub fn open(config: &InventoryConfig) -> Result<Self> {
        each_vendor(|vendor| Ok((vendor, (vendor.support().inventory)(config)?))).map(Self)
    }

    /// Opens one vendor's driver.
    pub fn open_vendor(vendor: Vendor, config: &InventoryConfig) -> Result<Self> {
        Ok(Self(vec![(vendor, (vendor.support().inventory)(config)?)]))
    }

    /// Every GPU, or why it cannot be used. One bad GPU or driver does not hide the others.
    pub fn gpus(&self) -> Vec<Result<GpuInfo>> {
        let of_vendor =
            |source: &dyn Source| source.gpus().unwrap_or_else(|error| vec![Err(error)]);
        self.0.iter().flat_map(|(_, source)| of_vendor(source.as_ref())).collect()
    }

    /// What `gpu` holds now.
    pub fn usage(&self, gpu: &GpuInfo) -> Result<GpuUsage> {
        self.source(gpu)?.usage(gpu)
    }

    /// How `gpu` is now. Nothing is remembered, so one that has recovered is healthy again.
    pub fn health(&self, gpu: &GpuInfo) -> Health {
        let fault = self.source(gpu).and_then(|source| source.fault(gpu));
        fault
            .unwrap_or_else(|error| Some(error.to_string()))
            .map_or(Health::Healthy, Health::Faulty)
    }

    /// The identities of the GPUs that `gpu` reaches over NVLink, directly or through NVSwitch.
    /// Other vendors' links are not reported.
    pub fn links(&self, gpu: &GpuInfo) -> Result<Vec<String>> {
        self.source(gpu)?.links(gpu)
    }

    /// On AMD and Intel it covers the processes that [`Self::usage`] last found. For gpuquota's own
    /// servers; not stable.
    #[doc(hidden)]
    pub fn activity(&self, gpu: &GpuInfo) -> Result<Activity> {
        self.source(gpu)?.activity(gpu)
    }

    /// Sets the hard limit on `gpu` of a cgroup v2 directory and reads it back; `None` clears it,
    /// which also succeeds once the cgroup has gone. Returns what now holds the limit, or `None`
    /// where the driver or kernel has no such limits. For gpuquota's own servers; not stable.
    #[doc(hidden)]
    pub fn limit_cgroup(
        &self,
        gpu: &GpuInfo,
        cgroup: &Path,
        limit: Option<Bytes>,
    ) -> Result<Option<CgroupLayer>> {
        self.source(gpu)?.limit_cgroup(gpu, cgroup, limit)
    }

    fn source(&self, gpu: &GpuInfo) -> Result<&dyn Source> {
        let found = self.0.iter().find(|(vendor, _)| *vendor == gpu.vendor);
        found
            .map(|(_, source)| source.as_ref())
            .ok_or_else(|| gpu.vendor.unavailable("its driver is not open"))
    }
}
