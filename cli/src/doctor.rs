//! `gpuquota doctor`: checks an install from end to end.

mod admission;
mod enforcement;
mod finding;
mod gpus;
mod observe;
mod quotas;
mod servers;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use self::{
    finding::{Finding, Outcome, Verdict},
    observe::Observed,
};
use crate::{
    cluster::{Cluster, Connection},
    output::{Output, print},
    page::{Page, Screen, Tone, count, plain},
    selection::NOT_INSTALLED,
};

type Check = fn(&Observed) -> Outcome;

/// Causes come before their effects, so the first fault is the one to fix.
const CHECKS: [(&str, Check); 16] = [
    ("crds", admission::crds),
    ("operator", servers::operator),
    ("scheduler", servers::scheduler),
    ("webhook", admission::webhook),
    ("policies", admission::policies),
    ("runtime-class", admission::runtime_class),
    ("agents", servers::agents),
    ("reports", servers::reports),
    ("gpus", gpus::health),
    ("node-setup", gpus::setup),
    ("node-resources", gpus::resources),
    ("other-plugins", gpus::other_plugins),
    ("switches", enforcement::switches),
    ("pods", enforcement::pods),
    ("quotas", quotas::conditions),
    ("namespaces", quotas::coverage),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also exit with 1 if there is a warning, or if a check could not be made
    #[arg(long)]
    strict: bool,
    /// Accepted as in kubectl; every namespace is checked anyway
    #[arg(short = 'A', long, hide = true)]
    all_namespaces: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let cluster = args.connection.open().await?;
    let findings =
        diagnose(&observe::cluster(&cluster, args.connection.namespace.is_some()).await?);
    let page = |_| page(&findings, args.output.is_wide());
    print(&args.output.render("FindingList", &findings, page)?)?;
    let fails =
        |one: &Finding| one.status == Verdict::Fault || args.strict && one.status != Verdict::Ok;
    Ok(if findings.iter().any(fails) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// gpuquota's own namespace, and the findings as `-o wide` shows them.
pub(crate) async fn report(
    cluster: &Cluster,
    has_namespace_flag: bool,
) -> anyhow::Result<(String, String)> {
    let seen = observe::cluster(cluster, has_namespace_flag).await?;
    let text = page(&diagnose(&seen), true).draw(Screen::default());
    Ok((seen.namespace, text))
}

fn diagnose(seen: &Observed) -> Vec<Finding> {
    if seen.resources.is_empty() && !matches!(seen.operator.deployment, Ok(Some(_))) {
        let fix = "helm install gpuquota CHART -n gpuquota-system --create-namespace";
        return vec![Finding { check: "crds", ..Finding::fault(NOT_INSTALLED, fix) }];
    }
    let findings = CHECKS.into_iter().flat_map(|(check, decide)| {
        let findings = decide(seen).unwrap_or_else(|failure| vec![Finding::unchecked(&failure)]);
        findings.into_iter().map(move |finding| Finding { check, ..finding })
    });
    findings.collect()
}

fn page(findings: &[Finding], wide: bool) -> Page {
    let most = if wide { usize::MAX } else { 5 };
    let width = CHECKS.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let mut page = Page::default();
    for Finding { check, status, message, objects, fix } in findings {
        let (tone, word) = match status {
            Verdict::Ok => (Tone::Good, "ok"),
            Verdict::Warning => (Tone::Warning, "warning"),
            Verdict::Fault => (Tone::Bad, "FAULT"),
            Verdict::Unchecked => (Tone::Faint, "unchecked"),
        };
        let head = format!("{word:9}  {check:width$}  ");
        let indent = || plain(" ".repeat(head.len()));
        page.line(tone.on(&head).then(plain(message)));
        for object in objects.iter().take(most) {
            page.line(indent().then(plain(format!("- {object}"))));
        }
        if objects.len() > most {
            page.line(
                indent()
                    .then(plain(format!("- and {} more, shown by -o wide", objects.len() - most))),
            );
        }
        if let Some(fix) = fix {
            page.line(indent().then(Tone::Strong.on("fix: ")).then(plain(fix)));
        }
    }
    let [faults, warnings, unchecked] = [Verdict::Fault, Verdict::Warning, Verdict::Unchecked]
        .map(|status| findings.iter().filter(|finding| finding.status == status).count());
    let rest =
        (unchecked > 0).then(|| format!(", and {} could not be made", count(unchecked, "check")));
    page.gap();
    page.line(plain(format!(
        "{}, {}{}.",
        count(faults, "fault"),
        count(warnings, "warning"),
        rest.unwrap_or_default()
    )));
    page
}
