//! `gpuquota bundle`: one archive for a bug report.

mod redact;

use std::{
    cmp::Reverse,
    fs::File,
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use gpuquota_crds::{ClusterGpuMemoryQuota, GpuMemoryQuota, GpuNode};
use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::MutatingWebhookConfiguration,
        apps::v1::{DaemonSet, Deployment},
        core::v1::{Event, Node, Pod, Secret},
    },
    jiff::Timestamp,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, LogParams},
};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Connection},
    doctor,
    output::{print, remark},
    page::{clean, count},
    usage::container_statuses,
};

const OWN: &str = "app.kubernetes.io/name=gpuquota";
/// A large cluster has an agent on each node. The servers come first, and then those in trouble.
const PODS_WITH_LOGS: usize = 30;
const LOG_LINES: i64 = 5000;
const MAX_LOG_BYTES: i64 = 4 << 20;
const MAX_RELEASE_BYTES: u64 = 32 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The archive to write, which must not exist yet [default: gpuquota-TIME.tar.gz]
    file: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

struct Bundle<'a> {
    cluster: &'a Cluster,
    /// gpuquota's own.
    namespace: String,
    archive: tar::Builder<GzEncoder<File>>,
    /// What could not be read, and why.
    missing: Vec<String>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cluster = args.connection.open().await?;
    let (namespace, findings) =
        doctor::report(&cluster, args.connection.namespace.is_some()).await?;
    let time = Timestamp::now().strftime("%Y%m%d-%H%M%S");
    let path = args.file.unwrap_or_else(|| format!("gpuquota-{time}.tar.gz").into());
    let shown = clean(&path.to_string_lossy());
    let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
    let file = file.with_context(|| format!("cannot create {shown}"))?;
    let archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
    let mut bundle = Bundle { cluster: &cluster, namespace, archive, missing: Vec::new() };
    bundle.add("doctor.txt", Ok(findings))?;
    bundle.gather().await?;
    if !bundle.missing.is_empty() {
        let parts = count(bundle.missing.len(), "part");
        remark(&format!(
            "gpuquota: {parts} could not be read; missing.txt in the archive says why"
        ));
        bundle.add("missing.txt", Ok(bundle.missing.join("\n") + "\n"))?;
    }
    bundle.archive.into_inner()?.finish()?.flush()?;
    print(&format!("wrote {shown}\n"))?;
    Ok(ExitCode::SUCCESS)
}

impl Bundle<'_> {
    async fn gather(&mut self) -> anyhow::Result<()> {
        let server = self.cluster.ask(self.cluster.client.apiserver_version()).await;
        let versions = server.map(|it| {
            format!("command: {}\nKubernetes: {}\n", env!("CARGO_PKG_VERSION"), it.git_version)
        });
        self.add("versions.txt", versions.map_err(Into::into))?;
        self.add("values.json", self.values().await)?;
        let own = |object: &Value| Some(redact::own(object));
        self.objects::<GpuNode>("", own).await?;
        self.objects::<GpuMemoryQuota>("", own).await?;
        self.objects::<ClusterGpuMemoryQuota>("", own).await?;
        self.objects::<Deployment>(OWN, own).await?;
        self.objects::<DaemonSet>(OWN, own).await?;
        self.objects::<MutatingWebhookConfiguration>(OWN, own).await?;
        self.objects::<Node>("", redact::node).await?;
        self.objects::<Pod>("", redact::pod).await?;
        let namespace = self.namespace.clone();
        self.objects::<Event>("", |event| redact::event(event, &namespace)).await?;
        self.logs().await
    }

    /// Fails only where the archive cannot be written.
    fn add(&mut self, name: &str, text: anyhow::Result<String>) -> anyhow::Result<()> {
        let text = match text {
            Ok(text) => text,
            Err(error) => {
                self.missing.push(format!("{name}: {error:#}"));
                return Ok(());
            }
        };
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(Timestamp::now().as_second().unsigned_abs());
        let added =
            self.archive.append_data(&mut header, format!("gpuquota/{name}"), text.as_bytes());
        added.context("cannot write the archive")
    }

    /// Untyped, since an object that cannot be parsed may be the very fault.
    async fn objects<K: Resource<DynamicType = ()>>(
        &mut self,
        labels: &str,
        keep: impl Fn(&Value) -> Option<Value>,
    ) -> anyhow::Result<()> {
        let api = Api::all_with(self.cluster.client.clone(), &ApiResource::erase::<K>(&()));
        let line = |object: DynamicObject| Some(keep(&json!(object))?.to_string() + "\n");
        let lines = self.cluster.list(&api, ListParams::default().labels(labels), line).await;
        self.add(
            &format!("{}.jsonl", K::plural(&())),
            lines.map(|it| it.concat()).map_err(Into::into),
        )
    }

    /// Helm keeps the values that were set in its record of the release. Nothing else of that is taken.
    async fn values(&self) -> anyhow::Result<String> {
        let api = Api::<Secret>::namespaced(self.cluster.client.clone(), &self.namespace);
        let params = ListParams::default().labels("owner=helm,status=deployed");
        let values = |secret: Secret| {
            let encoded = String::from_utf8(secret.data?.remove("release")?.0).ok()?;
            let packed: ByteString = serde_json::from_value(encoded.into()).ok()?;
            let unpacked = GzDecoder::new(packed.0.as_slice()).take(MAX_RELEASE_BYTES);
            let release: Value = serde_json::from_reader(std::io::BufReader::new(unpacked)).ok()?;
            (release["chart"]["metadata"]["name"] == "gpuquota")
                .then(|| format!("{:#}\n", redact::values(&release["config"])))
        };
        let found = self.cluster.list(&api, params, values).await?.pop();
        found.context("Helm has no record of a release; the workloads' flags show the settings")
    }

    async fn logs(&mut self) -> anyhow::Result<()> {
        let api = Api::<Pod>::namespaced(self.cluster.client.clone(), &self.namespace);
        let mut pods = match self.cluster.list(&api, ListParams::default().labels(OWN), Some).await
        {
            Ok(pods) => pods,
            Err(failure) => return self.add("logs", Err(failure.into())),
        };
        pods.sort_by_key(|pod| {
            let is_agent = pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
            let restarts: i32 = container_statuses(pod).map(|it| it.restart_count).sum();
            (is_agent, container_statuses(pod).all(|it| it.ready), Reverse(restarts))
        });
        let left_out = pods.split_off(pods.len().min(PODS_WITH_LOGS));
        if !left_out.is_empty() {
            self.missing.push(format!("logs: left out for {}", count(left_out.len(), "agent")));
        }
        for pod in &pods {
            for container in container_statuses(pod) {
                let runs = [(false, ""), (true, ".previous")].into_iter();
                for (previous, suffix) in runs.filter(|(it, _)| !it || container.restart_count > 0)
                {
                    let params = LogParams {
                        container: Some(container.name.clone()),
                        tail_lines: Some(LOG_LINES),
                        limit_bytes: Some(MAX_LOG_BYTES),
                        previous,
                        ..LogParams::default()
                    };
                    let log = self.cluster.ask(api.logs(&pod.name_any(), &params)).await;
                    let name = format!("logs/{}.{}{suffix}.log", pod.name_any(), container.name);
                    self.add(&name, log.map_err(Into::into))?;
                }
            }
        }
        Ok(())
    }
}
