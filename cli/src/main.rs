//! The `gpuquota` command, which is also `kubectl gpuquota`.

mod bundle;
mod cluster;
mod completion;
mod cordon;
mod devices;
mod doctor;
mod drain;
mod explain;
#[cfg(test)]
mod fixtures;
mod nodes;
mod output;
mod page;
mod probe;
mod queue;
mod recommend;
mod records;
mod report;
mod resize;
mod run;
mod selection;
mod top;
mod uninstall;
mod usage;
mod words;
mod workload;

use std::{
    env,
    ffi::OsString,
    io::{self, ErrorKind},
    path::PathBuf,
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// kubectl finds a plugin, and the program that completes its words, by these names.
const PLUGIN: &str = "kubectl-gpuquota";
const COMPLETER: &str = "kubectl_complete-gpuquota";

/// Inspect and manage the GPU memory that gpuquota shares out between Kubernetes pods
///
/// A container's reservation is its gpuquota.io/memory, which is set aside for it. Its limit is the
/// most that it may allocate. The two are equal unless the pod has the annotation
/// limit.gpuquota.io/CONTAINER. With a higher limit, the container can borrow memory that nobody
/// has reserved on its GPU.
///
/// The commands devices, probe and run act on this machine, and need no cluster.
#[derive(Parser)]
#[command(name = "gpuquota", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show each container's GPU memory use, reservation and limit
    ///
    /// A reservation is the memory that is set aside for a container, and a limit is the most that
    /// it may allocate. DENIED counts the allocations that gpuquota has refused.
    ///
    /// Example: kubectl gpuquota top -A --sort-by used
    Top(top::Args),
    /// Show each GPU's health, and how much of its memory is reserved, used and free
    ///
    /// LENT is memory that containers have borrowed above their reservations. UNMANAGED is memory
    /// held by processes outside gpuquota's pods, such as a display server.
    Nodes(nodes::Args),
    /// List the GPU pods that are waiting, and what each one waits for
    ///
    /// The pods that are nearest to running come first. They do not always start in that order,
    /// because pods of different quotas do not wait for each other.
    Queue(queue::Args),
    /// Explain why a pod or workload waits, was denied memory or was killed, and what to change
    ///
    /// Example: kubectl gpuquota explain deploy/web
    Explain(explain::Args),
    /// Change a running container's GPU memory limit, and wait until it takes effect
    ///
    /// This sets the pod's annotation limit.gpuquota.io/CONTAINER. It changes neither the
    /// reservation nor the template of the pod's controller. Under a quota, a limit above the
    /// reservation needs the quota's perPod.maxLimit.
    ///
    /// Example: kubectl gpuquota resize notebook 16Gi
    Resize(resize::Args),
    /// Suggest how much GPU memory each workload should reserve, from its peak use
    ///
    /// The suggestion starts from the highest peak, adds what was denied and the headroom, and is
    /// rounded up to a multiple of 256Mi on each GPU. A reservation that is close to that is kept.
    /// No size is suggested for a workload that uses no GPU, or that takes whatever it is given.
    /// The command changes nothing.
    Recommend(recommend::Args),
    /// Report the GPU memory that was reserved, used and borrowed over a period, in GiB-hours
    ///
    /// For example, 8Gi that is reserved for 30 minutes is 4 GiB-hours. Usage is recorded by day in
    /// UTC, so every day that the period touches counts in full.
    ///
    /// Example: kubectl gpuquota report --since 2027-01-01 --until 2027-02-01 -o csv
    Report(report::Args),
    /// Keep new pods off one GPU, and leave its running pods alone
    ///
    /// Example: kubectl gpuquota cordon node-1 GPU-e28e9361 --reason "ticket 4711"
    Cordon(cordon::Args),
    /// Let a cordoned GPU take pods again
    Uncordon(cordon::Target),
    /// Cordon one GPU and evict the pods that use it
    ///
    /// The command waits while a PodDisruptionBudget forbids an eviction. The GPU stays cordoned
    /// until you run uncordon, even if the command fails.
    Drain(drain::Args),
    /// Collect gpuquota's state and logs in an archive for a bug report
    ///
    /// The archive has no Secrets, and none of your workloads' environment variables or logs. It
    /// does have the names of namespaces, pods and nodes, so read it before you publish it.
    Bundle(bundle::Args),
    /// Check the installation, and say how to fix each problem
    ///
    /// The command changes nothing. It exits with 1 if it finds a fault.
    Doctor(doctor::Args),
    /// Stop gpuquota in a cluster, and clean up its nodes and waiting pods
    ///
    /// This deletes gpuquota's webhook, admission policies, operator, scheduler and agents, and
    /// removes its resources from the nodes. It deletes each waiting pod that a controller will
    /// recreate, and lists the other waiting pods. Running pods and quotas are kept.
    ///
    /// By default, `helm uninstall` runs this command for you.
    Uninstall(uninstall::Args),
    /// List this machine's GPUs and their health, without taking any of their memory
    Devices(devices::Args),
    /// Allocate GPU memory on this machine or in this container, to test a limit
    ///
    /// The command exits with 0 if every allocation succeeded, and with 3 if one ran out of GPU
    /// memory.
    ///
    /// Example: gpuquota probe --allocate 3Gi --hold 60s
    Probe(probe::Args),
    /// Run a command on this machine under a GPU memory limit, without Kubernetes
    ///
    /// The command and its child processes share the limit. An allocation that would pass it fails
    /// with an out-of-memory error. Statically linked and musl programs are not limited. gpuquota
    /// exits with the command's own exit status.
    ///
    /// Example: gpuquota run --limit 2Gi -- python train.py
    Run(run::Args),
    /// Print a shell completion script for `gpuquota`
    ///
    /// Example: source <(gpuquota completion bash)
    Completion(completion::Args),
}

fn main() -> ExitCode {
    let mut words = env::args_os();
    let program = PathBuf::from(words.next().unwrap_or_default());
    let words: Vec<_> = words.collect();
    let outcome = if program.ends_with(COMPLETER) {
        complete(&words)
    } else if words.first().is_some_and(|word| word == "__complete") {
        // For a script of that name, where only the plugin is installed, as by krew.
        complete(&words[1..])
    } else {
        parse(if program.ends_with(PLUGIN) { "kubectl gpuquota" } else { "gpuquota" }, words).run()
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough needs no message.
        if error.downcast_ref::<io::Error>().is_none_or(|io| io.kind() != ErrorKind::BrokenPipe) {
            output::remark(&format!("gpuquota: {error:#}"));
        }
        ExitCode::FAILURE
    })
}

fn parse(name: &str, words: Vec<OsString>) -> Command {
    let root = Cli::command().bin_name(name).no_binary_name(true);
    let words = words::command_first(&root, words);
    Cli::from_arg_matches(&root.get_matches_from(words))
        .unwrap_or_else(|error| error.exit())
        .command
}

fn complete(words: &[OsString]) -> anyhow::Result<ExitCode> {
    let words = words.iter().map(|word| word.to_string_lossy().into()).collect();
    block_on(completion::answer(Cli::command(), words))
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Top(args) => block_on(top::run(args)),
            Self::Nodes(args) => block_on(nodes::run(args)),
            Self::Explain(args) => block_on(explain::run(args)),
            Self::Resize(args) => block_on(resize::run(args)),
            Self::Recommend(args) => block_on(recommend::run(args)),
            Self::Report(args) => block_on(report::run(args)),
            Self::Queue(args) => block_on(queue::run(args)),
            Self::Cordon(args) => block_on(cordon::run(args)),
            Self::Uncordon(target) => block_on(cordon::undo(target)),
            Self::Drain(args) => block_on(drain::run(args)),
            Self::Bundle(args) => block_on(bundle::run(args)),
            Self::Doctor(args) => block_on(doctor::run(args)),
            Self::Uninstall(args) => block_on(uninstall::run(args)),
            Self::Devices(args) => devices::run(&args),
            Self::Probe(args) => probe::run(&args),
            Self::Run(args) => run::run(args),
            Self::Completion(args) => completion::script(&args, Cli::command()),
        }
    }
}

/// Only the commands that reach a cluster start a runtime: `run` must stay a single thread.
fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A name lookup that has timed out may still be running.
    runtime.shutdown_background();
    outcome
}
