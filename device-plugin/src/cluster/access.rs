//! Keeps the choice of how containers get NVIDIA GPUs in step with the node, whose toolkit may come late.

use std::{convert::Infallible, time::Duration};

use gpuquota_backend::Vendor;
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{Instant, timeout},
};
use tracing::info;

use super::runtime_config::RuntimeConfig;
use crate::{
    platform::{Choice, Survey},
    service::Service,
    state::Node,
};

const AGAIN_WHEN_WELL: Duration = Duration::from_mins(1);
const AGAIN_AFTER_PROBLEM: Duration = Duration::from_secs(10);
/// Longer than the toolkit usually takes to write a spec. The kubelet admits no pod meanwhile.
const FIRST_LOOK_TIMEOUT: Duration = Duration::from_secs(20);

/// The latest choice, and the GPUs that it was made for.
#[derive(Default)]
pub(crate) struct AccessChoice(watch::Sender<Option<(Vec<String>, Choice)>>);

fn nvidia_gpus(node: &Node) -> Vec<String> {
    let gpus =
        node.reading.gpus.iter().filter(|gpu| gpu.vendor == Vendor::Nvidia && gpu.free.is_ok());
    gpus.map(|gpu| gpu.id.clone()).collect()
}

impl AccessChoice {
    /// `None` until an NVIDIA GPU has been found.
    pub(super) fn latest(&self) -> Option<Choice> {
        self.0.borrow().clone().map(|(_, choice)| choice)
    }

    /// The kubelet asks only once for each container, so this waits for a choice that covers the GPUs.
    pub(crate) async fn for_container(&self, service: &Service) -> Choice {
        let (gpus, mut changes) = (service.view(nvidia_gpus), self.0.subscribe());
        if !gpus.is_empty() && service.config.platform.node_root.is_some() {
            let covers =
                |latest: &Option<(Vec<String>, _)>| latest.as_ref().is_some_and(|it| it.0 == gpus);
            let _ = timeout(FIRST_LOOK_TIMEOUT, changes.wait_for(covers)).await;
        }
        self.latest().unwrap_or_else(|| service.config.platform.first_choice())
    }

    pub(super) async fn run(&self, service: &Service, node: &RuntimeConfig) -> Infallible {
        let (mut ticks, mut survey, mut due) =
            (service.ticks(), Some(Survey::default()), Instant::now());
        loop {
            // The service outlives this, so its channel cannot close.
            let _ = ticks.changed().await;
            let gpus = service.view(nvidia_gpus);
            let is_known = self.0.borrow().as_ref().is_some_and(|(known, _)| *known == gpus);
            if gpus.is_empty() || is_known && Instant::now() < due {
                continue;
            }
            let (settings, runtime) =
                (service.config.platform.clone(), node.container_runtime().await);
            let mut own = survey.take().unwrap_or_default();
            let look = spawn_blocking(move || (own.choose(&settings, &runtime, &gpus), gpus, own));
            let Ok((choice, gpus, own)) = look.await else { continue };
            if self.latest().as_ref() != Some(&choice) {
                info!(access = ?choice.access, choice.reason, problem = ?choice.problem, "chose how containers get NVIDIA GPUs");
            }
            let pause =
                if choice.problem.is_some() { AGAIN_AFTER_PROBLEM } else { AGAIN_WHEN_WELL };
            (survey, due) = (Some(own), Instant::now() + pause);
            self.0.send_replace(Some((gpus, choice)));
        }
    }
}
