//! Each GPU's memory and health.

use gpuquota_crds::node::GpuReport;
use gpuquota_daemon::metrics::{Column, Metrics};
use gpuquota_size::Bytes;

use super::source::{Scrape, Source};

struct Row {
    report: GpuReport,
    /// `None` where the driver did not say.
    used: Option<Bytes>,
}

pub(super) fn add(metrics: Metrics, source: &Source) -> Metrics {
    let columns = [
        Column::gauge("gpuquota_gpu_total_bytes", "The GPU's installed memory.", |gpu: &Row| {
            gpu.report.total_bytes
        }),
        Column::gauge(
            "gpuquota_gpu_usable_bytes",
            "The GPU's installed memory, less what the driver keeps for itself. It is 0 for a GPU \
             in agent.excludeGpus.",
            |gpu: &Row| gpu.report.usable_bytes,
        ),
        Column::gauge(
            "gpuquota_gpu_reserved_bytes",
            "Memory that is reserved for containers on the GPU.",
            |gpu: &Row| gpu.report.reserved_bytes,
        ),
        Column::gauge(
            "gpuquota_gpu_lent_bytes",
            "Memory that containers have borrowed on the GPU, above their reservations.",
            |gpu: &Row| gpu.report.lent_bytes,
        ),
        Column::gauge(
            "gpuquota_gpu_used_bytes",
            "Memory that processes hold on the GPU, inside and outside pods. There is no series \
             while the driver does not report it.",
            |gpu: &Row| gpu.used,
        ),
        Column::gauge(
            "gpuquota_gpu_unmanaged_bytes",
            "Memory on the GPU that is held by processes outside gpuquota's pods.",
            |gpu: &Row| gpu.report.unmanaged_bytes,
        ),
        Column::gauge(
            "gpuquota_gpu_healthy",
            "1 while the GPU's driver answers and reports no fault.",
            |gpu: &Row| gpu.report.healthy,
        ),
        Column::gauge(
            "gpuquota_gpu_available",
            "1 while the GPU takes new pods. It is 0 if, for example, the GPU is cordoned, \
             excluded or unhealthy.",
            |gpu: &Row| gpu.report.unavailable.is_none(),
        ),
    ];
    metrics.table(["node", "gpu", "vendor", "model"], columns, source.rows(rows))
}

fn rows(scrape: &Scrape) -> Vec<([String; 4], Row)> {
    let row = |report: &GpuReport| {
        let holders = scrape.node.reading.gpu(&report.id).and_then(|gpu| gpu.holders.as_ref());
        let used = holders.map(|holders| holders.iter().map(|holder| holder.used).sum());
        let labels = [scrape.node_name, &report.id, &report.vendor, &report.model];
        (labels.map(String::clone), Row { report: report.clone(), used })
    };
    scrape.status.gpus.iter().map(row).collect()
}
