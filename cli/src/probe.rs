//! `gpuquota probe`: allocates as a workload would, to show what a limit does.

use std::{
    io::{self, Write},
    process::ExitCode,
    str::FromStr,
    thread,
    time::Duration,
};

use gpuquota_backend::{UnifiedGpuBackend, UnifiedGpuError, Vendor, VendorConfig};
use gpuquota_size::Bytes;

const OUT_OF_MEMORY: u8 = 3;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How much to allocate, such as 3Gi, or `all` for all free memory; may be repeated
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    allocate: Vec<Amount>,
    /// Also allocate this much pinned host memory, such as 1Gi
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    allocate_host: Option<Bytes>,
    /// The GPU's vendor: nvidia, amd, intel or apple [default: that of the largest GPU]
    #[arg(long)]
    vendor: Option<Vendor>,
    /// Which of that vendor's GPUs to use, counting from 0; it needs --vendor
    #[arg(long, value_name = "INDEX", default_value_t = 0, requires = "vendor")]
    device: usize,
    /// Hold the allocated memory for this long, such as 60s, even if an allocation was denied
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    hold: Option<Duration>,
}

#[derive(Clone, Copy)]
enum Amount {
    All,
    Exactly(Bytes),
}

impl FromStr for Amount {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        if text == "all" {
            return Ok(Self::All);
        }
        let size: Bytes = text.parse()?;
        // Docker's m is MiB. In a Kubernetes quantity it is a thousandth of a byte.
        if let Some(number) = text.strip_suffix('m') {
            anyhow::bail!("m is a thousandth of a byte: did you mean {number}Mi?");
        }
        anyhow::ensure!(size > Bytes::ZERO, "write a size above zero, such as 3Gi");
        Ok(Self::Exactly(size))
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let out = &mut io::stdout().lock();
    let named = args.vendor.map(|vendor| VendorConfig::new(vendor).with_device(args.device));
    let backend = match named.map_or_else(UnifiedGpuBackend::auto_create, UnifiedGpuBackend::new) {
        Err(denial @ UnifiedGpuError::OutOfMemory { .. }) => return denied(out, &denial),
        opened => opened?,
    };
    let (vendor, memory) = (backend.get_vendor(), backend.get_memory_info()?);
    writeln!(
        out,
        "gpu: vendor={vendor} total={} free={}",
        memory.total.floor_mib(),
        memory.free.floor_mib()
    )?;

    let mut exit = ExitCode::SUCCESS;
    for &amount in &args.allocate {
        match allocate(&backend, amount) {
            Ok(size) => writeln!(out, "granted: {size}")?,
            Err(denial @ UnifiedGpuError::OutOfMemory { .. }) => exit = denied(out, &denial)?,
            Err(error) => return Err(error.into()),
        }
    }
    if let Some(size) = args.allocate_host {
        backend.allocate_host(size)?;
    }
    let stats = backend.get_memory_stats();
    writeln!(
        out,
        "stats: total_allocated={} gpu_allocated={} cpu_allocated={} peak_usage={} \
         allocations={} deallocations={}",
        stats.total_allocated,
        stats.gpu_allocated,
        stats.cpu_allocated,
        stats.peak_usage,
        stats.allocations,
        stats.deallocations,
    )?;
    thread::sleep(args.hold.unwrap_or_default());
    Ok(exit)
}

/// The memory is held until the backend is dropped.
fn allocate(backend: &UnifiedGpuBackend, amount: Amount) -> Result<Bytes, UnifiedGpuError> {
    let size = match amount {
        Amount::Exactly(size) => size,
        // With nothing free, ask for a little, so that the answer is the driver's own denial.
        Amount::All => backend.get_memory_info()?.free.floor_mib().max(Bytes::mib(1)),
    };
    backend.allocate(size).map(|_| size)
}

fn denied(out: &mut impl Write, denial: &UnifiedGpuError) -> anyhow::Result<ExitCode> {
    writeln!(out, "denied: {denial}")?;
    Ok(ExitCode::from(OUT_OF_MEMORY))
}

#[cfg(test)]
mod tests {
    use super::Amount;

    #[test]
    fn dockers_unit_is_not_taken_for_a_few_bytes() {
        let refusal = "2048m".parse::<Amount>().err().unwrap().to_string();
        assert!(refusal.ends_with("did you mean 2048Mi?"), "{refusal}");
    }
}
