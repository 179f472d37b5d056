//! The device plugin service that the kubelet calls.

use std::{
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context, ensure};
use futures::{StreamExt, future::try_join_all, stream::BoxStream};
use gpuquota_daemon::{
    metrics::{Counter, Histogram},
    watch::Key,
};
use k8s_openapi::api::core::v1::{Container, Pod};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::WatchStream;
use tonic::{Request, Response, Status};
use tracing::warn;

use super::{
    identify,
    pod_resources::{ListedPod, Lister},
    preparation,
    proto::{self, device_plugin_server::DevicePlugin},
};
use crate::{
    cluster::Cluster,
    devices::access::{self, ContainerEdits, Source},
    service::Service,
    state::Preparation,
};

pub(crate) static CALLS: Counter<2> = Counter::new(
    "gpuquota_agent_kubelet_calls_total",
    ["call", "result"],
    "Device plugin calls from the kubelet. The call is `allocate` or `pre_start`, and the result \
     is `ok` or `refused`. A refused `allocate` fails its pod, while a refused `pre_start` is \
     tried again.",
);
pub(crate) static CALL_TIME: Histogram<1> = Histogram::new(
    "gpuquota_agent_kubelet_call_seconds",
    ["call"],
    &[0.005, 0.025, 0.1, 0.5, 2.5, 10.0],
    "Time taken to answer the kubelet's device plugin calls, including any wait for GPU memory.",
);

pub(super) const OPTIONS: proto::DevicePluginOptions =
    proto::DevicePluginOptions { pre_start_required: true };
const RETRY: Duration = Duration::from_millis(250);
/// An error from `Allocate` fails the pod for good, but the kubelet admits nothing while we try.
const ALLOCATE_TRIES: u32 = 120;
const TRY_TIMEOUT: Duration = Duration::from_secs(5);
/// The kubelet gives `PreStartContainer` 30 seconds, and pauses before calling again.
const START_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) struct Plugin {
    pub service: Arc<Service>,
    pub cluster: Arc<Cluster>,
    pub lister: Lister,
    /// How many there are, for as long as this registration lasts.
    pub slots: Weak<watch::Sender<usize>>,
}

impl Plugin {
    async fn allocate_container(&self, slots: &[String]) -> anyhow::Result<ContainerEdits> {
        let (preparation, container) = (self.identify(slots).await?)
            .context("the API server has no such pod: it was deleted, or is a static pod")?;
        let (service, id) = (&self.service, preparation.id.clone());
        service.prepare(preparation).await;
        let access = &self.cluster.access.for_container(service).await.access;
        Ok(service.view(|node| access::of(access, &service.directory, node, &id, &container)))
    }

    /// Counts tries and not time, so that a pause of the agent does not use them up.
    async fn identify(&self, slots: &[String]) -> anyhow::Result<Option<(Preparation, Container)>> {
        let mut tries_left = ALLOCATE_TRIES;
        loop {
            let attempt = timeout(TRY_TIMEOUT, self.try_to_identify(slots)).await;
            tries_left =
                tries_left.saturating_sub(if attempt.is_ok() { 1 } else { ALLOCATE_TRIES / 6 });
            match attempt.context("no answer from the kubelet or the API server").flatten() {
                Err(_) if tries_left > 0 => sleep(RETRY).await,
                outcome => return outcome,
            }
        }
    }

    /// `None` where no pod is being admitted, which no retry will change.
    async fn try_to_identify(
        &self,
        slots: &[String],
    ) -> anyhow::Result<Option<(Preparation, Container)>> {
        let (listed, pods) = (self.lister.list().await?, &self.cluster.pods);
        let suspects = identify::suspects(&listed, &pods.watched());
        let likely = try_join_all(suspects.iter().map(|key| pods.get(key))).await?;
        match self.among(&listed, &likely.into_iter().flatten().collect::<Vec<_>>(), slots)? {
            // The watch may still show an earlier pod of the same name.
            None => self.among(&listed, &pods.list().await?, slots),
            found => Ok(found),
        }
    }

    fn among(
        &self,
        listed: &[ListedPod],
        pods: &[Pod],
        slots: &[String],
    ) -> anyhow::Result<Option<(Preparation, Container)>> {
        let mut candidates =
            self.service.view(|node| identify::being_admitted(listed, pods, &node.allocations));
        if candidates.len() > 1 {
            // Before 1.34 a finished pod is listed without slots, and looks like its namesake waiting.
            candidates.retain(|(pod, _)| !self.cluster.pods.was_just_vacated(&Key::of(*pod)));
            ensure!(candidates.len() == 1, "cannot tell which pod the kubelet is admitting");
        }
        let policy = self.service.config.placement_policy;
        Ok(candidates.pop().map(|(pod, declared)| {
            (preparation::of(pod, declared, slots.to_vec(), policy), declared.container.clone())
        }))
    }

    /// The call does not say which holder of the slots is starting, so every one must be clear.
    async fn wait_to_start(&self, slots: &[String]) -> anyhow::Result<()> {
        let began = Instant::now();
        let listed = self.lister.list().await?;
        let holders =
            (self.service.view(|node| identify::holders(&listed, &node.allocations, slots)))
                .context("its GPU slots were prepared for another container; recreate the pod")?;
        self.cluster.runtime_config.await_first_read().await;
        let time_left = START_TIMEOUT.saturating_sub(began.elapsed());
        let starts = holders.iter().map(|id| self.service.start(id, holders.len() > 1, time_left));
        try_join_all(starts).await.map(drop)
    }
}

#[tonic::async_trait]
impl DevicePlugin for Plugin {
    type ListAndWatchStream = BoxStream<'static, Result<proto::ListAndWatchResponse, Status>>;

    async fn get_device_plugin_options(
        &self,
        _: Request<proto::Empty>,
    ) -> Result<Response<proto::DevicePluginOptions>, Status> {
        Ok(Response::new(OPTIONS))
    }

    async fn list_and_watch(
        &self,
        _: Request<proto::Empty>,
    ) -> Result<Response<Self::ListAndWatchStream>, Status> {
        // Always healthy: a restarting kubelet fails a waiting pod whose slot is not.
        let slot = |index| proto::Device { id: format!("slot-{index}"), health: "Healthy".into() };
        let list = move |count| {
            Ok(proto::ListAndWatchResponse { devices: (0..count).map(slot).collect() })
        };
        let slots = self.slots.upgrade().ok_or_else(|| Status::unavailable("registering again"))?;
        Ok(Response::new(WatchStream::new(slots.subscribe()).map(list).boxed()))
    }

    async fn allocate(
        &self,
        request: Request<proto::AllocateRequest>,
    ) -> Result<Response<proto::AllocateResponse>, Status> {
        let mut containers = Vec::new();
        for container in request.into_inner().containers {
            let edits = counted("allocate", self.allocate_container(&sorted(container))).await;
            containers.push(
                edits.inspect_err(|error| warn!("Allocate: {error:#}")).map_err(refusal)?.into(),
            );
        }
        Ok(Response::new(proto::AllocateResponse { containers }))
    }

    async fn pre_start_container(
        &self,
        request: Request<proto::ContainerRequest>,
    ) -> Result<Response<proto::Empty>, Status> {
        let slots = sorted(request.into_inner());
        counted("pre_start", self.wait_to_start(&slots)).await.map_err(refusal)?;
        Ok(Response::new(proto::Empty {}))
    }
}

async fn counted<T>(
    call: &'static str,
    answer: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let start = Instant::now();
    let answer = answer.await;
    CALLS.inc([call, if answer.is_ok() { "ok" } else { "refused" }]);
    CALL_TIME.observe([call], start.elapsed());
    answer
}

fn sorted(mut request: proto::ContainerRequest) -> Vec<String> {
    request.device_ids.sort_unstable();
    request.device_ids
}

fn refusal(error: anyhow::Error) -> Status {
    Status::failed_precondition(format!("gpuquota: {error:#}"))
}

impl From<ContainerEdits> for proto::ContainerResponse {
    fn from(edits: ContainerEdits) -> Self {
        let text = |path: &PathBuf| path.display().to_string();
        let mounts = edits.mounts.iter().map(|(target, source)| {
            let (Source::ReadOnly(host) | Source::Writable(host)) = source;
            let read_only = matches!(source, Source::ReadOnly(_));
            proto::Mount { container_path: text(target), host_path: text(host), read_only }
        });
        let devices = edits.device_nodes.iter().map(|node| proto::DeviceSpec {
            container_path: text(node),
            host_path: text(node),
            permissions: "rw".into(),
        });
        Self {
            mounts: mounts.collect(),
            devices: devices.collect(),
            envs: edits.env.into_iter().collect(),
            cdi_devices: edits
                .cdi_names
                .into_iter()
                .map(|name| proto::CdiDevice { name })
                .collect(),
        }
    }
}
