//! `gpuquota explain`: why a pod waits, was denied or was killed, and what to change.

mod case;
mod controller;
mod running;
#[cfg(test)]
mod tests;
mod waiting;

use std::process::ExitCode;

use gpuquota_crds::{
    foreign::TRANSLATED,
    names::{COMPAT_LABEL, MEMORY_RESOURCE},
    pod_request::requests,
};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{Api, ResourceExt, api::DynamicObject};
use serde_json::json;

use self::{
    case::{Case, Explanation},
    controller::Controller,
};
use crate::{
    cluster::{Cluster, Connection},
    output::{Output, print, remark},
    page::{Page, Screen, Tone, plain},
    selection::{Selection, one_pod, require_install},
    top,
    usage::{Usage, node},
    workload::Workload,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A pod's name, or KIND/NAME of a pod, Deployment, StatefulSet, Job or CronJob
    #[arg(value_name = "OBJECT", value_parser = Workload::parse)]
    pod: Workload,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

/// The most pods of one workload whose events are read.
const MAX_EXAMPLES: usize = 8;

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cluster = args.connection.open().await?;
    let (usages, explanations) = match args.pod.is_bare() {
        true => of_pod(&cluster, &args.pod.name).await?,
        false => of_workload(&cluster, &args.pod).await?,
    };
    let page = |screen| page(&usages, &explanations, args.output.is_wide(), screen);
    print(&args.output.render("ExplanationList", &explanations, page)?)?;
    Ok(ExitCode::SUCCESS)
}

type Explained = (Vec<Usage>, Vec<Explanation>);

async fn of_pod(cluster: &Cluster, name: &str) -> anyhow::Result<Explained> {
    let pod = one_pod(cluster, name).await?;
    require_install(cluster).await?;
    let workload = Workload::of(&pod);
    let mut found = explain(cluster, &pod).await;
    // A tenant may have no right to read the Deployment, and is then told what the pod shows.
    if workload.kind == "Deployment"
        && node(&pod).is_none()
        && let Ok(controller) = read(cluster, &workload).await
    {
        found.splice(..0, controller.deadlock());
    }
    Ok((Usage::of(&pod), found))
}

async fn of_workload(cluster: &Cluster, workload: &Workload) -> anyhow::Result<Explained> {
    let controller = read(cluster, workload).await?;
    let mut found = Vec::from_iter(controller.trouble().into_iter().chain(controller.deadlock()));
    for (pod, alike) in controller.examples().into_iter().take(MAX_EXAMPLES) {
        let others = if alike > 1 { format!(", and {} like it", alike - 1) } else { String::new() };
        for mut one in explain(cluster, pod).await {
            one.cause = format!("Pod {}{others}: {}", pod.name_any(), one.cause);
            found.push(one);
        }
    }
    Ok((controller.pods.iter().flat_map(Usage::of).collect(), found))
}

async fn explain(cluster: &Cluster, pod: &Pod) -> Vec<Explanation> {
    let events = events(cluster, &pod.uid().unwrap_or_default()).await;
    Case { pod, events: &events, usages: Usage::of(pod) }.explain()
}

async fn events(cluster: &Cluster, uid: &str) -> Vec<Event> {
    let fields = format!("involvedObject.uid={uid}");
    Selection::default().events(cluster, &fields).await.unwrap_or_else(|failure| {
        remark(&format!("gpuquota: some detail is missing without events: {failure}"));
        Vec::new()
    })
}

async fn read(cluster: &Cluster, workload: &Workload) -> anyhow::Result<Controller> {
    let api = Api::<DynamicObject>::namespaced_with(
        cluster.client.clone(),
        &cluster.namespace,
        &workload.resource(),
    );
    let object = json!(cluster.ask(api.get(&workload.name)).await?);
    let own = |pod: &Pod| Vec::from_iter(workload.owns(pod).then(|| pod.clone()));
    let pods = Selection::default().pods(cluster, own).await?;
    let mut controller =
        Controller { workload: workload.clone(), object, pods, events: Vec::new() };
    for uid in controller.creators() {
        controller.events.extend(events(cluster, &uid).await);
    }
    Ok(controller)
}

impl Case<'_> {
    fn foreign_resource(&self) -> Option<&str> {
        let limits =
            requests(self.pod).filter_map(|it| it.container.resources.as_ref()?.limits.as_ref());
        let mut asked =
            limits.flatten().filter(|(_, amount)| amount.0 != "0").map(|(name, _)| name);
        asked.find(|name| TRANSLATED.iter().any(|(known, ..)| known == name)).map(String::as_str)
    }

    /// Never empty. What keeps the pod from running comes first.
    fn explain(&self) -> Vec<Explanation> {
        if self.usages.is_empty() {
            let cause = "The pod asks gpuquota for nothing, so no limit or quota applies to it.";
            let fix = format!(
                "To use a GPU, give a container `{MEMORY_RESOURCE}: 4Gi` in resources.limits."
            );
            let mut nothing = Explanation::new("NoGpuMemory", cause).fix(fix);
            nothing.fixes.extend(self.foreign_resource().map(|name| {
                format!(
                    "Or have its {name} translated: an administrator runs `kubectl label namespace {} \
                     {COMPAT_LABEL}=enabled`, and you recreate the pod.",
                    self.pod.namespace().unwrap_or_default()
                )
            }));
            return vec![nothing];
        }
        let mut found = waiting::explain(self);
        found.extend(running::explain(self));
        if found.is_empty() {
            let cause =
                "It is not waiting, and gpuquota has neither denied it memory nor killed it.";
            found.push(Explanation::new("WithinLimit", cause));
        }
        found.extend(self.note("GpuQuotaAudit", "").map(|note| {
            Explanation::new("GpuQuotaAudit", format!("A quota in Audit mode says that it {note}."))
                .fix("Ask for less, or have the quota raised, before its mode is set to Enforce.")
        }));
        found
    }
}

fn page(usages: &[Usage], explanations: &[Explanation], wide: bool, screen: Screen) -> Page {
    let mut page = Page::default();
    if !usages.is_empty() {
        page.table(top::table(usages, false, wide, screen), true);
    }
    for (position, Explanation { reason, cause, fixes }) in explanations.iter().enumerate() {
        if !usages.is_empty() || position > 0 {
            page.gap();
        }
        page.line(Tone::Strong.on(reason).then(plain(format!(": {cause}"))));
        fixes.iter().for_each(|fix| page.line(plain(format!("  - {fix}"))));
    }
    page
}
