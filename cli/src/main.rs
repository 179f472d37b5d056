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

/// GPU memory as an ordinary resource.
#[derive(Parser)]
#[command(name = "gpuquota", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show what each container uses of its GPU memory
    Top(top::Args),
    /// Show how each GPU's memory is divided, and its health
    Nodes(nodes::Args),
    /// Show which pods wait, in order, and what stands in their way
    Queue(queue::Args),
    /// Say why a pod or workload waits, was denied or was killed, and what to change
    Explain(explain::Args),
    /// Change a container's limit, and wait until it is in force
    Resize(resize::Args),
    /// Suggest a reservation for each workload, from its pods' peaks
    Recommend(recommend::Args),
    /// Add up the GPU memory that was reserved, used and lent over time
    Report(report::Args),
    /// Keep new pods off one GPU
    Cordon(cordon::Args),
    /// Let a cordoned GPU take pods again
    Uncordon(cordon::Target),
    /// Cordon one GPU and evict its pods, within their disruption budgets
    Drain(drain::Args),
    /// Write one archive for a bug report, with no Secret and no workload's environment
    Bundle(bundle::Args),
    /// Check the install from end to end, and give a fix for each fault; exit 1 if there is one
    Doctor(doctor::Args),
    /// Take gpuquota out of a cluster, and leave no pod waiting for it
    Uninstall(uninstall::Args),
    /// List this machine's GPUs, without taking any of their memory
    Devices(devices::Args),
    /// Allocate GPU memory and print what happened; exit 0 if granted, 3 if out of GPU memory
    Probe(probe::Args),
    /// Run a command and its children under one limit on each GPU, and exit as it does
    Run(run::Args),
    /// Print a shell's completion script for `gpuquota`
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
