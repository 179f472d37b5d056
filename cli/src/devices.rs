//! `gpuquota devices`: this machine's GPUs, as the node agent would find them.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use gpuquota_backend::{GpuInfo, Health, Inventory, InventoryConfig};
use gpuquota_size::Bytes;
use serde_json::json;

use crate::page::{Page, Screen, Table, plain};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The output format
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t = Output::Table)]
    output: Output,
    /// Look for NVIDIA's driver under this directory, instead of on the library path
    #[arg(long, value_name = "DIR")]
    nvidia_driver_root: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Table,
    Json,
}

struct Row {
    gpu: GpuInfo,
    /// `None` where the GPU does not answer.
    free: Option<Bytes>,
    health: String,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut config = InventoryConfig::default();
    config.nvidia_driver_root.clone_from(&args.nvidia_driver_root);
    let inventory = Inventory::open(&config)?;

    let mut rows = Vec::new();
    for gpu in inventory.gpus() {
        let Ok(gpu) = gpu.inspect_err(|error| eprintln!("gpuquota: {error}")) else { continue };
        let health = match inventory.health(&gpu) {
            Health::Faulty(cause) => cause,
            _ => "ok".into(),
        };
        rows.push(Row { free: inventory.usage(&gpu).ok().map(|usage| usage.free), health, gpu });
    }
    anyhow::ensure!(!rows.is_empty(), "the driver shows this process no usable GPU");
    let text = match args.output {
        Output::Table => table(&rows),
        Output::Json => json(&rows),
    };
    write!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

fn table(rows: &[Row]) -> String {
    let size =
        |size: Option<Bytes>| plain(size.map_or("?".into(), |size| size.floor_mib().to_string()));
    let mut table = Table::new(rows);
    table.column("ID", |row| plain(&row.gpu.id));
    table.column("VENDOR", |row| plain(row.gpu.vendor));
    table.column("MODEL", |row| plain(&row.gpu.model));
    table.column("TOTAL", |row| size(Some(row.gpu.total)));
    table.column("USABLE", |row| size(Some(row.gpu.usable)));
    table.column("FREE", |row| size(row.free));
    table.column("HEALTH", |row| plain(&row.health));
    let mut page = Page::default();
    page.table(table, true);
    page.draw(Screen::default())
}

fn json(rows: &[Row]) -> String {
    let gpus = rows.iter().map(|Row { gpu, free, health }| {
        json!({
            "id": gpu.id,
            "vendor": gpu.vendor.name(),
            "model": gpu.model,
            "totalBytes": gpu.total.get(),
            "usableBytes": gpu.usable.get(),
            "freeBytes": free.map(Bytes::get),
            "health": health,
        })
    });
    format!("{:#}\n", json!({"gpus": gpus.collect::<Vec<_>>()}))
}
