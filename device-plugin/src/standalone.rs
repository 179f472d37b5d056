//! The agent's driver reader, measurements, loans and kills, with no Kubernetes and no root.
//!
//! The caller stands in for the kubelet. It sends a [`Command`] as one line of JSON, and gets one
//! line back. It starts a container's processes itself, with the environment that `start` gives.

use std::{collections::HashSet, io, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use clap::Parser;
use futures::FutureExt;
use gpuquota_ledger::FOLDER_VARIABLE;
use gpuquota_size::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{
    config::Config,
    host::processes::{CONTAINER_VARIABLE, Membership, ONLY_CONTAINER},
    runtime,
    service::Service,
    state::{ContainerId, GpuChoice, Node, PodInfo, Preparation},
};

const START_TIMEOUT: Duration = Duration::from_secs(20);

/// Runs the agent's enforcement without Kubernetes. It reads JSON commands on stdin, one a line.
#[derive(Parser)]
struct Flags {
    /// The directory for the agent's state and containers' limits
    #[arg(long)]
    state_dir: PathBuf,
    /// The limiter library, which is preloaded into programs to deny allocations
    #[arg(long)]
    limiter: PathBuf,
    /// How far above its grant (reservation plus loan) a container may stay [default: 2Gi]
    #[arg(long)]
    allowance: Option<Bytes>,
    /// How long a container may stay further above its grant before it is killed [default: 2s]
    #[arg(long, value_parser = humantime::parse_duration)]
    grace_period: Option<Duration>,
    /// The time between readings of the GPU drivers
    #[arg(long, value_parser = humantime::parse_duration)]
    period: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
enum Command {
    /// `gpu` is a position among the GPUs of `status`. A name that is there already restarts.
    Start {
        name: String,
        gpu: usize,
        reservation: String,
        limit: Option<String>,
    },
    End {
        name: String,
    },
    Status,
}

/// Serves commands until stdin is closed.
pub fn serve_stdin() -> anyhow::Result<()> {
    let flags = Flags::parse();
    let defaults =
        Config::parse_from(["agent", "--node-name=standalone", "--namespace=standalone"]);
    let config = Config {
        state_dir: std::path::absolute(flags.state_dir)?,
        limiter: flags.limiter,
        excess_allowance: flags.allowance.unwrap_or(defaults.excess_allowance),
        grace_period: flags.grace_period.unwrap_or(defaults.grace_period),
        period: flags.period.unwrap_or(defaults.period),
        membership: Membership::Environment,
        ..defaults
    };
    config.logging.start();
    runtime::run_to_end(serve(config))
}

async fn serve(config: Config) -> anyhow::Result<()> {
    let no_budgets = Box::new(|_| std::future::ready(HashSet::new()).boxed());
    let service = Service::open(config, no_budgets)?;
    let (sender, mut lines) = mpsc::channel(1);
    std::thread::spawn(move || io::stdin().lines().try_for_each(|line| sender.blocking_send(line)));
    let commands = async {
        let mut session = Session { service: &service, starts: 0 };
        service.ticks().wait_for(|&count| count > 0).await?;
        while let Some(line) = lines.recv().await.transpose()? {
            let answer = session.obey(&line).await;
            println!("{}", answer.unwrap_or_else(|error| json!({"error": format!("{error:#}")})));
        }
        Ok(())
    };
    tokio::select! {
        never = service.run() => match never {},
        ended = commands => ended,
    }
}

struct Session<'a> {
    service: &'a Arc<Service>,
    starts: u64,
}

impl Session<'_> {
    async fn obey(&mut self, line: &str) -> anyhow::Result<Value> {
        match serde_json::from_str(line)? {
            Command::Start { name, gpu, reservation, limit } => {
                let id = container(name);
                if !self.has(&id) {
                    let limit = limit.map(|size| size.parse()).transpose()?;
                    self.prepare(&id, gpu, reservation.parse()?, limit).await?;
                }
                self.start(&id).await
            }
            Command::End { name } => {
                let id = container(name);
                ensure!(self.has(&id), "no container has that name");
                self.end(id);
                Ok(json!({}))
            }
            Command::Status => Ok(self.service.view(|node| self.status(node))),
        }
    }

    fn has(&self, id: &ContainerId) -> bool {
        self.service.view(|node| node.allocations.contains_key(id))
    }

    async fn prepare(
        &self,
        id: &ContainerId,
        gpu: usize,
        per_gpu: Bytes,
        limit: Option<Bytes>,
    ) -> anyhow::Result<()> {
        let gpu = self.service.view(|Node { reading, .. }| {
            let id = reading.gpus.get(gpu).map(|gpu| gpu.id.clone());
            id.with_context(|| format!("no GPU {gpu}: {:?}", reading.absent))
        })?;
        let limits = limit.into_iter().map(|size| (id.container.clone(), size)).collect();
        self.service.set_pod(id.pod_uid.clone(), Some(PodInfo { limits, ..PodInfo::default() }));
        let preparation = Preparation {
            id: id.clone(),
            namespace: String::new(),
            pod: id.pod_uid.clone(),
            slots: Vec::new(),
            limit,
            priority: 0,
            gpus: GpuChoice::Given { gpus: vec![gpu], per_gpu },
        };
        self.service.prepare(preparation).await;
        if let Some(failure) =
            self.service.view(|node| node.allocations.get(id)?.disk.failure.clone())
        {
            self.end(id.clone());
            bail!(failure);
        }
        Ok(())
    }

    async fn start(&mut self, id: &ContainerId) -> anyhow::Result<Value> {
        self.service.start(id, false, START_TIMEOUT).await?;
        self.starts += 1;
        let directory = &self.service.directory;
        let ([library, _], limits) =
            (directory.limiters.files(), directory.folder(id).limits_path());
        Ok(json!({"env": {
            "LD_PRELOAD": library,
            FOLDER_VARIABLE: limits.parent(),
            CONTAINER_VARIABLE: format!("{}/{}/{}", std::process::id(), id.pod_uid, self.starts),
        }}))
    }

    fn end(&self, id: ContainerId) {
        self.service.set_pod(id.pod_uid.clone(), None);
        self.service.unprepare(id.clone());
        self.service.forget(vec![id]);
    }

    fn status(&self, Node { reading, allocations, .. }: &Node) -> Value {
        let gpus = reading.gpus.iter().map(|gpu| {
            json!({"id": gpu.id, "model": gpu.model, "usable": gpu.usable, "free": gpu.free.as_ref().ok(), "unmanaged": gpu.unmanaged})
        });
        let containers = allocations.values().filter_map(|one| {
            let gpu = reading.gpu(one.gpus.first()?)?;
            let ledger = self.service.directory.folder(&one.id).usage().ok().and_then(|usage| {
                let own = usage.gpus.first()?;
                Some(json!({
                    "used": own.used, "overhead": own.overhead, "uncounted": own.uncounted, "managed": own.managed,
                    "contexts": own.contexts, "peak": own.peak, "denials": usage.denials, "processes": usage.processes,
                }))
            });
            let usage = json!({
                "driver": gpu.used_by(&one.id), "grant": one.held_on(&gpu.id),
                "stops": one.stops, "lastStop": one.last_stop, "ledger": ledger,
            });
            Some((one.pod.clone(), usage))
        });
        json!({
            "readings": *self.service.ticks().borrow(),
            "gpus": gpus.collect::<Value>(),
            "containers": containers.collect::<serde_json::Map<_, _>>(),
        })
    }
}

fn container(name: String) -> ContainerId {
    ContainerId { pod_uid: name, container: ONLY_CONTAINER.into() }
}
